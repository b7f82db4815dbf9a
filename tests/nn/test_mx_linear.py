"""MXLinear, and the layouts of Microscaling checkpoints."""

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.mx import FLOATS, FORMATS, MxGemm
from tests.support.tensors import assert_same_bits

on_each_device = pytest.mark.parametrize("device", DEVICES)


def through_safetensors(tensors, folder):
    from safetensors.torch import load_file, save_file  # The GPU runners do without it.

    save_file(tensors, folder / "model.safetensors")
    return load_file(folder / "model.safetensors")


def compressed_tensors(problem):
    name = "weight_packed" if problem.b_format == "e2m1" else "weight"
    return {f"0.{name}": problem.b, "0.weight_scale": problem.b_scale, "0.bias": problem.bias}


def model(format="e2m1", device="cpu"):
    return torch.nn.Sequential(wk.nn.MXLinear(96, 40, device=device, format=format))


@on_each_device
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_from_linear(device, format, dtype):
    torch.manual_seed(0)
    linear = torch.nn.Linear(96, 40, device=device, dtype=dtype).requires_grad_(False)
    x = torch.randn(2, 3, 96, device=device).to(dtype)
    y = wk.nn.MXLinear.from_linear(linear, format=format)(x)
    assert y.dtype == dtype
    a = x.bfloat16() if dtype == torch.float32 else x
    b, b_scale = wk.reference.quantize_mx(linear.weight, format)
    MxGemm(a, b, None, b_scale, b_format=format, bias=linear.bias).assert_result(y)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("scale_dtype", [torch.uint8, torch.float8_e8m0fnu])
def test_compressed_tensors_checkpoint(tmp_path, format, assign, scale_dtype):
    problem = MxGemm.random(5, 40, 96, "cpu", b=format, bias=True)
    state = {**compressed_tensors(problem), "0.weight_scale": problem.b_scale.view(scale_dtype)}
    layers = model(format, "meta" if assign else "cpu")
    layers.load_state_dict(through_safetensors(state, tmp_path), assign=assign)
    assert layers.state_dict().keys() == state.keys()
    assert_same_bits(layers(problem.a), problem.run())


def test_gpt_oss_checkpoint(tmp_path):
    problem = MxGemm.random(9, 40, 96, "cpu", bias=True, offsets=[2, 2, 9])
    stored = {"blocks": problem.b.view(3, 40, 3, 16), "scales": problem.b_scale}
    stored = through_safetensors(stored, tmp_path)
    blocks, scales = stored["blocks"], stored["scales"]
    options = {"b_format": "e2m1", "bias": problem.bias, "offsets": problem.offsets}
    assert_same_bits(wk.mx_gemm(problem.a, blocks, None, scales, **options), problem.run())
    packed = wk.pack_mx(blocks, scales, "e2m1")
    assert_same_bits(wk.mx_gemm(problem.a, packed, None, None, **options), problem.run())


def test_gpt_oss_blocks_mean_what_transformers_takes_them_to():
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    problem = MxGemm.random(1, 40, 96, "cpu", offsets=[0, 1])
    theirs = convert_moe_packed_tensors(problem.b.view(2, 40, 3, 16), problem.b_scale)
    assert torch.equal(wk.dequantize_mx(problem.b, problem.b_scale, "e2m1"), theirs.mT.cpu())


@pytest.mark.parametrize(
    ("key", "spoil", "error", "message"),
    [
        ("0.weight_scale", None, ValueError, "0.weight_scale is missing, expected it beside"),
        ("0.weight_scale", torch.Tensor.float, TypeError, "0.weight_scale has dtype torch.float32"),
        ("0.weight_scale", torch.Tensor.t, RuntimeError, "size mismatch for 0.weight_scale"),
        (
            "0.weight_packed",
            torch.Tensor.half,
            TypeError,
            "0.weight_packed has dtype torch.float16",
        ),
    ],
)
def test_bad_checkpoint(key, spoil, error, message):
    state = compressed_tensors(MxGemm.random(1, 40, 96, "cpu", bias=True))
    tensor = state.pop(key)
    with pytest.raises(error, match=message):
        model().load_state_dict({**state, key: spoil(tensor)} if spoil else state, strict=False)


def test_bad_arguments():
    with pytest.raises(ValueError, match="in_features is 40, expected a multiple of 32"):
        wk.nn.MXLinear(40, 8)
    with pytest.raises(ValueError, match="format is 'fp4', expected 'e2m1'"):
        wk.nn.MXLinear(32, 8, format="fp4")
    with pytest.raises(TypeError, match="layer is a ReLU"):
        wk.nn.MXLinear.from_linear(torch.nn.ReLU())
    with pytest.raises(ValueError, match=r"x has shape \(2, 64\), expected \(\.\.\., 96\)"):
        model()(torch.ones(2, 64))
    with pytest.raises(TypeError, match=r"x\.dtype is torch\.int64, expected"):
        model()(torch.ones(2, 96).long())


@on_each_device
def test_nvfp4_keeps_its_three_tensors_through_a_cast_and_a_load(device):
    linear = torch.nn.Linear(48, 40, device=device, dtype=torch.float16)
    layer = wk.nn.MXLinear.from_linear(linear, format="nvfp4").float().half()
    x, state = torch.randn(3, 48, device=device).half(), layer.state_dict()
    b, b_scale, factor = wk.reference.quantize_nvfp4(linear.weight.detach())
    options = {"b_format": "nvfp4", "b_global_scale": factor, "bias": layer.bias}
    MxGemm(x, b, None, b_scale, **options).assert_result(layer(x))

    other = wk.nn.MXLinear(48, 40, device=device, dtype=torch.float16, format="nvfp4")
    other.load_state_dict(state)
    assert_same_bits(other(x), layer(x))
    with pytest.raises(TypeError, match=r"weight_scale_2 has dtype torch\.float16"):
        other.load_state_dict(state | {"weight_scale_2": factor.half()})
    del state["weight_scale_2"]
    with pytest.raises(ValueError, match="weight_scale_2 is missing"):
        other.load_state_dict(state, strict=False)
