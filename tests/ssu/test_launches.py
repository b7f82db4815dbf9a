"""A short run of every plan, with no reference and no guard bands, to give to compute-sanitizer."""

import pytest
import torch

import warpkiln as wk
from tests.ssu.calls import SMALL, SMALL_MAMBA1, STATE_DTYPES, Shape, make_call, run_each_plan

pytestmark = pytest.mark.gpu
MODES = {
    "one token": {"lead": (3,), "state_batch_indices": [2, -1, 0]},
    "three tokens": {"lead": (2, 3), "dst_state_batch_indices": [2, 7]},
    "ragged tree": {
        "lead": (14,),
        "cu_seqlens": [1, 11, 5, 13],
        "history": (3, 4),
        "retrieve_parent_token": [[0, 0, 0, 1]] * 3,
    },
}


@pytest.mark.parametrize("state_dtype", STATE_DTYPES, ids=str)
@pytest.mark.parametrize("shape", [SMALL, SMALL_MAMBA1, Shape(2, 144, 256, 1)], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_every_plan_writes_its_whole_output(mode, shape, state_dtype):
    dtype, seed = (torch.float16, [1]) if state_dtype == torch.float16 else (torch.bfloat16, None)
    call = make_call(
        "cuda", shape, state_dtype=state_dtype, dtype=dtype, slots=3, rand_seed=seed, **MODES[mode]
    )
    call |= {name: call[name].clone() for name in ("x", "z", "B", "C")}
    total = torch.zeros_like(call["out"])
    for _ in run_each_plan(call):
        total += call["out"]
    assert total.isfinite().all()


@pytest.mark.parametrize("length", [3, 6])
def test_the_convolution_writes_its_whole_output(length):
    x, state, weight = (
        torch.randn(s, device="cuda") for s in [(3, 50, 2), (4, 50, length), (50, 4)]
    )
    slots, out = torch.tensor([3, 4, 0], device="cuda"), torch.full_like(x, float("nan"))
    wk.causal_conv1d_update(x, state, weight, conv_state_indices=slots, out=out)
    assert out.isfinite().all()
