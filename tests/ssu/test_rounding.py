"""Stochastic rounding, int16 scales, and the drift of each kind of state."""

import pytest
import torch

import warpkiln as wk
from tests.ssu.calls import SMALL, SMALL_MAMBA1, check, make_call, run_each_plan
from tests.support.devices import DEVICES
from warpkiln.bench._ssu_drift import drift

HALVES = [torch.bfloat16, torch.float16]
pytestmark = pytest.mark.parametrize("device", DEVICES)


def storing(value, device, state_dtype, **keywords):
    """A call that replaces every element of a zero state with exactly `value`."""
    call = make_call(device, SMALL, (3,), state_dtype, torch.float32, **keywords)
    call["state"].zero_()
    call["x"].fill_(value)
    call["B"].fill_(1)
    call["dt"] = torch.ones((), device=device).expand_as(call["dt"])
    return {name: v for name, v in call.items() if name not in ("dt_bias", "dt_softplus")}


@pytest.mark.parametrize("state_dtype", HALVES, ids=str)
@pytest.mark.parametrize("shape", [SMALL, SMALL_MAMBA1], ids=str)
def test_stochastic_states_are_within_one_step(device, shape, state_dtype):
    check(make_call(device, shape, (3, 2), state_dtype, rand_seed=[-5]))
    check(make_call(device, shape, (3, 2), state_dtype, rand_seed=[1], history=(3, 2)))


@pytest.mark.parametrize(
    ("state_dtype", "low", "spacing"),
    [
        (torch.bfloat16, 1.0, 2**-7),
        (torch.bfloat16, -2.0, 2**-7),
        (torch.float16, 1.0, 2**-10),
        (torch.float16, 3 * 2**-24, 2**-24),
        (torch.float16, -(2**-24), 2**-24),
    ],
)
@pytest.mark.parametrize("fraction", [0, 1 / 8, 3 / 4])
def test_a_value_rounds_up_as_often_as_its_fraction(device, state_dtype, low, spacing, fraction):
    call = storing(low + fraction * spacing, device, state_dtype, rand_seed=[2**40 + 7])
    want = {**call, "state": call["state"].clone(), "out": call["out"].clone()}
    wk.reference.selective_state_update(**want)
    ups = (want["state"].double() - low) / spacing
    assert ((ups == 0) | (ups == 1)).all()
    assert abs(ups.mean() - fraction) <= 4 * (fraction * (1 - fraction) / ups.numel()) ** 0.5
    for kernel in run_each_plan(call):
        assert torch.equal(call["state"], want["state"]), kernel


def test_noise_depends_on_seed_slot_and_element_alone(device):
    def ups(seed, slots):
        call = storing(
            1 + 2**-8, device, torch.bfloat16, rand_seed=[seed], state_batch_indices=slots
        )
        wk.selective_state_update(**call)
        return (call["state"] > 1).double()

    first = ups(1, [0, 1, 2])
    assert torch.equal(first, ups(1, [2, 0, 1]))
    others = [ups(2, [0, 1, 2]), ups(1 + 2**32, [0, 1, 2])]
    for other in others + [first.roll(1, axis) for axis in range(4)]:
        assert abs((first == other).double().mean() - 0.5) < 2 / first.numel() ** 0.5


@pytest.mark.parametrize(("value", "stored"), [(0.0, 0), (-3.0, -32767), (1e30, 32767), (1e-40, 0)])
def test_an_int16_row_uses_its_range_and_keeps_a_usable_scale(device, value, stored):
    call = storing(value, device, torch.int16)
    for kernel in run_each_plan(call):
        scale = call["state_scale"]
        assert (call["state"] == stored).all(), kernel
        assert (scale > 0).all() and (1 / scale).isfinite().all(), kernel
        assert value != 0 or (scale == 1).all(), kernel


@pytest.mark.parametrize("state_dtype", HALVES, ids=str)
def test_stochastic_rounding_is_unbiased_over_4096_steps(device, state_dtype):
    nearest = drift(state_dtype, stochastic=False, device=device)
    stochastic = drift(state_dtype, stochastic=True, device=device)
    assert abs(stochastic.bias) < 4 * stochastic.bias_uncertainty
    assert abs(nearest.bias) > 10 * stochastic.bias_uncertainty
