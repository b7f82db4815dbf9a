import torch

from warpkiln import reference
from warpkiln._check import conversions
from warpkiln._check.description import Call, Description, Verifier
from warpkiln._check.draws import FLOATS, MX_FORMATS, Draw


def _make(draw: Draw) -> Call:
    x, format = conversions.values(draw, 32), draw.option("format", MX_FORMATS)
    data, scale = reference.quantize_mx(x, format)
    if draw.flag("any_codes", 0.8):
        data, scale = (draw.noise(t.shape, t.dtype) for t in (data, scale))
    form = draw.option("scale", [scale, scale.view(torch.float8_e8m0fnu), None])
    out = draw.output(x.shape, draw.option("dtype", FLOATS))
    return {"data": data, "scale": form, "format": format, "dtype": out.dtype, "out": out}


def _expect(call: Call) -> Verifier:
    stored = (call["data"], call["scale"], call["format"])
    return conversions.identical_to(out=reference.dequantize_mx(*stored, dtype=call["dtype"]))


DESCRIPTION = Description(
    name="dequantize_mx",
    make=_make,
    examples=conversions.examples("format", MX_FORMATS),
    expect=_expect,
    back_ends=conversions.BACK_ENDS,
    poisonable=("data", "scale"),
    into=lambda data, scale, format, dtype, out: torch.ops.warpkiln.dequantize_mx(
        data, scale, out, format
    ),
)
