"""nn.FP8Linear."""

import copy

import pytest
import safetensors.torch
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.fp8 import E4M3, Gemm
from tests.support.tensors import assert_same_bits
from warpkiln.nn import FP8Linear

on_each_device = pytest.mark.parametrize("device", DEVICES)


@on_each_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("bias", [False, True])
def test_from_linear(device, dtype, bias):
    torch.manual_seed(0)
    linear = torch.nn.Linear(576, 192, bias, device, dtype)
    layer = FP8Linear.from_linear(linear)
    x = torch.randn(2, 5, 576, device=device, dtype=dtype)
    y = layer(x)
    assert y.dtype == dtype
    Gemm(x, linear.weight.detach(), None, None, layer.bias).assert_result(y)
    assert (y - linear(x)).norm() < 0.05 * y.norm()


@on_each_device
def test_is_built_like_linear(device):
    torch.manual_seed(1)
    layer = FP8Linear(300, 200, device=device, dtype=torch.bfloat16)
    torch.manual_seed(1)
    expected = FP8Linear.from_linear(torch.nn.Linear(300, 200, device=device, dtype=torch.bfloat16))
    assert {name: (*t.shape, t.dtype) for name, t in layer.state_dict().items()} == {
        "weight": (200, 300, E4M3),
        "weight_scale_inv": (2, 3, torch.float32),
        "bias": (200, torch.bfloat16),
    }
    assert_same_bits(layer.weight, expected.weight)
    assert repr(layer) == "FP8Linear(in_features=300, out_features=200, bias=True)"


@on_each_device
@pytest.mark.parametrize("scale_key", ["weight_scale_inv", "weight_scale"])
@pytest.mark.parametrize("scale_dtype", [torch.float32, torch.bfloat16, torch.float8_e8m0fnu])
@pytest.mark.parametrize("assign", [False, True])
def test_loads_checkpoints(device, scale_key, scale_dtype, assign):
    problem = Gemm.random(3, 200, 320, device, a_dtype=torch.bfloat16)
    scale = problem.b_scale.to(scale_dtype)
    model = torch.nn.Sequential(FP8Linear(320, 200, False, "meta" if assign else device))
    checkpoint = {"0.weight": problem.b, f"0.{scale_key}": scale}
    model.load_state_dict(checkpoint, assign=assign)
    assert f"0.{scale_key}" in checkpoint
    Gemm(problem.a, problem.b, None, scale).assert_result(model(problem.a))


@on_each_device
@pytest.mark.parametrize("shape", [(200, 1), (200,), (1,), ()], ids=str)
@pytest.mark.parametrize("assign", [False, True])
def test_loads_scales_by_row_or_tensor(device, shape, assign):
    problem = Gemm.random(3, 200, 320, device, a_dtype=torch.bfloat16)
    scale = (torch.rand(shape, device=device) + 0.5).half()
    layer = FP8Linear(320, 200, False, "meta" if assign else device)
    state = {"weight": problem.b, "weight_scale": scale, "input_scale": torch.ones(1)}
    layer.load_state_dict(state, assign=assign)
    each_row = scale.float().reshape(-1, 1).expand(200, 3).contiguous()
    Gemm(problem.a, problem.b, None, each_row).assert_result(layer(problem.a))
    again = FP8Linear(320, 200, False, device)
    again.load_state_dict(layer.state_dict())
    assert_same_bits(again(problem.a), layer(problem.a))


def test_narrow_scales_do_not_round_those_loaded_later():
    layer, other = FP8Linear(256, 128), FP8Linear(256, 128).state_dict()
    narrow = {**other, "weight_scale_inv": other["weight_scale_inv"].bfloat16()}
    layer.load_state_dict(narrow, assign=True)
    layer.load_state_dict(other)
    assert_same_bits(layer.weight_scale_inv, other["weight_scale_inv"])


def test_refuses_checkpoints_that_would_load_wrongly():
    layer = FP8Linear(256, 128, bias=False)
    good = layer.state_dict()
    with pytest.raises(TypeError, match=r"weight has dtype torch\.float32, expected"):
        layer.load_state_dict({**good, "weight": good["weight"].float()})
    with pytest.raises(TypeError, match=r"weight_scale_inv has dtype torch\.uint8"):
        layer.load_state_dict({**good, "weight_scale_inv": torch.ones(1, 2, dtype=torch.uint8)})
    with pytest.raises(RuntimeError, match=r"Missing key.*weight_scale_inv"):
        layer.load_state_dict({"weight": good["weight"]})


def test_saves_and_copies():
    layer, x = FP8Linear(200, 136), torch.randn(3, 200)
    loaded = FP8Linear(200, 136)
    loaded.load_state_dict(safetensors.torch.load(safetensors.torch.save(layer.state_dict())))
    assert_same_bits(loaded(x), layer(x))
    assert_same_bits(copy.deepcopy(layer)(x), layer(x))


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"layer is a ReLU, expected a torch\.nn\.Linear"):
        FP8Linear.from_linear(torch.nn.ReLU())
    with pytest.raises(TypeError, match=r"layer\.weight has dtype torch\.float64"):
        FP8Linear.from_linear(torch.nn.Linear(4, 4).double())
    with pytest.raises(ValueError, match=r"x has shape \(2, 100\), expected \(\.\.\., 128\)"):
        wk.nn.FP8Linear(128, 8)(torch.ones(2, 100))
