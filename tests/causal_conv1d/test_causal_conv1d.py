"""The convolution step against float64 and against torch's own convolution."""

import pytest
import torch
from torch.nn.functional import conv1d, pad, silu

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.tensors import LAYOUTS, assert_within, guarded, placed
from warpkiln._check import mamba_bounds

FLOATS = [torch.float32, torch.bfloat16, torch.float16]
pytestmark = pytest.mark.parametrize("device", DEVICES)


def make_call(device, width=4, length=3, tokens=(), dtype=torch.float32, dim=200, **keywords):
    torch.manual_seed(0)

    def random(*sizes):
        return placed(torch.randn(sizes, device=device).to(dtype))

    call = {"x": random(3, dim, *tokens), "conv_state": random(5, dim, length)}
    call |= {"weight": random(dim, width), "bias": random(dim), "activation": "silu"}
    for name, value in keywords.items():
        call[name] = torch.tensor(value, device=device) if type(value) is list else value
    return call


def check(call):
    """The state must be exact, and each output within the bound of docs/state-update.md."""
    want, bound, state = mamba_bounds.convolution(call)
    got = wk.causal_conv1d_update(**call)
    assert got.dtype == call["x"].dtype
    assert_within(got, want, bound)
    assert torch.equal(call["conv_state"], state)
    return got


@pytest.mark.parametrize("ring", [False, True])
@pytest.mark.parametrize(
    ("width", "length"), [(1, 0), (2, 1), (3, 4), (4, 3), (4, 4), (4, 9), (7, 6)]
)
def test_steps_add_up_to_one_convolution(device, width, length, ring):
    call = make_call(device, width, length, tokens=(24,))
    call["conv_state"].zero_()
    x, outputs, seen = call.pop("x"), [], 0
    for part in x.split([1, 2, 1, 12, 3, 5], -1):
        seqlens = torch.full((3,), seen, dtype=torch.int32, device=device) if ring else None
        outputs.append(check({**call, "x": part, "cache_seqlens": seqlens}))
        seen += part.shape[-1]
    weight, bias = call["weight"].double()[:, None], call["bias"].double()
    want = silu(conv1d(pad(x.double(), (width - 1, 0)).cpu(), weight.cpu(), bias.cpu(), groups=200))
    torch.testing.assert_close(torch.cat(outputs, -1).cpu(), want.float())


@pytest.mark.parametrize("length", [3, 6])
@pytest.mark.parametrize("state_dtype", FLOATS, ids=str)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_dtypes(device, dtype, state_dtype, length):
    call = make_call(device, length=length, dtype=dtype)
    check({**call, "conv_state": call["conv_state"].to(state_dtype), "bias": call["bias"].float()})


@pytest.mark.parametrize("length", [3, 6])
def test_no_bias_and_no_activation(device, length):
    check(make_call(device, length=length, bias=None, activation=None))


@pytest.mark.parametrize("length", [3, 6])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(device, layout, length):
    call = make_call(device, length=length, tokens=(2,), dtype=torch.bfloat16)
    state, out = (
        guarded(call[n].shape, call[n].dtype, device, layout) for n in ("conv_state", "x")
    )
    call |= {name: placed(call[name], layout) for name in ("x", "weight", "bias")}
    check(call | {"conv_state": state.tensor.copy_(call["conv_state"]), "out": out.tensor})
    state.assert_bands_intact()
    out.assert_bands_intact()


@pytest.mark.parametrize("seqlens", [None, [-1, 7, 2**40 + 1]])
@pytest.mark.parametrize(
    ("slots", "pad_slot"),
    [([3, -1, 0], -1), ([3, 2, 0], 2), ([3, 5, 0], -1), ([3, 2**32 + 1, 0], -1)],
)
def test_a_padded_row_gives_zeros_and_touches_no_state(device, slots, pad_slot, seqlens):
    call = make_call(device, conv_state_indices=slots, pad_slot_id=pad_slot, cache_seqlens=seqlens)
    call["x"][1] = float("nan")
    before = call["conv_state"].clone()
    assert (check(call)[1] == 0).all()
    assert torch.equal(call["conv_state"][[1, 2, 4]], before[[1, 2, 4]])


def test_the_pad_slot_is_a_slot_like_any_other_without_indices(device):
    assert check(make_call(device, pad_slot_id=0))[0].any()


def test_an_input_outside_the_taps_does_not_reach_the_output(device):
    call = make_call(device, width=2, length=4)
    call["conv_state"][..., :3] = float("nan")
    assert wk.causal_conv1d_update(**call).isfinite().all()


@pytest.mark.parametrize("empty", [(slice(0),), (..., slice(0))], ids=["batch", "tokens"])
def test_empty_work_changes_nothing(device, empty):
    call = make_call(device, tokens=(2,))
    before, x = call["conv_state"].clone(), call["x"][empty]
    assert wk.causal_conv1d_update(**{**call, "x": x}).shape == x.shape
    assert torch.equal(call["conv_state"], before)


def test_offsets_past_32_bits(device):
    if device == "cpu":
        pytest.skip("torch indexes the reference's tensors")
    small = make_call(device, length=4, dtype=torch.bfloat16, dim=8192)
    state = small["conv_state"].new_empty(2**17 + 2, 8192, 4)
    slots = torch.tensor([2**16, 2**17 + 1, 5], device=device)
    state[slots] = small["conv_state"][:3]
    got = wk.causal_conv1d_update(**{**small, "conv_state": state, "conv_state_indices": slots})
    assert torch.equal(got, check(small)) and torch.equal(state[slots], small["conv_state"][:3])


@pytest.mark.parametrize(
    ("name", "change", "error", "message"),
    [
        ("x", lambda x: x.double(), TypeError, "x has dtype float64"),
        ("x", lambda x: x[0], ValueError, r"x has shape \(200,\)"),
        ("x", lambda x: x.tolist(), TypeError, "x is a list"),
        ("weight", lambda w: w[1:], ValueError, r"weight has shape \(199, 4\)"),
        ("weight", lambda w: w[:, :0], ValueError, "weight has a width of 0"),
        ("bias", lambda b: b[None], ValueError, "bias has shape"),
        ("conv_state", lambda s: s[..., :2], ValueError, "length of 2, expected at least"),
        ("conv_state", lambda s: s[:2], ValueError, "conv_state has 2 slots"),
        ("conv_state", lambda s: s[:1].expand_as(s), ValueError, "elements that do not overlap"),
        ("activation", lambda _: "relu", ValueError, "activation is 'relu'"),
        ("pad_slot_id", lambda _: None, TypeError, "pad_slot_id is a NoneType"),
        ("cache_seqlens", lambda _: torch.zeros(3), TypeError, "cache_seqlens has dtype float32"),
        (
            "conv_state_indices",
            lambda _: torch.arange(2),
            ValueError,
            "conv_state_indices has shape",
        ),
    ],
)
def test_bad_input_is_refused_with_the_state_untouched(device, name, change, error, message):
    call = make_call(device)
    before = call["conv_state"].clone()
    with pytest.raises(error, match=message):
        wk.causal_conv1d_update(**{**call, name: change(call.get(name))})
    assert torch.equal(call["conv_state"], before)
