import math
from typing import Any

import torch

from warpkiln import _C
from warpkiln._check import back_ends, bounds, mamba_bounds, mamba_draws, scan_bounds
from warpkiln._check.description import Call, Description, Verifier, by_position
from warpkiln._check.draws import FLOATS, HALVES, Draw, Shape, unexpanded

_MOST_DSTATE = 512


def _sizes(draw: Draw, per_channel: bool) -> Shape:
    """Heads, dim, dstate and groups."""
    odd = draw.flag("odd_sizes", 0.2)
    groups = 1 if per_channel else draw.option("groups", [2, 1, 1, 3])
    heads = 1 if per_channel else groups * draw.size("heads", 3, least=1)
    dim = draw.size("dim", 600 if per_channel else 160, 1 if odd else draw.choice([8, 16]))
    common = [16, 16, 8, 64, 160] if per_channel else [128, 128, 16, 64, 256, 72, 200, 392]
    dstate = min(draw.size("dstate", 500), _MOST_DSTATE) if odd else draw.option("columns", common)
    return heads, dim, dstate, groups


def _paging(draw: Draw, batch: int) -> tuple[int, Call]:
    """A number of slots, and keywords under which none is used twice."""
    shapes: dict[str, Shape] = {}
    call: Call = {"pad_slot_id": draw.option("pad_slot_id", [-1, -1, 0])}
    if not draw.flag("unpaged", 0.3):
        shapes["state_batch_indices"] = (batch,)
    if draw.flag("moves", 0.25):
        shapes["dst_state_batch_indices"] = (batch,)
    if draw.flag("keeps_chunks", 0.3):
        shapes["chunk_state_indices"] = (batch, draw.option("chunks", [3, 1, 5]))
        call["chunk_size"] = draw.option("chunk_size", [32, 64, 96])
    slots, tables = mamba_draws.slot_tables(draw, batch, shapes)
    if draw.flag("some_fresh", 0.5):
        call["has_initial_state"] = draw.uniform(batch) < 0.5
    return slots, call | tables


def _make(draw: Draw) -> Call:
    per_channel, ragged = draw.flag("per_channel", 0.25), draw.flag("ragged", 0.5)
    sizes, batch = _sizes(draw, per_channel), draw.size("batch", 4)
    tokens = draw.size("tokens", 100 if draw.device == "cpu" else 400)
    slots, call = _paging(draw, batch)
    lead = (batch * tokens // 2 + 1,) if ragged else (batch, tokens)
    if ragged:
        call["cu_seqlens"] = draw.indices(draw.rising(batch + 1, lead[0]), lead[0] + 1)
    if draw.flag("limited", 0.3):
        call["dt_limit"] = draw.option("dt_limit", [(0.05, 0.3), (0.0, math.inf)])
    dtype = draw.option("dtype", HALVES + FLOATS)
    call["state"] = draw.normal(slots, *sizes[:3], dtype=draw.option("state_dtype", FLOATS[::-1]))
    call |= mamba_draws.inputs(draw, lead, sizes, per_channel, dtype, draw.flag("mixed", 0.15))
    if draw.flag("plain", 0.25):  # As the models call it.
        call.pop("z", None)
        call["out"] = draw.output(call["x"].shape, call["x"].dtype)
    # A slow decay carries a wrong state far enough to be seen.
    rates = unexpanded(call["A"])
    rates *= draw.option("rate", [1 / 32, 1 / 32, 1, 32])
    return call


def _expect(call: Call) -> Verifier:
    call = mamba_bounds.indices_on_cpu(call)
    want = scan_bounds.exact(call)
    # A poisoned element must not loosen the bound of the others.
    allowed = scan_bounds.bounds(
        call | {"state": call["state"].nan_to_num(0, 0, 0)},
        {name: tensor.nan_to_num(0, 0, 0) for name, tensor in want.items()},
        scan_bounds.may_use_tensor_cores(call),
    )

    def verify(after: Call) -> None:
        for name, bound in allowed.items():
            got, exact = (bounds.nan_unless_finite(t) for t in (after[name], want[name]))
            bounds.assert_within(got, exact, bound)

    return verify


def _plans(call: Call, facts: _C.DeviceFacts) -> list[tuple[str, float]]:
    arguments = by_position("selective_scan", call, dt_min=-math.inf, dt_max=math.inf)
    return _C.selective_scan_plans(facts, *arguments)


_MODELS: list[dict[str, Any]] = [
    {"heads": 1, "dim": 24, "columns": 64, "tokens": 40},
    {"heads": 2, "dim": 80, "tokens": 150, "ragged": True, "keeps_chunks": True},
    {"heads": 1, "dim": 32, "columns": 256, "tokens": 70, "dtype": torch.float16},
    {"heads": 2, "dim": 64, "tokens": 150, "plain": True},
    {"per_channel": True, "dim": 72, "tokens": 40, "ragged": True, "some_fresh": True},
]

DESCRIPTION = Description(
    name="selective_scan",
    make=_make,
    examples=[model | {"batch": 3, "strays": 0.1} for model in _MODELS],
    expect=_expect,
    back_ends=back_ends.generic(amd=back_ends.EMULATED)
    | dict.fromkeys(("sm_80", "sm_100", "sm_120"), back_ends.MMA_SYNC)
    | {"sm_90": back_ends.PRODUCTS["sm_90"]},
    poisonable=("state",),
    states=("state",),
    elastic=("cu_seqlens", "chunk_state_indices"),
    plans=_plans,
)
