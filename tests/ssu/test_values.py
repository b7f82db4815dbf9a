"""Every plan against float64: shapes, dtypes, strides and optional arguments."""

import random
from functools import partial

import pytest
import torch

import warpkiln as wk
from tests.ssu.calls import (
    FLOATS,
    MODELS,
    SMALL,
    SMALL_MAMBA1,
    STATE_DTYPES,
    Shape,
    check,
    make_call,
    run_each_plan,
)
from tests.support.devices import DEVICES
from tests.support.tensors import LAYOUTS, placed

pytestmark = pytest.mark.parametrize("device", DEVICES)


def test_one_step_by_hand(device):
    def tensor(*values):
        return torch.tensor(values, device=device)

    state = tensor([[1.0, 2.0]])
    out = wk.selective_state_update(
        state,
        x=tensor([3.0]),
        dt=tensor([0.25]),
        A=tensor([0.0, -2 * torch.log(torch.tensor(2.0))]),
        B=tensor([2.0, 4.0]),
        C=tensor([1.0, -1.0]),
        D=tensor(10.0),
        dt_bias=tensor(0.25),
    )
    torch.testing.assert_close(state, tensor([[1 + 1.5 * 2, 2 / 2 + 1.5 * 4]]))
    torch.testing.assert_close(out, tensor([4 - 7 + 30.0]))


