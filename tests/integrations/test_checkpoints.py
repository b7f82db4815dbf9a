"""Quantised checkpoints load as stored, compute as transformers does, and save unchanged."""

import copy
import json
import pickle
import re
import shutil

import pytest
import torch
import transformers
from safetensors.torch import save_file
from transformers.integrations.finegrained_fp8 import FP8Experts, FP8GroupedLinear
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

import warpkiln as wk
from tests.integrations import checkpoints
from tests.integrations.comparing import (
    FP8_BOUND,
    MX_BOUND,
    TOKENS,
    assert_layers_agree,
    assert_same_checkpoint,
    error,
    generate,
    logits,
)
from tests.support.devices import DEVICES
from tests.support.tensors import assert_same_bits
from warpkiln.integrations.transformers import from_pretrained
from warpkiln.integrations.transformers._stored import DEEPSEEK, store

on_each_device = pytest.mark.parametrize("device", DEVICES)
CASES = {
    "llama, fp8": ("llama", "fp8", {}),
    "llama, compressed mxfp4": ("llama", "compressed mxfp4", {}),
    "experts, fp8": ("qwen3_moe", "fp8", {}),
    "experts, fp8 e8m0": ("qwen3_moe", "fp8 e8m0", {}),
    "experts, mxfp8": ("qwen3_moe", "mxfp8", {}),
    "experts, compressed fp8": ("qwen3_moe", "compressed fp8", {}),
    "experts, compressed mxfp4": ("qwen3_moe", "compressed mxfp4", {}),
    "gelu experts, fp8": ("qwen3_moe", "fp8", {"hidden_act": "gelu"}),
    "gelu experts, compressed mxfp4": ("qwen3_moe", "compressed mxfp4", {"hidden_act": "gelu"}),
    "gelu_tanh experts": ("qwen3_moe", "fp8", {"hidden_act": "gelu_pytorch_tanh"}),
    "experts, compressed nvfp4": ("qwen3_moe", "compressed nvfp4", {}),
    "experts 48 wide, nvfp4": ("qwen3_moe", "modelopt nvfp4", {"moe_intermediate_size": 48}),
    "nemotron-h, nvfp4": ("nemotron_h", "modelopt nvfp4", {}),
    "llama-4, nvfp4": ("llama4_text", "stacked nvfp4", {}),
    "deepseek-v3": ("deepseek_v3", "fp8", {}),
    "nemotron-h": ("nemotron_h", "fp8", {}),
    "gpt-oss": ("gpt_oss", "mxfp4", {}),
    "scales that ue8m0 would round": ("qwen3_moe", "fp8 not ue8m0", {}),
    "mx scales typed as e8m0": ("qwen3_moe", "compressed mxfp4 e8m0", {}),
    "experts 320 wide": ("qwen3_moe", "fp8", {"moe_intermediate_size": 320}),
    "experts, autofp8": ("qwen3_moe", "autofp8", {}),
    "nemotron-h, by channel": ("nemotron_h", "fp8 by channel", {}),
    "mixtral, by tensor": ("mixtral", "autofp8", {}),
    "deepseek-v4's tensors": ("qwen3_moe", "deepseek-v4", {}),
    "formats mixed in a layer": ("qwen3_moe", "mixed", {}),
    "some experts in 16 bits": ("qwen3_moe", "some experts", {}),
    "gpt-oss, fp8": ("gpt_oss", "stacked fp8", {"intermediate_size": 192}),
    "llama-4, stacked": ("llama4_text", "stacked modelopt", {}),
    "llama-4, single experts": ("llama4_text", "single experts", {}),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Gives a case's checkpoint and its float32 model."""
    cache = {}

    def get(case):
        if case not in cache:
            kind, format, changes = CASES[case]
            cache[case] = checkpoints.write(tmp_path_factory.mktemp("c"), kind, format, **changes)
        return cache[case]

    return get


@on_each_device
@pytest.mark.parametrize("case", CASES)
def test_loads_computes_generates_and_saves(case, device, written, tmp_path):
    folder, exact = written(case)
    model = from_pretrained(folder).to(device)
    assert_layers_agree(
        model, exact, MX_BOUND if re.search("mx|fp4", CASES[case][1]) else FP8_BOUND
    )
    tokens = generate(model)
    assert tokens.shape == (2, 13)
    assert wk.patch(model) == {}

    model.save_pretrained(tmp_path)
    assert_same_checkpoint(tmp_path, folder)
    saved, original = (checkpoints.config_in(f)["quantization_config"] for f in (tmp_path, folder))
    assert saved == original
    assert torch.equal(generate(from_pretrained(tmp_path).to(device)), tokens)


@on_each_device
@pytest.mark.parametrize(
    "case",
    ["experts, autofp8", "gelu experts, compressed mxfp4", "gpt-oss", "experts, compressed nvfp4"],
)
def test_compiles_to_one_graph(case, device, written):
    torch._dynamo.reset()
    model = from_pretrained(written(case)[0]).to(device)
    expected = logits(model)
    model.forward = torch.compile(model.forward, backend="aot_eager", fullgraph=True)
    assert_same_bits(logits(model), expected)


@pytest.mark.gpu
def test_generates_with_inductor_and_cuda_graphs(tmp_path):
    torch._dynamo.reset()
    # Every token takes every expert, so that other rounding cannot change the choice.
    sizes = {"num_hidden_layers": 1, "mlp_only_layers": [], "num_experts": 2}
    model = from_pretrained(checkpoints.write(tmp_path, "qwen3_moe", "fp8", **sizes)[0]).cuda()
    scores = {"output_logits": True, "return_dict_in_generate": True}
    expected = generate(model, **scores)
    compiled = transformers.CompileConfig(fullgraph=True)
    got = generate(model, cache_implementation="static", compile_config=compiled, **scores)
    assert hasattr(model, "_compiled_call")
    # The first step after the prompt is the first compiled one, and both have the same input.
    assert error(got.logits[1], expected.logits[1].cpu()) < FP8_BOUND


@on_each_device
def test_patches_what_transformers_loaded(device, written, tmp_path, monkeypatch):
    if device == "cpu":  # There it would expand the weights.
        monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *a, **k: None)
    else:
        pytest.importorskip("accelerate")
    folder, exact = written("experts, fp8")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).to(device)
    changed = wk.patch(model)
    assert changed["model.layers.1.mlp.experts"] == "moe"
    assert changed["model.layers.0.mlp.up_proj"] == "fp8_gemm"
    assert_layers_agree(model, exact, FP8_BOUND)
    assert generate(model).shape == (2, 13)
    model.save_pretrained(tmp_path)
    assert_same_checkpoint(tmp_path, folder)


