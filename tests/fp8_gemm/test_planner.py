"""The planner, asked about GPUs that need not be present."""

import random
from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.support.devices import A100, H20, H100
from tests.support.fp8 import E4M3, Gemm, blocks
from warpkiln import _C

pytestmark = pytest.mark.skipif("sm_90a" not in _C.ARCHS, reason="not built for sm_90a")


def problem(m, n, k, a_dtype=E4M3, row_scales=False):
    """Memory that is never touched costs nothing."""
    a_scale = torch.empty(m, blocks(k)) if a_dtype == E4M3 else None
    b_scale = torch.empty(n if row_scales else blocks(n), blocks(k))
    return Gemm(torch.empty(m, k, dtype=a_dtype), torch.empty(n, k, dtype=E4M3), a_scale, b_scale)


def choice(problem, device=H100, **options):
    plans = problem.plans(device, **options)
    return min(plans, key=plans.get)


def test_each_family_takes_its_own_ground():
    assert choice(problem(1, 2112, 7168)).startswith("sm90_stream")
    assert "quantizing" in choice(problem(1, 4096, 7168, torch.bfloat16))
    assert "quantizing" not in choice(problem(4096, 4096, 7168, torch.bfloat16))
    assert choice(problem(4096, 4096, 7168)).startswith("sm90_tile")
    assert "row_scales" in choice(problem(4096, 4096, 7168, row_scales=True))


def test_few_weight_rows_split_k():
    assert "splits=1," not in choice(problem(1, 576, 7168))


@pytest.mark.parametrize("a_dtype", [E4M3, torch.bfloat16])
@pytest.mark.parametrize("m", [16, 64])
def test_large_weights_are_streamed_once(m, a_dtype):
    for k in (4096, 12288):
        assert f"stream_{m // 2}x" not in choice(problem(m, 4096, k, a_dtype))


def test_many_rows_take_tall_tiles_even_with_a_short_k():
    for m in (512, 4096):
        assert choice(problem(m, 32768, 512)).startswith("sm90_tile_128x")


def test_mma_sync_serves_what_tma_cannot():
    assert choice(problem(8, 256, 1000)).startswith("sm8")
    assert choice(problem(8, 256, 0)).startswith("sm8")
    assert choice(problem(8, 256, 1024), A100).startswith("sm8")


@pytest.mark.parametrize("device", [H100, H20])
def test_random_problems_have_a_tensor_core_plan(device):
    rng = random.Random(0)
    for _ in range(300):
        m, n, k = (int(2 ** rng.uniform(0, 14)) for _ in range(3))
        case = problem(m, n, k + -k % 16, rng.choice([E4M3, torch.float16]), rng.random() < 0.3)
        assert choice(case, device).startswith("sm90")
        assert all("splits=1," in label for label in case.plans(device, batch_invariant=True))


def test_every_hopper_variant_has_a_schedule_for_any_size():
    rng = random.Random(1)
    sizes = [(523, 776, 640)] + [[int(2 ** rng.uniform(4, 14)) for _ in "mnk"] for _ in range(100)]
    expected = {name for name in wk.kernels("fp8_gemm") if name.startswith("sm90")}
    expected = {name for name in expected if "gated" not in name and "whole" not in name}
    for m, n, k in sizes:
        cases = (problem(m, n, k + -k % 16, torch.float16, by_row) for by_row in (False, True))
        assert expected <= {label.split(":")[0] for case in cases for label in case.plans(H100)}


def test_whole_sums_serve_only_one_float32_scale_a_row():
    def sums_whole(a_scale, b_scale, **options):
        case = replace(problem(4096, 4096, 4096), a_scale=a_scale, b_scale=b_scale)
        return any("whole" in label for label in case.plans(H100, **options))

    by_row, one = torch.empty(4096, 1), torch.empty(())
    assert sums_whole(by_row, by_row) and sums_whole(one, one) and sums_whole(by_row, one)
    assert not sums_whole(by_row, by_row, batch_invariant=True)
    assert not sums_whole(by_row, by_row.bfloat16())
    assert not sums_whole(by_row, by_row.expand(-1, 32))
    assert not sums_whole(by_row.expand(-1, 32), by_row)


def test_kernels():
    names = wk.kernels("fp8_gemm")
    assert len(set(names)) == len(names)
    with pytest.raises(ValueError, match=r"op is 'matmul', expected one of: .*fp8_gemm"):
        wk.kernels("matmul")
