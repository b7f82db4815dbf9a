"""moe."""

import pytest
import torch

import warpkiln as wk
from tests.moe.layers import check, layer
from tests.support.devices import DEVICES
from tests.support.tensors import LAYOUTS, assert_same_bits, guarded, placed

on_each_device = pytest.mark.parametrize("device", DEVICES)


@on_each_device
@pytest.mark.parametrize("format", ["fp8", "e2m1", "e4m3", "e5m2", "nvfp4"])
@pytest.mark.parametrize("activation", ["silu", "gpt_oss", "gelu_tanh", "relu2"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_against_the_reference(device, format, activation, dtype):
    call, _ = layer(
        device, format, dtype=dtype, bias=activation == "gpt_oss", activation=activation
    )
    check({**call, "swiglu_limit": 2.0})


@pytest.mark.parametrize("activation", ["silu", "gpt_oss"])
def test_reference_against_a_plain_loop(activation):
    call, weights = layer("cpu", "e2m1", tokens=(6,), dtype=torch.float16, bias=True)
    expected = torch.zeros(6, 320, dtype=torch.float64)
    for token, slot in (call["topk_ids"] >= 0).nonzero().tolist():
        expert = call["topk_ids"][token, slot]
        h = weights["up"][expert] @ call["x"][token].double() + call["up_bias"][expert]
        if activation == "silu":
            h = torch.nn.functional.silu(h[:96]) * h[96:]
        else:
            gate, up = h.view(96, 2).unbind(1)
            gate = gate.clamp(max=2)
            h = (up.clamp(-2, 2) + 1) * gate * torch.sigmoid(1.702 * gate)
        y = weights["down"][expert] @ h + call["down_bias"][expert]
        expected[token] += call["topk_weights"][token, slot] * y
    got = wk.moe(**call | {"activation": activation}, swiglu_limit=2)
    torch.testing.assert_close(got.double(), expected, rtol=2**-9, atol=2**-7)


@on_each_device
@pytest.mark.parametrize(
    "sizes",
    [
        {"tokens": ()},
        {"tokens": (2, 3), "hidden": 100, "inner": 37},
        {"tokens": (700,), "experts": 2, "topk": 2},
        {"tokens": (40,), "experts": 1100, "hidden": 16, "inner": 16, "topk": 8},
        {"tokens": (0,)},
        {"topk": 0},
        {"inner": 0, "bias": True},
    ],
    ids=str,
)
def test_sizes(device, sizes):
    check(layer(device, **sizes)[0])


@on_each_device
@pytest.mark.parametrize("format", ["fp8", "e2m1"])
def test_ids_out_of_range_are_skipped(device, format):
    call, _ = layer(device, format)
    ids = call["topk_ids"].long()
    ids[4] = -1
    skipped = ids < 0
    expected = check({**call, "topk_ids": ids})
    assert not expected[4].any()
    call["x"][4] = torch.nan
    call["topk_weights"][skipped] = torch.nan
    for wild in (-2, 5, 2**32, -(2**63)):
        assert_same_bits(wk.moe(**{**call, "topk_ids": ids.masked_fill(skipped, wild)}), expected)


@on_each_device
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(device, layout):
    call, _ = layer(device, tokens=(3, 5), bias=True)
    expected = wk.moe(**call)
    moved = {
        name: placed(call[name], layout) for name in ("x", "topk_ids", "topk_weights", "up_bias")
    }
    out = guarded(expected.shape, expected.dtype, device, layout)
    assert_same_bits(wk.moe(**{**call, **moved}, out=out.tensor), expected)
    out.assert_bands_intact()


@on_each_device
@pytest.mark.parametrize("format", ["fp8", "e2m1"])
def test_the_ranks_of_expert_parallelism_add_up_to_the_layer(device, format):
    call, _ = layer(device, format, experts=6, bias=True)
    total = torch.zeros_like(call["x"], dtype=torch.float32)
    for own in ([4, 0], [1, 5], [2, 3]):
        places = torch.full((6,), -1, dtype=torch.int32, device=device)
        places[own] = torch.arange(2, dtype=torch.int32, device=device)
        stacks = {k: v for k, v in call.items() if k.startswith("w_") or k.endswith("_bias")}
        local = {k: torch.stack([stack[i] for i in own]) for k, stack in stacks.items()}
        total += check(call | local | {"expert_map": places})
    whole = wk.moe(**call).float()
    assert (total - whole).norm() < 2**-7 * whole.norm()


@on_each_device
@pytest.mark.parametrize("tokens", [(3,), (200,)], ids=str)
def test_acc_may_be_the_output(device, tokens):
    call, _ = layer(device, tokens=tokens)
    acc = torch.randn_like(call["x"])
    expected = check(call | {"acc": acc})
    assert_same_bits(wk.moe(**call, acc=acc, out=acc), expected)


@on_each_device
def test_bad_arguments(device):
    good, _ = layer(device)
    out = guarded((37, 320), torch.bfloat16, device)
    for change, error, message in [
        ({"x": good["x"].float()}, TypeError, "x has dtype float32, expected bfloat16 or float16"),
        ({"x": good["x"][:, :64]}, ValueError, r"w_up holds \(5, 192, 320\) values, expected"),
        ({"w_down": good["w_down"][:, :, :64]}, ValueError, r"w_down holds \(5, 320, 64\)"),
        ({"w_up_scale": None}, ValueError, "w_up_scale is None, expected the scales of w_up"),
        ({"w_down_scale": good["w_up_scale"]}, ValueError, r"w_down_scale has shape \(5, 2, 3\)"),
        ({"topk_ids": good["topk_ids"][1:]}, ValueError, r"topk_ids has shape \(36, 3\)"),
        ({"topk_ids": good["topk_weights"]}, TypeError, "topk_ids has dtype float32"),
        ({"topk_weights": good["topk_weights"].T}, ValueError, "topk_weights has shape"),
        ({"up_bias": good["x"]}, ValueError, r"up_bias has shape .* expected \(E, 2 \* inner\)"),
        ({"format": "int4"}, ValueError, "format is 'int4', expected one of 'fp8', 'e2m1'"),
        ({"format": "e2m1"}, (TypeError, ValueError), "w_up"),
        ({"activation": "relu"}, ValueError, "activation is 'relu', expected one of"),
        ({"swiglu_limit": -1}, ValueError, "swiglu_limit is -1, expected a positive number"),
        ({"activation": "relu2"}, ValueError, r"w_down holds \(5, 320, 96\)"),
        ({"expert_map": good["topk_ids"]}, ValueError, r"expert_map .*\(all experts,\)"),
        ({"expert_map": good["topk_ids"][0].long()}, TypeError, "expert_map has dtype int64"),
        ({"acc": good["x"][1:]}, ValueError, r"acc has shape \(36, 320\)"),
        ({"kernel": "fastest"}, ValueError, "kernel is 'fastest', expected"),
        ({"x": out.tensor}, ValueError, "out overlaps x"),
    ]:
        with pytest.raises(error, match=message):
            wk.moe(**{**good, **change}, out=out.tensor)
    out.assert_untouched()
