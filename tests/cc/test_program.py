"""Runs the C++ program's GPU half. Its other half is a test of its own."""

import subprocess

import pytest
from runfiles import runfiles


@pytest.mark.gpu
def test_fp8_program():
    program = runfiles.Create().Rlocation("warpkiln/tests/cc/fp8_program")
    result = subprocess.run([program, "--gpu"], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
