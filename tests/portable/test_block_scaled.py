"""The block-scaled kernel: on sm_120, or on Hopper with --//kernels/mx_gemm/sm120:emulate."""

from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.support.mx import FORMATS, MxGemm, pack_nibbles
from tests.support.tensors import LAYOUTS

KERNEL = "sm120_128x128"

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.parametrize("a", FORMATS),
    pytest.mark.parametrize("b", FORMATS),
]


def labels_of(problem):
    labels = [label for label in problem.plans() if label.startswith(KERNEL)]
    if not labels:
        pytest.skip("needs an sm_120 GPU, or a build that emulates one")
    return labels


@pytest.mark.parametrize("shape", [(1, 8, 32), (67, 201, 384), (300, 264, 1184)], ids=str)
def test_every_schedule(a, b, shape):
    problem = MxGemm.random(*shape, "cuda", a=a, b=b, bias=True, acc=True).placed()
    truth = problem.truth()
    for label in labels_of(problem):
        problem.check(kernel=label, truth=truth)


def test_one_call_in_groups(a, b):
    for rows, groups in ((200, {"offsets": [0, 1, 1, 40, 190]}), ((3, 40), {"counts": [1, 0, 33]})):
        problem = MxGemm.random(rows, 136, 288, "cuda", a=a, b=b, bias=True, **groups)
        problem.assert_result(problem.run(kernel=labels_of(problem)[0]))


def test_operands_anywhere(a, b):
    problem = MxGemm.random((2, 19), 72, 160, "cuda", a=a, b=b)
    labels_of(problem)
    truth = problem.truth()
    for layout in LAYOUTS:
        layouts = dict.fromkeys(["a", "b", "a_scale", "b_scale"], layout)
        problem.placed(**layouts).check(kernel=KERNEL, truth=truth)
    replace(problem, a_scale=None).check(kernel=KERNEL)
    replace(problem, b_scale=None).check(kernel=KERNEL)


def test_every_pair_of_codes(a, b):
    def codes(format):
        values = torch.arange(16 if format == "e2m1" else 256, device="cuda")[:, None]
        rows = torch.nn.functional.pad(values, (21, 10))
        return pack_nibbles(rows) if format == "e2m1" else rows.to(torch.uint8)

    problem = MxGemm(codes(a), codes(b), None, None, a, b)
    got = problem.run(kernel=labels_of(problem)[0], out_dtype=torch.float32)
    expected = problem.run(wk.reference.mx_gemm, out_dtype=torch.float32)
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)
