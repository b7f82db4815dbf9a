"""The mma.sync kernels have the intended instructions on the chips that nothing here can run."""

import os
import re
from functools import cache
from pathlib import Path

import pytest
from runfiles import runfiles

from tests.support.machine_code import by_function, cuobjdump

BF16, F16 = "HMMA.16816.F32.BF16", "HMMA.16816.F32"
E4M3 = "QMMA.16832.F32.E4M3.E4M3"


@cache
def main_loops(library, source, arch):
    """The instructions of each kernel's main loop, by its mangled name."""
    files = runfiles.Create()
    if arch not in Path(files.Rlocation(os.environ["BUILD_CONFIG"])).read_text():
        pytest.skip(f"not built for {arch}")
    package, target = library.split(":")
    objects = files.Rlocation(f"warpkiln/kernels/{package}/_objs/{target}/{source}.pic.o")
    kernels = by_function(cuobjdump("--dump-sass", "--gpu-architecture", arch.rstrip("f"), objects))
    assert kernels
    return {name: main_loop(code) for name, code in kernels.items() if "PipelineKernel" in name}


def main_loop(code):
    """From the earliest target of a backward branch over the copies, to the last such branch."""
    lines = {int(at, 16): line for at, line in re.findall(r"/\*(\w{4,5})\*/ +(.*?) *;", code)}
    commit = next(at for at, line in lines.items() if "LDGDEPBAR" in line)
    end = next(at for at, line in lines.items() if at > commit and "STG" in line)
    jumps = ((at, re.search(r"BRA\b.*0x(\w+)$", line)) for at, line in lines.items() if at < end)
    loops = [(int(to[1], 16), at) for at, to in jumps if to and int(to[1], 16) <= commit < at]
    first, last = min(start for start, _ in loops), max(stop for _, stop in loops)
    return "\n".join(line for at, line in lines.items() if first <= at <= last)


def products(loop):
    return set(re.findall(r"\b[HQO]MMA\S*", loop))


def assert_pipelined_without_spills(name, loop):
    assert "LDGSTS.E.BYPASS" in loop, name
    assert not re.search(r"\b(LDL|STL)\b", loop), name


@pytest.mark.parametrize(
    ("library", "source", "arch", "intended"),
    [
        ("gemm/sm80:sm80", "variants.cu", "sm_80", {BF16, F16}),
        ("gemm/sm80:sm80", "variants.cu", "sm_120f", {BF16, F16}),
        ("fp8_gemm/sm80:sm80", "sm80.cu", "sm_80", {F16}),
        ("fp8_gemm/sm80:sm89", "sm89.cu", "sm_89", {E4M3}),
        ("fp8_gemm/sm80:sm89", "sm89.cu", "sm_120f", {E4M3}),
    ],
)
def test_ldmatrix_feeds_the_intended_mma(library, source, arch, intended):
    for name, loop in main_loops(library, source, arch).items():
        assert products(loop) == intended, name
        assert "LDSM" in loop, name
        assert_pipelined_without_spills(name, loop)


@pytest.mark.parametrize("arch", ["sm_80", "sm_120f"])
def test_mx_weights_are_decoded_in_registers(arch):
    for name, loop in main_loops("mx_gemm/sm80:sm80", "variants.cu", arch).items():
        assert products(loop) == {BF16}, name
        assert not re.search(r"\b(LDS\.U8|F2F|I2F)\b", loop), name
        assert_pipelined_without_spills(name, loop)


def test_sm_120_has_a_block_scaled_mma_for_each_pair_of_formats():
    loops = main_loops("mx_gemm/sm120:sm120", "variants.cu", "sm_120f")
    formats = ["E2M1", "E4M3", "E5M2"]
    intended = {f"QMMA.SF.16832.F32.{b}.{a}.E8" for b in formats for a in formats}
    intended.remove("QMMA.SF.16832.F32.E2M1.E2M1.E8")
    intended |= {f"OMMA.SF.16864.F32.E2M1.E2M1.{scales}" for scales in ("E8", "UE4M3.4X")}
    assert set().union(*map(products, loops.values())) == intended
    for name, loop in loops.items():
        assert_pipelined_without_spills(name, loop)
