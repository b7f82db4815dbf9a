"""The kernels that AMD shares with NVIDIA, beyond what their ops' own tests do in the model."""

import pytest
import torch

import warpkiln as wk
from tests.amd.gpus import facts_of, recording
from tests.ssu import calls
from tests.support.tensors import assert_same_bits
from warpkiln import reference
from warpkiln._check.cases import cases_of
from warpkiln._check.descriptions import OPS


@pytest.mark.parametrize("op", [name for name in OPS if "quantize" in name] + ["moe"])
def test_the_cases_of_warpkiln_check(op):
    for case in cases_of(op):
        print(case.label)
        with recording() as launches:
            case.run("cpu", None)
        assert op in dict(launches)


@pytest.mark.parametrize("pow2", [False, True])
def test_every_bfloat16_is_quantised_as_the_reference_does(pow2):
    x = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16)
    x = x[x.isfinite()].reshape(-1, 1280)
    for rows in (x, x.reshape(1280, -1).T):  # Neighbours in a block, and distant values.
        expected = reference.quantize_fp8(rows, pow2_scales=pow2)
        for got, want in zip(wk.quantize_fp8(rows, pow2_scales=pow2), expected, strict=True):
            assert_same_bits(got, want)


@pytest.mark.parametrize("state_dtype", calls.STATE_DTYPES, ids=str)
@pytest.mark.parametrize("shape", [calls.SMALL, calls.SMALL_MAMBA1], ids=str)
def test_every_plan_of_the_state_update(chip, monkeypatch, shape, state_dtype):
    facts = facts_of(chip)
    monkeypatch.setattr(calls, "plans", lambda call: dict(calls.costed_plans(call, facts)))
    dtype = torch.float16 if state_dtype == torch.float16 else torch.bfloat16
    ran = set()
    for lead in [(2,), (2, 3)]:
        call = calls.make_call("cpu", shape, lead, state_dtype, dtype, state_batch_indices=[1, -1])
        ran |= calls.check(call)
    of_floats = {"direct", "streamed"} if shape == calls.SMALL else {"direct"}
    assert ran == {"tiled", "strided"} | (set() if state_dtype == torch.int16 else of_floats)


def test_the_longest_state_row_fits_in_lds():
    calls.check(calls.make_call("cpu", calls.Shape(1, 2, 16384, 1), (1,)))
