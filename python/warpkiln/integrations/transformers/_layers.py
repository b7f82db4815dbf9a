"""The forwards of linear and expert layers with quantised weights."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from warpkiln._weight import QuantizedWeight, narrow
from warpkiln.integrations.transformers._forward import USE_OUR_LOADER, Switch
from warpkiln.integrations.transformers._modules import (
    GATED,
    activation_name,
    has_gate,
    is_experts,
    is_gpt_oss_experts,
    is_llama4_experts,
    is_unstacked,
    projections,
)
from warpkiln.integrations.transformers._stored import find
from warpkiln.nn._stored import Stored
from warpkiln.ops._moe import moe
from warpkiln.ops._quantize_fp8 import BLOCK


def switch_for(name: str, module: Any) -> Switch | None:
    if type(module).__name__ == "Mxfp4GptOssExperts":
        raise NotImplementedError(
            f"{name} has weights reordered for Triton, expected them as stored: {USE_OUR_LOADER}"
        )
    if isinstance(module, torch.nn.Linear):
        stored = find(name, module, "weight")
        if stored is None:
            return None
        if hasattr(module, "n_groups"):
            return _block_diagonal_switch(name, module, stored)
        return Switch(partial(_linear, stored), stored.format.dense_op, (stored,))
    return _experts_switch(name, module) if is_experts(module) else None


def needs_switch(module: torch.nn.Module) -> bool:
    return is_experts(module) and is_unstacked(module)


def _experts_switch(name: str, module: Any) -> Switch | None:
    if is_unstacked(module):
        forward = _llama4_one_by_one if is_llama4_experts(module) else _one_by_one
        return Switch(forward, "one expert at a time")
    up, down = (find(name, module, projection) for projection in projections(module))
    if up is None or down is None:
        return None
    if type(module).__name__ == "FP8Experts" and module.has_gate:
        # Checkpoints scale the gate and up projections apart, and transformers joins them.
        inner = up.weight(module).codes.shape[-2] // 2
        if _splits_a_block(up.weight(module), inner):
            raise NotImplementedError(
                f"{name} is {inner} wide, expected a multiple of {BLOCK}: {USE_OUR_LOADER}"
            )
    if up.format == down.format and (activation := _fused_activation(module)):
        return Switch(partial(_fused_experts, up, down, activation), "moe", (up, down))
    ops = ", ".join(dict.fromkeys(each.format.grouped_op for each in (up, down)))
    grouped = _llama4_experts if is_llama4_experts(module) else _experts
    return Switch(partial(grouped, up, down), ops, (up, down))


def _has_plain_gate(experts: Any) -> bool:
    """Whether its activation is `act_fn(gate) * up`, with the gate's rows first."""
    if type(experts).__name__ == "FP8Experts":
        options = ("swiglu_alpha", "limit", "gate_softcap")
        return all(getattr(experts, option, None) is None for option in options)
    return bool(experts._apply_gate.__name__ == "_default_apply_gate")


def _fused_activation(experts: Any) -> str | None:
    if is_gpt_oss_experts(experts):
        return "gpt_oss"
    if is_llama4_experts(experts) or getattr(experts, "has_post_expert_norm", False):
        return None
    name = activation_name(getattr(experts, "act_fn", None))
    if experts.has_gate:
        return name if name in GATED and _has_plain_gate(experts) else None
    return None if name in GATED else name


def _block_diagonal_switch(name: str, module: Any, stored: Stored) -> Switch:
    rows = module.out_features // module.n_groups
    if _splits_a_block(stored.weight(module), rows):
        raise NotImplementedError(f"{name} has groups of {rows}, expected a multiple of {BLOCK}")
    return Switch(partial(_block_diagonal, stored), stored.format.grouped_op, (stored,))


def _splits_a_block(weight: QuantizedWeight, rows: int) -> bool:
    """Whether one scale covers both sides of a cut after `rows` rows."""
    codes, scales = weight.operands()
    return scales.shape[-2] != codes.shape[-2] and rows % BLOCK != 0


def _linear(stored: Stored, self: Any, input: Tensor) -> Tensor:
    return stored.weight(self).linear(input, self.bias)


def _block_diagonal(stored: Stored, self: Any, x: Tensor) -> Tensor:
    """`x` is (..., groups, K), and each group has its own rows of the weights."""
    groups = self.n_groups
    a = narrow(x).reshape(-1, groups, x.shape[-1]).transpose(0, 1)
    bias = None if self.bias is None else self.bias.view(groups, -1)
    weight = stored.weight(self).in_groups(groups)
    y = weight.grouped(a, bias=bias, counts=_all_rows(a), out_dtype=x.dtype)
    return y.transpose(0, 1).reshape(*x.shape[:-1], y.shape[-1])


