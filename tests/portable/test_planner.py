"""Every product on every chip that runs the mma.sync kernels. None of them need be present."""

import random
import re
from typing import NamedTuple

import pytest
import torch

from tests.support.devices import H100
from tests.support.fp8 import E4M3, blocks
from tests.support.mx import FORMATS, MxGemm
from warpkiln import _C


class Chip(NamedTuple):
    arch: int
    sms: int
    shared_per_block: int
    shared_per_sm: int
    l2_mib: int
    dram_gb_per_s: int

    def facts(self):
        return _C.DeviceFacts(*self[:4], self.l2_mib << 20, self.dram_gb_per_s)


A100 = Chip(80, 108, 163 << 10, 164 << 10, 40, 2039)
RTX_4090 = Chip(89, 128, 99 << 10, 100 << 10, 72, 1008)
RTX_5090 = Chip(120, 170, 99 << 10, 100 << 10, 96, 1792)
B200 = Chip(100, 148, 227 << 10, 228 << 10, 126, 8000)


def built_for(arch):
    return pytest.mark.skipif(arch not in _C.ARCHS.split(","), reason=f"not built for {arch}")


on_each_chip = pytest.mark.parametrize(
    "chip",
    [
        pytest.param(A100, marks=built_for("sm_80"), id="A100"),
        pytest.param(Chip(86, 72, 99 << 10, 100 << 10, 6, 600), marks=built_for("sm_80"), id="A10"),
        pytest.param(RTX_4090, marks=built_for("sm_80"), id="RTX 4090"),
        pytest.param(RTX_5090, marks=built_for("sm_120f"), id="RTX 5090"),
    ],
)


def empty(*shape, dtype=torch.uint8, skew=0):
    """Memory that is never touched costs nothing. `skew` misaligns it."""
    return torch.empty(torch.Size(shape).numel() + skew, dtype=dtype)[skew:].view(shape)


class Call(NamedTuple):
    """A product's plans, and the bytes that one row of each operand has in a stage."""

    plans: dict[str, float]
    token_bytes: int
    weight_bytes: int

    @property
    def choice(self):
        return min(self.plans, key=self.plans.get)


def fp8(device, m, n, k, *, experts=0, skew=0, row_scales=False, invariant=False):
    stack = (experts,) if experts else ()
    a, b = empty(m, k, dtype=E4M3), empty(*stack, n, k, dtype=E4M3, skew=skew)
    a_scale = torch.empty(m, blocks(k))
    b_scale = torch.empty(*stack, n if row_scales else blocks(n), blocks(k))
    out, offsets = empty(m, n, dtype=torch.bfloat16), empty(experts, dtype=torch.int32)
    rest = (None, out, invariant, None, *[offsets] * bool(experts))
    plans = _C.fp8_grouped_gemm_plans if experts else _C.fp8_gemm_plans
    return Call(dict(plans(device, a, b, a_scale, b_scale, *rest)), 128, 128)


