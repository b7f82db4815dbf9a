"""Has compressed-tensors and ModelOpt write the small checkpoints beside this file.

It needs those two packages and accelerate, and no GPU. README.md names the releases that ran it.
"""

import copy
import shutil
from pathlib import Path

import modelopt.torch.quantization as mtq
import torch
import transformers
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.export import export_hf_checkpoint
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeMLP

HERE = Path(__file__).parent


def original():
    torch.manual_seed(0)
    config = transformers.Qwen3MoeConfig(
        vocab_size=16,
        hidden_size=160,  # A whole block and a partial one.
        moe_intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=1,
        num_key_value_heads=1,
        head_dim=32,
        num_experts=2,
        num_experts_per_tok=2,
        initializer_range=0.05,
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    for name, weight in model.named_parameters():
        if "_proj" in name:  # So that scales differ between blocks, rows and tensors.
            weight.data[..., 128:] *= 3
            weight.data[..., 128:, :] *= 0.3
            weight.data *= torch.rand(*weight.shape[:-1], 1) + 0.3
    return model


def with_linear_experts(model):
    """compressed-tensors quantises only linear layers, so llm-compressor unstacks experts too."""
    model = copy.deepcopy(model)
    block = model.model.layers[0].mlp
    experts = torch.nn.ModuleList()
    for gate_up, down in zip(block.experts.gate_up_proj, block.experts.down_proj, strict=True):
        mlp = Qwen3MoeMLP(model.config, down.shape[1])
        for layer, weight in zip(
            (mlp.gate_proj, mlp.up_proj, mlp.down_proj), (*gate_up.chunk(2), down), strict=True
        ):
            layer.weight.data = weight.clone()
        experts.append(mlp)
    block.experts = experts
    return model


def calibrate(layer):
    """Scales from the largest magnitudes, as llm-compressor's min-max observer gives them."""
    arguments, amax = layer.quantization_scheme.weights, layer.weight.abs()
    (n, k), shape = amax.shape, layer.weight_scale.shape
    block = arguments.block_structure or (n if len(shape) == 1 else 1, arguments.group_size or k)
    amax = torch.nn.functional.max_pool2d(amax[None], block, ceil_mode=True).reshape(shape)
    factor = None
    if hasattr(layer, "weight_global_scale"):
        factor = layer.weight_global_scale.data = generate_gparam(-amax.max(), amax.max())
    layer.weight_scale.copy_(calculate_qparams(-amax, amax, arguments, factor)[0])
    if hasattr(layer, "input_scale"):
        layer.input_scale.fill_(0.01)


@torch.no_grad()
def compressed_tensors(model, scheme, folder):
    model = with_linear_experts(model)
    config = QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            calibrate(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, save_original_format=False)
    compressor.update_config(folder)


def modelopt(model, recipe, folder):
    model = mtq.quantize(copy.deepcopy(model), recipe, lambda model: model(torch.arange(16)[None]))
    export_hf_checkpoint(model, torch.bfloat16, export_dir=folder)


def main():
    model = original()
    model.save_pretrained(HERE / "original")
    for scheme in ("FP8", "FP8_DYNAMIC", "FP8_BLOCK", "MXFP4A16", "MXFP8A16", "NVFP4A16"):
        compressed_tensors(model, scheme, HERE / f"compressed-tensors-{scheme.lower()}")
    with_kv_cache = mtq.utils.update_quant_cfg_with_kv_cache_quant(
        copy.deepcopy(mtq.FP8_DEFAULT_CFG), mtq.FP8_KV_CFG["quant_cfg"]
    )
    for name, recipe in {
        "fp8": with_kv_cache,
        "fp8_channel": mtq.FP8_PER_CHANNEL_PER_TOKEN_CFG,
        "nvfp4": mtq.NVFP4_DEFAULT_CFG,
    }.items():
        shutil.rmtree(HERE / f"modelopt-{name}", ignore_errors=True)
        modelopt(model, recipe, HERE / f"modelopt-{name}")
    for path in HERE.glob("*/generation_config.json"):
        path.unlink()


if __name__ == "__main__":
    main()
