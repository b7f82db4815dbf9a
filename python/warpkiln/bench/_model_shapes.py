"""transformers' own model classes, at published models' sizes and with random weights."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from warpkiln.integrations.transformers import patch


class Shape(NamedTuple):
    model_type: str
    config: dict[str, Any]  # It has one layer of each kind.
    layers: Sequence[int]  # Which of those each of the model's layers is like.
    quantize: str = "fp8"
    exclude: tuple[str, ...] = ()  # What its publisher leaves in 16 bits.


def _sizes(
    vocabulary: int, hidden: int, inner: int, heads: int, kv_heads: int, dim: int, **others: Any
) -> dict[str, Any]:
    return {
        "vocab_size": vocabulary,
        "num_hidden_layers": 2,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": dim,
        **others,
    }


_QWEN_EXPERTS = {"num_experts": 128, "moe_intermediate_size": 768, "norm_topk_prob": True}
_HYBRID = {"num_hidden_layers": 3, "layers_block_type": ["mamba", "mlp", "attention"]}
MODELS = {
    "SmolLM2-135M": Shape("llama", _sizes(49152, 576, 1536, 9, 3, 64), [0, 1] * 15),
    "Qwen3-8B": Shape("qwen3", _sizes(151936, 4096, 12288, 32, 8, 128), [0, 1] * 18),
    "Qwen3-30B-A3B": Shape(
        "qwen3_moe", _sizes(151936, 2048, 6144, 32, 4, 128, **_QWEN_EXPERTS), [0, 1] * 24
    ),
    "gpt-oss-20b": Shape(
        "gpt_oss",
        _sizes(201088, 2880, 2880, 64, 8, 64, num_local_experts=32),
        [0, 1] * 12,
        quantize="mxfp4",
        exclude=("self_attn",),
    ),
    "Nemotron-H 8B": Shape(
        "nemotron_h",
        _sizes(131072, 4096, 21504, 32, 8, 128, **_HYBRID),
        ["M-*".index(kind) for kind in "M-M-M-M*-" + "M-M-M-M-M*-" * 3 + "M-M-M-M-M-"],
    ),
}


@torch.no_grad()
def random_model(
    name: str, fused: bool, depth: int | None = None, device: str = "cuda", **changes: Any
) -> Any:
    """In bfloat16, or quantised and fused. It is the same on every call, and never ends a sequence.

    Its layers are copies of a few, so a quantised model never exists whole in 16 bits.
    """
    import transformers

    shape = MODELS[name]
    entries = shape.config | {"eos_token_id": None, "max_position_embeddings": 2**17} | changes
    config = transformers.AutoConfig.for_model(shape.model_type, **entries)
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.get_input_embeddings().weight.normal_()
    layers = shape.layers[:depth]
    for key, weight in model.named_parameters():
        # Larger branches would let rounding noise grow until no two sides' logits agreed.
        if any(leaf in key for leaf in ("o_proj", "out_proj", "down_proj")):
            weight.normal_(0, 0.15 / len(layers) / config.hidden_size**0.5)
    if fused:
        patch(model, shape.quantize, shape.exclude)
    _repeat_layers(model, layers)
    if fused:
        patch(model, fuse=True)
    return model


def _repeat_layers(model: Any, order: Sequence[int]) -> None:
    config, originals = model.config, model.model.layers
    model.model.layers = torch.nn.ModuleList(
        copy.deepcopy(originals[i], {id(config): config}) for i in order
    )
    for i, layer in enumerate(model.model.layers):
        for module in layer.modules():
            if hasattr(module, "layer_idx"):
                module.layer_idx = i
    if hasattr(config, "layer_types"):
        config.layer_types = [config.layer_types[i] for i in order]
    config.num_hidden_layers = len(order)
