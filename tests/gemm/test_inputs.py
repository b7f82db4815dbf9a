"""Shapes and layouts that callers bring, with the planner's choice of kernel."""

from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.gemm import HALVES, Product
from tests.support.tensors import LAYOUTS

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_product_worked_by_hand(device, dtype):
    a = torch.tensor([[1, 2, 3]], dtype=dtype, device=device)
    b = torch.tensor([[1, 0], [0, 1], [4, -1]], dtype=dtype, device=device)
    assert wk.gemm(a, b).tolist() == [[13, -1]]
    assert wk.gemm(a, b).dtype == dtype
    assert wk.gemm(a, b.T.contiguous(), trans_b=True, acc=a[:, :2]).tolist() == [[14, 1]]


@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize("rows", [(), (1,), (2, 3), (2, 1, 3, 4)], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_leading_dimensions(device, rows, layout, trans_b):
    problem = Product.random(rows, 24, 40, device, trans_b=trans_b, acc=torch.float32)
    problem.placed(layout, layout, layout).check(out_layout=layout)


@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize("batch", [None, 1, 5])
def test_sizes_of_one(device, batch, trans_b):
    for shape in [(1, 1, 1), (9, 1, 16), (9, 16, 1), (1, 16, 16), (9, 1, 1), (1, 1, 9)]:
        Product.random(*shape, device, batch=batch, trans_b=trans_b).placed().check()


@pytest.mark.parametrize("batch", [None, 0, 2])
@pytest.mark.parametrize("shape", [(0, 8, 8), (4, 0, 8), (4, 8, 0)], ids=str)
@pytest.mark.parametrize("acc", [None, torch.float16])
def test_empty_sizes(device, batch, shape, acc):
    problem = Product.random(*shape, device, batch=batch, trans_b=False, acc=acc)
    assert problem.run().shape == problem.check().shape


def test_acc_may_be_an_out_whose_rows_do_not_merge(device):
    problem = Product.random((3, 5), 24, 40, device, acc=torch.float32).placed(acc="padded")
    truth = problem.truth()
    problem.assert_result(problem.run(out=problem.acc), truth=truth)


def test_a_bias_is_an_expanded_acc(device):
    problem = Product.random(300, 264, 64, device, acc=torch.bfloat16)
    replace(problem, acc=problem.acc[0].expand(300, -1)).check()


def test_more_layers_than_a_grid_is_high(device):
    Product.random(2, 8, 8, device, batch=70_000).check()
