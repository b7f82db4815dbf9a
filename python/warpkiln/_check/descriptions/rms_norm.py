from warpkiln._check import norms
from warpkiln._check.description import Call, Description
from warpkiln._check.draws import FLOATS, Draw


def _make(draw: Draw) -> Call:
    call = norms.inputs(draw)
    dtype = draw.option("out_dtype", [call["x"].dtype] * 9 + FLOATS)
    return call | {"out": draw.output(call["x"].shape, dtype)}


DESCRIPTION = Description(
    name="rms_norm",
    make=_make,
    examples=norms.EXAMPLES,
    expect=norms.expect,
    back_ends=norms.BACK_ENDS,
    poisonable=norms.POISONABLE,
    states=("residual",),
)
