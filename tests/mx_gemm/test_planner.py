"""The planner, asked about GPUs that need not be present."""

import random
import re

import pytest
import torch

from tests.support.devices import A100, H20, H100
from tests.support.mx import FORMATS, NARROW, MxGemm
from warpkiln import _C

pytestmark = pytest.mark.skipif("sm_90a" not in _C.ARCHS, reason="not built for sm_90a")


def problem(m, n, k, format="e2m1", dtype=torch.bfloat16, experts=0):
    """Memory that is never touched costs nothing."""
    shape = (experts, n) if experts else (n,)
    b = torch.empty(*shape, k // 2 if format == "e2m1" else k, dtype=torch.uint8)
    offsets = torch.empty(experts, dtype=torch.int32) if experts else None
    return MxGemm(torch.empty(m, k, dtype=dtype), b, None, None, b_format=format, offsets=offsets)


def choice(problem, device=H100):
    plans = problem.plans(device)
    return min(plans, key=plans.get)


def tokens_of(label):
    return int(re.match(r"sm90_(\d+)", label)[1])


def test_tiles_follow_the_rows_of_a_group():
    assert tokens_of(choice(problem(1, 4096, 7168))) <= 16
    assert tokens_of(choice(problem(4096, 4096, 7168))) >= 128
    assert tokens_of(choice(problem(128, 2880, 2880, experts=32))) <= 16
    assert tokens_of(choice(problem(16384, 2880, 2880, experts=32))) >= 128


def test_tiles_leave_room_for_the_scatter_of_routing():
    assert tokens_of(choice(problem(32 * 256, 2880, 2880, experts=32))) == 144
    assert tokens_of(choice(problem(256, 8448, 2880))) in (128, 256)


def test_few_rows_of_mxfp4_take_a_narrow_kernel():
    assert choice(problem(1, 4096, 4096)).split(":")[0] in NARROW


def test_few_weight_rows_split_k():
    assert "splits=1," not in choice(problem(1, 576, 7168, "e4m3"))


def test_ragged_rows_of_scales_keep_the_tensor_cores():
    gpt_oss = MxGemm.random(4, 64, 2880, "cpu")
    assert choice(gpt_oss.placed(b_scale="misaligned")).startswith("sm90")


def test_mma_sync_serves_what_tma_cannot():
    assert choice(MxGemm.random(8, 64, 64, "cpu").placed(b="misaligned")).startswith("sm8")
    assert choice(problem(8, 256, 0)).startswith("sm8")
    assert choice(problem(8, 256, 1024), A100).startswith("sm8")


@pytest.mark.parametrize("device", [H100, H20])
def test_random_problems_have_a_plan_in_every_variant(device):
    rng = random.Random(0)
    for _ in range(200):
        m, n, blocks = (int(2 ** rng.uniform(0, top)) for top in (14, 14, 9))
        dtype = rng.choice([torch.bfloat16, torch.float16])
        case = problem(m, n, 32 * blocks, rng.choice(FORMATS), dtype, rng.choice([0, 0, 1, 8]))
        planned = {label.split(":")[0] for label in case.plans(device)}
        if case.b_format != "e2m1" or dtype == torch.float16:
            assert planned.isdisjoint(NARROW)
            planned.update(NARROW)
        assert planned >= {name for name in _C.mx_gemm_kernels() if name.startswith("sm90")}
        assert choice(case, device).startswith("sm90")
