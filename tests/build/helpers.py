"""What the build's tests share."""

import os
import subprocess

from runfiles import runfiles


def data(variable):
    """Returns the runfile that the BUILD file names in an environment variable."""
    return runfiles.Create().Rlocation(os.environ[variable])


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
