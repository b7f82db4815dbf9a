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
    # A dense layer, then experts.
    "qwen3_moe": {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 128,
        "mlp_only_layers": [0],
    },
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
}
_PROJECTION = r"_proj\w*\.weight$"


def random_model(kind, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **{**_SIZES, **_MODELS[kind], **changes})
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.3)
            elif "_proj" in name:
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


def _mx(format, *suffixes):
    def quantize(key, weight):
        codes, scale = reference.quantize_mx(weight, format)
        values = reference.dequantize_mx(codes, scale, format, dtype=torch.float32)
        return {key + suffixes[0]: codes, key + suffixes[1]: scale}, values

    return quantize


def _gpt_oss(key, weight):
    tensors, values = _mx("e2m1", "_blocks", "_scales")(key, weight.mT)
    tensors[f"{key}_blocks"] = tensors[f"{key}_blocks"].unflatten(-1, (-1, 16))
    return tensors, values.mT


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
    "mxfp4": (
        r"experts\.\w+_proj$",
        _gpt_oss,
        {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]},
    ),
}


def tensors_in(folder):
    return load_file(folder / "model.safetensors")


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
