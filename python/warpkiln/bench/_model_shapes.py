"""transformers' own model classes, at published models' sizes and with random weights."""

import copy
from typing import Any, NamedTuple

import torch

from warpkiln.integrations.transformers import patch


class Shape(NamedTuple):
    model_type: str
    quantize: str
    config: dict[str, Any]
    exclude: tuple[str, ...] = ()  # What its publisher leaves in 16 bits.


def _sizes(
    vocabulary: int, layers: int, hidden: int, inner: int, heads: int, kv_heads: int, dim: int
) -> dict[str, Any]:
    return {
        "vocab_size": vocabulary,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": dim,
    }


MODELS = {
    "SmolLM2-135M": Shape("llama", "fp8", _sizes(49152, 30, 576, 1536, 9, 3, 64)),
    "Qwen3-8B": Shape("qwen3", "fp8", _sizes(151936, 36, 4096, 12288, 32, 8, 128)),
    "Qwen3-30B-A3B": Shape(
        "qwen3_moe",
        "fp8",
        _sizes(151936, 48, 2048, 6144, 32, 4, 128)
        | {"num_experts": 128, "moe_intermediate_size": 768, "norm_topk_prob": True},
    ),
    "gpt-oss-20b": Shape(
        "gpt_oss",
        "mxfp4",
        _sizes(201088, 24, 2880, 2880, 64, 8, 64) | {"num_local_experts": 32},
        ("self_attn",),
    ),
}


@torch.no_grad()
def random_model(name: str, fused: bool, device: str = "cuda", **changes: Any) -> Any:
    """In bfloat16, or quantised and fused. It is the same on every call, and never ends a sequence.

    Later layers are copies of the first two, so a quantised model never exists in 16 bits.
    """
    import transformers

    shape = MODELS[name]
    entries = shape.config | {"eos_token_id": None, "max_position_embeddings": 2**17} | changes
    count, entries["num_hidden_layers"] = entries["num_hidden_layers"], 2
    config = transformers.AutoConfig.for_model(shape.model_type, **entries)
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.get_input_embeddings().weight.normal_()
    for key, weight in model.named_parameters():
        # Larger branches would let rounding noise grow until no two sides' logits agreed.
        if "o_proj" in key or "down_proj" in key:
            weight.mul_(8 / count / config.hidden_size**0.5)
    if fused:
        patch(model, shape.quantize, shape.exclude)
    _deepen(model, count)
    if fused:
        patch(model, fuse=True)
    return model


def _deepen(model: Any, count: int) -> None:
    config, layers = model.config, model.model.layers
    for i in range(2, count):
        layers.append(copy.deepcopy(layers[i % 2], {id(config): config}))
        layers[i].self_attn.layer_idx = i
    config.num_hidden_layers = count
    if hasattr(config, "layer_types"):
        config.layer_types = [config.layer_types[i % 2] for i in range(count)]
