from warpkiln._check import back_ends, bounds, mamba_bounds
from warpkiln._check.description import Call, Description, Verifier
from warpkiln._check.draws import FLOATS, Draw


def _make(draw: Draw) -> Call:
    width = draw.option("width", [4, 4, 4, 1, 2, 3, 7])
    length = width - 1 + draw.option("spare_columns", [0, 0, 1, 5])
    batch, dim = draw.size("batch", 24), draw.size("dim", 3000, draw.choice([1, 8]))
    tokens = (draw.size("tokens", 12),) if draw.flag("several", 0.4) else ()
    slots, dtype = batch + draw.option("spare_slots", range(4)), draw.option("dtype", FLOATS)
    shapes = {"x": (batch, dim, *tokens), "conv_state": (slots, dim, length)}
    shapes |= {"weight": (dim, width), "bias": (dim,)}
    call: Call = {
        name: draw.normal(*shape, dtype=draw.option(f"{name}_dtype", [dtype] * 9 + FLOATS))
        for name, shape in shapes.items()
    }
    if draw.flag("no_bias", 0.3):
        call["bias"] = None
    if draw.flag("ring", 0.3):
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
        for form in ({}, {"several": True, "tokens": 5, "paged": True})
    ],
    expect=_expect,
    back_ends=back_ends.generic(hopper=back_ends.ON_H100, amd=back_ends.EMULATED),
    poisonable=("x", "conv_state", "weight", "bias"),
    states=("conv_state",),
    elastic=("conv_state",),
)
