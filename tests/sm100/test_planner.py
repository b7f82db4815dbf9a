"""The products' planners, asked about the chips that have tensor memory."""

import random
import re
from dataclasses import replace

import pytest
import torch

from tests.support.devices import A100, H100
from tests.support.fp8 import E4M3, Gemm, blocks
from tests.support.gemm import Product
from tests.support.mx import FORMATS, MxGemm
from warpkiln import _C

SHARED_BYTES = 232448


def chip(arch, sms, l2_mib, gb_per_s, *targets, shared_bytes=SHARED_BYTES):
    facts = _C.DeviceFacts(arch, sms, shared_bytes, shared_bytes + 1024, l2_mib << 20, gb_per_s)
    absent = not any(target in _C.ARCHS for target in targets)
    skip = pytest.mark.skipif(absent, reason=f"not built for {' or '.join(targets)}")
    return pytest.param(facts, marks=skip, id=f"sm_{arch}")


B200 = chip(100, 148, 126, 7672, "sm_100f", "sm_100a")
B300 = chip(103, 148, 126, 7672, "sm_100f", "sm_103f", "sm_103a")
THOR = chip(110, 20, 32, 273, "sm_110a", "sm_110f")
on_each_chip = pytest.mark.parametrize("device", [B200, B300, THOR])
on_large_chips = pytest.mark.parametrize("device", [B200, B300])


def fp8(m, n, k, row_scales=False):
    """Memory that is never touched costs nothing."""
    a, b = (torch.empty(rows, k, dtype=E4M3) for rows in (m, n))
    b_rows = n if row_scales else blocks(n)
    return Gemm(a, b, torch.empty(m, blocks(k)), torch.empty(b_rows, blocks(k)))


