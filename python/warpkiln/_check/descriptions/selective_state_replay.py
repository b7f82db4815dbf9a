import torch
from torch import Tensor

from warpkiln import reference
from warpkiln._check import back_ends, bounds, mamba_bounds, mamba_draws
from warpkiln._check.description import Call, Description, Verifier
from warpkiln._check.draws import FLOATS, HALVES, Draw

_ROUNDED = ("out", "state", "dt_cache")
_COPIED = ("x_cache", "B_cache")


def _make(draw: Draw) -> Call:
    odd, groups = draw.flag("odd_sizes", 0.2), draw.option("groups", [2, 1, 3])
    heads, dim = groups * draw.size("heads", 5, least=1), draw.size("dim", 160, 1 if odd else 8, 1)
    dstate = draw.size("dstate", 300) if odd else draw.option("columns", [128, 128, 16, 256, 132])
    batch, window = draw.size("batch", 24), draw.option("window", [16, 16, 8, 1, 5])
    tables = {} if draw.flag("unpaged", 0.3) else {"state_batch_indices": (batch,)}
    slots, call = mamba_draws.slot_tables(draw, batch, dict(tables))
    dtype, mixed = draw.option("dtype", HALVES + FLOATS), draw.flag("mixed", 0.15)
    call |= mamba_draws.inputs(draw, (batch,), (heads, dim, dstate, groups), False, dtype, mixed)
    call |= {name: call[name][..., 0] for name in ("dt", "dt_bias") if name in call}
    call["A"] = (-0.1 - 2 * draw.uniform(heads)).to(call["A"].dtype)

    state_dtype = draw.option("state_dtype", [torch.float32, torch.float32, dtype, *HALVES])
    call["state"] = draw.normal(slots, heads, dim, dstate, dtype=state_dtype)
    call["x_cache"] = draw.normal(slots, heads, window, dim, dtype=call["x"].dtype)
    call["dt_cache"] = draw.uniform(slots, heads, window) / 4
    call["B_cache"] = draw.normal(slots, groups, window, dstate, dtype=call["B"].dtype)
    call["cache_seqlens"] = draw.indices(draw.contents.choices(range(100), k=batch), 100)
    if draw.flag("some_flush", 0.5):
        call["flush"] = draw.uniform(batch) < 0.5
    return call | {"pad_slot_id": draw.option("pad_slot_id", [-1, -1, 0])}


def _exact(call: Call, magnitudes: bool = False) -> dict[str, Tensor]:
    wide = call | {name: call[name].to(torch.float64, copy=True) for name in _ROUNDED}
    wide |= {name: call[name].clone() for name in _COPIED}
    if magnitudes:
        signed = wide.keys() & {"state", "x", "B", "C", "D", *_COPIED}
        wide |= {name: wide[name].abs().nan_to_num(0, 0) for name in signed}
    reference.selective_state_replay(**wide)
    return {name: wide[name].abs() if magnitudes else wide[name] for name in _ROUNDED + _COPIED}


def _share(call: Call) -> float:
    """The state update's bound for a window of tokens, whose steps may be the cached ones."""
    x, cached = call["x"], call["dt_cache"]
    window = call | {"x": x[:, None].expand(-1, cached.shape[-1], -1, -1)}
    replayed = {name: window[name] for name in ("x", "state", "A")} | {"dt": cached}
    return max(map(mamba_bounds.relative_bound, (window, replayed)))


def _expect(call: Call) -> Verifier:
    call = mamba_bounds.indices_on_cpu(call)
    want, magnitudes, share, allowed = _exact(call), _exact(call, True), _share(call), {}
    for name in _ROUNDED:
        error = share * magnitudes[name]
        size = want[name].abs().nan_to_num(0, 0) + error
        written = magnitudes[name] != 0 if name == "out" else want[name] != call[name]
        if name == "state":
            written = written.any(-1, keepdim=True)
        allowed[name] = (error + mamba_bounds.rounding_bound(size, call[name].dtype)) * written

    def verify(after: Call) -> None:
        for name, bound in allowed.items():
            got, exact = (bounds.nan_unless_finite(t) for t in (after[name], want[name]))
            bounds.assert_within(got, exact, bound)
        for name in _COPIED:
            bounds.assert_identical(after[name], want[name])

    return verify


DESCRIPTION = Description(
    name="selective_state_replay",
    make=_make,
    examples=[
        {"batch": 5, "heads": 2, "some_flush": True, "strays": 0.1} | sizes
        for sizes in (
            {"dim": 64},
            {"dim": 13, "odd_sizes": True, "dstate": 37, "window": 5},
            {"dim": 16, "columns": 256, "dtype": torch.float16, "state_dtype": torch.float16},
            {"dim": 40, "window": 8},
        )
    ],
    expect=_expect,
    back_ends=back_ends.generic(hopper=back_ends.ON_H100, amd=back_ends.EMULATED),
    poisonable=("x", "state"),
    states=("state", "dt_cache", *_COPIED),
)
