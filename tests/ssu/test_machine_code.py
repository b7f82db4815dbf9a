"""Each kernel library is built for its own architectures, with the intended instructions."""

import os
import re
from pathlib import Path

import pytest

from tests.support.machine_code import by_function, cuobjdump
from warpkiln import _C

ARCHS = [int(arch) for arch in re.findall(r"sm_(\d+)", _C.ARCHS)]
ARCHS = [arch for arch in ARCHS if arch != 89 or 80 not in ARCHS]  # sm_80's code serves both.
SUITED = {
    "direct": ARCHS,
    "tiled": ARCHS,
    "streamed": ARCHS,
    "strided": ARCHS,
    "vertical": [arch for arch in ARCHS if arch == 90],
    "horizontal": [int(arch) for arch in re.findall(r"sm_(90|\d+(?=[af]))", _C.ARCHS)],
}
BUILT = [kernel for kernel, archs in SUITED.items() if archs]


def dump(kernel, *options):
    (code,) = Path(os.environ["TEST_SRCDIR"]).glob(f"*/kernels/ssu/_objs/*/*/{kernel}.cu.pic.o")
    return cuobjdump(*options, code)


@pytest.mark.parametrize("kernel", BUILT)
def test_architectures(kernel):
    cubins = re.findall(r"\.sm_(\d+)[af]?\.cubin", dump(kernel, "--list-elf"))
    assert sorted(map(int, cubins)) == SUITED[kernel]
    assert (".ptx" in dump(kernel, "--list-ptx")) == (kernel not in ("vertical", "horizontal"))


@pytest.mark.parametrize("kernel", BUILT)
def test_nothing_spills(kernel):
    assert set(re.findall(r"STACK:(\d+)", dump(kernel, "--dump-resource-usage"))) == {"0"}


@pytest.mark.parametrize(
    ("kernel", "instructions"), [("vertical", ["UBLKCP"]), ("horizontal", ["UTMALDG", "UTMASTG"])]
)
def test_pipelines_copy_with_tma(kernel, instructions):
    if kernel not in BUILT:
        pytest.skip("not in this build")
    functions = by_function(dump(kernel, "--dump-sass")).values()
    assert functions and all(name in code for code in functions for name in instructions)
    # What CUTLASS makes of an instruction that it believes the architecture to lack.
    assert not any("BPT" in code for code in functions)