@pytest.mark.parametrize("lead", [(2,), (2, 4)], ids=str)
@pytest.mark.parametrize("state_dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("model", MODELS)
def test_model_shapes_run_on_a_tuned_kernel(device, model, state_dtype, lead):
    if device == "cpu" and model not in ("jamba", "mamba2-130m"):
        pytest.skip("the reference has no path that depends on size")
    call = make_call(device, MODELS[model], lead, state_dtype, slots=3, state_batch_indices=[2, 0])
    assert "tiled" in check(call) or device == "cpu"


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("state_dtype", STATE_DTYPES, ids=str)
@pytest.mark.parametrize("shape", [SMALL, SMALL_MAMBA1], ids=str)
@pytest.mark.parametrize("lead", [(3,), (3, 2)], ids=str)
def test_dtypes(device, lead, shape, state_dtype, dtype):
    call = make_call(device, shape, lead, state_dtype, dtype)
    check({**call, "out": call["out"].to(dtype)})


@pytest.mark.parametrize("lead", [(3,), (2, 8)], ids=str)
@pytest.mark.parametrize("state_dtype", FLOATS, ids=str)
@pytest.mark.parametrize("dstate", [100, 260, 512])
def test_streamed_rows(device, dstate, state_dtype, lead):
    ran = check(make_call(device, Shape(6, 12, dstate, 2), lead, state_dtype))
    assert "streamed" in ran or device == "cpu"


def test_every_variant_of_this_gpu_is_tested(device):
    ran = check(make_call(device))
    if device == "cuda" and torch.cuda.get_device_capability() == (9, 0):
        assert ran == set(wk.kernels("selective_state_update"))


@pytest.mark.parametrize("state_dtype", [torch.float32, torch.float16, torch.int16], ids=str)
@pytest.mark.parametrize(
    "shape",
    [
        Shape(1, 1, 1, 1),
        Shape(3, 5, 7, 3),
        Shape(6, 12, 8, 2),
        Shape(2, 20, 24, 1),
        Shape(2, 12, 16, 1),
        Shape(2, 32, 32, 2),
        Shape(3, 12, 64, 1, per_channel=True),
        Shape(2, 32, 96, 1),
        Shape(3, 36, 200, 1, per_channel=True),
        Shape(2, 160, 256, 2),
        Shape(2, 96, 256, 1),
        Shape(2, 4, 300, 2, per_channel=True),
        Shape(1, 3, 16384, 1),
        Shape(2, 8, 0, 1),
    ],
    ids=str,
)
def test_odd_shapes(device, shape, state_dtype):
    check(make_call(device, shape, (2,), state_dtype))
    check(make_call(device, shape, (2, 8), state_dtype))


@pytest.mark.parametrize("shape", [SMALL, SMALL_MAMBA1], ids=str)
@pytest.mark.parametrize("absent", ["D", "z", "dt_bias", "D z dt_bias", "dt_softplus dt_bias"])
def test_optional_arguments(device, shape, absent):
    call = make_call(device, shape)
    if "dt_softplus" in absent:
        call["dt"] = (call["dt"][..., :1].abs() / 8).expand_as(call["dt"])
    check({name: value for name, value in call.items() if name not in absent.split()})


@pytest.mark.parametrize("state_dtype", [torch.float32, torch.int16], ids=str)
def test_one_head_and_group_may_be_left_out(device, state_dtype):
    call = make_call(device, SMALL_MAMBA1, state_dtype=state_dtype, history=(3, 1))
    axes = dict.fromkeys(["state", "state_scale", "x", "dt", "z", "out", "B", "C"], 1)
    axes |= {"A": 0, "D": 0, "dt_bias": 0}
    axes |= {"intermediate_states_buffer": 2, "intermediate_state_scales": 2}
    check({name: v.squeeze(axes[name]) if name in axes else v for name, v in call.items()})


def test_scales_may_keep_a_last_dimension(device):
    call = make_call(device, state_dtype=torch.int16)
    check({**call, "state_scale": call["state_scale"][..., None]})


@pytest.mark.parametrize("seed", range(24))
def test_any_strides_and_mixed_dtypes(device, seed):
    rng = random.Random(seed)
    history = (4, 2) if seed % 3 == 0 else None
    call = make_call(
        device,
        rng.choice([SMALL, SMALL_MAMBA1]),
        (3, 2),
        rng.choice(STATE_DTYPES),
        slots=4,
        history=history,
        seed=seed,
        state_batch_indices=[3, 0, 1],
    )
    for name in ("x", "B", "C", "D", "z", "out"):
        call[name] = call[name].to(rng.choice(FLOATS))
    tensors = [name for name, value in call.items() if torch.is_tensor(value)]
    layouts = {name: rng.choice(LAYOUTS) for name in tensors if rng.random() < 0.4}
    check(call | {name: placed(call[name], layouts[name]) for name in layouts}, **layouts)


@pytest.mark.parametrize("padding", [(0, 0, 8), (0, 4, 0), (1, 0, 0)], ids=str)
def test_state_inside_a_larger_page(device, padding):
    call = make_call(device, state_dtype=torch.bfloat16)
    want = {name: call[name].double() for name in ("state", "out")}
    wk.reference.selective_state_update(**call | want)
    heads, dim, dstate = padding
    pad = partial(torch.nn.functional.pad, pad=(0, dstate, 0, dim, 0, heads), value=7)
    page = pad(call["state"])
    call["state"] = page[:, : SMALL.heads, : SMALL.dim, : SMALL.dstate]
    for kernel in run_each_plan(call):
        assert torch.allclose(page.double(), pad(want["state"]), rtol=2**-8, atol=1e-5), kernel
        assert torch.allclose(call["out"].double(), want["out"], atol=1e-4), kernel


def test_small_integers_come_out_exact(device):
    call = make_call(device, lead=(2, 3), dtype=torch.float32, dt_softplus=False)
    for name in ("state", "x", "B", "C"):
        call[name].mul_(3).round_()
    call = {name: value for name, value in call.items() if name not in ("z", "dt_bias", "D")}
    call["A"] = torch.zeros((), device=device).expand_as(call["A"])
    call["dt"] = torch.full((), 0.5, device=device).expand_as(call["dt"])
    want = {name: call[name].double() for name in ("state", "out")}
    wk.reference.selective_state_update(**{**call, **want})
    for kernel in run_each_plan(call):
        assert all(torch.equal(call[name].double(), want[name]) for name in want), kernel


def test_softplus_keeps_its_digits_at_both_ends(device):
    dt = torch.linspace(-60, 100, 4096, device=device)[None]
    one = torch.ones(1, 8, device=device)
    call = {"x": torch.ones_like(dt), "dt": dt, "B": one, "C": one, "dt_softplus": True}
    call |= {"state": dt.new_zeros(1, 4096, 8), "A": dt.new_zeros(4096, 8), "out": dt.clone()}
    want = torch.logaddexp(dt.double(), torch.zeros_like(dt))
    for kernel in run_each_plan(call):
        error = (call["state"][..., 0] - want).abs() / want
        assert (error <= (16 + 3 * dt.clamp(max=0).abs()) * 2.0**-24).all(), kernel


@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
@pytest.mark.parametrize("state_dtype", STATE_DTYPES, ids=str)
def test_a_value_that_is_not_finite_stays_in_its_row(device, state_dtype, poison):
    seed = [5] if state_dtype in (torch.bfloat16, torch.float16) else None
    call = make_call(device, state_dtype=state_dtype, rand_seed=seed)
    call["x"][1, 2, 3] = poison
    hit = ~call["x"].isfinite()
    for kernel in run_each_plan(call):
        stored = call.get("state_scale", call["state"]).isfinite().reshape(*hit.shape, -1)
        assert torch.equal(~call["out"].isfinite(), hit), kernel
        assert stored[~hit].all() and not stored[hit].any(), kernel


@pytest.mark.parametrize(
    ("shape", "lead"),
    [(SMALL, (0,)), (SMALL, (0, 4)), (SMALL, (3, 0)), (Shape(2, 0, 16, 1), (3,))],
    ids=str,
)
def test_empty_work_changes_nothing(device, shape, lead):
    call = make_call(device, shape, lead, slots=3)
    del call["out"]
    before = call["state"].clone()
    assert wk.selective_state_update(**call).shape == call["x"].shape
    assert torch.equal(call["state"], before)
