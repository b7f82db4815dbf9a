import torch

from warpkiln import reference
from warpkiln._check import conversions
from warpkiln._check.description import Call, Description, Verifier
from warpkiln._check.draws import FLOATS, Draw


def _make(draw: Draw) -> Call:
    x = conversions.values(draw, 16)
    data, scale, factor = reference.quantize_nvfp4(x)
    if draw.flag("any_codes", 0.8):
        data, scale = (draw.noise(t.shape, t.dtype) for t in (data, scale))
    out = draw.output(x.shape, draw.option("dtype", FLOATS))
    return {
        "data": data,
        "scale": draw.option("scale", [scale, scale.view(torch.uint8)]),
        "global_scale": draw.option("global_scale", [factor, factor[None], None]),
        "dtype": out.dtype,
        "out": out,
    }


def _expect(call: Call) -> Verifier:
    stored = (call["data"], call["scale"], call["global_scale"])
    return conversions.identical_to(out=reference.dequantize_nvfp4(*stored, dtype=call["dtype"]))


DESCRIPTION = Description(
    name="dequantize_nvfp4",
    make=_make,
    examples=conversions.examples("any_codes", [True, False]),
    expect=_expect,
    back_ends=conversions.BACK_ENDS,
    poisonable=("data", "scale", "global_scale"),
    into=lambda dtype, **tensors: torch.ops.warpkiln.dequantize_nvfp4(**tensors),
)
