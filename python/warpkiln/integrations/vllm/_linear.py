"""`fp8_gemm` as one of vLLM's linear kernels."""

from typing import Any

from torch import Tensor
from vllm.model_executor.kernels.linear import init_fp8_linear_kernel
from vllm.model_executor.kernels.linear.scaled_mm.BlockScaledMMLinearKernel import (
    Fp8BlockScaledMMLinearKernel,
)

from warpkiln.integrations import _servers
from warpkiln.integrations.vllm import _engine
from warpkiln.ops._quantize_fp8 import BLOCK


class WarpkilnFp8BlockScaledMMKernel(Fp8BlockScaledMMLinearKernel):  # type: ignore[misc]
    _is_handing_back = False

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.promises = _engine.promises()
        self.theirs: Any = None

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> tuple[bool, str | None]:
        reason = _servers.refusal("vllm", "linear", compute_capability)
        return _leave(reason) if reason else (True, None)

    @classmethod
    def can_implement(cls, config: Any) -> tuple[bool, str | None]:
        inputs, weights = config.activation_quant_key.scale, config.weight_quant_key.scale
        blocks = (tuple(inputs.group_shape), tuple(weights.group_shape))
        if cls._is_handing_back:
            return _leave("has no batched product, which a layer with is_bmm needs")
        if inputs.static or blocks != ((1, BLOCK), (BLOCK, BLOCK)):
            return _leave("needs weights in blocks of 128 x 128, and dynamic activation scales")
        if config.weight_shape[1] % 16:
            return _leave("has no tensor-core kernel unless K is a multiple of 16")
        return True, None

    def process_weights_after_loading(self, layer: Any) -> None:
        """A model marks a layer as batched only after vLLM has chosen its kernel."""
        if getattr(layer, "is_bmm", False) and self.theirs is None:
            self.theirs = self._next_choice()
        kernel: Any = self.theirs or super()
        kernel.process_weights_after_loading(layer)

    def _next_choice(self) -> Any:
        config, kind = self.config, type(self)
        kind._is_handing_back = True
        try:
            return init_fp8_linear_kernel(
                activation_quant_key=config.activation_quant_key,
                weight_quant_key=config.weight_quant_key,
                input_dtype=config.input_dtype,
                out_dtype=config.out_dtype,
                weight_shape=config.weight_shape,
            )
        finally:
            kind._is_handing_back = False

    def apply_weights(self, layer: Any, x: Tensor, bias: Tensor | None = None, **rest: Any) -> Any:
        """In one call, where the base class quantises `x` first and adds the bias afterwards."""
        if self.theirs is not None:
            return self.theirs.apply_weights(layer, x, bias, **rest)
        params = self._get_layer_params(layer)
        return self._linear(x, None, params.weight, params.block_scale, bias)

    def apply_block_scaled_mm(self, A: Tensor, B: Tensor, As: Tensor, Bs: Tensor) -> Tensor:
        return self._linear(A, As, B, Bs, None)

    def _linear(self, *operands: Any) -> Tensor:
        return _servers.linear(*operands, out_dtype=self.config.out_dtype, **self.promises)


def our_kernel(layer: Any) -> WarpkilnFp8BlockScaledMMKernel | None:
    """A linear layer's kernel, if it is ours. compressed-tensors keeps it in a scheme."""
    owner = getattr(layer, "scheme", None) or getattr(layer, "quant_method", None)
    kernel = getattr(owner, "fp8_linear", None)
    is_ours = isinstance(kernel, WarpkilnFp8BlockScaledMMKernel) and kernel.theirs is None
    return kernel if is_ours else None


def _leave(reason: str) -> tuple[bool, str]:
    _servers.announce_left("vllm", "some FP8 linear layers", reason)
    return False, reason
