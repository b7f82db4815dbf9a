import torch

from warpkiln import reference
from warpkiln._check import conversions
from warpkiln._check.description import Call, Description, Verifier
from warpkiln._check.draws import Draw

_OUTPUTS = ("data", "scale", "global_scale")


def _make(draw: Draw) -> Call:
    x = conversions.values(draw, 16)
    results = zip(_OUTPUTS, reference.quantize_nvfp4(x), strict=True)
    return {"x": x} | {name: draw.noise(t.shape, t.dtype) for name, t in results}


def _expect(call: Call) -> Verifier:
    results = reference.quantize_nvfp4(call["x"])
    return conversions.identical_to(**dict(zip(_OUTPUTS, results, strict=True)))


DESCRIPTION = Description(
    name="quantize_nvfp4",
    make=_make,
    examples=conversions.examples("extreme_rows", [True, False]),
    expect=_expect,
    back_ends=conversions.BACK_ENDS,
    poisonable=("x",),
    outputs=_OUTPUTS,
    into=torch.ops.warpkiln.quantize_nvfp4,
)
