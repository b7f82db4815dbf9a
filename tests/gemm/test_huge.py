"""Offsets past 32 bits."""

import pytest
import torch

import warpkiln as wk
from tests.support.gemm import Product

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize("m", [3, 200])
def test_layers_far_apart(m, trans_b):
    step = 2**30 + 2**20
    if torch.cuda.mem_get_info()[0] < 5 * step:
        pytest.skip("needs 5 GB")
    problem = Product.random(m, 136, 200, "cuda", batch=3, trans_b=trans_b, acc=torch.bfloat16)
    buffer = torch.empty(2 * step + 2**20, dtype=torch.bfloat16, device="cuda")
    a, b, out = (
        buffer.as_strided(tensor.shape, (step, *tensor.stride()[1:]), i * 2**18).copy_(tensor)
        for i, tensor in enumerate((problem.a, problem.b, problem.acc))
    )
    problem.assert_result(wk.gemm(a, b, trans_b=trans_b, acc=out, out=out))
