"""Published models' configs, and seeded checkpoints for them that need no download."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

Tensors = Iterator[tuple[str, Tensor]]

_KEPT = ["lm_head", *(f"model.layers.{i}.mlp.gate" for i in range(48))]
_FP8 = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
    "modules_to_not_convert": _KEPT,
}
_COMMON = {"dtype": "bfloat16", "max_position_embeddings": 32768, "tie_word_embeddings": False}
_QWEN3 = {
    **_COMMON,
    "vocab_size": 151936,
    "head_dim": 128,
    "num_attention_heads": 32,
    "rope_theta": 1e6,
    "quantization_config": _FP8,
}
CONFIGS: dict[str, dict[str, Any]] = {
    "qwen3-8b": {
        **_QWEN3,
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "num_hidden_layers": 36,
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "num_key_value_heads": 8,
    },
    "qwen3-30b-a3b": {
        **_QWEN3,
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "num_hidden_layers": 48,
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "num_key_value_heads": 4,
    },
    "gpt-oss-20b": {
        **_COMMON,
        "architectures": ["GptOssForCausalLM"],
        "model_type": "gpt_oss",
        "num_hidden_layers": 24,
        "max_position_embeddings": 131072,
        "vocab_size": 201088,
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "head_dim": 64,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
        "sliding_window": 128,
        "quantization_config": {"quant_method": "mxfp4"},
    },
    # As published, but with FP8 weights in blocks, and experts in the first layer too.
    "glm-4.5-air": {
        **_COMMON,
        "architectures": ["Glm4MoeForCausalLM"],
        "model_type": "glm4_moe",
        "num_hidden_layers": 46,
        "vocab_size": 151552,
        "hidden_size": 4096,
        "moe_intermediate_size": 1408,
        "head_dim": 128,
        "num_attention_heads": 96,
        "num_key_value_heads": 8,
        "attention_bias": True,
        "n_routed_experts": 128,
        "num_experts_per_tok": 8,
        "first_k_dense_replace": 0,
        "quantization_config": _FP8,
    },
    "nemotron-h-8b": {
        **_COMMON,
        "architectures": ["NemotronHForCausalLM"],
        "model_type": "nemotron_h",
        "num_hidden_layers": 52,
        "hybrid_override_pattern": "M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M-",
        "vocab_size": 131072,
        "hidden_size": 4096,
        "intermediate_size": 21504,
        "head_dim": 128,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "mamba_num_heads": 128,
        "mamba_head_dim": 64,
        "ssm_state_size": 128,
        "n_groups": 8,
    },
    "mistral-7b": {
        **_COMMON,
        "architectures": ["MistralForCausalLM"],
        "model_type": "mistral",
        "num_hidden_layers": 32,
        "vocab_size": 32768,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "head_dim": 128,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "rope_theta": 1e6,
        "sliding_window": None,
    },
}
_BY_CHANNEL = {
    "targets": ["Linear"],
    "weights": {"type": "float", "num_bits": 8, "strategy": "channel"},
    "input_activations": {"type": "float", "num_bits": 8, "strategy": "token", "dynamic": True},
}
# Qwen3-30B-A3B in other formats, laid out as compressed-tensors and ModelOpt do.
_FORMATS: dict[str, dict[str, Any]] = {
    "fp8-channel": {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": {"group_0": _BY_CHANNEL},
    },
    "fp8-tensor": {"quant_method": "modelopt", "quant_algo": "FP8"},
    "nvfp4": {"quant_method": "modelopt", "quant_algo": "W4A16_NVFP4", "group_size": 16},
}
CONFIGS |= {
    f"qwen3-30b-a3b-{name}": CONFIGS["qwen3-30b-a3b"]
    | {"quantization_config": entries | {"ignore": _KEPT}}
    for name, entries in _FORMATS.items()
}


def config(model: str, layers: int | None) -> dict[str, Any]:
    entries = dict(CONFIGS[model])
    entries["num_hidden_layers"] = layers = layers or entries["num_hidden_layers"]
    if pattern := entries.get("hybrid_override_pattern"):
        start = max(0, pattern.index("*") + 1 - layers)  # A short model ends with attention.
        entries["hybrid_override_pattern"] = (pattern * layers)[start : start + layers]
    return entries


def cache_bytes(config: dict[str, Any], tokens: int, states: int) -> int:
    """For so many tokens' keys and values, and so many of a hybrid's recurrent states."""
    pattern = config.get("hybrid_override_pattern", "*" * config["num_hidden_layers"])
    size = 4 * pattern.count("*") * config["num_key_value_heads"] * config["head_dim"] * tokens
    if "M" in pattern:
        # vLLM makes a page of keys as large as a state with its convolution's window.
        page = 4.2 * config["mamba_num_heads"] * config["mamba_head_dim"] * config["ssm_state_size"]
        size += page * (pattern.count("M") + pattern.count("*")) * states
    return int(size)


class Checkpoint:
    """A model's tensors under the publisher's names, drawn on `device`.

    Every projection keeps its input's size, so attention, experts and embeddings all matter to the
    result, the logits spread by about 1, and each token gets experts of its own.
    """

    def __init__(self, config: Any, device: torch.device | str) -> None:
        self.config, self.device = config, device
        self.generator = torch.Generator(device).manual_seed(0)
        self.is_gpt_oss = config.model_type == "gpt_oss"
        entries = getattr(config, "quantization_config", {})
        self.format = (
            entries.get("quant_algo") or entries.get("format") or entries.get("quant_method")
        )

    def __iter__(self) -> Tensors:
        vocabulary, hidden = self.config.vocab_size, self.config.hidden_size
        if self.config.model_type == "nemotron_h":
            yield "backbone.embeddings.weight", self._normal(1, vocabulary, hidden)
            for index, kind in enumerate(self.config.hybrid_override_pattern):
                yield from self._hybrid_layer(f"backbone.layers.{index}", kind)
            yield "backbone.norm_f.weight", self._norm(hidden)
        else:
            yield "model.embed_tokens.weight", self._normal(1, vocabulary, hidden)
            for index in range(self.config.num_hidden_layers):
                yield from self._layer(f"model.layers.{index}")
            yield "model.norm.weight", self._norm(hidden)
        yield "lm_head.weight", self._normal(hidden**-0.5, vocabulary, hidden)

    def adapter(self, rank: int) -> Tensors:
        """A LoRA adapter for the attention's value and output, as PEFT names it."""
        config = self.config
        hidden, dim = config.hidden_size, config.head_dim
        shapes = {
            "v_proj": (config.num_key_value_heads * dim, hidden),
            "o_proj": (hidden, config.num_attention_heads * dim),
        }
        for index in range(config.num_hidden_layers):
            for projection, (n, k) in shapes.items():
                name = f"base_model.model.model.layers.{index}.self_attn.{projection}"
                yield f"{name}.lora_A.weight", self._normal(k**-0.5, rank, k)
                yield f"{name}.lora_B.weight", self._normal(rank**-0.5, n, rank)

    def _layer(self, name: str) -> Tensors:
        for norm in ("input_layernorm", "post_attention_layernorm"):
            yield f"{name}.{norm}.weight", self._norm(self.config.hidden_size)
        yield from self._attention(f"{name}.self_attn")
        if self.is_gpt_oss:
            yield from self._mxfp4_experts(f"{name}.mlp")
        elif self.config.model_type.endswith("_moe"):
            yield from self._experts(f"{name}.mlp")
        else:
            yield from self._mlp(f"{name}.mlp", self.config.intermediate_size)

    def _hybrid_layer(self, name: str, kind: str) -> Tensors:
        hidden, inner = self.config.hidden_size, self.config.intermediate_size
        yield f"{name}.norm.weight", self._norm(hidden)
        if kind == "-":
            yield from self._linear(f"{name}.mixer.up_proj", inner, hidden)
            yield from self._linear(f"{name}.mixer.down_proj", hidden, inner)
        else:
            yield from (self._mamba if kind == "M" else self._attention)(f"{name}.mixer")

    def _attention(self, name: str) -> Tensors:
        config = self.config
        hidden, dim, heads = config.hidden_size, config.head_dim, config.num_attention_heads
        has_bias = getattr(config, "attention_bias", False)
        yield from self._linear(f"{name}.q_proj", heads * dim, hidden, has_bias)
        for part in "kv":
            rows = config.num_key_value_heads * dim
            yield from self._linear(f"{name}.{part}_proj", rows, hidden, has_bias)
        yield from self._linear(f"{name}.o_proj", hidden, heads * dim, self.is_gpt_oss)
        if config.model_type.startswith("qwen3"):
            for part in "qk":  # Larger weights make a head attend to few tokens, as real ones do.
                yield f"{name}.{part}_norm.weight", 1.4 * self._norm(dim)
        if self.is_gpt_oss:
            yield f"{name}.sinks", 4 + self._normal(1, heads)

    def _mamba(self, name: str) -> Tensors:
        config, heads = self.config, self.config.mamba_num_heads
        inner = heads * config.mamba_head_dim
        channels = inner + 2 * config.n_groups * config.ssm_state_size
        yield from self._linear(f"{name}.in_proj", inner + channels + heads, config.hidden_size)
        yield f"{name}.conv1d.weight", self._normal(0.5, channels, 1, config.conv_kernel)
        yield f"{name}.conv1d.bias", self._normal(0.1, channels)
        # Heads remember from a few tokens to a few hundred.
        yield f"{name}.dt_bias", self._normal(1, heads) - 3
        yield f"{name}.A_log", self._normal(1, heads) - 1
        yield f"{name}.D", self._norm(heads)
        yield f"{name}.norm.weight", self._norm(inner)
        yield from self._linear(f"{name}.out_proj", config.hidden_size, inner)

    def _mlp(self, name: str, inner: int) -> Tensors:
        yield from self._linear(f"{name}.gate_proj", inner, self.config.hidden_size)
        yield from self._linear(f"{name}.up_proj", inner, self.config.hidden_size)
        yield from self._linear(f"{name}.down_proj", self.config.hidden_size, inner)

    def _experts(self, name: str) -> Tensors:
        config, is_glm = self.config, self.config.model_type == "glm4_moe"
        experts = config.n_routed_experts if is_glm else config.num_experts
        hidden, inner = config.hidden_size, config.moe_intermediate_size
        yield f"{name}.gate.weight", self._normal(2 * hidden**-0.5, experts, hidden)
        for expert in range(experts):
            yield from self._mlp(f"{name}.experts.{expert}", inner)
        if is_glm:
            yield f"{name}.gate.e_score_correction_bias", self._normal(0.05, experts).float()
            yield from self._mlp(f"{name}.shared_experts", inner)

    def _mxfp4_experts(self, name: str) -> Tensors:
        config = self.config
        experts = config.num_local_experts
        hidden, inner = config.hidden_size, config.intermediate_size
        yield f"{name}.router.weight", self._normal(2 * hidden**-0.5, experts, hidden)
        yield f"{name}.router.bias", self._normal(0.1, experts)
        for part, n, k in (("gate_up_proj", 2 * inner, hidden), ("down_proj", hidden, inner)):
            # Random codes are about 3 in size.
            exponent = 127 - (9 * k).bit_length() // 2
            yield f"{name}.experts.{part}_blocks", self._bytes(0, 256, experts, n, k // 32, 16)
            scales = self._bytes(exponent - 1, exponent + 1, experts, n, k // 32)
            yield f"{name}.experts.{part}_scales", scales
            yield f"{name}.experts.{part}_bias", self._normal(0.1, experts, n)

    def _linear(self, name: str, n: int, k: int, has_bias: bool = False) -> Tensors:
        if self.format in ("fp8", "float-quantized", "FP8"):
            yield from self._fp8(name, n, k)
        elif self.format == "W4A16_NVFP4":
            # Random codes are about 3 in size, and these scales about 64.
            yield f"{name}.weight", self._bytes(0, 256, n, k // 2)
            yield f"{name}.weight_scale", self._bytes(96, 112, n, k // 16).view(torch.float8_e4m3fn)
            yield f"{name}.weight_scale_2", self._one(k**-0.5 / 220)
        else:
            yield f"{name}.weight", self._normal(k**-0.5, n, k)
        if has_bias:
            yield f"{name}.bias", self._normal(0.1, n)

    def _fp8(self, name: str, n: int, k: int) -> Tensors:
        yield f"{name}.weight", self._normal(64, n, k).clamp_(-448, 448).to(torch.float8_e4m3fn)
        size = k**-0.5 / 64
        if self.format == "FP8":
            yield f"{name}.weight_scale", self._one(size)
            yield f"{name}.input_scale", self._one(2**-4)
            return
        key, grid = ("_inv", (n // 128, k // 128)) if self.format == "fp8" else ("", (n, 1))
        scales = self._empty(*grid, dtype=torch.float32)
        yield (
            f"{name}.weight_scale{key}",
            scales.uniform_(size / 2, 1.4 * size, generator=self.generator),
        )

    def _one(self, value: float) -> Tensor:
        return self._empty(dtype=torch.float32).fill_(value)

    def _norm(self, size: int) -> Tensor:
        return 1 + self._normal(0.2, size)

    def _normal(self, deviation: float, *shape: int) -> Tensor:
        return self._empty(*shape).normal_(0, deviation, generator=self.generator)

    def _bytes(self, low: int, high: int, *shape: int) -> Tensor:
        return self._empty(*shape, dtype=torch.uint8).random_(low, high, generator=self.generator)

    def _empty(self, *shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)
