"""CUTLASS compiles an instruction that it thinks a chip lacks as brkpt, which ends the context."""

import pytest

from tests.support.machine_code import by_function, cuobjdump
from warpkiln import _C

GUARD_RAILS = 3  # Traps that ptxas itself puts around an allocation of tensor memory.


@pytest.mark.parametrize("arch", [arch for arch in _C.ARCHS.split(",") if arch.startswith("sm_")])
def test_no_kernel_has_a_breakpoint(arch):
    kernels = by_function(cuobjdump("--dump-sass", "--gpu-architecture", arch, _C.__file__))
    assert kernels
    for name, code in kernels.items():
        assert code.count("BPT.") == (GUARD_RAILS if "UTCATOMSWS" in code else 0), name
