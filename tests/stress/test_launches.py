"""Calls of every variant for `sanitize.py`.

Guard bands would hide a stray access from the sanitizers, so there are none. The reference runs on
the CPU, where the sanitizers do not slow it.
"""

import pytest
import torch

from tests.stress.ops import DECODE, OPS, PREFILL, WAVES, Sample, for_each_variant, samples
from tests.support.tensors import placed
from warpkiln._check.cases import Case, moved
from warpkiln._check.moe_bounds import assert_near_reference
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


def check_moe(call):
    """The bound for each element would run more products on the GPU, which initcheck reports."""
    OPS["moe"].run(call)
    given = moved(call, "cpu")
    got = given.pop("out")
    assert got.isfinite().all()
    assert_near_reference(got, given)


def test_moe_reads_no_row_of_a_skipped_pair_that_it_did_not_write():
    calls = (Sample(OPS["moe"], seed, (70, 288, 160)).call() for seed in range(100))
    call = next(c for c in calls if c["format"] != "fp8" and c["x"].dtype == torch.float16)
    call["topk_ids"][::2] = -1
    check_moe(call)


@pytest.mark.parametrize("seed", range(8))
def test_moe_without_tma_stores(seed):
    """initcheck does not see what TMA stores. FP8 products of these widths store in other ways."""
    call = Sample(OPS["moe"], seed, (70, 288, 160)).call()
    if call["format"] == "fp8":
        call = Sample(OPS["moe"], seed, (70, 290, 163)).call()
        call |= {name: placed(call[name], "padded") for name in ("w_up", "w_down")}
    check_moe(call)
