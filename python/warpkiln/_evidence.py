"""Which kernels serve each op on each architecture, and how far they have been proven.

`warpkiln info` and docs/hardware.md both come from ROWS. Run this file to print the page's table.
"""

from typing import NamedTuple

# The chips that share kernels, by the name that the rows use. A build's architecture belongs to
# one if it is that chip's name, with or without a suffix.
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

FP8 = ("fp8_gemm", "fp8_grouped_gemm")
MX = ("mx_gemm",)
GEMM = ("gemm",)
MOE = ("moe",)
QUANTIZERS = ("quantize_fp8", "dequantize_fp8", "quantize_mx", "dequantize_mx")
MAMBA = ("selective_state_update", "causal_conv1d_update")
OPS = FP8 + MX + GEMM + MOE + QUANTIZERS + MAMBA

COMPILED = "compiled only"
MODELLED = "run in a model, never on hardware"
ON_H100 = "run on an H100"
SAME_SOURCE = "compiled only; the same source ran on an H100"


class Row(NamedTuple):
    family: str
    ops: tuple[str, ...]
    kernels: str
    evidence: str


# A family has at most one row for an op. An op with none does not run there.
ROWS = [
    Row("sm_80", FP8 + MX + GEMM + MOE, "cp.async and mma.sync", SAME_SOURCE),
    Row("sm_80", QUANTIZERS + MAMBA, "generic", COMPILED),
    Row("sm_90", FP8 + MX + GEMM + MOE, "TMA and wgmma", ON_H100),
    Row("sm_90", QUANTIZERS + MAMBA, "generic, and TMA for the state", ON_H100),
    Row(
        "sm_100",
        FP8 + MX + MOE,
        "TMA and tcgen05",
        "compiled only; our kernels' source also ran in a model, but not CUTLASS's",
    ),
    Row("sm_100", GEMM, "cp.async and mma.sync", SAME_SOURCE),
    Row("sm_100", QUANTIZERS + MAMBA, "generic, and TMA for the state", COMPILED),
    Row("sm_120", FP8 + GEMM, "cp.async and mma.sync", SAME_SOURCE),
    Row(
        "sm_120",
        MX + MOE,
        "the same, block-scaled for two MX operands",
        f"{SAME_SOURCE}, with that one instruction modelled",
    ),
    Row("sm_120", QUANTIZERS + MAMBA, "generic, and TMA for the state", COMPILED),
    Row("gfx942", FP8 + MX + GEMM + MOE, "MFMA", MODELLED),
    Row("gfx942", QUANTIZERS + MAMBA, "generic", MODELLED),
    Row("gfx950", FP8 + MX + GEMM + MOE, "scaled MFMA", MODELLED),
    Row("gfx950", QUANTIZERS + MAMBA, "generic", MODELLED),
    Row("gfx1250", FP8 + MX + GEMM + MOE, "tensor data mover and scaled WMMA", MODELLED),
    Row("gfx1250", QUANTIZERS + MAMBA, "generic", MODELLED),
    Row(
        "Iluvatar", GEMM, "cuinfer, in float16", "run in a model of the library, never on hardware"
    ),
]


def family_of(arch: str) -> str | None:
    """For a name such as sm_90a, sm_89 or gfx950."""
    chip = arch.rstrip("af") if arch.startswith("sm_") else arch
    return next((family for family, chips in FAMILIES.items() if chip in chips), None)


def markdown() -> str:
    lines = ["| architecture | ops | kernels | evidence |", "|---|---|---|---|"]
    for row in ROWS:
        chips, ops = ", ".join(FAMILIES[row.family]), ", ".join(f"`{op}`" for op in row.ops)
        lines.append(f"| {chips} | {ops} | {row.kernels} | {row.evidence} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(markdown())
