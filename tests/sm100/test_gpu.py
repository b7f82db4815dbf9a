"""On a GPU with tensor memory: the inputs that only these kernels tell apart."""

from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.support.fp8 import Gemm
from tests.support.mx import FORMATS, MxGemm
from tests.support.tensors import LAYOUTS

pytestmark = pytest.mark.gpu
for_each_pair = pytest.mark.parametrize(("a", "b"), [(a, b) for a in FORMATS for b in FORMATS])


def labels_of(kernel, problem):
    labels = [label for label in problem.plans() if label.split(":")[0] == kernel]
    assert labels
    return labels


def require(op, kernel, *majors):
    if kernel not in wk.kernels(op) or torch.cuda.get_device_capability()[0] not in majors:
        pytest.skip(f"needs a GPU and a build for {kernel}")
    return kernel


@pytest.fixture
def scaled():
    return require("mx_gemm", "sm100_scaled", 10, 11)


@pytest.fixture
def collective():
    return require("fp8_gemm", "sm100_cutlass", 10)


# Whole spans, a last one that is moved back, and a split of K that has only that one.
@for_each_pair
@pytest.mark.parametrize("shape", [(5, 136, 128), (205, 136, 2880), (5, 16, 448)], ids=str)
def test_each_pair_under_every_schedule(scaled, a, b, shape):
    problem = MxGemm.random(*shape, "cuda", a=a, b=b, bias=True, acc=True).placed()
    truth = problem.truth()
    for label in labels_of(scaled, problem):
        problem.check(kernel=label, truth=truth)


@for_each_pair
def test_absent_scales(scaled, a, b):
    problem = MxGemm.random(19, 72, 192, "cuda", a=a, b=b)
    for absent in (["a_scale"], ["b_scale"], ["a_scale", "b_scale"]):
        replace(problem, **dict.fromkeys(absent)).check(kernel=scaled)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("a", ["e2m1", "e4m3"])
def test_layouts_of_codes_and_scales(scaled, a, layout):
    for rows, groups in (((2, 5), {}), ((3, 7), {"counts": [7, 0, 2]})):
        problem = MxGemm.random(rows, 40, 320, "cuda", a=a, b="e5m2", **groups)
        truth = problem.truth()
        for name in ("a", "a_scale", "b_scale"):
            problem.placed(**{name: layout}).check(kernel=scaled, truth=truth)


@for_each_pair
def test_a_nan_scale_reaches_only_its_own_row(scaled, a, b):
    problem = MxGemm.random(40, 200, 320, "cuda", a=a, b=b)
    problem.a_scale[33, 9], problem.b_scale[131, 4] = 255, 255
    expected = torch.zeros(40, 200, dtype=torch.bool, device="cuda")
    expected[33], expected[:, 131] = True, True
    assert torch.equal(problem.run(kernel=scaled).isnan(), expected)


def test_a_negative_nvfp4_scale_counts_as_nan(scaled):
    problem = MxGemm.random(40, 200, 320, "cuda", a="nvfp4", b="nvfp4")
    problem.a_scale.view(torch.uint8)[33, 9] |= 0x80
    problem.b_scale.view(torch.uint8)[131, 4] |= 0x80
    expected = torch.zeros(40, 200, dtype=torch.bool, device="cuda")
    expected[33], expected[:, 131] = True, True
    assert torch.equal(problem.run(kernel=scaled).isnan(), expected)


@pytest.mark.parametrize("shape", [(1, 8, 16), (205, 264, 4496)], ids=str)
def test_e8m0_scales_of_fp8_under_every_schedule(shape):
    kernel = require("fp8_gemm", "sm100_promoting", 10, 11)
    problem = Gemm.random(*shape, "cuda")
    names = ("a_scale", "b_scale")
    problem = replace(problem, **{n: getattr(problem, n).to(torch.float8_e8m0fnu) for n in names})
    for label in labels_of(kernel, problem):
        problem.check(kernel=label)


@pytest.mark.parametrize("shape", [(1, 8, 16), (300, 264, 4496), (515, 9000, 144)], ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "every other"])
def test_the_collective_takes_scales_with_any_strides(collective, shape, layout):
    problem = Gemm.random(*shape, "cuda").placed(a_scale=layout, b_scale=layout)
    problem.check(kernel=collective)


def test_the_collective_takes_16_bit_activations(collective):
    Gemm.random(300, 264, 1168, "cuda", a_dtype=torch.bfloat16).check(kernel=collective)
