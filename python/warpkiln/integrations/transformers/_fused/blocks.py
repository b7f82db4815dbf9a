"""A decode step's attention, MLP and experts. Each norms its input first."""

from typing import Any, NamedTuple

from torch import Tensor

from warpkiln.integrations.transformers import _layers, _routers
from warpkiln.integrations.transformers._fused.parts import Part, router_of, window_of
from warpkiln.integrations.transformers._fused.products import product_of
from warpkiln.integrations.transformers._modules import activation_name
from warpkiln.ops._decode_attention import decode_attention
from warpkiln.ops._rms_norm import rms_norm

CONSTANT: dict[str, Any] = {"constant_weights": True}


class Past(NamedTuple):
    """What a batch remembers. The dicts are by layer."""

    caches: dict[int, Tensor]  # (2, batch, kv_heads, capacity, dim)
    states: dict[int, tuple[Tensor, Tensor]]  # Of Mamba's convolution and of its recurrence.
    table: Tensor
    lengths: Tensor
    cos_sin: Tensor | None


class Block:
    def __call__(self, x: Tensor, residual: Tensor | None, past: Past) -> Tensor:
        """`x` is the result of the block before, which this one's norm adds to `residual`."""
        raise NotImplementedError

    def refresh(self) -> None:
        """Compute again what it derives from weights, since the model may have loaded others."""


class Attention(Block):
    def __init__(self, part: Part) -> None:
        attention = part.module
        self._norm, self._layer, self._dim = part.norm, part.layer, attention.head_dim
        self._qkv, self._out = product_of(*part.projections), product_of(attention.o_proj)
        self._heads = [each.out_features // self._dim for each in part.projections]
        self._options = {
            "scale": attention.scaling,
            "window": window_of(attention),
            "sinks": getattr(attention, "sinks", None),
        }
        if hasattr(attention, "q_norm"):
            q, k = attention.q_norm, attention.k_norm
            self._options.update(q_norm=q.weight, k_norm=k.weight, eps=q.variance_epsilon)

    def __call__(self, x: Tensor, residual: Tensor | None, past: Past) -> Tensor:
        x = self._qkv.after_norm(self._norm, x, residual=residual, **CONSTANT)
        q, k, v = x.view(len(x), -1, self._dim).split_with_sizes(self._heads, 1)
        keys, values = past.caches[self._layer].transpose(2, 3).unbind()
        options = {"k": k, "v": v, "cos_sin": past.cos_sin, **self._options}
        x = decode_attention(q, keys, values, past.table, past.lengths, **options)
        return self._out(x.flatten(1), **CONSTANT)

    def refresh(self) -> None:
        self._qkv.refresh()


class Mlp(Block):
    def __init__(self, part: Part) -> None:
        self._up, self._down = product_of(*part.projections), product_of(part.module.down_proj)
        self._norm = part.norm
        self._options = {"activation": activation_name(part.module.act_fn), **CONSTANT}

    def __call__(self, x: Tensor, residual: Tensor | None, past: Past) -> Tensor:
        x = self._up.after_norm(self._norm, x, residual=residual, **self._options)
        return self._down(x, **CONSTANT)

    def without_norm(self, x: Tensor) -> Tensor:
        return self._down(self._up(x, **self._options), **CONSTANT)

    def refresh(self) -> None:
        self._up.refresh()


class Experts(Block):
    def __init__(self, part: Part) -> None:
        mlp = part.module
        self._norm, self._router, self._experts = part.norm, router_of(mlp), mlp.experts
        route, moe = _routers.switch_for(self._router), _layers.switch_for("", self._experts)
        assert route and moe
        self._route, self._moe = route.forward, moe.forward
        shared = getattr(mlp, "shared_experts", None)
        self._shared = shared and Mlp(part._replace(module=shared))

    def __call__(self, x: Tensor, residual: Tensor | None, past: Past) -> Tensor:
        x = rms_norm(x, self._norm.weight, self._norm.variance_epsilon, residual=residual)
        _, weights, ids = self._route(self._router, x, **CONSTANT)
        acc = self._shared and self._shared.without_norm(x)
        y: Tensor = self._moe(self._experts, x, ids, weights, acc=acc, **CONSTANT)
        return y
