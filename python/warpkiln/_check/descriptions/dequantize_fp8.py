import torch

from warpkiln import reference
from warpkiln._check import conversions, products
from warpkiln._check.description import Call, Description, Verifier
from warpkiln._check.draws import FLOATS, Draw
from warpkiln.ops._quantize_fp8 import block_rows_of


def _make(draw: Draw) -> Call:
    x, block, q, scale = conversions.fp8_blocks(draw)
    scale = scale.to(draw.option("scale_dtype", products.FP8_SCALES))
    out = draw.output(x.shape, draw.option("dtype", FLOATS))
    return {"q": q, "scale": scale, "block": block, "dtype": out.dtype, "out": out}


def _expect(call: Call) -> Verifier:
    stored = (call["q"], call["scale"], call["block"])
    return conversions.identical_to(out=reference.dequantize_fp8(*stored, dtype=call["dtype"]))


DESCRIPTION = Description(
    name="dequantize_fp8",
    make=_make,
    examples=conversions.examples("block", conversions.BLOCKS),
    expect=_expect,
    back_ends=conversions.BACK_ENDS,
    poisonable=("q", "scale"),
    into=lambda q, scale, block, dtype, out: torch.ops.warpkiln.dequantize_fp8(
        q, scale, out, block_rows_of(block)
    ),
)
