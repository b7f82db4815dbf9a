"""The entry point of a python_binary: `run_module.py MODULE ARGS...`.

Unlike `python -m`, it keeps the working directory off sys.path, where this repository's `kernels`
folder would pass for the package of that name that transformers looks for.
"""

import os
import runpy
import sys

if __name__ == "__main__":
    # `bazel run` starts in the runfiles, but the user's paths are relative to their shell.
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
