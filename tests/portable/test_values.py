"""What is special to the mma.sync kernels. Each op's test_variants.py has the rest."""

from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.support.fp8 import E4M3, Gemm
from tests.support.mx import FORMATS, MxGemm
from tests.support.tensors import LAYOUTS

pytestmark = pytest.mark.gpu


def for_each_kernel(op):
    return pytest.mark.parametrize("kernel", [k for k in wk.kernels(op) if k.startswith("sm8")])


def served(kernel, problem):
    if not any(label.startswith(f"{kernel}:") for label in problem.plans()):
        pytest.skip("needs another GPU")
    return problem


def codes_in_every_place(k):
    """Each of the 256 codes in each column, alone in its row."""
    codes = torch.arange(256, device="cuda")[:, None, None] * torch.eye(k, device="cuda")
    return codes.flatten(0, 1).to(torch.uint8).view(E4M3)


@for_each_kernel("fp8_gemm")
@pytest.mark.parametrize("side", ["a", "b"])
def test_every_e4m3_code_in_every_place(kernel, side):
    """Widening is exact, subnormals included, and a NaN reaches its own row and no other."""
    codes = codes_in_every_place(128)
    others = torch.tensor([[1.0], [2**-9], [-448.0], [0.0]], device="cuda").repeat(1, 128).to(E4M3)
    a, b = (codes, others) if side == "a" else (others, codes)
    scales = (torch.ones(len(x), 1, device="cuda") for x in (a, b))
    got = served(kernel, Gemm(a, b, *scales)).run(kernel=kernel, out_dtype=torch.float32)
    expected = (a.double() @ b.double().T).float()
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


@for_each_kernel("mx_gemm")
def test_every_e4m3_weight_in_every_place(kernel):
    b = codes_in_every_place(128)
    a = torch.arange(1, 129, device="cuda").bfloat16()[None]
    got = wk.mx_gemm(a, b, None, None, out_dtype=torch.float32, kernel=kernel)
    expected = (a.double() @ b.double().T).float()
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


@for_each_kernel("fp8_gemm")
@pytest.mark.parametrize("k", [0, 5, 333, 640])
def test_fp8_operands_anywhere(kernel, k):
    problem = served(kernel, Gemm.random(37, 141, k, "cuda", bias=True, row_scales=k == 333))
    truth = problem.exact_and_magnitude()
    for layout in LAYOUTS:
        problem.placed(a=layout, b=layout).check(kernel=kernel, truth=truth)


@for_each_kernel("mx_gemm")
@pytest.mark.parametrize("format", FORMATS)
def test_mx_operands_anywhere(kernel, format):
    problem = MxGemm.random(37, 141, 416, "cuda", a="e5m2", b=format, offsets=[3, 3, 35])
    truth = problem.truth()
    for layout in LAYOUTS:
        problem.placed(b=layout, b_scale=layout).check(kernel=kernel, truth=truth)
    replace(problem, b_scale=None).check(kernel=kernel)


@for_each_kernel("fp8_gemm")
def test_one_call_that_gathers(kernel):
    """For compute-sanitizer: rows that end inside a chunk, with no guard bands around them."""
    problem = served(kernel, Gemm.random(19, 77, 523, "cuda"))
    problem.assert_result(problem.run(kernel=kernel))
