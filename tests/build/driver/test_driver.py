"""What a user with too old a driver or ROCm is told."""

import os
import shutil
import subprocess

import pytest

FOLDER = "tests/build/driver"


def error_with_driver_in(folder):
    env = {"LD_LIBRARY_PATH": str(folder)}
    message = subprocess.check_output([f"{FOLDER}/launch"], env=env, text=True)
    assert f"needs NVIDIA driver {os.environ['NEEDS']}" in message
    assert ("--config=cuda12" in message) == ("CUDA 13" in message)
    return message


def test_an_old_driver_is_named():
    assert "the installed driver is for CUDA 11.8" in error_with_driver_in(FOLDER)


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a driver")
def test_a_missing_driver_is_named(tmp_path):
    assert "no driver was found" in error_with_driver_in(tmp_path)


@pytest.mark.skipif(not os.path.exists(f"{FOLDER}/libamdhip64.so"), reason="not built for AMD")
@pytest.mark.parametrize(
    ("library", "reason"), [("libamdhip64.so", "cannot load"), ("libcuda.so.1", "lacks hipGet")]
)
def test_the_oldest_rocm_is_named(library, reason, tmp_path):
    shutil.copy(f"{FOLDER}/{library}", tmp_path / "libamdhip64.so")
    env = {"LD_LIBRARY_PATH": str(tmp_path)}
    message = subprocess.check_output([f"{FOLDER}/launch", "rocm"], env=env, text=True)
    assert "needs ROCm 6.3 or later" in message and reason in message
