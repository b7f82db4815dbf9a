"""`fp8_gemm` as one of vLLM's linear kernels."""

from typing import Any

from torch import Tensor
from vllm import envs
from vllm.model_executor.kernels.linear.scaled_mm.BlockScaledMMLinearKernel import (
    Fp8BlockScaledMMLinearKernel,
)

from warpkiln.integrations._servers import serves
from warpkiln.nn._fp8_linear import fp8_linear
from warpkiln.ops._fp8_gemm import fp8_gemm
from warpkiln.ops._quantize_fp8 import BLOCK


class WarpkilnFp8BlockScaledMMKernel(Fp8BlockScaledMMLinearKernel):  # type: ignore[misc]
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.batch_invariant = bool(envs.VLLM_BATCH_INVARIANT)

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> tuple[bool, str | None]:
        if serves(compute_capability):
            return True, None
        return False, "needs Hopper, or WARPKILN_PLUGIN=1"

    @classmethod
    def can_implement(cls, config: Any) -> tuple[bool, str | None]:
        inputs, weights = config.activation_quant_key.scale, config.weight_quant_key.scale
        blocks = (tuple(inputs.group_shape), tuple(weights.group_shape))
        if inputs.static or blocks != ((1, BLOCK), (BLOCK, BLOCK)):
            return False, "needs weights in blocks of 128 x 128, and dynamic activation scales"
        if config.weight_shape[1] % 16:
            return False, "has no tensor-core kernel unless K is a multiple of 16"
        return True, None

    def apply_weights(
        self, layer: Any, x: Tensor, bias: Tensor | None = None, **unused: Any
    ) -> Tensor:
        """In one call, where the base class quantises `x` first and adds the bias afterwards."""
        params = self._get_layer_params(layer)
        y = fp8_linear(x, params.weight, params.block_scale, bias, self.batch_invariant)
        return y.to(self.config.out_dtype)

    def apply_block_scaled_mm(self, A: Tensor, B: Tensor, As: Tensor, Bs: Tensor) -> Tensor:
        return fp8_gemm(
            A, B, As, Bs, out_dtype=self.config.out_dtype, batch_invariant=self.batch_invariant
        )