def test_layers_offloaded_to_disk(written, tmp_path):
    pytest.importorskip("accelerate")
    folder = written("experts, autofp8")[0]
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.norm"], "cpu")
    places.update({"model.layers.0": "cpu", "model.layers.1": "disk", "lm_head": "cpu"})
    model = from_pretrained(folder, device_map=places, offload_folder=tmp_path / "offloaded")
    assert_same_bits(logits(model), logits(from_pretrained(folder)))
    model.save_pretrained(tmp_path)
    assert_same_checkpoint(tmp_path, folder)
    assert_same_bits(logits(from_pretrained(folder, device_map="auto").cpu()), logits(model))


@pytest.mark.gpu
def test_offloaded_layers_keep_their_hooks(written):
    pytest.importorskip("accelerate")
    folder = written("experts, fp8")[0]
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.norm", "lm_head"], 0)
    places.update({"model.layers.0": 0, "model.layers.1": "cpu"})
    expected = logits(from_pretrained(folder, device_map="cuda"))
    assert_same_bits(logits(from_pretrained(folder, device_map=places)), expected)


@on_each_device
def test_packs_again_what_transformers_expanded(device, written, tmp_path):
    folder, exact = written("gpt-oss")
    expanded = transformers.Mxfp4Config(dequantize=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=expanded)
    assert wk.patch(model.to(device)) == {f"model.layers.{i}.mlp.experts": "moe" for i in (0, 1)}
    assert_layers_agree(model, exact, MX_BOUND)
    model.save_pretrained(tmp_path)
    assert_same_bits(logits(from_pretrained(tmp_path).to(device)), logits(model))


