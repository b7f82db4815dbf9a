"""The state update by FlashInfer's and mamba_ssm's conventions, on our side and on theirs."""

import pytest
import torch

from tests.compat.sides import assert_same_signature, on_both_sides
from tests.ssu.calls import SMALL_MAMBA1, STORED, Shape, decoded, exact, make_call
from warpkiln.compat import flashinfer, mamba_ssm

MAMBA_SSM = "mamba_ssm.ops.triton.selective_state_update"
both_flashinfers = on_both_sides("warpkiln.compat.flashinfer.mamba", "flashinfer.mamba")
both_mamba_ssms = on_both_sides("warpkiln.compat.mamba_ssm", MAMBA_SSM)
MAMBA2 = Shape(8, 64, 128, 2)
SLOTS = {"slots": 12, "state_batch_indices": [3, 9, 0]}
TABLE = [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]


def check(library, call, *, means=None, **changes):
    """`call` with `changes` does what our op's reference does for `call` with `means`."""
    want = exact({**call, **(means or {})})
    arguments = {**{name: call[name] for name in call if name != "out"}, **changes}
    out = library.selective_state_update(**arguments)
    # One rounding, and the originals' coarser softplus.
    assert out.dtype == call["x"].dtype
    assert torch.allclose(out.double().flatten(), want["out"].flatten(), 2**-7, 1e-3)
    step = 0 if call["state"].dtype == torch.int16 else torch.finfo(call["state"].dtype).eps
    for name in STORED.keys() & call.keys():
        assert torch.allclose(decoded(call, name), want[name], step + 1e-4, 1e-3), name
    return out


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("ours", "name"), [(flashinfer, "flashinfer.mamba"), (mamba_ssm, MAMBA_SSM)]
)
def test_signatures(ours, name):
    original = pytest.importorskip(name).selective_state_update
    assert_same_signature(ours.selective_state_update, original)


@both_mamba_ssms
def test_mamba_ssm_with_a_padded_row(library, device):
    call = make_call(device, MAMBA2, slots=4, state_batch_indices=[3, -1, 0])
    assert check(library, call).shape == call["x"].shape


@both_mamba_ssms
@pytest.mark.parametrize("state_has_heads", [False, True])
@pytest.mark.parametrize("x_has_heads", [False, True])
def test_mamba_ssm_with_one_head(library, device, state_has_heads, x_has_heads):
    call = make_call(device, SMALL_MAMBA1)
    names = ["state"] * (not state_has_heads) + ["x", "dt", "z", "B", "C"] * (not x_has_heads)
    out = check(library, call, **{name: call[name].squeeze(1) for name in names})
    assert out.shape == ((3, 1, 200) if state_has_heads else (3, 200))


@both_flashinfers
@pytest.mark.parametrize("state_dtype", [torch.float32, torch.bfloat16], ids=str)
def test_flashinfer_one_token(library, device, state_dtype):
    call = make_call(device, MAMBA2, (3,), state_dtype, dst_state_batch_indices=[1, 9, 5], **SLOTS)
    out = torch.empty_like(call["out"], dtype=torch.bfloat16)
    assert check(library, call, out=out) is out


@both_flashinfers
@pytest.mark.parametrize("algorithm", ["simple", "vertical", "horizontal"])
def test_flashinfer_algorithms(library, device, algorithm):
    check(library, make_call(device, MAMBA2, **SLOTS), algorithm=algorithm, backend="flashinfer")


@both_flashinfers
@pytest.mark.parametrize("pad", [-1, 5])
@pytest.mark.parametrize("lead", [(3,), (3, 4)], ids=str)
def test_flashinfer_runs_a_padded_row_from_zeros(library, device, lead, pad):
    call = make_call(device, MAMBA2, lead, slots=6, state_batch_indices=[3, pad, 0])
    # Slot 4 stands in for the padding: it is zero, and the reference does not store it.
    call["state"][4] = 0
    means = {
        name: torch.tensor(slots, device=device)
        for name, slots in (
            ("state_batch_indices", [3, 4, 0]),
            ("dst_state_batch_indices", [3, -1, 0]),
        )
    }
    check(library, call, means=means, pad_slot_id=pad, cache_steps=sum(lead[1:]))


@both_flashinfers
def test_flashinfer_cache_steps_add_a_dimension(library, device):
    call = make_call(device, MAMBA2, **SLOTS)
    out = check(library, call, cache_steps=1)
    assert out.shape == (3, 1, 8, 64)
    assert check(library, call, cache_steps=1, out=out) is out


@both_flashinfers
@pytest.mark.parametrize("state_dtype", [torch.float32, torch.int16], ids=str)
def test_flashinfer_several_tokens(library, device, state_dtype):
    check(library, make_call(device, MAMBA2, (3, 4), state_dtype, **SLOTS), cache_steps=4)


@both_flashinfers
def test_flashinfer_with_a_buffer_leaves_the_state(library, device):
    mode = {"history": (3, 4), "intermediate_state_indices": [2, 0, 1]}
    call = make_call(device, MAMBA2, (3, 4), **SLOTS, **mode)
    check(library, call, means={"disable_state_update": True}, cache_steps=4)


@both_flashinfers
def test_flashinfer_variable_lengths(library, device):
    tables = {"state_batch_indices": TABLE, "dst_state_batch_indices": TABLE}
    accepted = torch.tensor([2, 0, 4, 1, 1], device=device)  # Longer than the batch.
    call = make_call(device, MAMBA2, (7,), slots=12, cu_seqlens=[0, 4, 5, 7], **tables)
    means = {"num_accepted_tokens": accepted[:3]}
    check(library, call, means=means, num_accepted_tokens=accepted, cache_steps=4)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"algorithm": "diagonal"}, ValueError, "algorithm is 'diagonal'"),
        ({"backend": "pie"}, ValueError, "backend is 'pie'"),
        ({"rand_seed": torch.tensor([1]), "philox_rounds": 0}, ValueError, "philox_rounds is 0"),
        ({"cache_steps": -1}, ValueError, "cache_steps is -1"),
        ({"cache_steps": 5}, ValueError, "expected cache_steps = 5"),
        ({"dst_state_batch_indices": torch.arange(3)}, ValueError, "dst_state_batch_indices is"),
    ],
)
def test_flashinfer_refuses(change, error, message):
    call = make_call("cpu", lead=(3, 4), state_dtype=torch.float16, history=(3, 4))
    with pytest.raises(error, match=message):
        flashinfer.selective_state_update(**{**call, "cache_steps": 4, **change})
