"""Grouped products: `offsets` and `counts`."""

from dataclasses import replace

import pytest
import torch

from tests.support.devices import DEVICES
from tests.support.mx import FORMATS, MxGemm
from tests.support.tensors import LAYOUTS, assert_same_bits

pytestmark = pytest.mark.parametrize("device", DEVICES)


def test_each_group_is_a_dense_product(device):
    problem = MxGemm.random(50, 40, 96, device, bias=True, offsets=[7, 7, 45])
    y = problem.run()
    for expert, rows in ((0, slice(0, 7)), (2, slice(7, 45))):
        weights = {name: getattr(problem, name)[expert] for name in ("b", "b_scale", "bias")}
        replace(problem, a=problem.a[rows], offsets=None, **weights).assert_result(y[rows])
    assert not y[45:].any()


@pytest.mark.parametrize("a", ["e2m1", "e5m2", torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("b", FORMATS)
def test_formats(device, a, b):
    options = {"a": a, "b": b, "bias": True, "acc": True}
    MxGemm.random(70, 72, 192, device, offsets=[3, 3, 68], **options).check()
    problem = MxGemm.random((3, 9), 72, 192, device, counts=[9, 0, 2], **options)
    replace(problem, b_scale=None).check()


@pytest.mark.parametrize(
    "offsets",
    [[], [0, 0, 0], [0, 0, 300], [1, 2, 3], [299, 299, 300], [*range(0, 300)]],
    ids=["no experts", "no rows", "one expert", "single rows", "skewed", "many experts"],
)
def test_routings(device, offsets):
    MxGemm.random(300, 40, 64, device, bias=True, offsets=offsets).check()


@pytest.mark.parametrize(
    ("rows", "name", "given", "clamped"),
    [
        (20, "offsets", [-5, 9, 4, 2**31 - 1], [0, 9, 9, 20]),
        (20, "offsets", [21, -(2**31), 0, 3], [20, 20, 20, 20]),
        ((4, 8), "counts", [-1, 9, 2**31 - 1, 3], [0, 8, 8, 3]),
    ],
)
def test_bad_sizes_are_clamped(device, rows, name, given, clamped):
    bad, good = (MxGemm.random(rows, 40, 96, device, **{name: s}) for s in (given, clamped))
    assert_same_bits(bad.placed().check(), good.check())


@pytest.mark.parametrize("max_m", [8, 16, 32, 40])
@pytest.mark.parametrize("a", ["e4m3", torch.bfloat16], ids=str)
def test_nan_in_unused_rows_stays_there(device, max_m, a):
    counts = [1, 0, min(33, max_m)]
    problem = MxGemm.random((3, max_m), 72, 192, device, a=a, counts=counts)
    for expert, count in enumerate(counts):
        problem.a[expert, count:].view(torch.uint8).fill_(255)
    y = problem.check()
    assert y.isfinite().all(-1).sum(1).tolist() == counts


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device, layout):
    for rows, groups in ((21, {"offsets": [4, 4, 19]}), ((3, 7), {"counts": [7, 0, 2]})):
        problem = MxGemm.random(rows, 40, 96, device, a="e4m3", bias=True, acc=True, **groups)
        truth = problem.truth()
        for name in ["a", "b", "a_scale", "b_scale", "bias", "acc", *groups]:
            problem.placed(**{name: layout}).check(truth=truth)
        problem.check(out_layout=layout, truth=truth)
