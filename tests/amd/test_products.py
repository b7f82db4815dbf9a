"""The three matrix products in the model, against float64."""

import math
from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.amd.gpus import only_on, recording
from tests.support.fp8 import E4M3, Gemm
from tests.support.gemm import HALVES, Product
from tests.support.mx import FORMATS, MxGemm, pack_nibbles
from tests.support.tensors import LAYOUTS, assert_same_bits
from warpkiln import reference
from warpkiln._check.bounds import FLOAT32_RANDOM_DATA

# Partial tiles in each dimension, fewer steps than stages, and rings that wrap.
SHAPES = [(1, 8, 32), (67, 137, 544), (130, 24, 160)]
GROUPS = [(150, {"offsets": [0, 1, 1, 70, 140]}), ((3, 40), {"counts": [1, 0, 33]})]


def kernel_of(op, check):
    with recording() as launches:
        check()
    return [kernel for name, kernel in launches if name == op][-1]


def mx_kernel(chip, a):
    return "amd_scaled" if a in FORMATS and chip != "gfx942" else "amd_decoding"


@pytest.mark.parametrize("b", FORMATS)
@pytest.mark.parametrize("a", [*FORMATS, *HALVES], ids=str)
def test_mx_every_format_pair(chip, a, b):
    for shape in SHAPES:
        problem = MxGemm.random(*shape, "cpu", a=a, b=b, bias=True, acc=True).placed()
        problem.check(kernel=mx_kernel(chip, a))


@pytest.mark.parametrize("a", ["e2m1", "e5m2", torch.float16], ids=str)
@pytest.mark.parametrize(("rows", "groups"), GROUPS, ids=["offsets", "counts"])
def test_mx_in_groups(chip, a, rows, groups):
    problem = MxGemm.random(rows, 136, 288, "cpu", a=a, bias=True, acc=True, **groups).placed()
    for tile in ["", "_small"]:
        problem.check(kernel=mx_kernel(chip, a) + tile)


@pytest.mark.parametrize("absent", [["a_scale"], ["b_scale"], ["a_scale", "b_scale"]], ids=str)
def test_mx_scales_are_optional(absent):
    problem = MxGemm.random(20, 40, 288, "cpu", a="e4m3")
    replace(problem, **dict.fromkeys(absent)).check()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_mx_any_layout(layout):
    problem = MxGemm.random((2, 9), 40, 160, "cpu", a="e2m1", b="e4m3", bias=True, acc=True)
    moved = problem.placed(**dict.fromkeys(["a", "a_scale", "b_scale", "bias", "acc"], layout))
    moved.check(out_dtype=torch.bfloat16, out_layout=layout)
    problem.placed(b=layout).check()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("a", [torch.bfloat16, E4M3], ids=str)
