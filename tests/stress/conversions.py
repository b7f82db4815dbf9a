"""Generated calls of the quantisers, through the forms that take their outputs, as C++ does."""

import torch

from tests.stress.draws import FLOATS
from tests.stress.op import Op
from tests.support.mx import FORMATS
from tests.support.tensors import assert_same_bits, bits
from warpkiln import reference


def _noise(draw, shape, dtype):
    """Any bits at all."""
    size = (torch.Size(shape).numel() * dtype.itemsize,)
    return torch.randint(256, size, dtype=torch.uint8, device=draw.device).view(dtype).view(shape)


def _values(draw, k_multiple, least_dims=1):
    rows, k = draw.size("m", 1500), draw.size("k", 3000, k_multiple)
    shape, dtype = (*draw.leading(rows), k), draw.choice(FLOATS)
    shape = (1,) * (least_dims - len(shape)) + shape
    if draw.chance(0.1):
        return _noise(draw, shape, dtype).nan_to_num(0)
    lowest, highest = (-26, 12) if dtype == torch.float16 else (-150, 120)
    if draw.chance(0.5):
        lowest, highest = -2, 2
    x = draw.normal(*shape) * draw.powers_of_two((*shape[:-1], 1), lowest, highest)
    if draw.chance(0.2):
        x[..., :128] = 0
    return x.to(dtype)


def _verifier(**expected):
    def verify(call):
        for name, want in expected.items():
            both_nan = call[name].float().isnan() & want.float().isnan()
            assert_same_bits(*(bits(t).masked_fill(both_nan, 0) for t in (call[name], want)))

    return verify


def _fp8_tensors(draw):
    block_rows = draw.choice([1, 128])
    x = _values(draw, draw.choice([1, 16]), 1 if block_rows == 1 else 2)
    return x, *reference.quantize_fp8(x, (block_rows, 128)), block_rows


def _quantize_fp8(draw):
    x, q, scale, block_rows = _fp8_tensors(draw)
    q, scale = _noise(draw, q.shape, q.dtype), draw.output(scale.shape, scale.dtype)
    return {"x": x, "q": q, "scale": scale, "block_rows": block_rows, "pow2": draw.chance(0.3)}


def _expect_quantize_fp8(call):
    block = (call["block_rows"], 128)
    q, scale = reference.quantize_fp8(call["x"], block, pow2_scales=call["pow2"])
    return _verifier(q=q, scale=scale)


def _dequantize_fp8(draw):
    x, q, scale, block_rows = _fp8_tensors(draw)
    scale = scale.to(draw.choice([torch.float32, torch.bfloat16, torch.float8_e8m0fnu]))
    out = draw.output(x.shape, draw.choice(FLOATS))
    return {"q": q, "scale": scale, "out": out, "block_rows": block_rows}


def _expect_dequantize_fp8(call):
    block, dtype = (call["block_rows"], 128), call["out"].dtype
    return _verifier(out=reference.dequantize_fp8(call["q"], call["scale"], block, dtype=dtype))


def _quantize_mx(draw):
    x, format = _values(draw, 32), draw.choice(FORMATS)
    data, scale = (_noise(draw, t.shape, t.dtype) for t in reference.quantize_mx(x, format))
    return {"x": x, "data": data, "scale": scale, "format": format}


def _expect_quantize_mx(call):
    data, scale = reference.quantize_mx(call["x"], call["format"])
    return _verifier(data=data, scale=scale)


def _dequantize_mx(draw):
    call = _quantize_mx(draw)
    call["out"] = draw.output(call.pop("x").shape, draw.choice(FLOATS))
    call["scale"] = draw.choice([call["scale"], call["scale"].view(torch.float8_e8m0fnu), None])
    return call


def _expect_dequantize_mx(call):
    stored = (call["data"], call["scale"], call["format"])
    return _verifier(out=reference.dequantize_mx(*stored, dtype=call["out"].dtype))


def _op(name, *facts):
    return Op(name, getattr(torch.ops.warpkiln, name), *facts)


CONVERSIONS = [
    _op("quantize_fp8", _quantize_fp8, _expect_quantize_fp8, ("x",), ("q", "scale")),
    _op("dequantize_fp8", _dequantize_fp8, _expect_dequantize_fp8, ("q", "scale")),
    _op("quantize_mx", _quantize_mx, _expect_quantize_mx, ("x",), ("data", "scale")),
    _op("dequantize_mx", _dequantize_mx, _expect_dequantize_mx, ("data", "scale")),
]
