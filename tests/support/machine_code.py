"""Reads compiled kernels. A test's target names cuobjdump in the variable CUOBJDUMP."""

import os
import subprocess

from runfiles import runfiles


def cuobjdump(*arguments):
    tool = runfiles.Create().Rlocation(os.environ["CUOBJDUMP"])
    return subprocess.check_output([tool, *arguments], text=True)


def by_function(listing):
    """Each function's part of what `--dump-sass` prints, by its mangled name."""
    return dict(part.split("\n", 1) for part in listing.split("Function : ")[1:])
