"""No cast and no partial load of a layer spoils its codes or scales."""

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.tensors import assert_same_bits

CASTS = {
    "to": lambda model: model.to(torch.float16),
    "to a tensor": lambda model: model.to(model[0].bias.half()),
    "half": lambda model: model.double().half(),
    "type": lambda model: model.type(torch.float16),
}
each_format = pytest.mark.parametrize("format", ["fp8", "e2m1", "e4m3", "e5m2"])


def layers(format):
    if format == "fp8":
        return torch.nn.Sequential(wk.nn.FP8Linear(256, 40))
    return torch.nn.Sequential(wk.nn.MXLinear(256, 40, format=format))


def snapshot(model):
    return {key: tensor.clone() for key, tensor in model.state_dict().items()}


@each_format
@pytest.mark.parametrize("cast", CASTS)
@pytest.mark.parametrize("device", DEVICES)
def test_casts_change_only_the_bias(device, cast, format):
    model = layers(format)
    before = snapshot(model)
    for key, tensor in CASTS[cast](model.to(device, torch.float32)).state_dict().items():
        assert tensor.device.type == device
        assert_same_bits(tensor, before[key].half() if key == "0.bias" else before[key])


@each_format
def test_other_conversions_reach_every_tensor(format):
    model = layers(format)
    dtypes = [parameter.dtype for parameter in model.parameters()]
    assert all(parameter.is_shared() for parameter in model.share_memory().parameters())
    assert all(parameter.is_meta for parameter in model.to("meta", torch.float32).parameters())
    assert all(parameter.is_cpu for parameter in model.to_empty(device="cpu").parameters())
    assert [parameter.dtype for parameter in model.parameters()] == dtypes


@each_format
def test_codes_and_scales_load_only_together(format):
    model, other = layers(format), layers(format).state_dict()
    before = snapshot(model)
    codes, scales, bias = other
    for given, absent in ((codes, scales), (scales, codes)):
        with pytest.raises(ValueError, match=f"{absent} is missing, expected it beside {given}"):
            model.load_state_dict({given: other[given]}, strict=False)
    model.load_state_dict({bias: other[bias]}, strict=False)
    for key, tensor in model.state_dict().items():
        assert_same_bits(tensor, other[key] if key == bias else before[key])
