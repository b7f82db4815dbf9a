"""The families of GPUs, the kernels that serve them, and the words for how far those are proven."""

from collections.abc import Mapping
from typing import NamedTuple

# The chips that share kernels. A build's architecture is a chip's name, with or without a suffix.
FAMILIES = {
    "sm_80": ("sm_80", "sm_86", "sm_89"),
    "sm_90": ("sm_90",),
    "sm_100": ("sm_100", "sm_103", "sm_110"),
    "sm_120": ("sm_120", "sm_121"),
    "gfx942": ("gfx942",),
    "gfx950": ("gfx950",),
    "gfx1250": ("gfx1250",),
    "Iluvatar": ("Iluvatar",),
}

COMPILED = "compiled only"
EMULATED = "run in an emulator, never on hardware"
ON_H100 = "run on an H100"
SAME_SOURCE = "compiled only; the same source ran on an H100"


class BackEnd(NamedTuple):
    kernels: str
    evidence: str


def family_of(arch: str) -> str | None:
    """For a name such as sm_90a, sm_89 or gfx950."""
    chip = arch.rstrip("af") if arch.startswith("sm_") else arch
    return next((family for family, chips in FAMILIES.items() if chip in chips), None)


def generic(*, hopper: str = COMPILED, amd: str = COMPILED) -> dict[str, BackEnd]:
    """For kernels that have one source for every GPU. The arguments are their evidence there."""
    evidence = {"sm_80": COMPILED, "sm_90": hopper, "sm_100": COMPILED, "sm_120": COMPILED}
    evidence |= dict.fromkeys(("gfx942", "gfx950", "gfx1250"), amd)
    return {family: BackEnd("generic", proof) for family, proof in evidence.items()}


MMA_SYNC = BackEnd("cp.async and mma.sync", SAME_SOURCE)

PRODUCTS: Mapping[str, BackEnd] = {
    "sm_80": MMA_SYNC,
    "sm_90": BackEnd("TMA and wgmma", ON_H100),
    "sm_100": BackEnd(
        "TMA and tcgen05", "our kernels ran in an emulator; the CUTLASS kernel is compiled only"
    ),
    "sm_120": MMA_SYNC,
    "gfx942": BackEnd("MFMA", EMULATED),
    "gfx950": BackEnd("scaled MFMA", EMULATED),
    "gfx1250": BackEnd("tensor data mover and scaled WMMA", EMULATED),
}
MX_PRODUCTS: Mapping[str, BackEnd] = {
    **PRODUCTS,
    "sm_120": BackEnd(
        "cp.async and mma.sync, block-scaled for two MX or two NVFP4 operands",
        f"{SAME_SOURCE}, but the block-scaled kernel only in an emulator",
    ),
}
