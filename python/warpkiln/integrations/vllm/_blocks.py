"""The blocks of a decoder layer, each a norm and what follows it, on our kernels.

A block takes the last block's result and the residual, to which its norm adds that result in place.
"""

from typing import Any, NamedTuple

from torch import Tensor
from vllm.model_executor.layers.activation import ReLUSquaredActivation
from vllm.model_executor.layers.linear import UnquantizedLinearMethod

from warpkiln.integrations._servers import Needs
from warpkiln.integrations.vllm import _attention, _formats, _mamba
from warpkiln.integrations.vllm._linear import our_kernel
from warpkiln.ops._fp8_gemm import fp8_gemm
from warpkiln.ops._gemm import gemm
from warpkiln.ops._quantize_fp8 import quantize_fp8
from warpkiln.ops._rms_norm import rms_norm, rms_norm_fp8


class Step(NamedTuple):
    positions: Tensor
    metadata: dict[str, Any]  # vLLM's, by layer.
    may_decode: bool  # Whether our attention may serve it, if every sequence has one token.


def normalize(norm: Any, x: Tensor, residual: Tensor | None) -> Tensor:
    return rms_norm(x, norm.weight, norm.variance_epsilon, residual=residual)


class _Projection:
    """A linear layer. Its tensors are looked up in each call, since reloading may replace them."""

    def __init__(self, layer: Any) -> None:
        self.layer, self.fp8 = layer, our_kernel(layer)
        self.other = _formats.our_kernel(layer)  # Of a format other than FP8 in blocks.

    @property
    def is_served(self) -> bool:
        return (
            bool(self.fp8 or self.other) or type(self.layer.quant_method) is UnquantizedLinearMethod
        )

    def __call__(self, x: Tensor, x_scale: Tensor | None = None, **keywords: Any) -> Tensor:
        layer = self.layer
        if self.other is not None:
            return self.other.apply_weights(layer, x, layer.bias, **keywords)
        keywords.update(bias=layer.bias, constant_weights=True)
        if self.fp8 is None:
            return gemm(x, layer.weight, trans_b=True, **keywords)
        if x_scale is None:  # A separate quantiser leaves the product more room for early loads.
            x, x_scale = quantize_fp8(x)
        scale, dtype = self.fp8._get_layer_params(layer).block_scale, self.fp8.config.out_dtype
        return fp8_gemm(x, layer.weight, x_scale, scale, out_dtype=dtype, **keywords)

    def after_norm(self, norm: Any, x: Tensor, residual: Tensor | None, **keywords: Any) -> Tensor:
        if self.fp8 is None:
            return self(normalize(norm, x, residual), **keywords)
        codes, scale = rms_norm_fp8(x, norm.weight, norm.variance_epsilon, residual=residual)
        return self(codes, scale, **keywords)


class Block:
    """vLLM's `module` after our norm. Expert layers are such, and have their own takeover."""

    def __init__(self, norm: Any, module: Any) -> None:
        self.norm, self.module = norm, module

    def needs(self) -> Needs:
        projections = [part for part in vars(self).values() if isinstance(part, _Projection)]
        return {"linear layers that are ours or 16-bit": all(p.is_served for p in projections)}

    def __call__(self, x: Tensor, residual: Tensor | None, step: Step) -> Tensor:
        result: Tensor = self.module(normalize(self.norm, x, residual))
        return result


class Attention(Block):
    def __init__(self, norm: Any, module: Any) -> None:
        super().__init__(norm, module)
        self.qkv, self.output = _Projection(module.qkv_proj), _Projection(module.o_proj)

    def needs(self) -> Needs:
        return {**super().needs(), **_attention.layer_needs(self.module)}

    def __call__(self, x: Tensor, residual: Tensor | None, step: Step) -> Tensor:
        qkv = self.qkv.after_norm(self.norm, x, residual)
        metadata = step.metadata[self.module.attn.layer_name]
        if step.may_decode and metadata.max_query_len == 1 and len(metadata.seq_lens) == len(x):
            return self.output(_attention.decode(self.module, qkv, metadata))
        return self.output(_attention.attend(self.module, qkv, step.positions))


class Mlp(Block):
    def __init__(self, norm: Any, module: Any, up: Any, activation: str) -> None:
        super().__init__(norm, module)
        self.up, self.down = _Projection(up), _Projection(module.down_proj)
        self.activation = activation

    def __call__(self, x: Tensor, residual: Tensor | None, step: Step) -> Tensor:
        return self.down(self.up.after_norm(self.norm, x, residual, activation=self.activation))


class Mamba(Block):
    def __init__(self, norm: Any, module: Any) -> None:
        super().__init__(norm, module)
        self.input, self.output = _Projection(module.in_proj), _Projection(module.out_proj)

    def needs(self) -> Needs:
        is_ours = isinstance(self.module, _mamba.WarpkilnMambaMixer2) and self.module.use_rms_norm
        return {**super().needs(), "Mamba layers that are ours": is_ours}

    def __call__(self, x: Tensor, residual: Tensor | None, step: Step) -> Tensor:
        projected = self.input.after_norm(self.norm, x, residual)
        gate = projected[:, : self.module.tped_intermediate_size]
        y = gate.new_empty(gate.shape)
        self.module.conv_ssm_forward(projected, y)
        return self.output(_mamba.gated_norm(self.module.norm, y, gate))


def _hybrid_block(norm: Any, mixer: Any) -> Block:
    if hasattr(mixer, "conv1d"):
        return Mamba(norm, mixer)
    if hasattr(mixer, "qkv_proj"):
        return Attention(norm, mixer)
    if type(getattr(mixer, "act_fn", None)) is ReLUSquaredActivation:
        return Mlp(norm, mixer, mixer.up_proj, "relu2")
    return Block(norm, mixer)


def blocks_of(layer: Any) -> list[Block]:
    if hasattr(layer, "mixer"):
        return [_hybrid_block(layer.norm, layer.mixer)]
    attention = layer.self_attn if hasattr(layer, "self_attn") else layer.attn
    norm, mlp = layer.post_attention_layernorm, layer.mlp
    second = (
        Block(norm, mlp) if hasattr(mlp, "experts") else Mlp(norm, mlp, mlp.gate_up_proj, "silu")
    )
    return [Attention(layer.input_layernorm, attention), second]
