"""A size past a documented limit is refused. The tensors are expanded, and take no memory."""

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.fp8 import E4M3, blocks

TOO_MANY = 2**31 - 1024 + 32
F32, U8, I32 = torch.float32, torch.uint8, torch.int32
OPS = torch.ops.warpkiln


def fp8_gemm(new, m, n, k):
    wk.fp8_gemm(new(m, k), new(n, k, dtype=E4M3), None, new(n, blocks(k)), out=new(m, n))


def fp8_grouped_gemm(new, m, n, k):
    b, b_scale, offsets = new(2, n, k, dtype=E4M3), new(2, n, blocks(k)), new(2, dtype=I32)
    wk.fp8_grouped_gemm(new(m, k), b, None, b_scale, offsets=offsets, out=new(m, n))


def mx_gemm(new, m, n, k):
    wk.mx_gemm(new(m, k), new(n, k // 2, dtype=U8), None, None, b_format="e2m1", out=new(m, n))


def gemm(new, m, n, k):
    wk.gemm(new(m, k), new(k, n), out=new(m, n))


def moe(new, m, n, k, experts=2):
    up, down = new(experts, 2 * k, n, dtype=E4M3), new(experts, n, k, dtype=E4M3)
    routing = new(m, 1, dtype=I32), new(m, 1)
    wk.moe(new(m, n), up, None, down, None, *routing, format="e4m3", out=new(m, n))


def quantize_fp8(new, m, k):
    OPS.quantize_fp8(new(m, k), new(m, k, dtype=E4M3), new(m, blocks(k), dtype=F32), 1, False)


def dequantize_fp8(new, m, k):
    OPS.dequantize_fp8(new(m, k, dtype=E4M3), new(m, blocks(k)), new(m, k), 1)


def quantize_mx(new, m, k):
    OPS.quantize_mx(new(m, k), new(m, k, dtype=E4M3), new(m, k // 32, dtype=U8), "e4m3")


def dequantize_mx(new, m, k):
    OPS.dequantize_mx(new(m, k, dtype=E4M3), None, new(m, k), "e4m3")


def quantize_nvfp4(new, m, k):
    stored = new(m, k // 2, dtype=U8), new(m, k // 16, dtype=U8), new(1, dtype=F32)
    OPS.quantize_nvfp4(new(m, k), *stored)


def dequantize_nvfp4(new, m, k):
    OPS.dequantize_nvfp4(new(m, k // 2, dtype=U8), new(m, k // 16, dtype=U8), None, new(m, k))


def state_update(new, slots=2, batch=2, tokens=2, heads=2, dim=2, dstate=2):
    x, B = new(batch, tokens, heads, dim), new(batch, tokens, 1, dstate)
    state, A = new(slots, heads, dim, dstate), new(heads, dim, dstate)
    wk.selective_state_update(
        state, x, x, A, B, B, None, None, None, False, new(batch, dtype=I32), out=x
    )


def convolution(new, slots=2, batch=2, tokens=2, dim=2):
    x, state, indices = new(batch, dim, tokens), new(slots, dim, 3), new(batch, dtype=I32)
    wk.causal_conv1d_update(x, state, new(dim, 4), conv_state_indices=indices, out=x)


def each_size(calls, names):
    return [(call, dict.fromkeys(names, 32) | {name: TOO_MANY}) for call in calls for name in names]


LIMITS = [
    *each_size([fp8_gemm, fp8_grouped_gemm, mx_gemm, gemm, moe], "mnk"),
    *each_size([quantize_fp8, dequantize_fp8, quantize_mx, dequantize_mx], "mk"),
    *each_size([quantize_nvfp4, dequantize_nvfp4], "mk"),
    *each_size([state_update, convolution], ["slots", "batch", "tokens", "dim"]),
    (state_update, {"batch": 2**11, "heads": 2**10, "dim": 2**10}),
    (state_update, {"dstate": 16385}),
    (moe, {"m": 32, "n": 32, "k": 32, "experts": 8193}),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("call", "sizes"), LIMITS)
def test_a_size_past_its_limit_is_refused(device, call, sizes):
    def new(*shape, dtype=torch.bfloat16):
        return torch.empty((), dtype=dtype, device=device).expand(shape)

    with pytest.raises(ValueError, match=r"\d+.*, expected (at most|1 to) \d+"):
        call(new, **sizes)
