import torch

from warpkiln import reference
from warpkiln._check import conversions
from warpkiln._check.description import Call, Description, Verifier
from warpkiln._check.draws import Draw
from warpkiln.ops._quantize_fp8 import block_rows_of


def _make(draw: Draw) -> Call:
    x, block, q, scale = conversions.fp8_blocks(draw)
    outputs = {"q": draw.noise(q.shape, q.dtype), "scale": draw.output(scale.shape, scale.dtype)}
    return {"x": x, "block": block, "pow2_scales": draw.flag("pow2_scales", 0.3), **outputs}


def _expect(call: Call) -> Verifier:
    q, scale = reference.quantize_fp8(call["x"], call["block"], pow2_scales=call["pow2_scales"])
    return conversions.identical_to(q=q, scale=scale)


DESCRIPTION = Description(
    name="quantize_fp8",
    make=_make,
    examples=conversions.examples("block", conversions.BLOCKS),
    expect=_expect,
    back_ends=conversions.BACK_ENDS,
    poisonable=("x",),
    outputs=("q", "scale"),
    into=lambda x, block, pow2_scales, q, scale: torch.ops.warpkiln.quantize_fp8(
        x, q, scale, block_rows_of(block), pow2_scales
    ),
)
