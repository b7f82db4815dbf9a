"""Bad input is refused by name, before anything is written."""

import pytest
import torch

import warpkiln as wk
from tests.ssu.calls import SMALL_MAMBA1, WRITTEN, make_call
from tests.support.devices import DEVICES
from tests.support.tensors import assert_same_bits


def ints(call, *shape):
    return torch.zeros(shape, dtype=torch.int32, device=call["x"].device)


def history(call, steps=2):
    return call["state"].new_zeros(3, steps, *call["state"].shape[1:])


def int16(call):
    return {"state": call["state"].short(), "state_scale": call["state"][..., 0].clone()}


def huge(call, *shape):
    return call["state"].new_zeros(()).expand(shape)


BUFFER = "intermediate_states_buffer"
# The call has 3 sequences of 2 tokens, and a float32 state of shape (3, 4, 48, 64).
TYPE_ERRORS = {
    "state is a list": lambda c: {"state": []},
    "x is a NoneType": lambda c: {"x": None, "out": None},
    "A is a float": lambda c: {"A": -1.0},
    "state has dtype float64, expected float32, bf": lambda c: {"state": c["state"].double()},
    "dt has dtype int32": lambda c: {"dt": c["dt"].int()},
    "out has dtype float64": lambda c: {"out": c["out"].double()},
    "state_batch_indices has dtype int16": lambda c: {"state_batch_indices": ints(c, 3).short()},
    "rand_seed is a int": lambda c: {"rand_seed": 7},
    "rand_seed has dtype int32, expected int64": lambda c: {"rand_seed": ints(c, 1)},
    "state_scale has dtype float16": lambda c: int16(c) | {"state_scale": c["x"].half()},
    f"{BUFFER} has dtype float16, expected float32": lambda c: {BUFFER: history(c).half()},
    "pad_slot_id is a float": lambda c: {"pad_slot_id": 0.5},
    "dt_softplus is a str": lambda c: {"dt_softplus": "yes"},
}
VALUE_ERRORS = {
    r"state has shape \(48, 64\)": lambda c: {"state": c["state"][0, 0]},
    r"x has shape \(3, 2, 4, 47\), expected": lambda c: {"x": c["x"][..., 1:]},
    r"dt has shape \(3, 2, 4\), expected the shape of x": lambda c: {"dt": c["dt"][..., 0]},
    r"A has shape \(4,\), expected \(heads, dim, dstate\)": lambda c: {"A": c["A"][:, 0, 0]},
    r"B has shape \(3, 2, 64\)": lambda c: {"B": c["B"][:, 0]},
    "B has 3 groups, expected a divisor of the 4 heads": lambda c: {"B": huge(c, 3, 2, 3, 64)},
    "B has 0 groups": lambda c: {"B": c["B"][:, :, :0]},
    "C has shape .* expected the shape of B": lambda c: {"C": c["C"][:, :, :1]},
    r"D has shape \(48,\)": lambda c: {"D": c["D"][0]},
    r"dt_bias has shape \(4,\)": lambda c: {"dt_bias": c["dt_bias"][:, 0]},
    "z has shape": lambda c: {"z": c["z"][1:]},
    "out has shape": lambda c: {"out": c["out"][:, 0]},
    "state has 2 slots, expected at least the batch of 3": lambda c: {"state": c["state"][:2]},
    r"^state_batch_indices has shape \(4,\)": lambda c: {"state_batch_indices": ints(c, 4)},
    r"dst_state_batch_indices .* \(3, 2 or more\)": lambda c: {
        "dst_state_batch_indices": ints(c, 3, 1)
    },
    "state_batch_indices is None": lambda c: {"num_accepted_tokens": ints(c, 3)},
    r"state_batch_indices has shape \(3,\), expected \(3, 1 or more\)": lambda c: {
        "num_accepted_tokens": ints(c, 3),
        "state_batch_indices": ints(c, 3),
    },
    "x has shape .* since cu_seqlens is given": lambda c: {"cu_seqlens": ints(c, 4)},
    r"cu_seqlens has shape \(0,\)": lambda c: {"cu_seqlens": ints(c, 0), "x": c["x"][0]},
    "state_scale is None": lambda c: {"state": c["state"].short()},
    "state_scale is given, expected None": lambda c: {"state_scale": int16(c)["state_scale"]},
    "state_scale has shape": lambda c: int16(c) | {"state_scale": huge(c, 3, 4)},
    "rand_seed is given, expected None": lambda c: {"rand_seed": ints(c, 1).long()},
    "rand_seed has shape": lambda c: {"state": c["state"].half(), "rand_seed": ints(c, 2).long()},
    f"{BUFFER} is None": lambda c: {"retrieve_parent_token": ints(c, 3, 2)},
    f"{BUFFER} has 1 steps, expected at least 2": lambda c: {BUFFER: history(c, 1)},
    f"{BUFFER} has shape": lambda c: {BUFFER: history(c)[..., 1:]},
    "intermediate_state_scales is None": lambda c: int16(c) | {BUFFER: history(c).short()},
    "out overlaps x": lambda c: {"out": c["x"]},
    "out overlaps state": lambda c: {"out": c["state"].flatten()[:1152].view(3, 2, 4, 48)},
    "state overlaps A": lambda c: {"A": c["state"][0]},
    "state has shape .* elements that do not overlap": lambda c: {"state": huge(c, 3, 4, 48, 64)},
    "dstate of 16385, expected at most 16384": lambda c: {"state": huge(c, 3, 4, 48, 16385)},
    r"x has \d+ rows": lambda c: {"x": huge(c, 2**24, 2, 4, 48)},
    "pad_slot_id is .* expected an int of 64 bits": lambda c: {"pad_slot_id": 2**64},
    "kernel is 'fastest', expected one of": lambda c: {"kernel": "fastest"},
}


def assert_refused(call, error, message):
    written = {name: call[name].clone() for name in WRITTEN if torch.is_tensor(call.get(name))}
    with pytest.raises(error, match=message):
        wk.selective_state_update(**call)
    for name, before in written.items():
        assert_same_bits(call[name], before)


@pytest.mark.parametrize("message", TYPE_ERRORS | VALUE_ERRORS)
@pytest.mark.parametrize("device", DEVICES)
def test_bad_arguments(device, message):
    call = make_call(device, lead=(3, 2))
    change = (TYPE_ERRORS | VALUE_ERRORS)[message](call)
    assert_refused(call | change, TypeError if message in TYPE_ERRORS else ValueError, message)


def test_a_kernel_cannot_be_forced_on_the_cpu():
    assert_refused(make_call("cpu", kernel="tiled"), ValueError, "state is on cpu")


@pytest.mark.gpu
def test_indices_left_on_the_cpu():
    call = make_call("cuda", state_batch_indices=torch.arange(3))
    assert_refused(call, ValueError, "state_batch_indices is on cpu, expected cuda:0")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "kernel", sorted({"vertical", "horizontal"} & {*wk.kernels("selective_state_update")})
)
def test_a_forced_kernel_says_why_it_cannot_serve(kernel):
    call = make_call("cuda", SMALL_MAMBA1, kernel=kernel)
    assert_refused(call, ValueError, f"kernel '{kernel}' cannot serve this call: it needs")
