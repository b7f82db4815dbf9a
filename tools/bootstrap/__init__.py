"""Downloads and per-user installs, for the launcher and the repository rules.

This runs before anything is installed, so it needs only Python 3.10 and pip.
"""
