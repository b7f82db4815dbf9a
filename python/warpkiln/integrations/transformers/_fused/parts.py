"""Finds a model's parts, under each family's names for them."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

Kind = Literal["attention", "mlp", "experts", "mamba", "mamba2"]
# An attribute that tells each kind of module from the later ones.
_SIGNS: dict[str, Kind] = {
    "q_proj": "attention",
    "experts": "experts",
    "dt_proj": "mamba",
    "A_log": "mamba2",
    "up_proj": "mlp",
}
_NORMS = {"self_attn": "input_layernorm", "mlp": "post_attention_layernorm", "mixer": "norm"}


class Part(NamedTuple):
    """It adds `module(norm(x))` to the residual stream."""

    name: str
    kind: Kind
    norm: Any
    module: Any
    layer: int  # Its place in transformers' cache.

    @property
    def is_recurrent(self) -> bool:
        return self.kind in ("mamba", "mamba2")

    @property
    def projections(self) -> list[Any]:
        """The linear layers that read its input."""
        names = ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj", "in_proj")
        return [self.module._modules[name] for name in names if name in self.module._modules]


def parts_of(model: Any) -> Iterator[Part]:
    layers = list(model.base_model.layers)[: model.config.num_hidden_layers]
    for i, layer in enumerate(layers):
        for leaf, norm in _NORMS.items():
            if (module := layer._modules.get(leaf)) is not None:
                name = f"{model.base_model_prefix}.layers.{i}.{leaf}"
                kind = next(kind for sign, kind in _SIGNS.items() if hasattr(module, sign))
                yield Part(name, kind, getattr(layer, norm), module, i)


def joinable(model: Any) -> Iterator[Part]:
    return (part for part in parts_of(model) if len(part.projections) > 1)


def final_norm(model: Any) -> Any:
    return getattr(model.base_model, "norm", None) or model.base_model.norm_f


def rotary_of(model: Any) -> Any:
    return getattr(model.base_model, "rotary_emb", None)


def router_of(mlp: Any) -> Any:
    return getattr(mlp, "router", None) or mlp.gate


def window_of(attention: Any) -> int | None:
    owner = attention.config if type(attention).__name__ == "MistralAttention" else attention
    return getattr(owner, "sliding_window", None)
