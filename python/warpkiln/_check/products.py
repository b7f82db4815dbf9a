"""What the descriptions of the matrix products share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln._check import bounds
from warpkiln._check.description import Call, Verifier, by_position
from warpkiln._check.draws import FLOATS, HALVES, Draw, Shape
from warpkiln.reference._groups import group_rows
from warpkiln.reference._mx import format_of

E4M3 = torch.float8_e4m3fn
OPERANDS = ("a", "b", "a_scale", "b_scale", "bias", "acc")
FP8_SCALES = [torch.float32, torch.float32, torch.bfloat16, torch.float8_e8m0fnu]

# Partial tiles in each dimension, and enough of K to split it and to wrap a ring of stages.
SIZES: list[dict[str, Any]] = [
    {"m": 13, "n": 1000, "k": 384},
    {"m": 1, "n": 200, "k": 2432},
    {"m": 523, "n": 776, "k": 640},
    {"m": 75, "n": 328, "k": 1184},
]
GROUPS: list[dict[str, Any]] = [
    {"m": 160, "n": 200, "k": 384, "experts": 4, "groups": "counts"},
    {"m": 300, "n": 200, "k": 384, "experts": 4, "groups": "offsets"},
]


def sizes(draw: Draw, k_multiple: int, experts: int = 1) -> tuple[int, int, int]:
    """M, N and K, of which one may be long."""
    limits = {"m": 600, "n": 2500, "k": 4000}
    if draw.chance(0.2):
        limits = dict.fromkeys(limits, 400) | {draw.choice("mnk"): 30_000}
    share = max(experts // 4, 1)
    return (
        draw.size("m", limits["m"]),
        draw.size("n", max(limits["n"] // share, 16), draw.choice([1, 8, 8])),
        draw.size("k", min(limits["k"], 30_000 // experts), k_multiple),
    )


def expert_count(draw: Draw) -> int:
    return draw.size("experts", 300 if draw.chance(0.05) else 7, least=1)


def groups(draw: Draw, rows: int, experts: int) -> tuple[Shape, Call]:
    """The leading dimensions of `a`, and its offsets or counts."""
    if draw.option("groups", ["offsets", "counts"]) == "offsets":
        ends = draw.rising(experts, rows)
        return (rows,), {"offsets": draw.indices(ends, rows + 1, dtype=torch.int32)}
    rows = -(-rows // experts)
    counts = [draw.contents.choice([0, rows, *draw.rising(2, rows)]) for _ in range(experts)]
    return (experts, rows), {"counts": draw.indices(counts, rows + 1, dtype=torch.int32)}


def _unused_rows(call: Call) -> Tensor:
    """A mask of the rows that are in no group."""
    offsets, counts = call.get("offsets"), call.get("counts")
    is_grouped = offsets is not None or counts is not None
    unused = torch.full(call["a"].shape[:-1], is_grouped)
    for rows in group_rows(call["a"], offsets, counts) if is_grouped else []:
        unused[rows] = False
    return unused.to(call["a"].device)[..., None]


def finish(draw: Draw, call: Call, rows: Shape, bias: Shape, addends: tuple[str, ...]) -> Call:
    """Adds the addends and `out` to the operands. The last size of `bias` is N."""
    shapes = {"bias": bias, "acc": (*rows, bias[-1])}
    for name in addends:
        if draw.flag(name, 0.4):
            call[name] = (8 * draw.normal(*shapes[name])).to(draw.option(f"{name}_dtype", FLOATS))
    call["out"] = draw.output(shapes["acc"], draw.option("out_dtype", [torch.bfloat16, *FLOATS]))
    if "acc" in call and draw.flag("in_place", 0.4):
        call["out"] = call["acc"]
    if draw.flag("nan_in_unused_rows", 0.5):
        for tensor in (call[name] for name in ("a", "a_scale") if call.get(name) is not None):
            bounds.bits(tensor).masked_fill_(
                _unused_rows(call), 255 if tensor.itemsize == 1 else -1
            )
    return call


def fp8_operands(draw: Draw, rows: Shape, n: int, k: int, experts: Shape = ()) -> Call:
    """Scales differ widely from block to block, since equal ones would hide a wrong index."""
    far_apart = draw.flag("far_apart_scales", 0.2)

    def codes(*shape: int) -> Tensor:
        return (draw.normal(*shape, k) * 64).clamp(-448, 448).to(E4M3)

    def scales(name: str, *shape: int) -> Tensor:
        scale = draw.normal(*shape, -(-k // 128)).clamp(-2, 2).exp2() / 64
        factor = draw.powers_of_two(scale.shape, -30, 10) if far_apart else 1
        return (scale * factor).to(draw.option(f"{name}_dtype", FP8_SCALES))

    call: Call = {"b": codes(*experts, n), "batch_invariant": draw.flag("batch_invariant", 0.2)}
    call["b_scale"] = scales("b_scale", *experts, n if draw.flag("by_row", 0.25) else -(-n // 128))
    dtype = draw.option("a_dtype", [E4M3, E4M3, *HALVES])
    if dtype == E4M3:
        return call | {"a": codes(*rows), "a_scale": scales("a_scale", *rows)}
    return call | {"a": (4 * draw.uneven(*rows, k)).to(dtype), "a_scale": None}


def fp8_plans(call: Call, facts: _C.DeviceFacts) -> list[tuple[str, float]]:
    if call["b"].dim() == 2:
        return _C.fp8_gemm_plans(facts, *by_position("fp8_gemm", call))
    return _C.fp8_grouped_gemm_plans(facts, *by_position("fp8_grouped_gemm", call))


def _magnitudes(call: Call, name: str) -> Tensor:
    values: Tensor = call[name]
    if values.itemsize > 1:
        return values.abs()
    has_two_signs = format_of(values, call.get(f"{name}_format")) == "e2m1"
    return (values.view(torch.uint8) & (0x77 if has_two_signs else 0x7F)).view(values.dtype)


def expecting(op: str, share: float) -> Callable[[Call], Verifier]:
    """Before its rounding, a sum is off by at most `share` of the sum of its terms' magnitudes."""

    def expect(call: Call) -> Verifier:
        unread = ("out", "batch_invariant", "constant_weights")
        given = {name: value for name, value in call.items() if name not in unread}
        terms = {n: _magnitudes(call, n) for n in ("a", "b", "bias", "acc") if n in call}
        exact, magnitude = (
            getattr(reference, op)(**given | changes, out_dtype=torch.float64)
            for changes in ({}, terms)
        )
        exact = torch.where(_unused_rows(call), call["out"].double(), exact)
        return lambda after: bounds.assert_result(after["out"], exact, share * magnitude.abs())

    return expect
