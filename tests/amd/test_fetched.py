"""A wheel for one vendor downloads nothing of the other's."""

import os
import re
from pathlib import Path

import pytest
from runfiles import runfiles

NVIDIA = {"cublas_headers", "cuda", "cuda12", "cuda_binutils", "cutlass"}


def repositories(variable):
    if variable not in os.environ:
        pytest.skip("the test itself would download that vendor's compiler")
    text = Path(runfiles.Create().Rlocation(os.environ[variable])).read_text()
    return set(re.findall(r"\w+$", text, re.M))


def test_amd_alone_needs_no_cuda():
    assert repositories("FOR_AMD") & {"clang", *NVIDIA} == {"clang"}


def test_nvidia_alone_needs_no_clang():
    assert repositories("FOR_NVIDIA") & {"clang", "cutlass"} == {"cutlass"}
