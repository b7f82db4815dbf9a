"""What the descriptions of `rms_norm` and `rms_norm_fp8` share."""

from typing import Any

import torch
from torch import Tensor

from warpkiln import reference
from warpkiln._check import back_ends, bounds
from warpkiln._check.description import Call, Verifier
from warpkiln._check.draws import FLOATS, HALVES, Draw

BACK_ENDS = back_ends.generic(hopper=back_ends.ON_H100, amd=back_ends.EMULATED)
POISONABLE = ("x", "weight", "residual", "gate")
EXAMPLES: list[dict[str, Any]] = [
    {"m": 3, "k": 2880},
    {"m": 5, "k": 64, "dtype": torch.float16, "weight_dtype": torch.float32},
    {"m": 3, "k": 1024, "gate": True, "groups": 4},
    {"m": 2, "k": 333, "dtype": torch.float32, "residual": True},
    {"m": 3, "k": 1536, "residual": True},
]


def inputs(draw: Draw, least: int = 0) -> Call:
    groups = draw.option("groups", [1, 1, 1, 2, 4, 8])
    multiple = groups * draw.choice([1, 8, 8, 128])
    cols = draw.size("k", 20000, multiple, least * multiple)
    shape = (*draw.leading(draw.size("m", 300)), cols)
    dtype = draw.option("dtype", HALVES * 2 + FLOATS)
    call: Call = {"x": draw.uneven(*shape).to(dtype), "weight": None}
    present = {"weight": not draw.flag("no_weight", 0.1)}
    present |= {"residual": draw.flag("residual", 0.4), "gate": draw.flag("gate", 0.3)}
    for name in [name for name, given in present.items() if given]:
        own = draw.option(f"{name}_dtype", [dtype] * 9 + FLOATS)
        call[name] = draw.normal(*(shape[-1:] if name == "weight" else shape), dtype=own)
    call["group_size"] = cols // groups if groups > 1 and cols else None
    return call | {"eps": draw.option("eps", [1e-6, 1e-5, 0.5])}


def relative_error(call: Call) -> float:
    return float((2**-18 if call.get("gate") is None else 2**-15) + call["x"].shape[-1] * 2**-34)


def with_own_residual(call: Call) -> Call:
    residual: Tensor | None = call.get("residual")
    return call | {"residual": None if residual is None else residual.clone()}


def expect(call: Call) -> Verifier:
    exact = torch.empty_like(call["x"], dtype=torch.float64)
    done: Call = with_own_residual(call) | {"out": exact}
    reference.rms_norm(**done)

    def verify(after: Call) -> None:
        bounds.assert_result(after["out"], exact, relative_error(call) * exact.abs())
        if done["residual"] is not None:
            bounds.assert_identical(after["residual"], done["residual"])

    return verify
