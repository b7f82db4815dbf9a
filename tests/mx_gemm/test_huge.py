"""Operands and outputs with offsets past 2^31, and what they cost in workspace."""

from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.support.mx import MxGemm
from tests.support.tensors import assert_same_bits

pytestmark = pytest.mark.gpu

ROWS = 524416  # Times 4096, just over 2^31.


def at_the_end(tensor, rows):
    huge = torch.zeros(rows, *tensor.shape[1:], dtype=tensor.dtype, device="cuda")
    huge[-len(tensor) :] = tensor
    return huge


@pytest.mark.parametrize("a", [torch.bfloat16, torch.float16], ids=str)
def test_many_rows_of_a_and_out(a):
    tail = MxGemm.random(256, 4096, 4096, "cuda", a=a)
    y = replace(tail, a=at_the_end(tail.a, ROWS)).run()
    tail.assert_result(y[-256:])
    assert not y[:256].any()


@pytest.mark.parametrize(("m", "kernel"), [(3, None), (200, None), (3, "simt")])
def test_many_rows_of_b(m, kernel):
    tail = MxGemm.random(m, 256, 8192, "cuda")
    huge = replace(tail, b=at_the_end(tail.b, ROWS), b_scale=at_the_end(tail.b_scale, ROWS))
    y = huge.run(kernel=kernel)
    tail.assert_result(y[:, -256:])
    assert not y[:, :-256].any()


def test_many_large_experts_need_no_large_workspace():
    tail = MxGemm.random(5, 14336, 4096, "cuda", a="e4m3", b="e4m3", offsets=[5])
    huge = replace(
        tail, **{n: at_the_end(getattr(tail, n), 64) for n in ("b", "b_scale", "offsets")}
    )
    torch.cuda.reset_peak_memory_stats()
    y = huge.run()
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 1 << 20
    tail.assert_result(y)


@pytest.mark.parametrize("m", [3, 200])
def test_long_k(m):
    problem = MxGemm.random(m, 72, 300_000, "cuda")
    problem.assert_result(problem.run())


def test_quantising_many_rows():
    tail = torch.randn(64, 4096, device="cuda", dtype=torch.bfloat16)
    stored, expected = wk.quantize_mx(at_the_end(tail, ROWS), "e4m3"), wk.quantize_mx(tail, "e4m3")
    for got, want in zip(stored, expected, strict=True):
        assert_same_bits(got[-64:], want)
    assert_same_bits(wk.dequantize_mx(*stored, "e4m3")[-64:], wk.dequantize_mx(*expected, "e4m3"))
