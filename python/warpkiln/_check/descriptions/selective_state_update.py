from typing import Any

import torch
from torch import Tensor

from warpkiln import _C
from warpkiln._check import back_ends, bounds, mamba_bounds, mamba_draws
from warpkiln._check.description import Call, Description, Verifier, by_position
from warpkiln._check.draws import FLOATS, HALVES, Draw, Shape

_STATE_DTYPES = [torch.float32, *HALVES, torch.int16]


def _sizes(draw: Draw, per_channel: bool) -> tuple[int, int, int, int]:
    """Heads, dim, dstate and groups."""
    odd = draw.flag("odd_sizes", 0.2)
    one_head = per_channel and not odd
    groups = 1 if one_head else draw.option("groups", [2, 1, 1, 3, 8])
    heads = 1 if one_head else groups * draw.size("heads", 6, least=1)
    dim = draw.size("dim", 2000 if heads == 1 else 160, 1 if odd else draw.choice([4, 16]))
    common = [16, 16, 8, 64] if per_channel else [128, 128, 32, 64, 256, 40, 100, 516]
    return heads, dim, draw.size("dstate", 300) if odd else draw.option("columns", common), groups


def _paging(draw: Draw, batch: int, tokens: int, exotic: bool) -> tuple[int, Call]:
    """A number of slots, and keywords under which none is used by two sequences."""
    columns = draw.form.randint(1, 3) if exotic and draw.chance(0.3) else 1
    by_token = exotic and tokens > 1 and draw.chance(0.3)
    shapes: dict[str, Shape] = {}
    if columns > 1 or not draw.flag("unpaged", 0.3):
        shapes["state_batch_indices"] = (batch, columns) if columns > 1 else (batch,)
    if by_token or draw.flag("moves", 0.25):
        shapes["dst_state_batch_indices"] = (batch, tokens) if by_token else (batch,)
    slots, call = mamba_draws.slot_tables(draw, batch, shapes)
    if columns > 1:
        accepted = draw.contents.choices(range(columns + 1), k=batch)
        call["num_accepted_tokens"] = draw.indices(accepted, columns + 1)
    call["pad_slot_id"] = draw.option("pad_slot_id", [-1, -1, 0])
    return slots, call | {"disable_state_update": draw.flag("disable_state_update", 0.1)}


def _cache(draw: Draw, name: str, shape: Shape, dtype: torch.dtype) -> Call:
    if dtype != torch.int16:
        return {name: draw.normal(*shape, dtype=dtype)}
    values = torch.randint(-32767, 32768, shape, dtype=dtype, device=draw.device)
    return {name: values, mamba_bounds.STORED[name]: (draw.uniform(*shape[:-1]) + 0.5) / 16384}


def _history(draw: Draw, batch: int, tokens: int, state: Tensor) -> Call:
    entries = batch + draw.form.randint(1, 2)
    shape = (entries, tokens + draw.form.randint(0, 1), *state.shape[1:])
    call = _cache(draw, "intermediate_states_buffer", shape, state.dtype)
    if draw.chance(0.6):
        chosen = draw.contents.sample(range(entries), batch)
        call["intermediate_state_indices"] = draw.indices(chosen, entries)
    if batch and state.shape[2] and draw.chance(0.5):
        parents = draw.contents.choices(range(tokens), k=batch * tokens)
        call["retrieve_parent_token"] = draw.indices(parents, tokens, (batch, tokens))
    return call


def _make(draw: Draw) -> Call:
    # Mamba-1 has rates for each channel. Only the general kernels serve the exotic calls.
    per_channel, exotic = draw.flag("per_channel", 0.25), draw.flag("exotic", 0.5)
    heads, dim, dstate, groups = _sizes(draw, per_channel)
    form = draw.option("form", ["one", "several", "ragged" if exotic else "one"])
    tokens = 1 if form == "one" else draw.size("tokens", 12 if exotic else 8, least=1)
    batch = draw.size("batch", max(24 // tokens, 3))
    slots, call = _paging(draw, batch, tokens, exotic)
    lead = {"one": (batch,), "several": (batch, tokens), "ragged": (batch * tokens // 2 + 1,)}[form]
    if form == "ragged":
        call["cu_seqlens"] = draw.indices(draw.rising(batch + 1, lead[0]), lead[0] + 1)

    dtype = draw.option("dtype", FLOATS if exotic else HALVES)
    state_dtype = draw.option("state_dtype", _STATE_DTYPES if exotic else [torch.float32, dtype])
    call |= _cache(draw, "state", (slots, heads, dim, dstate), state_dtype)
    if exotic and form != "one" and draw.chance(0.5):
        call |= _history(draw, batch, tokens, call["state"])
    if state_dtype in HALVES and draw.flag("stochastic", 0.3):
        call["rand_seed"] = torch.tensor([draw.contents.getrandbits(63)], device=draw.device)

    sizes, mixed = (heads, dim, dstate, groups), exotic and draw.chance(0.4)
    call |= mamba_draws.inputs(draw, lead, sizes, per_channel, dtype, mixed)
    return call | {"batch_invariant": draw.flag("batch_invariant", 0.1)}


def _expect(call: Call) -> Verifier:
    def finite(tensor: Tensor) -> Tensor:
        """A poisoned element must not loosen the bound of the others."""
        return tensor.nan_to_num(0, 0, -30) if tensor.is_floating_point() else tensor

    call = mamba_bounds.indices_on_cpu(call)
    want = mamba_bounds.exact(call)
    allowed = mamba_bounds.bounds(
        call | {name: finite(call[name]) for name in ("x", "dt", "state")},
        {name: finite(tensor) for name, tensor in want.items()},
    )

    def verify(after: Call) -> None:
        for name, bound in allowed.items():
            got = after["out"] if name == "out" else mamba_bounds.decoded(after, name)
            got, exact = (bounds.nan_unless_finite(tensor) for tensor in (got, want[name]))
            bounds.assert_within(got, exact, bound)

    return verify


_MODELS: list[dict[str, Any]] = [
    {"heads": 2, "dim": 48, "columns": 64},
    {"heads": 2, "dim": 64},
    {"per_channel": True, "dim": 200},
]
_FORMS: list[dict[str, Any]] = [{"batch": 3}, {"batch": 3, "form": "several", "tokens": 4}]
_GENERIC = back_ends.generic(hopper=back_ends.ON_H100, amd=back_ends.EMULATED)

DESCRIPTION = Description(
    name="selective_state_update",
    make=_make,
    examples=[
        model | form | {"state_dtype": dtype, "strays": 0.2}
        for dtype in _STATE_DTYPES
        for form in _FORMS
        for model in _MODELS
    ],
    expect=_expect,
    back_ends=_GENERIC
    | {
        family: _GENERIC[family]._replace(kernels="generic, and TMA for the state")
        for family in ("sm_90", "sm_100", "sm_120")
    },
    poisonable=("x", "dt", "state"),
    states=tuple(mamba_bounds.WRITTEN[1:]),
    elastic=(
        "cu_seqlens",
        "state_batch_indices",
        "dst_state_batch_indices",
        "retrieve_parent_token",
    ),
    plans=lambda call, facts: _C.selective_state_update_plans(
        facts, *by_position("selective_state_update", call)
    ),
)