def test_an_fp8_model_is_not_packed_too(written):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        written("gpt-oss")[0].parent / "plain"
    )
    wk.patch(model, quantize="fp8")
    assert wk.patch(model) == {}
    assert model.config.quantization_config["quant_method"] == "fp8"


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_other_dtypes_and_options(dtype, written):
    folder, exact = written("experts, fp8")
    model = from_pretrained(folder, dtype=dtype, attn_implementation="eager", use_cache=False)
    assert (model.config.use_cache, model.config._attn_implementation) == (False, "eager")
    assert model(TOKENS).logits.dtype == dtype  # With gradients on.
    assert_layers_agree(model, exact, FP8_BOUND)


@pytest.mark.parametrize("case", ["experts, fp8", "gpt-oss"])
def test_casts_and_partial_loads_cannot_spoil_codes_or_scales(case, written):
    model = copy.deepcopy(from_pretrained(written(case)[0]))
    state = {key: value.clone() for key, value in model.state_dict().items()}
    kept = [key for key, value in state.items() if value.element_size() == 1 or "scale" in key]
    model.to(torch.float16, memory_format=torch.channels_last).type(torch.float32).bfloat16()
    for key in kept:
        assert_same_bits(model.state_dict()[key], state[key])
        assert model.state_dict()[key].is_contiguous()
        with pytest.raises(ValueError, match=f"expected it beside {key}"):
            model.load_state_dict({key: state[key]}, strict=False)
    assert logits(model).dtype == torch.bfloat16


def test_a_sharded_checkpoint_whose_scales_lie_apart(written, tmp_path):
    model = from_pretrained(written("experts 320 wide")[0])
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    tensors = checkpoints.tensors_in(tmp_path)
    assert_same_checkpoint(tmp_path, written("experts 320 wide")[0])
    for file in tmp_path.glob("*.safetensors"):
        file.unlink()
    files = {key: f"{'scale' in key}-{i % 3}.safetensors" for i, key in enumerate(tensors)}
    for file in set(files.values()):
        save_file({key: tensors[key] for key in files if files[key] == file}, tmp_path / file)
    index = {"metadata": {}, "weight_map": files}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_same_bits(logits(from_pretrained(tmp_path)), logits(model))


def test_saves_over_the_files_that_it_loaded(written, tmp_path):
    folder = written("experts, autofp8")[0]
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    copy.deepcopy(from_pretrained(tmp_path)).save_pretrained(tmp_path)
    assert_same_checkpoint(tmp_path, folder)


@pytest.mark.parametrize(
    ("case", "listed"),
    [
        ("experts, fp8", ["model.layers.0.mlp.gate"]),  # It begins gate_proj's name too.
        ("experts, fp8", ["model.layers.1", "model.layers.1.mlp.experts.2.up_proj"]),
        ("nemotron-h", ["backbone.layers.0.mixer.in_proj", "backbone.embeddings"]),
        ("some experts in 16 bits", []),
    ],
)
def test_a_wrong_list_of_skipped_layers_changes_nothing(case, listed, written, tmp_path):
    folder = written(case)[0]
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    entries = checkpoints.config_in(folder)["quantization_config"]
    lists = {"modules_to_not_convert": listed, "ignore": listed}
    checkpoints.write_quantization_config(tmp_path, entries | lists)
    assert_same_bits(logits(from_pretrained(tmp_path)), logits(from_pretrained(folder)))


def test_an_excluded_layer_is_expanded_and_saved_as_it_came(written, tmp_path):
    folder, exact = written("experts 320 wide")
    model = wk.from_pretrained(
        folder, exclude=["experts", "layers.0.*.q_proj"], dtype=torch.float32
    )
    for name in ("1.mlp.experts.gate_up_proj", "0.self_attn.q_proj.weight"):
        assert_same_bits(*(m.model.layers.get_parameter(name).data for m in (model, exact)))
    assert_layers_agree(model, exact, FP8_BOUND)
    model.bfloat16().save_pretrained(tmp_path)
    assert_same_checkpoint(tmp_path, folder)


def test_a_weight_that_the_model_reads_itself_is_expanded(tmp_path):
    folder, exact = checkpoints.write(tmp_path, "deepseek_v32", "fp8")
    with pytest.warns(UserWarning, match="weights_proj.weight and 1 more, because the model reads"):
        model = from_pretrained(folder)
    assert_layers_agree(model, exact, FP8_BOUND)


