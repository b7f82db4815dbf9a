"""Files that others wrote: compressed-tensors, ModelOpt, and the released warpkiln."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import warpkiln as wk
from tests.integrations import checkpoints
from tests.integrations.comparing import (
    FP8_BOUND,
    MX_BOUND,
    assert_layers_agree,
    assert_same_checkpoint,
    error,
    logits,
)
from tests.support.devices import DEVICES
from tests.support.tensors import assert_same_bits

DATA = Path(__file__).parent / "data"
# How far rounding moves a matrix, in norm: 2.7% for e4m3's three bits, and 12% for e2m1's one.
ROUNDING = {
    "compressed-tensors-fp8": 2**-5,
    "compressed-tensors-fp8_block": 2**-5,
    "compressed-tensors-fp8_dynamic": 2**-5,
    "compressed-tensors-mxfp4a16": 2**-3,
    "compressed-tensors-mxfp8a16": 2**-5,
    "compressed-tensors-nvfp4a16": 2**-3,
    "modelopt-nvfp4": 2**-3,
    "modelopt-fp8": 2**-5,
    "modelopt-fp8_channel": 2**-5,
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ROUNDING)
def test_a_publishers_checkpoint(name, device, tmp_path):
    original = transformers.AutoModelForCausalLM.from_pretrained(DATA / "original").float()
    with pytest.warns(UserWarning, match="found no FP8"):
        expanded = wk.from_pretrained(DATA / name, exclude="layers", dtype=torch.float32)
    for key, weight in original.named_parameters():
        assert error(expanded.get_parameter(key), weight) < ROUNDING[name], key

    model = wk.from_pretrained(DATA / name).to(device)
    assert_layers_agree(model, expanded, MX_BOUND if "fp4" in name else FP8_BOUND)
    model.save_pretrained(tmp_path)
    assert_same_checkpoint(tmp_path, DATA / name)
    saved, given = (
        checkpoints.config_in(f)["quantization_config"] for f in (tmp_path, DATA / name)
    )
    assert saved == given


def test_modelopt_with_only_its_own_config_file(tmp_path):
    folder = shutil.copytree(DATA / "modelopt-fp8", tmp_path / "old", copy_function=shutil.copyfile)
    config = checkpoints.config_in(folder)
    del config["quantization_config"]
    (folder / "config.json").write_text(json.dumps(config))
    model = wk.from_pretrained(folder)
    assert_same_bits(logits(model), logits(wk.from_pretrained(DATA / "modelopt-fp8")))
    model.save_pretrained(tmp_path)
    assert_same_checkpoint(tmp_path, folder)
    assert "quantization_config" not in checkpoints.config_in(tmp_path)
    assert len({(each / "hf_quant_config.json").read_text() for each in (tmp_path, folder)}) == 1


@pytest.mark.parametrize("device", DEVICES)
def test_quantising_to_nvfp4_gives_modelopts_bytes(device, tmp_path):
    """It too gives q, k and v one global scale, and likewise each gate and its up projection."""
    model = transformers.AutoModelForCausalLM.from_pretrained(DATA / "original").to(device)
    wk.patch(model, "nvfp4")
    model.save_pretrained(tmp_path)
    ours, theirs = (checkpoints.tensors_in(f) for f in (tmp_path, DATA / "modelopt-nvfp4"))
    assert ours.keys() == {key for key in theirs if not key.endswith("input_scale")}
    for key, tensor in ours.items():
        assert_same_bits(tensor, theirs[key])


@pytest.mark.parametrize("name", ["compressed-tensors-nvfp4a16", "modelopt-nvfp4"])
def test_a_publishers_nvfp4_loads_into_a_layer(name):
    prefix = "model.layers.0.self_attn.k_proj."
    tensors = checkpoints.tensors_in(DATA / name)
    layer = wk.nn.MXLinear(160, 32, bias=False, format="nvfp4")
    layer.load_state_dict({k.removeprefix(prefix): t for k, t in tensors.items() if prefix in k})
    original = checkpoints.tensors_in(DATA / "original")[f"{prefix}weight"].float()
    assert error(layer(torch.eye(160)).T, original) < ROUNDING[name]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, r"lacks \S+k_proj.weight_scale_2, expected it beside"),
        (torch.ones(2), r"k_proj.weight_scale_2 as float32 \(2,\), expected one float32"),
        (torch.ones((), dtype=torch.int32), "k_proj.weight_scale_2 as int32"),
    ],
)
def test_a_spoilt_global_scale_of_nvfp4_is_refused(value, message, tmp_path):
    tensors = checkpoints.tensors_in(DATA / "modelopt-nvfp4")
    tensors["model.layers.0.self_attn.k_proj.weight_scale_2"] = value
    checkpoints.write_tensors(tmp_path, {k: t for k, t in tensors.items() if t is not None})
    shutil.copyfile(DATA / "modelopt-nvfp4/config.json", tmp_path / "config.json")
    with pytest.raises(ValueError, match=message):
        wk.from_pretrained(tmp_path)


def test_a_changed_global_scale_of_nvfp4_is_saved_as_a_divisor(tmp_path):
    model = wk.from_pretrained(DATA / "compressed-tensors-nvfp4a16")
    model.model.layers[0].self_attn.k_proj.weight_scale_2.fill_(0.25)
    model.save_pretrained(tmp_path)
    saved = checkpoints.tensors_in(tmp_path)
    assert saved["model.layers.0.self_attn.k_proj.weight_global_scale"].tolist() == [4]


@pytest.mark.parametrize("release", ["5.17", "5.27"])
def test_a_model_that_the_released_version_saved(release, tmp_path):
    """Under 5.27 it stacked the experts' scales. The same model saved under 5.17 is as Qwen's."""
    model = wk.from_pretrained(DATA / f"released-{release}")
    with pytest.warns(UserWarning, match="found no FP8"):
        exact = wk.from_pretrained(DATA / "released-5.17", exclude="layers", dtype=torch.float32)
    assert_layers_agree(model, exact, FP8_BOUND)
    model.save_pretrained(tmp_path)
    assert_same_checkpoint(tmp_path, DATA / "released-5.17")


def test_layers_that_the_released_version_saved():
    state = load_file(DATA / "released-layers.safetensors")
    x, y = state.pop("x"), state.pop("y")
    mx = [wk.nn.MXLinear(160, 8, format=format) for format in ("e2m1", "e4m3", "e5m2")]
    layers = torch.nn.ModuleList([wk.nn.FP8Linear(160, 8), *mx])
    layers.load_state_dict(state)
    torch.testing.assert_close(torch.stack([layer(x) for layer in layers]), y)
    for key, tensor in layers.state_dict().items():
        assert_same_bits(tensor, state[key])
