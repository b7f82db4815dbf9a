"""Calls of every variant with no reference and no guard bands, for `sanitize.py`."""

import pytest
import torch

from tests.stress.ops import DECODE, OPS, PREFILL, WAVES, Sample, for_each_variant, samples
from tests.support.tensors import placed

pytestmark = [pytest.mark.gpu, pytest.mark.stress]


@for_each_variant
def test_variant(name, variant):
    chosen = samples(name, variant, [DECODE, PREFILL])
    # Only these take one tile after another, and the others would keep racecheck for minutes.
    if variant and variant.startswith("sm90") and "stream" not in variant:
        chosen += samples(name, variant, [WAVES], 1)
    for sample in chosen:
        sample.op.run(sample.call(), sample.kernel)
    torch.cuda.synchronize()


def test_moe_reads_no_row_of_a_skipped_pair_that_it_did_not_write():
    calls = (Sample(OPS["moe"], seed, (70, 288, 160)).call() for seed in range(100))
    call = next(c for c in calls if c["format"] != "fp8" and c["x"].dtype == torch.float16)
    call["topk_ids"][::2] = -1
    OPS["moe"].run(call)
    torch.cuda.synchronize()


@pytest.mark.parametrize("seed", range(8))
def test_moe_without_tma_stores(seed):
    """initcheck does not see what TMA stores. FP8 products of these widths store in other ways."""
    call = Sample(OPS["moe"], seed, (70, 288, 160)).call()
    if call["format"] == "fp8":
        call = Sample(OPS["moe"], seed, (70, 290, 163)).call()
        call |= {name: placed(call[name], "padded") for name in ("w_up", "w_down")}
    OPS["moe"].run(call)
    torch.cuda.synchronize()
