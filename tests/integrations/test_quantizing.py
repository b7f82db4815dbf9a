"""`quantize`, on a loaded model and while loading: what it converts, reports and saves."""

import copy
import weakref

import pytest
import transformers

import warpkiln as wk
from tests.integrations import checkpoints
from tests.integrations.comparing import (
    FP8_BOUND,
    MX_BOUND,
    assert_layers_agree,
    assert_same_checkpoint,
    logits,
)
from tests.support.devices import DEVICES
from tests.support.tensors import assert_same_bits
from warpkiln.integrations.transformers import _layout
from warpkiln.integrations.transformers._checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings("error:warpkiln")
# A model, `quantize`, the checkpoint that should result, and changes to the model's sizes.
CASES = {
    "llama": ("llama", "fp8", "fp8", {}),
    "experts": ("qwen3_moe", "fp8", "fp8", {}),
    "experts 320 wide": ("qwen3_moe", "fp8", "fp8", {"moe_intermediate_size": 320}),
    "experts, mxfp4": ("qwen3_moe", "mxfp4", "compressed mxfp4", {}),
    "nemotron-h": ("nemotron_h", "fp8", "fp8", {}),
    "mixtral": ("mixtral", "fp8", "fp8", {}),
    "gpt-oss": ("gpt_oss", "fp8", "stacked fp8", {"intermediate_size": 192}),
    "gpt-oss, mxfp4": ("gpt_oss", "mxfp4", "mxfp4", {}),
    "llama-4": ("llama4_text", "fp8", "stacked fp8", {}),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_gives_the_publishers_checkpoint(case, device, tmp_path, monkeypatch):
    for size in ("_STRIP", "_CPU_STRIP"):  # So that a matrix has several strips.
        monkeypatch.setattr(_layout, size, 1)
    kind, quantize, format, changes = CASES[case]
    expected, exact = checkpoints.write(tmp_path, kind, format, **changes)
    model = checkpoints.random_model(kind, **changes)
    model.save_pretrained(tmp_path / "16 bits")
    exclude = []
    if format == "stacked fp8":
        exclude = ["self_attn", *["shared_expert"] * (kind == "llama4_text")]

    wk.patch(model.to(device), quantize, exclude)
    assert_layers_agree(model, exact, FP8_BOUND if quantize == "fp8" else MX_BOUND)
    loaded = wk.from_pretrained(tmp_path / "16 bits", quantize, exclude).to(device)
    for name, each in {"patched": model, "loaded": loaded}.items():
        each.save_pretrained(tmp_path / name)
        assert_same_checkpoint(tmp_path / name, expected)
    assert model.config.quantization_config == loaded.config.quantization_config
    assert_same_bits(logits(wk.from_pretrained(tmp_path / "patched").to(device)), logits(loaded))


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss", "llama4_text", "hrm_text"])
def test_nvfp4_is_the_same_patched_loaded_and_in_strips(kind, tmp_path, monkeypatch):
    model = checkpoints.random_model(kind)
    exact = copy.deepcopy(model).float()
    model.save_pretrained(tmp_path / "16 bits")
    wk.patch(model, "nvfp4")
    assert_layers_agree(model, exact, 2**-2)  # Each of an expert's three matrices is 10% off.
    monkeypatch.setattr(_layout, "_CPU_STRIP", 1)
    loaded = wk.from_pretrained(tmp_path / "16 bits", "nvfp4")
    for name, each in {"patched": model, "loaded": loaded}.items():
        each.save_pretrained(tmp_path / name)
    assert_same_checkpoint(tmp_path / "patched", tmp_path / "loaded")
    assert_same_bits(logits(wk.from_pretrained(tmp_path / "patched")), logits(model))


@pytest.mark.gpu
def test_quantises_on_the_gpu_as_it_loads(tmp_path):
    pytest.importorskip("accelerate")
    checkpoints.random_model("qwen3_moe").save_pretrained(tmp_path)
    expected = logits(wk.from_pretrained(tmp_path, "fp8").cuda())
    assert_same_bits(logits(wk.from_pretrained(tmp_path, "fp8", device_map="cuda")), expected)


def test_transformers_reads_what_we_save(tmp_path):
    pytest.importorskip("accelerate")
    sizes = {"hidden_size": 128, "num_attention_heads": 2}  # It expands only whole blocks.
    exact = checkpoints.write(tmp_path, "qwen3_moe", "fp8", **sizes)[1]
    model = checkpoints.random_model("qwen3_moe", **sizes)
    wk.patch(model, "fp8")
    model.save_pretrained(tmp_path / "saved")
    expanding = transformers.FineGrainedFP8Config(dequantize=True)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "saved", quantization_config=expanding
    )
    for name, weight in theirs.named_parameters():
        assert_same_bits(weight.data, exact.get_parameter(name).data.to(weight.dtype))


def test_loading_holds_one_16_bit_tensor_at_a_time(tmp_path, monkeypatch):
    checkpoints.random_model("qwen3_moe").save_pretrained(tmp_path)
    alive, counts, read = weakref.WeakValueDictionary(), [], Checkpoint.read

    def watched(self, key):
        alive[key] = tensor = read(self, key)
        counts.append(len(alive))
        return tensor

    monkeypatch.setattr(Checkpoint, "read", watched)
    wk.from_pretrained(tmp_path, "fp8")
    assert len(counts) == 2 * 4 + 3 + 4 * 3
    assert max(counts) <= 2  # The last one lives until the next has been mapped.


@pytest.mark.parametrize("kind", ["deepseek_v32", "hrm_text"])
def test_models_that_read_or_fuse_their_weights(kind, tmp_path):
    model = checkpoints.random_model(kind)
    exact = copy.deepcopy(model).float()
    wk.patch(model, "fp8", exclude="k_proj" if kind == "hrm_text" else ())
    assert_layers_agree(model, exact, 2 * FP8_BOUND)  # The weights are rounded too.
    model.save_pretrained(tmp_path)
    loaded = wk.from_pretrained(tmp_path)
    for key, tensor in model.state_dict().items():
        assert_same_bits(loaded.state_dict()[key].to(tensor.dtype), tensor)


def test_reports_what_it_left():
    model = checkpoints.random_model(
        "qwen3_moe", num_hidden_layers=11, mlp_only_layers=[*range(10)]
    )
    report = wk.patch(model, "fp8", exclude=["layers.1.self_attn", "layers.*0.*.o_proj"])
    excluded = [f"1.self_attn.{name}_proj" for name in "qkvo"]
    excluded += ["0.self_attn.o_proj", "10.self_attn.o_proj"]
    assert report.left == {
        "model.embed_tokens.weight": "it is an embedding",
        "lm_head.weight": "it is the output head",
        **{f"model.layers.{name}.weight": "it is excluded" for name in excluded},
    }
    assert report["model.layers.10.mlp.experts"] == "moe"
    assert isinstance(model.model.layers[10].self_attn.q_proj, wk.nn.FP8Linear)


def test_warns_of_weights_that_it_cannot_convert():
    model = checkpoints.random_model("qwen3_moe", moe_intermediate_size=80)
    with pytest.warns(
        UserWarning, match="gate_up_proj and 1 more, because its layer has 80 inputs"
    ):
        wk.patch(model, "mxfp4")
    assert "re:model.layers.1.mlp.experts" in model.config.quantization_config["ignore"]
    gpt2 = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=16, n_embd=32, n_layer=1, n_head=1)
    )
    with pytest.warns(UserWarning, match="c_attn.weight and 3 more, because Conv1D is not"):
        assert wk.patch(gpt2, "fp8") == {}
