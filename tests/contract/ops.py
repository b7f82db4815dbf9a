"""Each op as a function of tensors, for the rules that hold for all of them."""

import pytest
import torch

import warpkiln as wk
from tests.ssu.calls import make_call
from tests.support.fp8 import E4M3, Gemm
from tests.support.gemm import Product
from tests.support.mx import MxGemm


def _quantize_fp8(rows, device, seed):
    x = torch.randn(rows, 384, generator=torch.Generator().manual_seed(seed)).to(device)
    return lambda x: wk.quantize_fp8(x), [x]


def _dequantize_fp8(rows, device, seed):
    problem = Gemm.random(rows, 1, 384, device, seed=seed)
    return lambda q, scale: (wk.dequantize_fp8(q, scale),), [problem.a, problem.a_scale]


def _fp8_gemm(rows, device, seed, a_dtype=E4M3):
    problem = Gemm.random(rows, 200, 384, device, a_dtype=a_dtype, bias=True, seed=seed)

    def call(a, b, b_scale, bias, a_scale=None):
        return (wk.fp8_gemm(a, b, a_scale, b_scale, bias=bias),)

    tensors = [problem.a, problem.b, problem.b_scale, problem.bias, problem.a_scale]
    return call, [tensor for tensor in tensors if tensor is not None]


def _fp8_gemm_from_bf16(rows, device, seed):
    return _fp8_gemm(rows, device, seed, torch.bfloat16)


def _fp8_grouped_gemm(rows, device, seed):
    problem = Gemm.random(rows, 3 * 128, 384, device, seed=seed)
    b, b_scale = problem.b.view(3, 128, -1), problem.b_scale.view(3, 1, -1)
    offsets = torch.tensor([seed, 2, rows - seed], dtype=torch.int32, device=device)

    def call(a, b, a_scale, b_scale, offsets):
        return (wk.fp8_grouped_gemm(a, b, a_scale, b_scale, offsets=offsets),)

    return call, [problem.a, b, problem.a_scale, b_scale, offsets]


def _gemm(rows, device, seed):
    problem = Product.random(rows, 200, 384, device, trans_b=False, acc=torch.float32, seed=seed)
    return lambda a, b, acc: (wk.gemm(a, b, acc=acc),), [problem.a, problem.b, problem.acc]


def _quantize_mx(rows, device, seed):
    return lambda x: wk.quantize_mx(x, "e2m1"), _quantize_fp8(rows, device, seed)[1]


def _dequantize_mx(rows, device, seed):
    problem = MxGemm.random(rows, 1, 384, device, a="e2m1", seed=seed)
    return lambda *stored: (wk.dequantize_mx(*stored, "e2m1"),), [problem.a, problem.a_scale]


def _mx_gemm(rows, device, seed):
    problem = MxGemm.random(rows, 200, 384, device, bias=True, acc=True, seed=seed)

    def call(a, b, b_scale, bias, acc):
        return (wk.mx_gemm(a, b, None, b_scale, b_format="e2m1", bias=bias, acc=acc),)

    return call, [problem.a, problem.b, problem.b_scale, problem.bias, problem.acc]


def _mx_grouped_gemm(rows, device, seed):
    offsets = [seed, rows // 2, rows // 2, rows - seed]
    problem = MxGemm.random(rows, 200, 384, device, a="e4m3", offsets=offsets, seed=seed)

    def call(a, b, a_scale, b_scale, offsets):
        return (wk.mx_gemm(a, b, a_scale, b_scale, b_format="e2m1", offsets=offsets),)

    return call, [problem.a, problem.b, problem.a_scale, problem.b_scale, problem.offsets]


def _moe(rows, device, seed):
    generator = torch.Generator().manual_seed(seed)
    x, up, down, weights = (
        torch.randn(shape, generator=generator).to(device)
        for shape in ((rows, 256), (4, 192, 256), (4, 256, 96), (rows, 2))
    )
    ids = torch.randint(-1, 4, (rows, 2), generator=generator).to(device)
    experts = (*wk.quantize_fp8(up, (128, 128)), *wk.quantize_fp8(down, (128, 128)))
    return lambda *tensors: (wk.moe(*tensors),), [x.bfloat16(), *experts, ids, weights]


def _selective_state_update(rows, device, seed):
    call = make_call(device, lead=(rows,), seed=seed)
    names = ("state", "x", "dt", "A", "B", "C", "D", "z", "dt_bias")

    def update(state, *inputs):
        return wk.selective_state_update(state, *inputs[:-1], True, inputs[-1]), state

    slots = torch.randperm(rows, device=device)
    return update, [*(call[name].contiguous() for name in names), slots]


def _causal_conv1d_update(rows, device, seed):
    generator = torch.Generator().manual_seed(seed)
    shapes = [(rows, 96), (rows, 96, 3), (96, 4)]

    def update(x, state, weight):
        return wk.causal_conv1d_update(x, state, weight, activation="silu"), state

    return update, [torch.randn(shape, generator=generator).to(device) for shape in shapes]


# make(rows, device, seed) gives (call, tensors). call(*tensors) returns a tuple of every tensor
# that the op writes, and may change its arguments.
OPS = {
    "quantize_fp8": _quantize_fp8,
    "dequantize_fp8": _dequantize_fp8,
    "fp8_gemm": _fp8_gemm,
    "fp8_gemm from bf16": _fp8_gemm_from_bf16,
    "fp8_grouped_gemm": _fp8_grouped_gemm,
    "gemm": _gemm,
    "moe": _moe,
    "quantize_mx": _quantize_mx,
    "dequantize_mx": _dequantize_mx,
    "mx_gemm": _mx_gemm,
    "mx_gemm grouped": _mx_grouped_gemm,
    "selective_state_update": _selective_state_update,
    "causal_conv1d_update": _causal_conv1d_update,
}

for_each_op = pytest.mark.parametrize("make", OPS.values(), ids=OPS.keys())
