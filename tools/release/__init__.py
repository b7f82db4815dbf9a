"""Builds and checks what users install, for pip and for noxfile.py."""
