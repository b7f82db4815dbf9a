"""One decode step of a whole model. After the embedding it is one unbroken chain of our kernels."""

from typing import Any

import torch
from torch import Tensor

from warpkiln.integrations.transformers import _layers, _routers
from warpkiln.integrations.transformers._fused import families
from warpkiln.integrations.transformers._fused.products import Product, product_of
from warpkiln.integrations.transformers._modules import activation_name
from warpkiln.ops._decode_attention import decode_attention
from warpkiln.ops._rms_norm import rms_norm

_CONSTANT = {"constant_weights": True}


class Step:
    """It has views of the model's weights, which must be joined."""

    def __init__(self, model: Any) -> None:
        body = model.model
        layers = body.layers[: model.config.num_hidden_layers]
        self._embedding, self._rotary, self._norm = body.embed_tokens, body.rotary_emb, body.norm
        self._head = product_of(model.lm_head)
        self._attentions = [_Attention(layer) for layer in layers]
        self._mlps = [
            _Mlp(layer) if families.router_of(layer.mlp) is None else _Experts(layer)
            for layer in layers
        ]

    def refresh(self) -> None:
        for block in (*self._attentions, *self._mlps):
            if isinstance(block, _Attention | _Mlp):
                block.first.refresh()

    def cos_sin(self, positions: int) -> Tensor:
        weight, half = self._embedding.weight, self._attentions[0].dim // 2
        at = torch.arange(positions, device=weight.device)[None]
        halves = self._rotary(weight.new_empty(0, dtype=torch.float32), at)
        return torch.cat([each[0, :, :half] for each in halves], -1)

    def __call__(
        self, tokens: Tensor, caches: list[Tensor], table: Tensor, lengths: Tensor, cos_sin: Tensor
    ) -> Tensor:
        """The logits. A layer's cache is `(2, batch, kv_heads, capacity, dim)`."""
        x = stream = self._embedding(tokens)
        residual = None  # Each norm after the first adds the block before it to the stream.
        for attention, mlp, cache in zip(self._attentions, self._mlps, caches, strict=True):
            x = attention(x, residual, cache, table, lengths, cos_sin)
            residual = stream
            x = mlp(x, residual)
        return self._head.after_norm(self._norm, x, residual, **_CONSTANT)


class _Attention:
    def __init__(self, layer: Any) -> None:
        attention = layer.self_attn
        projections = families.projections(attention)
        self.dim: int = attention.head_dim
        self.first: Product = product_of(*projections)
        self._norm, self._out = layer.input_layernorm, product_of(attention.o_proj)
        self._heads = [each.out_features // self.dim for each in projections]
        self._options = {
            "scale": attention.scaling,
            "window": families.window_of(attention),
            "sinks": getattr(attention, "sinks", None),
        }
        if hasattr(attention, "q_norm"):
            q, k = attention.q_norm, attention.k_norm
            self._options.update(q_norm=q.weight, k_norm=k.weight, eps=q.variance_epsilon)

    def __call__(
        self,
        x: Tensor,
        residual: Tensor | None,
        cache: Tensor,
        table: Tensor,
        lengths: Tensor,
        cos_sin: Tensor,
    ) -> Tensor:
        x = self.first.after_norm(self._norm, x, residual, **_CONSTANT)
        q, k, v = x.view(len(x), -1, self.dim).split_with_sizes(self._heads, 1)
        keys, values = cache.transpose(2, 3).unbind()
        x = decode_attention(
            q, keys, values, table, lengths, k=k, v=v, cos_sin=cos_sin, **self._options
        )
        return self._out(x.flatten(1), **_CONSTANT)


class _Mlp:
    def __init__(self, layer: Any) -> None:
        self.first: Product = product_of(*families.gate_and_up(layer.mlp))
        self._norm, self._down = layer.post_attention_layernorm, product_of(layer.mlp.down_proj)
        self._activation = activation_name(layer.mlp.act_fn)

    def __call__(self, x: Tensor, residual: Tensor) -> Tensor:
        x = self.first.after_norm(self._norm, x, residual, activation=self._activation, **_CONSTANT)
        return self._down(x, **_CONSTANT)


class _Experts:
    def __init__(self, layer: Any) -> None:
        self._norm = layer.post_attention_layernorm
        self._router, self._experts = families.router_of(layer.mlp), layer.mlp.experts
        route, moe = _routers.switch_for(self._router), _layers.switch_for("", self._experts)
        assert route and moe
        self._route, self._moe = route.forward, moe.forward

    def __call__(self, x: Tensor, residual: Tensor) -> Tensor:
        x = rms_norm(x, self._norm.weight, self._norm.variance_epsilon, residual=residual)
        _, weights, ids = self._route(self._router, x, **_CONSTANT)
        y: Tensor = self._moe(self._experts, x, ids, weights)
        return y
