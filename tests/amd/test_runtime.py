"""The way from a ROCm tensor to a launch, and what stops it."""

import ctypes
import ctypes.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import warpkiln as wk
from tests.amd.gpus import CHIPS, DEVICES, TRITON, facts_of, files, only_on, place_tensors, stand_in
from tests.support.devices import H100
from tests.support.fp8 import Gemm
from tests.support.gemm import Product
from tests.support.mx import MxGemm

once = only_on(*CHIPS[:1])


def test_a_launch_uses_the_tensors_device_and_stream_and_restores_the_device(chip):
    hip, current = stand_in(), ctypes.c_int()
    hip.hipSetDevice(DEVICES.index("gfx90a"))
    wk.quantize_fp8(torch.ones(1, 128))
    hip.hipGetDevice(ctypes.byref(current))
    assert current.value == DEVICES.index("gfx90a")
    assert hip.ModelLastStream() == 1000 + DEVICES.index(chip)  # DLPack's number for ROCm is 10.


@once
def test_an_unknown_chip_is_named():
    place_tensors("gfx90a")
    for call in (lambda: wk.quantize_fp8(torch.ones(1, 128)), Gemm.random(1, 8, 128, "cpu").run):
        with pytest.raises(wk.UnsupportedError, match="no kernel for a gfx90a GPU"):
            call()


@once
def test_a_missing_runtime_is_named(tmp_path):
    if ctypes.util.find_library("amdhip64"):
        pytest.skip("this machine has a HIP runtime")
    # Under another name, the stand-in still places the tensors but is no runtime.
    other = shutil.copy(files("HIP")[0], tmp_path / "other.so")
    script = f"""import sys; sys.path[:] = {sys.path!r}
import torch, warpkiln
from tests.amd.gpus import stand_in
stand_in({str(other)!r})
warpkiln.quantize_fp8(torch.ones(1, 128))"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "UnsupportedError: an AMD GPU needs ROCm's HIP runtime, libamdhip64.so" in result.stderr


def test_each_vendors_variants_keep_to_its_gpus(chip):
    problems = [Gemm.random(8, 128, 256, "cpu"), Product.random(8, 128, 256, "cpu")]
    problems += [MxGemm.random(8, 128, 256, "cpu", a=a) for a in ("e4m3", torch.bfloat16)]
    for problem in problems:
        assert all(label.startswith(("amd_", "simt")) for label in problem.plans(facts_of(chip)))
        assert not any(label.startswith("amd_") for label in problem.plans(H100))


@only_on("gfx942")
def test_a_forced_variant_says_why_it_cannot_serve():
    if "amd_scaled" not in wk.kernels("mx_gemm"):
        pytest.skip("not built")
    with pytest.raises(ValueError, match="it needs a gfx950 or gfx1250 GPU"):
        MxGemm.random(1, 8, 32, "cpu", a="e4m3").run(kernel="amd_scaled")


@once
def test_our_declarations_agree_with_hips_headers():
    header = Path(files("API")[0]).read_text()
    ours = re.findall(r"(?:int k\w+ = |char bytes\[)(\d+)", header)
    assert list(map(int, ours)) == list(TRITON["hip"].values())
