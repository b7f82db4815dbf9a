"""fp8_grouped_gemm."""

import itertools
from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.fp8 import E4M3, Gemm
from tests.support.tensors import LAYOUTS, assert_same_bits, bits, guarded, placed
from warpkiln import _C

on_each_device = pytest.mark.parametrize("device", DEVICES)
INT_MAX = 2**31 - 1


def grouped(rows, experts, n, k, device, **options):
    """A Gemm whose b, b_scale and bias have a leading dimension of experts."""
    each = [Gemm.random(1, n, k, device, bias=True, seed=e, **options) for e in range(experts)]
    stacked = {
        name: torch.stack([getattr(one, name) for one in each]) for name in ("b", "b_scale", "bias")
    }
    return replace(Gemm.random(rows, n, k, device, seed=experts, **options), **stacked)


def ints(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def check(
    problem, groups, out_dtype=torch.bfloat16, out_layout="contiguous", padding=(), **options
):
    """`groups` and `padding` have indices into the rows. All other rows must stay untouched."""
    shape = (*problem.a.shape[:-1], problem.b.shape[1])
    out = guarded(shape, out_dtype, problem.a.device, out_layout)
    problem.run(wk.fp8_grouped_gemm, out=out.tensor, **options)
    for expert, rows in enumerate(groups):
        if len(problem.a[rows]):
            weights = {n: getattr(problem, n)[expert] for n in ("b", "b_scale", "bias")}
            replace(problem.rows(rows), **weights).assert_result(out.tensor[rows])
            bits(out.tensor)[rows] = -1
    for rows in padding:
        assert not bits(out.tensor)[rows].any()
        bits(out.tensor)[rows] = -1
    out.assert_untouched()


def check_row_experts(problem, values, **options):
    ids, experts = ints(values, problem.a.device), len(problem.b)
    groups = [ids == expert for expert in range(experts)]
    check(problem, groups, padding=[(ids < 0) | (ids >= experts)], row_experts=ids, **options)


def check_offsets(problem, sizes, **options):
    ends = list(itertools.accumulate(sizes))
    groups = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
    check(problem, groups, offsets=ints(ends, problem.a.device), **options)


def check_counts(problem, counts, **options):
    groups = [(expert, slice(count)) for expert, count in enumerate(counts)]
    check(problem, groups, counts=ints(counts, problem.a.device), **options)


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", wk.kernels("fp8_grouped_gemm"))
def test_one_call_of_each_schedule(kernel):
    sizes = [1, 0, 150, 17, 64, 0, 65]
    problem = grouped(sum(sizes) + 5, 7, 296, 1168, "cuda", row_scales="row_scales" in kernel)
    tensors = (
        problem.a,
        problem.b,
        problem.a_scale,
        problem.b_scale,
        None,
        problem.a[:, :296].half(),
    )
    plans = _C.fp8_grouped_gemm_plans(
        _C.device_facts(0), *tensors, False, None, ints(sizes, "cuda")
    )
    labels = [label for label, _ in plans if label.split(":")[0] == kernel]
    if not labels:
        pytest.skip("needs another GPU")
    for label in labels:
        check_offsets(problem, sizes, kernel=label)
    check_offsets(problem, sizes, kernel=kernel, out_dtype=torch.float32)
    check_row_experts(problem, [6] * 150 + [-1] * 2 + [0, 6, 3] * 50, kernel=kernel)


@on_each_device
@pytest.mark.parametrize(
    "sizes",
    [[5], [0, 0, 0], [0, 700, 0, 1], [1] * 40, [128, 256, 64], [3, 0] * 150],
    ids=["one", "empty", "skewed", "tiny", "whole tiles", "many"],
)
@pytest.mark.parametrize("a_dtype", [E4M3, torch.bfloat16])
def test_offsets(device, sizes, a_dtype):
    check_offsets(grouped(sum(sizes) + 3, len(sizes), 192, 256, device, a_dtype=a_dtype), sizes)


@on_each_device
@pytest.mark.parametrize(
    "ids",
    [
        [],
        [2],
        [-1] * 300,
        [1] * 128 + [0] * 128,
        [2] * 130 + [-1] * 126 + [0] * 5 + [3, -INT_MAX, INT_MAX] + [2] * 9,
        [0, 1, 2, -1, 1] * 120,
        [1] * 4095 + [0] + [2] * 4100 + [-1],
    ],
    ids=["none", "one", "padding", "falling", "an expert twice", "scattered", "long"],
)
@pytest.mark.parametrize("a_dtype", [E4M3, torch.bfloat16])
def test_row_experts(device, ids, a_dtype):
    check_row_experts(grouped(len(ids), 3, 72, 256, device, a_dtype=a_dtype), ids)


@pytest.mark.gpu
def test_more_padding_than_the_blocks_look_at_together():
    ids = [1] * 100 + [-1] * 140_000 + [0] * 3
    check_row_experts(grouped(len(ids), 2, 8, 16, "cuda"), ids)


@on_each_device
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("out_dtype", [torch.float16, torch.float32])
def test_padding_is_zeroed_in_any_layout(device, layout, out_dtype):
    problem, options = (
        grouped(40, 2, 75, 128, device),
        {"out_layout": layout, "out_dtype": out_dtype},
    )
    check_row_experts(problem, [1, -1, 0, 0] * 10, **options)
    options |= {"offsets": placed(ints([5, 17], device), layout), "alignment": 16}
    check(problem, [slice(5), slice(16, 17)], padding=[slice(5, 16), slice(17, 32)], **options)


@on_each_device
@pytest.mark.parametrize(
    ("ends", "groups", "padding"),
    [
        ([8, 8, 19], [(0, 8), (0, 0), (8, 19)], [(19, 24)]),
        ([3, 8, 29], [(0, 3), (0, 0), (8, 29)], [(3, 8), (29, 30)]),
        ([12, 2, 14], [(0, 12), (0, 0), (0, 0)], [(12, 16)]),
        ([-5, INT_MAX, 9], [(0, 0), (0, 30), (0, 0)], []),
    ],
    ids=["whole", "empty group", "falling", "out of range"],
)
def test_aligned_offsets(device, ends, groups, padding):
    groups, padding = ([slice(*span) for span in spans] for spans in (groups, padding))
    problem = grouped(30, 3, 64, 128, device)
    check(problem, groups, padding=padding, offsets=ints(ends, device), alignment=8)


@on_each_device
@pytest.mark.parametrize("max_m", [8, 16, 32, 200])
def test_small_masked_groups(device, max_m):
    check_counts(grouped((4, max_m), 4, 576, 192, device), [max_m, 1, max_m - 1, 0])


@on_each_device
@pytest.mark.parametrize("a_dtype", [E4M3, torch.bfloat16])
def test_padding_does_not_leak(device, a_dtype):
    counts = [1, 0, 33]
    problem = grouped((3, 64), 3, 136, 384, device, a_dtype=a_dtype)
    for expert, count in enumerate(counts):
        for tensor in (problem.a, problem.a_scale):
            if tensor is not None:
                tensor[expert, count:] = torch.nan
    bits(problem.b)[1] = 255
    check_counts(problem, counts)
    y = problem.run(wk.fp8_grouped_gemm, counts=ints(counts, device))
    assert y.isfinite().all()
    assert not any(y[expert, count:].any() for expert, count in enumerate(counts))


@on_each_device
def test_sizes_out_of_range_are_clamped(device):
    offsets = ints([-INT_MAX, 30, 10, INT_MAX, 40], device)
    groups = [slice(0), slice(30), slice(0), slice(30, 50), slice(0)]
    check(grouped(50, 5, 64, 128, device), groups, offsets=offsets)
    counts = ints([-5, INT_MAX, 9], device)
    groups = [(0, slice(0)), (1, slice(8)), (2, slice(8))]
    check(grouped((3, 8), 3, 64, 128, device), groups, counts=counts)


@on_each_device
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(device, layout):
    problem = grouped((3, 20), 3, 100, 272, device, row_scales=True)
    problem = problem.placed(**dict.fromkeys(vars(problem), layout))
    counts = placed(ints([20, 0, 7], device), layout)
    check(problem, [(0, slice(20)), (1, slice(0)), (2, slice(7))], out_layout=layout, counts=counts)


@on_each_device
def test_empty_sizes(device):
    check_offsets(grouped(0, 2, 64, 128, device), [0, 0])
    check_offsets(grouped(5, 2, 64, 0, device), [1, 3])
    one = grouped(5, 1, 64, 128, device)
    none = replace(one, b=one.b[:0], b_scale=one.b_scale[:0], bias=None)
    assert not none.run(wk.fp8_grouped_gemm, offsets=ints([], device)).any()
    check_row_experts(none, [0, -1, 1, 0, 0])


@on_each_device
def test_batch_invariant_rows_equal_the_dense_product(device):
    problem = grouped(300, 2, 264, 1024, device)
    options = {"batch_invariant": True, "out_dtype": torch.float32}
    y = problem.run(wk.fp8_grouped_gemm, offsets=ints([299, 300], device), **options)
    weights = {name: getattr(problem, name)[0] for name in ("b", "b_scale", "bias")}
    assert_same_bits(replace(problem.rows(slice(7, 8)), **weights).run(**options), y[7:8])


@pytest.mark.gpu
def test_huge():
    one = Gemm.random(40, 14336, 4096, "cuda")
    b = torch.zeros(64, 14336, 4096, dtype=E4M3, device="cuda")
    b[-1] = one.b
    huge = replace(one, b=b, b_scale=one.b_scale.expand(64, -1, -1))
    one.assert_result(huge.run(wk.fp8_grouped_gemm, offsets=ints([0] * 63 + [40], "cuda")))


@on_each_device
def test_one_scale_a_row_writes_only_its_own_group(device):
    """The kernels for whole sums store whole tiles, and once served groups."""
    check_offsets(grouped(300, 4, 200, 384, device, whole=True), [28, 0, 149, 92])
    check_counts(grouped((3, 40), 3, 200, 384, device, whole=True), [29, 0, 40])


@on_each_device
def test_bad_arguments(device):
    sizes, out = ints([2, 4], device), guarded((4, 64), torch.bfloat16, device)
    good = {**vars(grouped(4, 2, 64, 128, device)), "offsets": sizes, "out": out.tensor}
    for change, error, message in [
        ({"offsets": None}, ValueError, "offsets and counts are both None, expected exactly one"),
        ({"counts": sizes}, ValueError, "offsets and counts are both given"),
        ({"row_experts": sizes}, ValueError, "row_experts and offsets are both given"),
        ({"offsets": None, "row_experts": sizes}, ValueError, r"expected \(T,\) = \(4,\)"),
        ({"alignment": 0}, ValueError, "alignment is 0, expected 1 to"),
        ({"alignment": 8, "offsets": None, "counts": sizes}, ValueError, "because offsets is None"),
        ({"offsets": sizes.long()}, TypeError, "offsets has dtype int64, expected int32"),
        ({"offsets": sizes[:1]}, ValueError, r"offsets has shape \(1,\), expected \(E,\) = \(2,\)"),
        ({"offsets": None, "counts": sizes}, ValueError, r"expected \(E, max_m, K\) with counts"),
        ({"b": good["b"][0]}, ValueError, r"b has shape \(64, 128\), expected \(E, N, K\)"),
        ({"b": good["b"].bfloat16()}, TypeError, "b has dtype bfloat16, expected float8_e4m3fn"),
        (
            {"b_scale": good["b_scale"][[0, 1, 0]]},
            ValueError,
            r"b_scale has shape \(3, 1, 1\), expected \(E,",
        ),
        ({"bias": good["bias"][0]}, ValueError, r"bias has shape \(64,\), expected \(E, N\)"),
    ]:
        with pytest.raises(error, match=message):
            wk.fp8_grouped_gemm(**{**good, **change})
    out.assert_untouched()