def test_projections_that_are_stored_as_one(tmp_path):
    folder, exact = checkpoints.write(tmp_path, "hrm_text", "fp8")
    model = from_pretrained(folder)
    assert_layers_agree(model, exact, FP8_BOUND)
    model.save_pretrained(tmp_path / "saved")
    assert_same_bits(logits(from_pretrained(tmp_path / "saved")), logits(model))


def test_a_copy_has_its_own_weights(written):
    model = from_pretrained(written("gpt-oss")[0])
    expected = logits(model)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    model.model.layers[0].mlp.experts.down_proj_blocks.zero_()
    assert not torch.equal(logits(model), expected)
    for other in copies:
        assert_same_bits(logits(other), expected)


@on_each_device
def test_block_diagonal_layer(device):
    torch.manual_seed(0)
    layer = FP8GroupedLinear(192, 3 * 128, 3, (128, 128), has_bias=True)
    weight = torch.randn(3 * 128, 192) * torch.arange(3 * 128)[:, None] / 384
    layer.weight.data, layer.weight_scale_inv.data = wk.quantize_fp8(weight, (128, 128))
    layer.bias.data.normal_()
    x = torch.randn(2, 5, 3, 192)
    expected = torch.einsum("btgk,gnk->btgn", x, weight.view(3, 128, 192)) + layer.bias.view(3, -1)
    assert wk.patch(layer.to(device)) == {"": "fp8_grouped_gemm"}
    assert error(layer(x.to(device)), expected) < FP8_BOUND


@on_each_device
@pytest.mark.parametrize(("act", "power", "op"), [("relu2", 2, "moe"), ("relu", 1, "mx_gemm")])
def test_fp4_experts_without_a_gate_and_a_skipped_choice(act, power, op, device):
    torch.manual_seed(0)
    config = transformers.Qwen3MoeConfig(
        hidden_size=64, moe_intermediate_size=96, num_experts=2, hidden_act=act
    )
    config.expert_dtype = "fp4"
    experts = FP8Experts(config, (128, 128), scale_fmt="ue8m0", has_gate=False)
    experts.has_gate, experts.is_transposed = False, False
    values = []
    for name, shape in (("up_proj", (2, 96, 64)), ("down_proj", (2, 64, 96))):
        codes, scales = wk.quantize_mx(torch.randn(shape), "e2m1")
        store(experts, name, DEEPSEEK, codes.view(torch.int8), scales.view(torch.float8_e8m0fnu))
        values.append(wk.dequantize_mx(codes, scales, "e2m1", dtype=torch.float32))
    x, ids = torch.randn(3, 64), torch.tensor([[1, 2], [2, 0], [0, 1]])
    weights = torch.rand(3, 2)
    each = (x @ values[0].mT).relu().pow(power) @ values[1].mT
    shares = torch.zeros(3, 3).scatter(1, ids, weights)[:, :2]
    assert wk.patch(experts.to(device)) == {"": op}
    got = experts(*(tensor.to(device) for tensor in (x, ids, weights)))
    assert error(got, torch.einsum("te,etn->tn", shares, each)) < MX_BOUND


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_warns_when_it_finds_nothing(kind):
    model = checkpoints.random_model(kind)
    expected = logits(model)
    with pytest.warns(UserWarning, match="found no FP8, MX or Mamba layer"):
        assert wk.patch(model) == {}
    assert_same_bits(logits(model), expected)


def test_refuses_before_it_changes_anything():
    def layer(**options):
        return transformers.integrations.finegrained_fp8.FP8Linear(256, 256, **options)

    wrapped = layer(block_size=(128, 128))
    wrapped.forward = lambda x: x
    for bad, message in [
        (layer(block_size=(130, 128)), "expected FP8 in blocks of 128 x 128"),
        (wrapped, "1 has a forward from another library"),
    ]:
        model = torch.nn.Sequential(layer(block_size=(128, 128)), bad)
        with pytest.raises(NotImplementedError, match=message):
            wk.patch(model)
        assert "forward" not in vars(model[0])
    with pytest.raises(TypeError, match="model is a str"):
        wk.patch("Qwen/Qwen3-8B-FP8")
    with pytest.raises(ValueError, match="quantize is 'int4'"):
        wk.patch(model, quantize="int4")
