"""Operands and outputs with offsets past 2^31."""

from dataclasses import replace

import pytest
import torch

from tests.support.fp8 import Gemm

pytestmark = pytest.mark.gpu

ROWS = 524416  # Times 4096, just over 2^31.


def at_the_end(tensor, rows):
    huge = torch.zeros(rows, *tensor.shape[1:], dtype=tensor.dtype, device="cuda")
    huge[-len(tensor) :] = tensor
    return huge


def test_many_rows_of_a_and_out():
    tail = Gemm.random(256, 4096, 4096, "cuda")
    y = replace(tail, a=at_the_end(tail.a, ROWS), a_scale=at_the_end(tail.a_scale, ROWS)).run()
    tail.assert_result(y[-256:])
    assert not y[:256].any()


@pytest.mark.parametrize(("m", "kernel"), [(3, None), (200, None), (3, "simt")])
def test_many_rows_of_b(m, kernel):
    tail = Gemm.random(m, 256, 4096, "cuda")
    huge = replace(tail, b=at_the_end(tail.b, ROWS), b_scale=at_the_end(tail.b_scale, ROWS // 128))
    y = huge.run(kernel=kernel)
    tail.assert_result(y[:, -256:])
    assert not y[:, :-256].any()


@pytest.mark.parametrize("m", [3, 200])
def test_long_k(m):
    Gemm.random(m, 72, 300_000, "cuda").check()
