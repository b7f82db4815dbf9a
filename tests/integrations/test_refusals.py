"""A checkpoint that cannot load exactly raises one line, which names the tensor and the cause."""

import shutil

import pytest
import torch

import warpkiln as wk
from tests.integrations import checkpoints

LINEAR, EXPERT = "model.layers.0.mlp.up_proj.", "model.layers.1.mlp.experts.2.up_proj."


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return checkpoints.write(tmp_path_factory.mktemp("c"), "qwen3_moe", "fp8")[0]


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def assert_refused(folder, error, message, **options):
    with pytest.raises(error, match=message) as raised:
        wk.from_pretrained(folder, **options)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("removed", "named"),
    [
        (f"{LINEAR}weight_scale_inv", f"{LINEAR}weight_scale_inv, expected it beside"),
        (f"{EXPERT}weight_scale_inv", f"{EXPERT}weight_scale_inv, expected it beside"),
        (LINEAR, f"{LINEAR}weight"),
        (EXPERT, f"{EXPERT}weight"),
        ("experts.3.", "model.layers.1.mlp.experts.3.gate_proj.weight"),
        ("experts.0.", "model.layers.1.mlp.experts.0.gate_proj.weight"),
        ("model.norm", "model.norm.weight"),
    ],
)
def test_a_missing_tensor(removed, named, folder):
    tensors = checkpoints.tensors_in(folder)
    checkpoints.write_tensors(folder, {k: v for k, v in tensors.items() if removed not in k})
    assert_refused(folder, ValueError, f"lacks {named}")


@pytest.mark.parametrize(
    "key",
    [
        f"{LINEAR}pre_quant_scale",
        f"{LINEAR}weight_zero_point",
        f"{LINEAR}weight_scale",
        f"{EXPERT}bias",
        "model.layers.1.mlp.experts.4.up_proj.weight",
        "model.layers.2.mlp.up_proj.weight",
        "model.layers.1.mlp.gate.weight_scale",
    ],
)
def test_a_tensor_too_many(key, folder):
    checkpoints.write_tensors(folder, checkpoints.tensors_in(folder) | {key: torch.ones(2, 2)})
    assert_refused(folder, ValueError, key)


@pytest.mark.parametrize("layer", [LINEAR, EXPERT])
@pytest.mark.parametrize(
    ("leaf", "spoil", "error"),
    [
        ("weight", lambda codes: codes.bfloat16(), ValueError),
        ("weight", lambda codes: codes[:-1], ValueError),
        ("weight", lambda codes: codes[:, :-1], ValueError),
        ("weight", lambda codes: codes.view(torch.int8), NotImplementedError),
        ("weight", lambda codes: codes.view(torch.int32), NotImplementedError),
        ("weight", lambda codes: codes.view(torch.float8_e5m2), NotImplementedError),
        ("weight_scale_inv", lambda scales: scales.repeat(2, 2), NotImplementedError),
        ("weight_scale_inv", lambda scales: scales.int(), NotImplementedError),
    ],
)
def test_another_dtype_or_shape(layer, leaf, spoil, error, folder):
    tensors = checkpoints.tensors_in(folder)
    checkpoints.write_tensors(folder, tensors | {layer + leaf: spoil(tensors[layer + leaf])})
    assert_refused(folder, error, f"{layer}{leaf} as ")


def test_a_norm_of_another_shape(folder):
    tensors = checkpoints.tensors_in(folder) | {"model.norm.weight": torch.ones(1)}
    checkpoints.write_tensors(folder, tensors)
    assert_refused(folder, ValueError, r"model\.norm\.weight as float32 \(1,\), expected \(192,\)")


def test_a_caller_may_ask_for_part_of_the_model(original):
    assert len(wk.from_pretrained(original, num_hidden_layers=1).model.layers) == 1


def test_a_config_that_gives_the_tensors_another_meaning(folder):
    int4 = {"config_groups": {"all": {"weights": {"type": "int", "num_bits": 4}}}}
    compressed = checkpoints.FORMATS["compressed fp8"][2]
    for entries, message in [
        ({"quant_method": "awq"}, "by 'awq'"),
        ({"quant_method": "fp8", "weight_block_size": [130, 128]}, r"\[130, 128\]"),
        (compressed | int4, "'type': 'int'"),
        (compressed | {"transform_config": {"config_groups": {}}}, "transform_config"),
    ]:
        checkpoints.write_quantization_config(folder, entries)
        assert_refused(folder, NotImplementedError, f"config.json.*{message}")


def test_bad_arguments(original):
    assert_refused(original, ValueError, "already quantised", quantize="fp8")
    assert_refused(original, ValueError, "quantize is 'int4'", quantize="int4")
    assert_refused(original, ValueError, "'layers.2', which matches no", exclude=["layers.2"])
    assert_refused(original, TypeError, r"exclude is \[0\]", exclude=[0])
    assert_refused(original, TypeError, "quantization_config is given", quantization_config={})
    assert_refused(original, NotImplementedError, "tp_plan is given", tp_plan="auto")
    with pytest.raises(ValueError, match="already quantised"):
        wk.patch(wk.from_pretrained(original), quantize="fp8")
