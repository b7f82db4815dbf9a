from warpkiln._check import back_ends, bounds, mamba_bounds
from warpkiln._check.description import Call, Description, Verifier
from warpkiln._check.draws import FLOATS, Draw, Shape


def _make(draw: Draw) -> Call:
    width = draw.option("width", [4, 4, 4, 1, 2, 3, 7])
    batch, dim = draw.size("batch", 24), draw.size("dim", 3000, draw.choice([1, 8]))
    speculates, ragged = draw.flag("speculates", 0.2), draw.flag("ragged", 0.3)
    longest = 12 if speculates or draw.chance(0.5) else 100
    tokens = draw.size("tokens", longest) if ragged or draw.flag("several", 0.4) else None
    length = width - 1 + draw.option("spare_columns", [0, 0, 1, 5]) + speculates * (tokens or 0)
    slots, dtype = batch + draw.option("spare_slots", range(4)), draw.option("dtype", FLOATS)
    shapes: dict[str, Shape] = {"x": (batch, dim), "conv_state": (slots, dim, length)}
    if tokens is not None:
        shapes["x"] = (batch * tokens // 2 + 1, dim) if ragged else (batch, dim, tokens)
    shapes |= {"weight": (dim, width), "bias": (dim,)}
    call: Call = {
        name: draw.normal(*shape, dtype=draw.option(f"{name}_dtype", [dtype] * 9 + FLOATS))
        for name, shape in shapes.items()
    }
    if draw.flag("no_bias", 0.3):
        call["bias"] = None
    if ragged:
        total = len(call["x"])
        call["cu_seqlens"] = draw.indices(draw.rising(batch + 1, total), total + 1)
    if draw.flag("some_fresh", 0.3):
        call["has_initial_state"] = draw.uniform(batch) < 0.5
    if speculates:
        counts = range(length - width + 3)
        accepted = draw.contents.choices(counts, k=batch)
        call["num_accepted_tokens"] = draw.indices(accepted, len(counts))
    elif draw.flag("ring", 0.3):
        call["cache_seqlens"] = draw.indices(draw.rising(batch, 100), 101)
    if draw.flag("paged", 0.6):
        call["conv_state_indices"] = draw.indices(draw.contents.sample(range(slots), batch), slots)
    call["activation"] = draw.option("activation", ["silu", None])
    call["pad_slot_id"] = draw.option("pad_slot_id", [-1, -1, 0])
    return call | {"out": draw.output(shapes["x"], call["x"].dtype)}


def _expect(call: Call) -> Verifier:
    exact, bound, state = mamba_bounds.convolution(mamba_bounds.indices_on_cpu(call))

    def verify(after: Call) -> None:
        got, want = (bounds.nan_unless_finite(tensor) for tensor in (after["out"], exact))
        bounds.assert_within(got, want, bound)
        bounds.assert_identical(after["conv_state"], state)

    return verify


DESCRIPTION = Description(
    name="causal_conv1d_update",
    make=_make,
    examples=[
        {"batch": 3, "dim": 200, "dtype": dtype, **form}
        for dtype in FLOATS
        for form in (
            {},
            {"ragged": True, "tokens": 60, "some_fresh": True},
            {"several": True, "tokens": 3, "speculates": True},
            {"several": True, "tokens": 5, "paged": True},
        )
    ],
    expect=_expect,
    back_ends=back_ends.generic(hopper=back_ends.ON_H100, amd=back_ends.EMULATED),
    poisonable=("x", "conv_state", "weight", "bias"),
    states=("conv_state",),
    elastic=("conv_state", "cu_seqlens"),
)
