"""What the commands share for telling users what to change."""

import argparse
import importlib.util


class UsageError(Exception):
    """Printed as one line, with no traceback."""


def require_extra(extra: str, *modules: str) -> None:
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        raise UsageError(
            f"it needs {' and '.join(missing)}: install warpkiln with its `{extra}` extra"
        )


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"got {text!r}, expected a positive integer")
    return int(text)