def mx(m, n, k, a=torch.bfloat16, b="e2m1", experts=0):
    def codes(*rows, format):
        return torch.empty(*rows, k // 2 if format == "e2m1" else k, dtype=torch.uint8)

    x = codes(m, format=a) if a in FORMATS else torch.empty(m, k, dtype=a)
    weights = codes(experts, n, format=b) if experts else codes(n, format=b)
    offsets = torch.empty(experts, dtype=torch.int32) if experts else None
    return MxGemm(x, weights, None, None, a if a in FORMATS else None, b, offsets=offsets)


def nvfp4(m, n, k, a="nvfp4"):
    """`a` is NVFP4 too, or else as for `mx`."""
    a_scale, b_scale = (torch.empty(rows, k // 16, dtype=E4M3) for rows in (m, n))
    problem = replace(mx(m, n, k, "e2m1" if a == "nvfp4" else a), b_scale=b_scale, b_format="nvfp4")
    return replace(problem, a_scale=a_scale, a_format=a) if a == "nvfp4" else problem


def halves(m, n, k, trans_b=True, batch=()):
    shapes = (m, k), (n, k) if trans_b else (k, n)
    return Product(*(torch.empty(*batch, *shape, dtype=torch.half) for shape in shapes), trans_b)


def choice(problem, device, **options):
    plans = problem.plans(device, **options)
    return min(plans, key=plans.get)


def field(label, name):
    return int(re.search(rf"{name}=(\d+)", label)[1])


def sizes(rng):
    m, n, k = (int(2 ** rng.uniform(0, top)) for top in (14, 14, 9))
    return m, n, 32 * k


@on_large_chips
def test_fp8_takes_the_collective_for_large_plain_products(device):
    large = fp8(4096, 4096, 7168)
    assert choice(large, device).startswith("sm100_cutlass")
    for other in (
        fp8(16, 4096, 7168),
        fp8(4096, 4100, 7168),
        fp8(4096, 4096, 7168, row_scales=True),
        replace(large, bias=torch.empty(4096)),
        replace(large, a_scale=large.a_scale.bfloat16()),
    ):
        assert choice(other, device).startswith("sm100_promoting")


@pytest.mark.parametrize("device", [THOR])
def test_thor_has_no_collective(device):
    assert not any("cutlass" in label for label in fp8(4096, 4096, 7168).plans(device))


@on_each_chip
def test_fp8_groups_take_our_kernel(device):
    a, b = torch.empty(4096, 2048, dtype=E4M3), torch.empty(8, 1536, 2048, dtype=E4M3)
    scales, out = (
        (torch.empty(4096, 16), torch.empty(8, 12, 16)),
        torch.empty(4096, 1536).bfloat16(),
    )
    offsets = torch.empty(8, dtype=torch.int32)
    plans_of = _C.fp8_gemm_plans if offsets is None else _C.fp8_grouped_gemm_plans
    plans = dict(plans_of(device, a, b, *scales, None, out, False, None, offsets))
    assert min(plans, key=plans.get).startswith("sm100_promoting:tokens=128,")
    assert not any("cutlass" in label for label in plans)


@on_each_chip
def test_batch_invariance_has_one_kernel_and_no_splits(device):
    rng = random.Random(0)
    for _ in range(200):
        label = choice(fp8(*sizes(rng), rng.random() < 0.3), device, batch_invariant=True)
        assert label.startswith("sm100_promoting")
        assert field(label, "splits") == 1


@on_each_chip
@pytest.mark.parametrize("b", FORMATS)
def test_mx_scales_in_the_tensor_cores_where_it_can(device, b):
    for m, k in ((1, 2880), (4096, 2880), (128, 7168)):
        for a in FORMATS:
            assert choice(mx(m, 5760, k, a, b), device).startswith("sm100_scaled")
        for a in (torch.bfloat16, torch.float16):
            assert choice(mx(m, 5760, k, a, b), device).startswith("sm100_widening")


@on_each_chip
def test_nvfp4_is_native_only_beside_nvfp4(device):
    for m in (1, 128, 4096):
        assert choice(nvfp4(m, 5760, 2880), device).startswith("sm100_scaled")
        assert all(field(label, "tokens") <= 128 for label in nvfp4(m, 5760, 2880).plans(device))
        for a in (torch.bfloat16, "e2m1", "e4m3"):
            assert choice(nvfp4(m, 5760, 2880, a), device).startswith("sm80")


@on_each_chip
@pytest.mark.parametrize("trans_b", [True, False])
def test_16_bit_products_take_pairs_when_they_are_large(device, trans_b):
    assert choice(halves(1, 4096, 7168, trans_b), device).startswith("sm100_single:tokens=16,")
    assert choice(halves(8192, 8192, 8192, trans_b), device).startswith("sm100_paired:tokens=256,")


@on_large_chips
def test_a_batch_counts_towards_filling_the_gpu(device):
    assert field(choice(halves(1, 512, 7168), device), "splits") == 4
    assert field(choice(halves(1, 512, 7168, batch=(64,)), device), "splits") == 1


@on_each_chip
def test_16_bit_schedules_fit_and_have_whole_clusters(device):
    rng = random.Random(0)
    for _ in range(200):
        plans = halves(*sizes(rng)).plans(device)
        assert {"sm100_single", "sm100_paired"} <= {label.split(":")[0] for label in plans}
        for label in (label for label in plans if label.startswith("sm100")):
            assert field(label, "stages") >= 2
            assert bytes_of(label, None, None) < SHARED_BYTES, label
            assert (
                field(label, "blocks") % (field(label, "splits") * field(label, "rows") // 128) == 0
            )


@on_each_chip
def test_batch_invariance_keeps_a_16_bit_product_on_single_blocks(device):
    for m in (1, 100, 8192):
        problem, out = halves(m, 576, 7168), torch.empty(m, 576)
        plans = dict(
            _C.gemm_plans(device, problem.a, problem.b, True, None, out, None, False, None, True)
        )
        assert min(plans, key=plans.get).startswith("sm100_single")
        assert all(field(label, "splits") == 1 and "paired" not in label for label in plans)


@on_each_chip
def test_e2m1_that_tma_cannot_pad_is_widened(device):
    for k in (64, 160):
        assert choice(mx(8, 256, k, "e4m3", "e2m1"), device).startswith("sm100_widening")
        assert choice(mx(8, 256, k, "e2m1", "e5m2"), device).startswith("sm100_widening")
        assert choice(mx(8, 256, k, "e2m1", "e2m1"), device).startswith("sm100_scaled")
    rows_at_16_bytes = replace(mx(8, 256, 256, "e4m3"), b=torch.empty(256, 144).byte()[:, :128])
    assert choice(rows_at_16_bytes, device).startswith("sm100_widening")


@on_large_chips
def test_tiles_follow_the_problem(device):
    assert field(choice(fp8(1, 4096, 7168), device), "splits") == 4
    assert field(choice(fp8(1, 32768, 512), device), "splits") == 1
    assert field(choice(mx(4096, 4096, 7168, "e2m1"), device), "tokens") >= 128
    assert field(choice(mx(128, 2880, 2880, experts=32), device), "tokens") <= 32
    assert field(choice(mx(16384, 2880, 2880, experts=32), device), "tokens") >= 128


@on_each_chip
def test_every_schedule_fits_in_shared_memory(device):
    rng = random.Random(0)
    for _ in range(200):
        a, b = rng.choice([*FORMATS, torch.bfloat16, torch.float16]), rng.choice(FORMATS)
        problem = mx(*sizes(rng), a, b, rng.choice([0, 0, 8]))
        assert choice(problem, device).startswith("sm100")
        for label in [*problem.plans(device), *fp8(*sizes(rng)).plans(device)]:
            if label.startswith(("sm100_promoting", "sm100_scaled", "sm100_widening")):
                assert field(label, "stages") >= 2
                assert bytes_of(label, a, b) < SHARED_BYTES, label


def bytes_of(label, a, b):
    """The stages and the partial sums, worked out apart from the planner."""
    tokens, splits = field(label, "tokens"), field(label, "splits")
    stage = 128 * (128 + tokens)
    if "paired" in label:
        return field(label, "stages") * 128 * (128 + tokens // 2) + (16 << 10)
    if "widening" in label:
        stage = 128 * (64 if b == "e2m1" else 128) + tokens * (512 if a == torch.float16 else 256)
    return field(label, "stages") * stage + 512 * tokens * (splits - 1) // splits


@pytest.mark.parametrize("device", [chip(100, 148, 126, 7672, "sm_100f", shared_bytes=99 << 10)])
def test_too_little_shared_memory_is_left_to_other_kernels(device):
    for problem in (
        fp8(4096, 4096, 4096),
        mx(64, 256, 256),
        mx(64, 256, 256, "e4m3"),
        halves(64, 256, 256),
    ):
        assert not any(label.startswith("sm100") for label in problem.plans(device))


@pytest.mark.parametrize("device", [A100, H100, _C.DeviceFacts(120, 170, 101376, 102400, 0, 1792)])
def test_other_chips_get_none_of_these_kernels(device):
    for problem in (
        fp8(4096, 4096, 4096),
        mx(64, 256, 256),
        mx(64, 256, 256, "e4m3"),
        halves(64, 256, 256),
    ):
        assert not any(label.startswith("sm100") for label in problem.plans(device))
