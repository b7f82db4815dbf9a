"""Calls of every variant for `sanitize.py`.

Guard bands would hide a stray access from the sanitizers, so there are none. The reference runs on
the CPU, where the sanitizers do not slow it.
"""

from itertools import islice

import pytest
import torch

from tests.stress.ops import DECODE, OPS, PREFILL, WAVES, Sample, for_each_variant, samples
from tests.stress.sanitize import STORE_BY_TMA
from tests.support.tensors import placed
from warpkiln import _C
from warpkiln._check.cases import Case
from warpkiln.ops._kernels import record_kernels

pytestmark = [pytest.mark.gpu, pytest.mark.stress]


@for_each_variant
def test_variant(name, variant):
    chosen = samples(name, variant, [DECODE, PREFILL])
    # Only these take one tile after another, and the others would keep racecheck for minutes.
    if variant and variant.startswith("sm90") and "stream" not in variant:
        chosen += samples(name, variant, [WAVES], 1)
    expected = "place" if variant == "sorted" else variant  # That one has no kernel of its name.
    for sample in chosen:
        print(sample)
        with record_kernels() as launches:
            Case(sample.op, sample.call()).run("cuda", sample.kernel)
        # A sanitizer that saw no kernel, or another one, would call this variant clean.
        assert launches and (not variant or expected in {kernel for _, kernel in launches})


def test_moe_reads_no_row_of_a_skipped_pair_that_it_did_not_write():
    calls = (Sample(OPS["moe"], seed, (70, 288, 160)).call() for seed in range(100))
    call = next(c for c in calls if c["format"] != "fp8" and c["x"].dtype == torch.float16)
    call["topk_ids"][::2] = -1
    Case(OPS["moe"], call).run("cuda", None)


def moe_call_without_tma_stores(seed, inner):
    """Only FP8 products store by TMA, and not if their rows end within a run of 16 bytes."""
    call = Sample(OPS["moe"], seed, (140, 288, 160)).call()
    if call["format"] != "fp8":
        return call
    call = Sample(OPS["moe"], seed, (140, 290, inner)).call()
    return call | {name: placed(call[name], "padded") for name in ("w_up", "w_down")}


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize("variant", STORE_BY_TMA)
def test_moe_without_tma_stores(variant, skips):
    op, facts = OPS["moe"], _C.device_facts(0)
    inner = 256 if variant == "sm90_gathering" else 163  # Its up product stores in another way.
    calls = (moe_call_without_tma_stores(seed, inner) for seed in range(64))
    served = list(islice((call for call in calls if variant in op.schedules(call, facts)), 8))
    if not served:
        assert facts.arch != 90
        pytest.skip(f"{variant} serves no generated call on this GPU")
    for call in served:
        if skips:
            call["topk_ids"][::3] = -1
        Case(op, call).run("cuda", variant)
