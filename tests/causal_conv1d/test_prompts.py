"""Prompts of any lengths, and drafts of which only some are accepted."""

from itertools import pairwise

import pytest
import torch
from torch.nn.functional import conv1d, pad, silu

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.tensors import LAYOUTS, assert_same_bits, placed
from warpkiln._check.descriptions import OPS

pytestmark = pytest.mark.parametrize("device", DEVICES)


def make_call(device, x_shape, width=4, length=3, dtype=torch.float32, **tables):
    torch.manual_seed(0)
    dim = x_shape[1]
    shapes = {"x": x_shape, "out": x_shape, "conv_state": (6, dim, length)}
    shapes |= {"weight": (dim, width), "bias": (dim,)}
    call = {name: placed(torch.randn(s, device=device).to(dtype)) for name, s in shapes.items()}
    tables = {name: torch.tensor(values, device=device) for name, values in tables.items()}
    return call | tables | {"activation": "silu"}


def check(call):
    verify = OPS["causal_conv1d_update"].expect(call)
    wk.causal_conv1d_update(**call)
    verify(call)


def convolve(call, inputs):
    """Of (dim, tokens), from zeros."""
    weight, bias = call["weight"].double().cpu(), call["bias"].double().cpu()
    padded = pad(inputs.double().cpu(), (weight.shape[1] - 1, 0))
    return silu(conv1d(padded, weight[:, None], bias, groups=len(weight))).float()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("width", "length"), [(1, 0), (2, 4), (4, 3), (4, 4), (4, 9), (7, 6)])
@pytest.mark.parametrize("offsets", [[2, 72, 73, 73, 78, 148], [0, 5, 1, 9, -1, 12]], ids=str)
def test_ragged_sequences(device, offsets, width, length, dtype):
    tables = {"conv_state_indices": [5, 0, 1, -1, 2], "cu_seqlens": offsets}
    tables["has_initial_state"] = [True, False, False, True, False]
    check(make_call(device, (offsets[-1] + 2, 140), width, length, dtype, **tables))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("ragged", [False, True])
def test_strides(device, ragged, layout):
    tables = {"cu_seqlens": [0, 40, 600]} if ragged else {"cache_seqlens": [4, 2]}
    call = make_call(device, (600, 36) if ragged else (2, 36, 600), **tables)
    check(call | {name: placed(call[name], layout) for name in ("x", "out", "conv_state")})


def test_fresh_prompts_are_torchs_convolution(device):
    offsets = [0, 2, 70]
    call = make_call(device, (70, 24), cu_seqlens=offsets, has_initial_state=[False, False])
    call["conv_state"].fill_(torch.nan)
    out = wk.causal_conv1d_update(**call)
    for slot, (first, end) in enumerate(pairwise(offsets)):
        inputs = call["x"][first:end].T
        torch.testing.assert_close(out[first:end].T.cpu(), convolve(call, inputs))
        assert torch.equal(call["conv_state"][slot], pad(inputs, (3, 0))[:, -3:])


def test_offsets_of_no_sequence_give_zeros(device):
    assert not wk.causal_conv1d_update(**make_call(device, (40, 8), cu_seqlens=[0])).any()


def test_a_prompt_has_the_bits_of_single_steps(device):
    call = make_call(device, (2, 64, 40), dtype=torch.bfloat16)
    call |= {"x": call["x"].mT.contiguous().mT, "out": None}
    stepped = call | {"conv_state": call["conv_state"].clone()}
    steps = [wk.causal_conv1d_update(**stepped | {"x": x}) for x in call["x"].unbind(-1)]
    assert_same_bits(wk.causal_conv1d_update(**call), torch.stack(steps, -1))
    assert_same_bits(call["conv_state"], stepped["conv_state"])


@pytest.mark.parametrize("width", [1, 2, 4, 6])
@pytest.mark.parametrize("ragged", [False, True])
def test_rejected_drafts_leave_no_trace(device, ragged, width):
    call = make_call(device, (1, 40), width, width + 2) | {"out": None}
    call["conv_state"].zero_()
    if ragged:
        call["cu_seqlens"] = torch.tensor([0, 4], device=device)
    history, accepted = torch.zeros(40, 0), 0
    for then_accepted in (1, 4, 2, 3, 1):
        drafts = torch.randn(40, 4)
        call["x"] = (drafts.T if ragged else drafts[None]).to(device)
        call["num_accepted_tokens"] = torch.tensor([accepted], device=device)
        out = wk.causal_conv1d_update(**call).cpu()
        want = convolve(call, torch.cat([history, drafts], 1))[:, -4:]
        torch.testing.assert_close(out.T if ragged else out[0], want)
        history, accepted = torch.cat([history, drafts[:, :then_accepted]], 1), then_accepted


@pytest.mark.parametrize("width", [4, 5])
def test_counts_and_drafts_beyond_the_state(device, width):
    tables = {"cu_seqlens": [0, 2, 4, 6, 30], "num_accepted_tokens": [-1, 2**32 + 1, 5, 2]}
    call = make_call(device, (30, 40), width, 6, **tables)
    check(call)
    assert not call["out"][2:6].any()


@pytest.mark.parametrize(
    ("shape", "tables", "error", "message"),
    [
        ((1, 8, 3), {"num_accepted_tokens": [1]}, ValueError, r"width - 2 \+ tokens = 5"),
        ((1, 8), {"num_accepted_tokens": [1], "cache_seqlens": [0]}, ValueError, "cache_seqlens"),
        ((1, 8, 3), {"cu_seqlens": [0, 1]}, ValueError, "since cu_seqlens is given"),
        ((4, 8), {"cu_seqlens": [0, 4], "has_initial_state": [True] * 4}, ValueError, "has_init"),
        ((1, 8), {"has_initial_state": [1]}, TypeError, "has_initial_state"),
    ],
)
def test_bad_input(device, shape, tables, error, message):
    with pytest.raises(error, match=message):
        wk.causal_conv1d_update(**make_call(device, shape, **tables))