def mx(device, m, n, k, *, a=torch.bfloat16, b="e2m1", experts=0, skew=0):
    k += -k % 32
    packing = {"e2m1": 2}
    x = empty(m, k // packing.get(a, 1)) if a in FORMATS else empty(m, k, dtype=a)
    weights = empty(*((experts,) if experts else ()), n, k // packing.get(b, 1), skew=skew)
    offsets = empty(experts, dtype=torch.int32) if experts else None
    rest = (None, None, offsets, None, empty(m, n, dtype=torch.bfloat16), None)
    plans = _C.mx_gemm_plans(device, x, weights, None, None, a if a in FORMATS else None, b, *rest)
    return Call(dict(plans), 128 // packing.get(a, 1), 128 // packing.get(b, 1))


def gemm(device, m, n, k, *, trans_b=True, skew=0):
    a, out = (empty(m, cols, dtype=torch.float16) for cols in (k, n))
    b = empty(*((n, k) if trans_b else (k, n)), dtype=torch.float16, skew=skew)
    return Call(dict(_C.gemm_plans(device, a, b, trans_b, None, out)), 128, 128)


def random_calls(device, count):
    """(op, M, call), with empty and ragged sizes, groups and misaligned weights."""
    rng = random.Random(0)
    for _ in range(count):
        m, n, k = (int(2 ** rng.uniform(0, 13)) for _ in range(3))
        shape = (device, m, n, rng.choice([k - 1, k + -k % 16]))
        skew, experts = rng.choice([0, 0, 1]), rng.choice([0, 0, 1, 8])
        flags = {flag: rng.random() < 0.3 for flag in ("row_scales", "invariant")}
        yield "fp8", m, fp8(*shape, experts=experts, skew=skew, **flags)
        a = rng.choice([torch.bfloat16, torch.float16, *FORMATS])
        yield "mx", m, mx(*shape, a=a, b=rng.choice(FORMATS), experts=experts, skew=skew)
        yield "gemm", m, gemm(*shape, trans_b=rng.random() < 0.5, skew=skew)


def shared_bytes(op, m, call, label):
    """What a plan needs, worked out from its label alone."""
    tokens, tile_rows = map(int, re.match(r"sm\d+_(\d+)x(\d+)", label).groups())
    fields = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", label)}
    rows = fields["rows"]
    tokens = 8 if tokens == 16 and m <= 8 else tokens
    token_bytes = 256 if label.startswith("sm80" if op == "mx" else "sm80_80") else call.token_bytes
    stage = tokens * token_bytes + (rows + -rows % 16) * call.weight_bytes
    team = max(fields["stages"] * stage, tokens * (tile_rows + 4) * 4)
    return fields["teams"] * team


@on_each_chip
def test_every_product_has_a_tensor_core_plan_and_all_plans_fit(chip):
    for op, m, call in random_calls(chip.facts(), 150):
        assert call.choice.startswith(("sm80", "sm89", "sm120")), op
        for label in call.plans:
            if not label.startswith("simt"):
                assert shared_bytes(op, m, call, label) <= chip.shared_per_block, (op, label)


@on_each_chip
@pytest.mark.parametrize("product", [fp8, mx, gemm])
def test_tiles_follow_m(chip, product):
    assert "_16x32" in product(chip.facts(), 1, 4096, 7168).choice
    assert "_16x32" not in product(chip.facts(), 4096, 4096, 7168).choice


@on_each_chip
def test_batch_invariance_keeps_one_family_and_never_splits_k(chip):
    calls = [fp8(chip.facts(), 2**i, 576, 7168, invariant=True) for i in range(14)]
    assert len({call.choice[:4] for call in calls}) == 1
    assert all("teams=1," in label for call in calls for label in call.plans)


@pytest.mark.parametrize(
    ("chip", "family"),
    [
        pytest.param(A100, "sm80", marks=built_for("sm_80")),
        pytest.param(RTX_4090, "sm89", marks=built_for("sm_89")),
        pytest.param(RTX_5090, "sm89", marks=built_for("sm_120f")),
    ],
)
def test_fp8_is_widened_only_where_it_must_be(chip, family):
    for m in (1, 100, 4096):
        assert fp8(chip.facts(), m, 4096, 4096).choice.startswith(family)


@built_for("sm_120f")
@pytest.mark.parametrize("a", FORMATS)
@pytest.mark.parametrize("b", FORMATS)
def test_sm_120_scales_blocks_in_its_tensor_cores(a, b):
    assert mx(RTX_5090.facts(), 4096, 4096, 4096, a=a, b=b).choice.startswith("sm120")
    assert mx(RTX_5090.facts(), 4096, 4096, 4096, b=b).choice.startswith("sm80")
    assert mx(RTX_4090.facts(), 4096, 4096, 4096, a=a, b=b).choice.startswith("sm80")


@built_for("sm_120f")
def test_sm_120_takes_nvfp4_weights_only_beside_nvfp4():
    def choice(a):
        codes, scales = empty(4096, 2048), empty(4096, 256)
        x = empty(4096, 4096, dtype=a) if a == torch.bfloat16 else codes
        a_scale, a_format = scales if a == "nvfp4" else None, a if x is codes else None
        problem = MxGemm(x, codes, a_scale, scales, a_format, "nvfp4")
        plans = problem.plans(RTX_5090.facts())
        return min(plans, key=plans.get), any(label.startswith("sm120") for label in plans)

    assert choice("nvfp4")[0].startswith("sm120")
    assert not choice("e2m1")[1]
    assert not choice(torch.bfloat16)[1]


@pytest.mark.parametrize(
    "device",
    [
        pytest.param(H100, marks=built_for("sm_90a"), id="H100"),
        pytest.param(B200.facts(), marks=built_for("sm_100f"), id="B200"),
    ],
)
def test_they_serve_only_what_a_chips_own_kernels_refuse_or_would_have_to_copy(device):
    for op, _, call in random_calls(device, 100):
        if "_16x32" in call.choice and "gathers" in call.choice:
            continue
        has_own = any(label.startswith(("sm90", "sm100")) for label in call.plans)
        assert call.choice.startswith(("sm90", "sm100") if has_own else ("sm8", "sm120")), op


@pytest.mark.parametrize("product", [fp8, mx, gemm])
def test_older_chips_are_refused(product):
    turing = Chip(75, 40, 64 << 10, 64 << 10, 4, 320)
    assert all(label.startswith("simt") for label in product(turing.facts(), 8, 64, 64).plans)