def test_mx_every_code_under_some_scales(a, format):
    """Each output is one weight times 1, so it shows that weight exactly as the kernel had it."""
    count, scales = 16 if format == "e2m1" else 256, torch.tensor([30, 127, 134, 255])
    codes = torch.arange(count).repeat(4)[:, None] * torch.eye(32).repeat(count // 8, 1).long()
    b = pack_nibbles(codes) if format == "e2m1" else codes.to(torch.uint8)
    b_scale = scales.repeat_interleave(count)[:, None].to(torch.uint8)
    problem = MxGemm(torch.ones(1, 32).to(a), b, None, b_scale, b_format=format)
    got = problem.run(out_dtype=torch.float32)
    torch.testing.assert_close(got, problem.truth()[0].float(), rtol=0, atol=0, equal_nan=True)


def check_fp8(problem, **options):
    """The model sums exactly, so the bound is float32's and not that of FP8 tensor cores."""
    problem.assert_result(problem.check(out_dtype=torch.float32, **options), FLOAT32_RANDOM_DATA)


@pytest.mark.parametrize("row_scales", [False, True])
@pytest.mark.parametrize("a_dtype", [E4M3, torch.bfloat16], ids=str)
def test_fp8(a_dtype, row_scales):
    for shape in [*SHAPES, (5, 130, 131)]:
        problem = Gemm.random(*shape, "cpu", a_dtype=a_dtype, row_scales=row_scales, bias=True)
        moved = problem.placed(a="padded", b="padded", a_scale="transposed", b_scale="every other")
        check_fp8(moved, kernel="amd_tile")


def test_fp8_weights_in_any_layout_are_copied_or_read_by_the_generic_kernel():
    problem = Gemm.random(9, 70, 200, "cpu").placed(b="transposed")
    assert kernel_of("fp8_gemm", lambda: check_fp8(problem)).startswith("amd_")
    got = problem.check(out_dtype=torch.float32, kernel="simt")
    problem.assert_result(got, FLOAT32_RANDOM_DATA)


def test_fp8_every_ocp_code_in_either_operand():
    """On gfx942 the instruction reads FNUZ, where -0 is the NaN and OCP's NaNs are numbers."""
    codes = (torch.arange(256)[:, None] * torch.eye(16).repeat(16, 1)).to(torch.uint8).view(E4M3)
    ones = torch.ones(1, 16).to(E4M3)
    expected = torch.arange(256).to(torch.uint8).view(E4M3).float()
    for a, b in [(codes, ones), (ones, codes)]:
        scales = torch.ones(len(a), 1), torch.ones(len(b), 1)
        got = wk.fp8_gemm(a, b, *scales, out_dtype=torch.float32, kernel="amd_tile")
        torch.testing.assert_close(got.flatten(), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("kernel", ["amd_tile", "amd_small"])
@pytest.mark.parametrize(
    ("rows", "groups", "alignment"),
    [
        *((*form, 1) for form in GROUPS),
        (150, {"offsets": [0, 1, 1, 70, 140]}, 16),
        (100, {"row_experts": [2] * 70 + [-1] * 20 + [0, 9, 1, 2, 2] * 2}, 1),
    ],
    ids=["offsets", "counts", "aligned", "row_experts"],
)
def test_fp8_in_groups(rows, groups, alignment, kernel):
    ((name, sizes),) = groups.items()
    first = Gemm.random(rows, 136, 304, "cpu")
    experts = [
        Gemm.random(1, 136, 304, "cpu", bias=True, seed=seed) for seed in range(len(sizes[:5]))
    ]
    b, b_scale, bias = (
        torch.stack([getattr(e, n) for e in experts]) for n in ("b", "b_scale", "bias")
    )

    def run(function, a, b, bias, dtype, **options):
        out = torch.full((*a.shape[:-1], 136), math.nan, dtype=dtype)
        where = {name: torch.tensor(sizes, dtype=torch.int32), "alignment": alignment}
        return function(a, b, first.a_scale, b_scale, bias=bias, out=out, **where, **options)

    magnitudes = (tensor.float().abs() for tensor in (first.a, b, bias))
    truth = (
        run(reference.fp8_grouped_gemm, first.a, b, bias, torch.float64),
        run(reference.fp8_grouped_gemm, *magnitudes, torch.float64),
    )
    got = run(wk.fp8_grouped_gemm, first.a, b, bias, torch.float32, kernel=kernel)
    first.assert_result(got, FLOAT32_RANDOM_DATA, truth)


def test_fp8_rows_do_not_depend_on_their_batch():
    problem = Gemm.random(70, 40, 384, "cpu", a_dtype=torch.bfloat16)
    alone = problem.rows(slice(66, 67)).run(batch_invariant=True)
    assert_same_bits(alone, problem.run(batch_invariant=True)[66:67])


@only_on("gfx942")
def test_more_groups_than_a_block_has_threads():
    offsets = (torch.arange(300) // 40).tolist()
    MxGemm.random(9, 8, 32, "cpu", offsets=offsets).check()


@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_gemm(dtype, trans_b):
    for shape, batch in [*((shape, None) for shape in SHAPES), ((5, 131, 77), 3), ((3, 3, 0), 2)]:
        problem = Product.random(
            *shape, "cpu", batch=batch, dtype=dtype, trans_b=trans_b, acc=dtype
        )
        problem.placed(a="padded", b="padded").check(out_dtype=torch.float32, kernel="amd_tile")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gemm_any_layout(layout):
    problem = Product.random(9, 21, 75, "cpu", batch=2, trans_b=False, acc=torch.float32)
    problem.placed(layout, layout, layout).check(out_layout=layout)
    problem.placed(layout, layout, layout).check(kernel="simt")
