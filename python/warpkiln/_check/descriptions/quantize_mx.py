import torch

from warpkiln import reference
from warpkiln._check import conversions
from warpkiln._check.description import Call, Description, Verifier
from warpkiln._check.draws import MX_FORMATS, Draw


def _make(draw: Draw) -> Call:
    x, format = conversions.values(draw, 32), draw.option("format", MX_FORMATS)
    data, scale = (draw.noise(t.shape, t.dtype) for t in reference.quantize_mx(x, format))
    return {"x": x, "format": format, "data": data, "scale": scale}


def _expect(call: Call) -> Verifier:
    data, scale = reference.quantize_mx(call["x"], call["format"])
    return conversions.identical_to(data=data, scale=scale)


DESCRIPTION = Description(
    name="quantize_mx",
    make=_make,
    examples=conversions.examples("format", MX_FORMATS),
    expect=_expect,
    back_ends=conversions.BACK_ENDS,
    poisonable=("x",),
    outputs=("data", "scale"),
    into=torch.ops.warpkiln.quantize_mx,
)
