"""Each kernel library is built for its own architectures, with the intended instructions."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from runfiles import runfiles

from warpkiln import _C

ARCHS = [int(arch) for arch in re.findall(r"sm_(\d+)", _C.ARCHS)]
ARCHS = [arch for arch in ARCHS if arch != 89 or 80 not in ARCHS]  # sm_80's code serves both.
SUITED = {
    "direct": ARCHS,
    "tiled": ARCHS,
    "strided": ARCHS,
    "vertical": [arch for arch in ARCHS if arch == 90],
    "horizontal": [arch for arch in ARCHS if arch >= 90],
}
BUILT = [kernel for kernel, archs in SUITED.items() if archs]


def cuobjdump(kernel, *options):
    tool = runfiles.Create().Rlocation(os.environ["CUOBJDUMP"])
    (code,) = Path(os.environ["TEST_SRCDIR"]).glob(f"*/kernels/ssu/_objs/*/*/{kernel}.cu.pic.o")
    return subprocess.check_output([tool, *options, code], text=True)


@pytest.mark.parametrize("kernel", BUILT)
def test_architectures(kernel):
    cubins = re.findall(r"\.sm_(\d+)[af]?\.cubin", cuobjdump(kernel, "--list-elf"))
    assert sorted(map(int, cubins)) == SUITED[kernel]
    assert (".ptx" in cuobjdump(kernel, "--list-ptx")) == (kernel in ("direct", "tiled", "strided"))


@pytest.mark.parametrize("kernel", BUILT)
def test_nothing_spills(kernel):
    assert set(re.findall(r"STACK:(\d+)", cuobjdump(kernel, "--dump-resource-usage"))) == {"0"}


@pytest.mark.parametrize(
    ("kernel", "instructions"), [("vertical", ["UBLKCP"]), ("horizontal", ["UTMALDG", "UTMASTG"])]
)
def test_pipelines_copy_with_tma(kernel, instructions):
    if kernel not in BUILT:
        pytest.skip("not in this build")
    functions = cuobjdump(kernel, "--dump-sass").split("Function :")[1:]
    assert functions and all(name in code for code in functions for name in instructions)
