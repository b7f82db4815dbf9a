"""Small seeded models, written to disk as each kind of quantised checkpoint stores them."""

import json
import re
import shutil

import torch
import transformers
from safetensors.torch import load_file, save_file

from warpkiln import reference

_SIZES = {
    "vocab_size": 128,
    "hidden_size": 192,  # A partial block.
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "initializer_range": 0.05,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
_MODELS = {
    "llama": {"attention_bias": True},
    "mistral": {"sliding_window": 6},
    "qwen2": {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
    "qwen3": {"tie_word_embeddings": True},
    # A dense layer, then experts.
    "qwen3_moe": {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 128,
        "mlp_only_layers": [0],
    },
    "mamba": {"state_size": 16, "time_step_min": 0.02, "time_step_max": 0.5},
    "mamba2": {"state_size": 32, "num_heads": 6, "n_groups": 2, "chunk_size": 8},
    # Mamba, then experts with no gate and a squared ReLU.
    "nemotron_h": {
        "layers_block_type": ["mamba", "moe", "attention"],
        "num_hidden_layers": 3,
        "mamba_num_heads": 4,
        "n_groups": 2,
        "ssm_state_size": 16,
        "chunk_size": 8,
        "n_routed_experts": 4,
        "moe_intermediate_size": 192,
        "moe_shared_expert_intermediate_size": 128,
    },
    "deepseek_v3": {
        "num_key_value_heads": 3,
        "kv_lora_rank": 32,
        "q_lora_rank": 64,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "n_group": 1,
        "topk_group": 1,
        "moe_intermediate_size": 256,
        "first_k_dense_replace": 1,
    },
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 96},
    # Stacked as (E, K, N), with a square down projection.
    "llama4_text": {"num_local_experts": 2, "intermediate_size": 192, "intermediate_size_mlp": 64},
    # Its experts are stored as w1, w2 and w3, in a module that transformers renames.
    "mixtral": {"num_local_experts": 2, "intermediate_size": 64},
    # It stores several projections as one.
    "hrm_text": {"hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2},
}
_MODELS["deepseek_v32"] = {
    **_MODELS["deepseek_v3"],
    "index_n_heads": 2,
    "index_head_dim": 64,
    "index_topk": 16,
}
_PROJECTION = r"(_proj\w*|\.w\d)\.weight$"


def random_model(kind, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **{**_SIZES, **_MODELS[kind], **changes})
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.3)
            elif "_proj" in name and parameter.dim() > 1:
                # Like scales in every block would hide a wrong index.
                parameter[..., :128] *= 2
                parameter[..., 128:, :] *= 0.4
    return model


def _fp8(suffix, scale_dtype, pow2=False):
    def quantize(key, weight):
        codes, scale = reference.quantize_fp8(weight, (128, 128), pow2_scales=pow2)
        scale = scale.to(scale_dtype)
        values = reference.dequantize_fp8(codes, scale, (128, 128), dtype=torch.float32)
        return {key: codes, key + suffix: scale}, values

    return quantize


def _fp8_by(dims, scale_dtype, shape, input_scale=False):
    """One scale for the largest magnitude over `dims`."""

    def quantize(key, weight):
        scale = (weight.float().abs().amax(dims, keepdim=True) / 440).to(scale_dtype)
        codes = (weight / scale.float()).to(torch.float8_e4m3fn)
        tensors = {key: codes, f"{key}_scale": scale.reshape(shape)}
        if input_scale:
            tensors[key.removesuffix("weight") + "input_scale"] = torch.rand(())
        return tensors, codes.float() * scale.float()

    return quantize


def _mx(format, *suffixes, scale_dtype=torch.uint8):
    def quantize(key, weight):
        codes, scale = reference.quantize_mx(weight, format)
        values = reference.dequantize_mx(codes, scale, format, dtype=torch.float32)
        return {key + suffixes[0]: codes, key + suffixes[1]: scale.view(scale_dtype)}, values

    return quantize


def _nvfp4(*suffixes):
    """Every matrix has a global scale of its own. compressed-tensors' divides."""

    def quantize(key, weight):
        codes, scale, factor = reference.quantize_nvfp4(weight)
        values = reference.dequantize_nvfp4(codes, scale, factor, dtype=torch.float32)
        stored = codes, scale, 1 / factor[None] if "global" in suffixes[2] else factor
        return {key + suffix: t for suffix, t in zip(suffixes, stored, strict=True)}, values

    return quantize


def _stacked_nvfp4(key, weight):
    """ModelOpt keeps Llama 4's experts as (E, K, N), with one global scale for them all."""
    tensors, values = _nvfp4("", "_weight_scale", "_weight_scale_2")(key, weight.mT)
    return {name: t.mT if t.dim() else t for name, t in tensors.items()}, values.mT


def _gpt_oss(key, weight):
    tensors, values = _mx("e2m1", "_blocks", "_scales")(key, weight.mT)
    tensors[f"{key}_blocks"] = tensors[f"{key}_blocks"].unflatten(-1, (-1, 16))
    return tensors, values.mT


def _deepseek_v4(key, weight):
    """Its experts are MXFP4 in int8, the rest is FP8, and all scales are e8m0."""
    if ".experts." in key:
        tensors, values = _mx("e2m1", "", "_scale", scale_dtype=torch.float8_e8m0fnu)(key, weight)
        tensors[key] = tensors[key].view(torch.int8)
    else:
        tensors, values = _fp8("_scale", torch.float8_e8m0fnu, pow2=True)(key, weight)
    tensors[key.removesuffix("weight") + "scale"] = tensors.pop(f"{key}_scale")
    return tensors, values


def _stacked_fp8(key, weight):
    """ModelOpt's one scale for all the experts of a projection."""
    tensors, values = _fp8_by((0, 1, 2), torch.float32, ())(key, weight)
    scales = {f"{key}_weight_scale": tensors[f"{key}_scale"], f"{key}_input_scale": torch.rand(())}
    return {key: tensors[key], **scales}, values


def _as_single_experts(key, weight):
    """Llama 4 as Meta's FP8 checkpoint has it: a linear layer for each expert."""
    experts, _, projection = key.rpartition(".")
    names = ["gate_proj", "up_proj"] if projection == "gate_up_proj" else [projection]
    tensors, values = {}, torch.empty_like(weight, dtype=torch.float32)
    for expert, (matrix, exact) in enumerate(zip(weight.mT, values.mT, strict=True)):
        for name, rows, out in zip(
            names, matrix.chunk(len(names)), exact.chunk(len(names)), strict=True
        ):
            stored, out[:] = _BY_CHANNEL(f"{experts}.{expert}.{name}.weight", rows)
            tensors.update(stored)
    return tensors, values


def _mixed(key, weight):
    """Up and down projections differ, and so do attention's."""
    return (_mx("e2m1", "_packed", "_scale") if "down" in key else _BY_CHANNEL)(key, weight)


def _deepseek(**entries):
    common = {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3"}
    return {**common, "weight_block_size": [128, 128], **entries}


def _compressed(format, **weights):
    group = {"targets": ["Linear"], "weights": {"type": "float", "symmetric": True, **weights}}
    return {
        "quant_method": "compressed-tensors",
        "format": format,
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", "re:.*mlp.gate$"],
    }


_BY_CHANNEL = _fp8_by(-1, torch.float16, (-1, 1))
_CHANNELS = _compressed("float-quantized", num_bits=8, strategy="channel")
_MODELOPT_NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
_STACKED = r"experts\.\w+_proj$"
# The keys that a format quantises, how, and its quantization_config.
FORMATS = {
    "fp8": (_PROJECTION, _fp8("_scale_inv", torch.float32), _deepseek()),
    "fp8 e8m0": (
        _PROJECTION,
        _fp8("_scale_inv", torch.float8_e8m0fnu, pow2=True),
        _deepseek(scale_fmt="ue8m0"),
    ),
    "mxfp8": (
        _PROJECTION,
        _mx("e4m3", "", "_scale_inv"),
        _deepseek(quant_method="mxfp8", weight_block_size=[1, 32]),
    ),
    "compressed fp8": (
        _PROJECTION,
        _fp8("_scale", torch.bfloat16),
        _compressed("float-quantized", num_bits=8, strategy="block", block_structure=[128, 128]),
    ),
    "compressed mxfp4": (
        _PROJECTION,
        _mx("e2m1", "_packed", "_scale"),
        _compressed("mxfp4-pack-quantized", num_bits=4, strategy="group", group_size=32),
    ),
    "compressed nvfp4": (
        _PROJECTION,
        _nvfp4("_packed", "_scale", "_global_scale"),
        _compressed("nvfp4-pack-quantized", num_bits=4, strategy="tensor_group", group_size=16),
    ),
    "modelopt nvfp4": (_PROJECTION, _nvfp4("", "_scale", "_scale_2"), _MODELOPT_NVFP4),
    "stacked nvfp4": (_STACKED, _stacked_nvfp4, _MODELOPT_NVFP4),
    "fp8 not ue8m0": (_PROJECTION, _fp8("_scale_inv", torch.float32), _deepseek(scale_fmt="ue8m0")),
    "autofp8": (
        _PROJECTION,
        _fp8_by((0, 1), torch.float32, (), input_scale=True),
        {"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["lm_head"]},
    ),
    "fp8 by channel": (_PROJECTION, _BY_CHANNEL, _CHANNELS),
    "compressed mxfp4 e8m0": (
        _PROJECTION,
        _mx("e2m1", "_packed", "_scale", scale_dtype=torch.float8_e8m0fnu),
        _compressed("mxfp4-pack-quantized", num_bits=4, strategy="group", group_size=32),
    ),
    "deepseek-v4": (_PROJECTION, _deepseek_v4, _deepseek(scale_fmt="ue8m0")),
    "mixed": (_PROJECTION, _mixed, _CHANNELS),
    "some experts": (rf"^(?!.*experts\.(1\.|2\.up)).*{_PROJECTION}", _BY_CHANNEL, _CHANNELS),
    "stacked fp8": (_STACKED, _fp8("_scale_inv", torch.float32), _deepseek()),
    "stacked modelopt": (_STACKED, _stacked_fp8, {"quant_method": "modelopt", "quant_algo": "FP8"}),
    "single experts": (_STACKED, _as_single_experts, _CHANNELS),
    "mxfp4": (
        _STACKED,
        _gpt_oss,
        {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]},
    ),
}


def tensors_in(folder):
    """Copies, so that the files may be overwritten."""
    files = sorted(folder.glob("*.safetensors"))
    return {key: tensor.clone() for file in files for key, tensor in load_file(file).items()}


def write_tensors(folder, tensors):
    tensors = {key: tensor.contiguous() for key, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def config_in(folder):
    return json.loads((folder / "config.json").read_text())


def write_quantization_config(folder, entries):
    config = {**config_in(folder), "quantization_config": entries}
    (folder / "config.json").write_text(json.dumps(config))


def write(folder, kind, format, **changes):
    """The checkpoint's folder, and a float32 model of transformers' own with the same values."""
    pattern, quantize, entries = FORMATS[format]
    plain, quantized = folder / "plain", folder / "quantized"
    random_model(kind, **changes).save_pretrained(plain)
    stored, values = {}, {}
    for key, weight in tensors_in(plain).items():
        if re.search(pattern, key):
            tensors, values[key] = quantize(key, weight)
            stored.update(tensors)
        else:
            stored[key] = values[key] = weight
    shutil.copytree(plain, quantized)
    write_tensors(plain, {key: value.float() for key, value in values.items()})
    write_tensors(quantized, stored)
    write_quantization_config(quantized, entries)
    return quantized, transformers.AutoModelForCausalLM.from_pretrained(plain, dtype=torch.float32)