def _fused_experts(
    up: Stored,
    down: Stored,
    activation: str,
    self: Any,
    hidden_states: Tensor,
    top_k_index: Tensor,
    top_k_weights: Tensor,
    **options: Any,
) -> Tensor:
    up_bias, down_bias = _biases(self)
    if activation == "gpt_oss":
        options.update(swiglu_alpha=self.alpha, swiglu_limit=self.limit)
    up_weight, down_weight = up.weight(self), down.weight(self)
    return moe(
        narrow(hidden_states),
        *up_weight.operands(),
        *down_weight.operands(),
        top_k_index,
        top_k_weights,
        format=up.format.name,
        w_up_global_scale=up_weight.global_scale,
        w_down_global_scale=down_weight.global_scale,
        up_bias=up_bias,
        down_bias=down_bias,
        activation=activation,
        **options,
    ).to(hidden_states.dtype)


def _experts(
    up: Stored,
    down: Stored,
    self: Any,
    hidden_states: Tensor,
    top_k_index: Tensor,
    top_k_weights: Tensor,
) -> Tensor:
    """For activations that `moe` lacks: two grouped products around the module's own."""
    up_weight, (up_bias, down_bias) = up.weight(self), _biases(self)
    ids, order = top_k_index.flatten().sort(stable=True)
    # transformers marks a choice to skip by an id past the last, which then falls in no group.
    experts = torch.arange(len(up_weight.codes), device=ids.device)
    offsets = torch.searchsorted(ids, experts, right=True, out_int32=True)
    x = narrow(hidden_states)[order // top_k_index.shape[-1]]
    x = _activate(self, up_weight.grouped(x, bias=up_bias, offsets=offsets))
    x = down.weight(self).grouped(x, bias=down_bias, offsets=offsets)
    x = _normalize(self, x, ids.clamp(max=len(experts) - 1))
    y: Tensor = torch.empty_like(x).index_copy_(0, order, x).unflatten(0, top_k_index.shape)
    return (y.float() * top_k_weights[..., None]).sum(-2).to(hidden_states.dtype)


def _llama4_experts(up: Stored, down: Stored, self: Any, hidden_states: Tensor) -> Tensor:
    x = narrow(hidden_states).view(self.num_experts, -1, self.hidden_size)
    counts = _all_rows(x)
    x = _activate(self, up.weight(self).grouped(x, counts=counts))
    return down.weight(self).grouped(x, counts=counts, out_dtype=hidden_states.dtype).flatten(0, 1)


def _one_by_one(
    self: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """For experts of different formats. It waits for the GPU to learn which were chosen."""
    total = torch.zeros_like(hidden_states, dtype=torch.float32)
    for expert in top_k_index.unique().tolist():
        if hasattr(self, str(expert)):
            token, slot = torch.where(top_k_index == expert)
            y = _normalize(self, _one(self, expert, hidden_states[token]), top_k_index[token, slot])
            total.index_add_(0, token, y.float() * top_k_weights[token, slot, None])
    return total.to(hidden_states.dtype)


def _llama4_one_by_one(self: Any, hidden_states: Tensor) -> Tensor:
    groups = hidden_states.view(self.num_experts, -1, self.hidden_size)
    return torch.cat([_one(self, expert, x) for expert, x in enumerate(groups)])


def _one(experts: Any, expert: int, x: Tensor) -> Tensor:
    *ups, down = getattr(experts, str(expert)).values()
    y: Tensor = down(_activate(experts, torch.cat([layer(x) for layer in ups], -1)))
    return y


def _activate(experts: Any, x: Tensor) -> Any:
    if is_llama4_experts(experts):
        gate, up = x.chunk(2, -1)
        return experts.act_fn(gate) * up
    return experts._apply_gate(x) if has_gate(experts) else experts.act_fn(x)


def _normalize(experts: Any, y: Tensor, ids: Tensor) -> Any:
    has_norm = getattr(experts, "has_post_expert_norm", False)
    return experts._apply_post_expert_norm(y, ids) if has_norm else y


def _biases(experts: Any) -> list[Tensor | None]:
    return [getattr(experts, f"{projection}_bias", None) for projection in projections(experts)]


def _all_rows(groups: Tensor) -> Tensor:
    return groups.new_full(groups.shape[:1], groups.shape[1], dtype=torch.int32)
