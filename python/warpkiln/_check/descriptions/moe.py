import torch
from torch import Tensor

from warpkiln import reference
from warpkiln._check import back_ends, bounds, moe_bounds, products
from warpkiln._check.description import Call, Description, Verifier
from warpkiln._check.draws import FLOATS, HALVES, MX_FORMATS, Draw
from warpkiln.reference._product import GATED


def _routing(draw: Draw, experts: int, shape: tuple[int, ...]) -> Call:
    weights = draw.normal(*shape, dtype=draw.option("weights_dtype", FLOATS[::-1]))
    call: Call = {"topk_weights": weights}
    if draw.flag("expert_map", 0.25):
        places = [*range(experts), *[-1] * (experts * draw.option("other_ranks", [1, 0, 7]))]
        experts = len(places)
        places = draw.contents.sample(places, experts)
        call["expert_map"] = draw.indices(places, max(places) + 1, dtype=torch.int32)
    ids = draw.contents.choices(range(experts), k=weights.numel())
    return call | {"topk_ids": draw.indices(ids, experts, weights.shape)}


def _quantised(draw: Draw, w: Tensor, format: str, scales: str) -> tuple[Tensor, ...]:
    if format != "fp8":
        return (
            products.nvfp4_weights(draw, w)
            if format == "nvfp4"
            else reference.quantize_mx(w, format)
        )
    if scales == "expert":
        codes, scale = reference.quantize_fp8(w.flatten(1), (1, None))
        return codes.view(w.shape), scale[:, 0]
    blocks = {"128 x 128": (128, 128), "1 x 128": (1, 128), "row": (1, None)}
    return reference.quantize_fp8(w, blocks.get(scales, (None, None)))


def _make(draw: Draw) -> Call:
    format = draw.option("format", ["fp8", "fp8", "fp8", "e2m1", *MX_FORMATS, "nvfp4"])
    multiple = draw.choice({"fp8": [1, 16, 16, 128], "nvfp4": [16, 32, 32, 32]}.get(format, [32]))
    experts, topk = products.expert_count(draw), draw.size("topk", 7)
    width = 700 if experts < 8 else 128
    hidden, inner = draw.size("n", width, multiple), draw.size("k", width, multiple)
    tokens = draw.leading(draw.size("m", 400 if experts < 8 else 4))
    x = draw.normal(*tokens, hidden, dtype=draw.option("dtype", HALVES))
    activation = draw.option("activation", ["silu", *GATED, "relu2"])
    call: Call = {"x": x, "format": format, "activation": activation}
    scales = draw.option("scales", ["128 x 128"] * 8 + ["1 x 128", "row", "expert", "tensor"])
    up_rows = 2 * inner if activation in GATED else inner
    for name, n, k in (("up", up_rows, hidden), ("down", hidden, inner)):
        w = draw.normal(experts, n, k) * draw.powers_of_two((experts, n, 1), -1, 1) / (k + 1) ** 0.5
        names = (f"w_{name}", f"w_{name}_scale", f"w_{name}_global_scale")
        call |= dict(zip(names, _quantised(draw, w, format, scales), strict=False))
        if format == "fp8":
            call[names[1]] = call[names[1]].to(draw.option("scale_dtype", products.FP8_SCALES))
        if draw.flag("bias", 0.4):
            call[f"{name}_bias"] = draw.normal(experts, n, dtype=draw.option("bias_dtype", FLOATS))
    call["swiglu_alpha"] = draw.option("swiglu_alpha", [1.702, 1.0])
    call["swiglu_limit"] = draw.option("swiglu_limit", [7.0, 1.5])
    call |= {name: draw.flag(name, 0.2) for name in ("batch_invariant", "constant_weights")}
    call |= _routing(draw, experts, (*tokens, topk)) | {"out": draw.output(x.shape, x.dtype)}
    if draw.flag("acc", 0.4):
        call["acc"] = draw.normal(*x.shape, dtype=draw.option("acc_dtype", [x.dtype, *FLOATS]))
        if call["acc"].dtype == x.dtype and draw.flag("in_place", 0.4):
            call["out"] = call["acc"]
    return call


def _expect(call: Call) -> Verifier:
    given = call | ({"acc": call["acc"].clone()} if "acc" in call else {})
    exact, error = moe_bounds.exact_and_error(given)
    # With few values, one that lands on the other side of a tie would be much of the whole.
    is_large = min(call["x"].shape[:-1].numel(), *call["w_down"].shape[1:]) >= 32

    def verify(after: Call) -> None:
        bounds.assert_result(after["out"], exact, error)
        if is_large and exact.isfinite().all():
            moe_bounds.assert_near_reference(after["out"], given)

    return verify


_CONSTANTS = {"swiglu_alpha": 1.702, "swiglu_limit": 7.0}
_LAYER = {"m": 37, "n": 320, "k": 96, "experts": 5, "topk": 3, "strays": 0.15}

DESCRIPTION = Description(
    name="moe",
    make=_make,
    examples=[
        _LAYER,
        {**_LAYER, "k": 256, "m": 300, "acc": True},
        {**_LAYER, "k": 128, "m": 2, "activation": "gelu_tanh", "expert_map": True},
        {**_LAYER, "k": 336, "activation": "relu2", "dtype": torch.float16},
        {**_LAYER, "k": 256, "scales": "row"},
        {**_LAYER, "scale_dtype": torch.float8_e8m0fnu},
        {**_LAYER, "k": 256, "m": 300, "scales": "expert"},
        {**_LAYER, "format": "nvfp4", "global_scale_dims": 2, "bias": True},
        {**_LAYER, "format": "nvfp4", "global_scale_dims": 1, "m": 300, "dtype": torch.float16},
        {**_LAYER, "format": "e4m3"},
        {**_LAYER, "format": "e2m1", "activation": "gpt_oss", "bias": True},
    ],
    expect=_expect,
    back_ends={
        **back_ends.MX_PRODUCTS,
        "sm_100": back_ends.BackEnd(
            "TMA and tcgen05", "compiled only; its grouped products ran in an emulator"
        ),
    },
    poisonable=("x", "topk_weights", "down_bias", "acc"),
    elastic=("expert_map",),
    plans=lambda call, facts: products.planning("moe")(_CONSTANTS | call, facts),
    expects_on_device=True,
)
