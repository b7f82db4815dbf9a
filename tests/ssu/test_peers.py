"""Every plan agrees with mamba_ssm and FlashInfer, where they are installed and take the input."""

import pytest
import torch

from tests.ssu.calls import MODELS, STORED, WRITTEN, Shape, decoded, make_call, run_each_plan

pytestmark = pytest.mark.gpu
MAMBA2 = Shape(8, 64, 128, 2)
SLOTS = {"slots": 12, "state_batch_indices": [3, 9, 0]}


def assert_agree(call, peer):
    """`peer` runs on a copy of the call. Both sides round once, and its softplus is coarser."""
    call["out"] = call["out"].to(call["x"].dtype)
    theirs = {name: value.clone() if name in WRITTEN else value for name, value in call.items()}
    peer(theirs)
    step = 0 if call["state"].dtype == torch.int16 else torch.finfo(call["state"].dtype).eps
    for kernel in run_each_plan(call):
        assert torch.allclose(call["out"], theirs["out"], rtol=2**-7, atol=1e-3), kernel
        for name in STORED.keys() & call.keys():
            close = torch.allclose(decoded(call, name), decoded(theirs, name), step + 1e-4, 1e-3)
            assert close, (kernel, name)


@pytest.mark.parametrize("state_dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("model", ["jamba", "nemotron-nano-v2", "falcon-h1"])
def test_mamba_ssm(model, state_dtype):
    module = pytest.importorskip("mamba_ssm.ops.triton.selective_state_update")

    def peer(call):
        call["out"] = module.selective_state_update(**{n: call[n] for n in call if n != "out"})

    call = make_call(
        "cuda", MODELS[model], (3,), state_dtype, slots=4, state_batch_indices=[3, -1, 0]
    )
    assert_agree(call, peer)


def flashinfer(**options):
    module = pytest.importorskip("flashinfer.mamba")
    return lambda call: module.selective_state_update(**call, **options)


@pytest.mark.parametrize("state_dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("algorithm", ["simple", "vertical", "horizontal"])
def test_flashinfer_one_token(algorithm, state_dtype):
    call = make_call("cuda", MAMBA2, (3,), state_dtype, dst_state_batch_indices=[1, 9, 5], **SLOTS)
    assert_agree(call, flashinfer(algorithm=algorithm))


@pytest.mark.parametrize("state_dtype", [torch.float32, torch.bfloat16, torch.int16], ids=str)
@pytest.mark.parametrize("verifying", [False, True])
def test_flashinfer_several_tokens(verifying, state_dtype):
    mode = {
        "history": (3, 4),
        "intermediate_state_indices": [2, 0, 1],
        "disable_state_update": True,
    }
    call = make_call("cuda", MAMBA2, (3, 4), state_dtype, **SLOTS, **(mode if verifying else {}))
    assert_agree(call, flashinfer(cache_steps=4))


def test_flashinfer_variable_lengths_and_accepted_tokens():
    table = [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]
    call = make_call(
        "cuda",
        MAMBA2,
        (7,),
        slots=12,
        cu_seqlens=[0, 4, 5, 7],
        state_batch_indices=table,
        dst_state_batch_indices=table,
        num_accepted_tokens=torch.tensor([2, 0, 4], device="cuda"),
    )
    assert_agree(call, flashinfer(cache_steps=4))
