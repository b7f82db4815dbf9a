from warpkiln import reference
from warpkiln._check import back_ends, bounds, moe_bounds, products
from warpkiln._check.description import Call, Description, Verifier
from warpkiln._check.draws import FLOATS, HALVES, MX_FORMATS, Draw


def _make(draw: Draw) -> Call:
    format = draw.option("format", ["fp8", "fp8", "fp8", "e2m1", *MX_FORMATS])
    multiple = draw.choice([1, 16, 16]) if format == "fp8" else 32
    experts, topk = products.expert_count(draw), draw.size("topk", 7)
    width = 700 if experts < 8 else 64
    hidden, inner = draw.size("n", width, multiple), draw.size("k", width, multiple)
    tokens = draw.leading(draw.size("m", 400 if experts < 8 else 4))
    x = draw.normal(*tokens, hidden, dtype=draw.option("dtype", HALVES))
    call: Call = {"x": x, "format": format}
    for name, n, k in (("up", 2 * inner, hidden), ("down", hidden, inner)):
        w = draw.normal(experts, n, k) * draw.powers_of_two((experts, n, 1), -1, 1) / (k + 1) ** 0.5
        call[f"w_{name}"], call[f"w_{name}_scale"] = (
            reference.quantize_fp8(w, (128, 128))
            if format == "fp8"
            else reference.quantize_mx(w, format)
        )
        if draw.flag("bias", 0.4):
            call[f"{name}_bias"] = draw.normal(experts, n, dtype=draw.option("bias_dtype", FLOATS))
    call["activation"] = draw.option("activation", ["silu", "silu", "gpt_oss"])
    call["swiglu_limit"] = draw.option("swiglu_limit", [7.0, 1.5])
    weights = draw.normal(*tokens, topk, dtype=draw.option("weights_dtype", FLOATS[::-1]))
    ids = draw.contents.choices(range(experts), k=weights.numel())
    call |= {"topk_ids": draw.indices(ids, experts, weights.shape), "topk_weights": weights}
    return call | {"out": draw.output(x.shape, x.dtype)}


def _expect(call: Call) -> Verifier:
    given = {name: value for name, value in call.items() if name != "out"}
    exact, error = moe_bounds.exact_and_error(**given)
    # With few values, one that lands on the other side of a tie would be much of the whole.
    is_large = min(call["x"].shape[:-1].numel(), *call["w_down"].shape[1:]) >= 32

    def verify(after: Call) -> None:
        bounds.assert_result(after["out"], exact, error)
        if is_large and exact.isfinite().all():
            moe_bounds.assert_near_reference(after["out"], given)

    return verify


_LAYER = {"m": 37, "n": 320, "k": 96, "experts": 5, "topk": 3, "strays": 0.15}

DESCRIPTION = Description(
    name="moe",
    make=_make,
    examples=[
        _LAYER,
        {**_LAYER, "format": "e4m3"},
        {**_LAYER, "format": "e2m1", "activation": "gpt_oss", "bias": True},
    ],
    expect=_expect,
    back_ends=back_ends.MX_PRODUCTS,
    poisonable=("x", "topk_weights", "down_bias"),
    expects_on_device=True,
)
