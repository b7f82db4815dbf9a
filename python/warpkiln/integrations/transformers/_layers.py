"""The forwards of linear and expert layers with quantised weights."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from warpkiln._weight import QuantizedWeight, narrow
from warpkiln.integrations.transformers._forward import USE_OUR_LOADER, Switch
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
        weight = find(name, module, "weight")
        if weight is None:
            return None
        if hasattr(module, "n_groups"):
            return _block_diagonal_switch(name, module, weight)
        return Switch(partial(_linear, weight), weight.format.dense_op, (weight,))
    if not is_experts(module):
        return None
    up, down = (find(name, module, projection) for projection in projections(module))
    if up is None or down is None:
        return None
    inner = getattr(module, down.codes).shape[-1]
    if module.has_gate and _splits_a_block(up.weight(module), inner):
        # Checkpoints scale the gate and up projections apart, and transformers joins them.
        raise NotImplementedError(f"{name} is {inner} wide, expected a multiple of {BLOCK} in FP8")
    if up.format == down.format and (activation := _fused_activation(module)):
        return Switch(partial(_fused_experts, up, down, activation), "moe", (up, down))
    return Switch(partial(_experts, up, down), up.format.grouped_op, (up, down))


def is_experts(module: torch.nn.Module) -> bool:
    """Whether it follows transformers' interface for experts, whose decorator sets these."""
    return all(hasattr(module, flag) for flag in ("has_gate", "has_bias", "is_transposed"))


def is_plain_experts(module: Any) -> bool:
    """Whether its weights are `(E, N, K)`, with the gate's rows first and no bias."""
    return (
        is_experts(module)
        and module.is_concatenated
        and not (module.has_bias or module.is_transposed)
    )


def projections(experts: Any) -> tuple[str, str]:
    return "gate_up_proj" if experts.has_gate else "up_proj", "down_proj"


def _has_plain_gate(experts: Any) -> bool:
    """Whether its activation is `act_fn(gate) * up`, with the gate's rows first."""
    if type(experts).__name__ == "FP8Experts":
        return experts.swiglu_alpha is None and experts.limit is None
    return bool(experts._apply_gate.__name__ == "_default_apply_gate")


def _fused_activation(experts: Any) -> str | None:
    if type(experts).__name__ == "GptOssExperts":
        return "gpt_oss"
    silu = type(getattr(experts, "act_fn", None)).__name__ in ("SiLU", "SiLUActivation")
    return "silu" if silu and experts.has_gate and _has_plain_gate(experts) else None


def _block_diagonal_switch(name: str, module: Any, weight: Stored) -> Switch:
    rows = module.out_features // module.n_groups
    if _splits_a_block(weight.weight(module), rows):
        raise NotImplementedError(f"{name} has groups of {rows}, expected a multiple of {BLOCK}")
    return Switch(partial(_block_diagonal, weight), weight.format.grouped_op, (weight,))


def _splits_a_block(weight: QuantizedWeight, rows: int) -> bool:
    """Whether one scale covers both sides of a cut after `rows` rows."""
    codes, scales = weight.operands()
    return scales.shape[-2] != codes.shape[-2] and rows % BLOCK != 0


def _linear(weight: Stored, self: Any, input: Tensor) -> Tensor:
    return weight.weight(self).linear(input, self.bias)


def _block_diagonal(weight: Stored, self: Any, x: Tensor) -> Tensor:
    """`x` is (..., groups, K), and each group has its own rows of the weights."""
    groups = self.n_groups
    a = narrow(x).reshape(-1, groups, x.shape[-1]).transpose(0, 1)
    codes, scales = (tensor.unflatten(0, (groups, -1)) for tensor in weight.weight(self).operands())
    bias = None if self.bias is None else self.bias.view(groups, -1)
    counts = torch.full((groups,), a.shape[1], dtype=torch.int32, device=x.device)
    y = QuantizedWeight(weight.format, codes, scales).grouped(
        a, bias=bias, counts=counts, out_dtype=x.dtype
    )
    return y.transpose(0, 1).reshape(*x.shape[:-1], y.shape[-1])


def _fused_experts(
    up: Stored,
    down: Stored,
    activation: str,
    self: Any,
    hidden_states: Tensor,
    top_k_index: Tensor,
    top_k_weights: Tensor,
) -> Tensor:
    up_bias, down_bias = _biases(self)
    limits: dict[str, Any] = {}
    if activation == "gpt_oss":
        limits = {"swiglu_alpha": self.alpha, "swiglu_limit": self.limit}
    return moe(
        narrow(hidden_states),
        *up.weight(self).operands(),
        *down.weight(self).operands(),
        top_k_index,
        top_k_weights,
        format=up.format.name,
        up_bias=up_bias,
        down_bias=down_bias,
        activation=activation,
        **limits,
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
    x = up_weight.grouped(x, bias=up_bias, offsets=offsets)
    x = self._apply_gate(x) if self.has_gate else self.act_fn(x)
    x = down.weight(self).grouped(x, bias=down_bias, offsets=offsets)
    y: Tensor = torch.empty_like(x).index_copy_(0, order, x).unflatten(0, top_k_index.shape)
    return (y.float() * top_k_weights[..., None]).sum(-2).to(hidden_states.dtype)


def _biases(experts: Any) -> list[Tensor | None]:
    return [getattr(experts, f"{projection}_bias", None) for projection in projections(experts)]
