"""vLLM's linear kernels for FP8 with scales by channel or tensor, and for NVFP4."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor
from vllm import envs
from vllm.model_executor.kernels import linear
from vllm.model_executor.kernels.linear.nvfp4.base import NvFp4LinearKernel, NvFp4LinearLayerConfig
from vllm.model_executor.layers.quantization import modelopt
from vllm.model_executor.layers.quantization.compressed_tensors.schemes import (
    compressed_tensors_w4a4_nvfp4,
)

from warpkiln.integrations import _servers
from warpkiln.integrations._servers import HALF_DTYPES, Needs
from warpkiln.integrations.vllm import _engine
from warpkiln.ops._fp8_gemm import fp8_gemm
from warpkiln.ops._mx_gemm import mx_gemm

_CHANNELS = "linear layers with FP8 by channel or tensor"


class WarpkilnFp8ScaledMMKernel(linear.FP8ScaledMMLinearKernel):  # type: ignore[misc]
    label = "FP8 linear layers"

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.promises = _engine.promises()

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> tuple[bool, str | None]:
        return _engine.takes("linear", _CHANNELS, lambda: part_needs("fp8_channel")), "is off"

    @classmethod
    def can_implement(cls, config: Any) -> tuple[bool, str | None]:
        needs = {
            "a K that is a multiple of 16": config.weight_shape[1] % 16 == 0,
            # vLLM would expand the weights for a kernel that it does not know.
            "batch invariance to be off": not envs.VLLM_BATCH_INVARIANT,
        }
        return _engine.takes("linear", _CHANNELS, lambda: needs), f"needs {', '.join(needs)}"

    def apply_weights(
        self, layer: Any, x: Tensor, bias: Tensor | None = None, **keywords: Any
    ) -> Tensor:
        """`keywords` are those of the products."""
        weight, scale, stored, limit = self._get_layer_params(layer)
        if limit is not None or x.dtype not in HALF_DTYPES:  # Only vLLM's quantiser takes these.
            codes, x_scale = self.quant_fp8(x.reshape(-1, x.shape[-1]), stored, limit)
            y = self.apply_scaled_mm(codes, weight, x.dtype, x_scale, scale, bias, **keywords)
            return y.view(*x.shape[:-1], y.shape[-1])
        return self.apply_scaled_mm(x, weight, x.dtype, stored, scale, bias, **keywords)

    def apply_scaled_mm(
        self,
        A: Tensor,
        B: Tensor,
        out_dtype: Any,
        As: Tensor | None,
        Bs: Tensor,
        bias: Tensor | None,
        **keywords: Any,
    ) -> Tensor:
        keywords |= {"bias": bias, "out_dtype": self.config.out_dtype or out_dtype, **self.promises}
        return fp8_gemm(A, B.T, As, Bs.reshape(-1, 1), **keywords)


class WarpkilnNvFp4Kernel(NvFp4LinearKernel):  # type: ignore[misc]
    label = "NVFP4 linear layers"

    def __init__(self) -> None:
        super().__init__(NvFp4LinearLayerConfig())
        self.promises = _engine.promises()

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> tuple[bool, str | None]:
        return True, None

    @classmethod
    def can_implement(cls, config: Any) -> tuple[bool, str | None]:
        return True, None

    def process_weights_after_loading(self, layer: Any) -> None:
        pass

    def apply_weights(
        self, layer: Any, x: Tensor, bias: Tensor | None = None, **keywords: Any
    ) -> Tensor:
        """`keywords` are those of the products."""
        keywords |= {"b_format": "nvfp4", "b_global_scale": layer.weight_global_scale}
        return mx_gemm(
            x, layer.weight, None, layer.weight_scale, bias=bias, **keywords, **self.promises
        )


def part_needs(part: str) -> Needs:
    """Our activations are finer than those that such checkpoints declare."""
    return {
        f"+{part} in WARPKILN_PLUGIN_PARTS": _servers.is_on("vllm", part),
        "VLLM_STRICT_QUANT_SCHEME to be off": not envs.VLLM_STRICT_QUANT_SCHEME,
    }


def our_kernel(layer: Any) -> WarpkilnFp8ScaledMMKernel | WarpkilnNvFp4Kernel | None:
    owner = getattr(layer, "scheme", None) or getattr(layer, "quant_method", None)
    kernel = getattr(owner, "fp8_linear", None) or getattr(owner, "kernel", None)
    return kernel if isinstance(kernel, WarpkilnFp8ScaledMMKernel | WarpkilnNvFp4Kernel) else None


def register() -> None:
    """For 16-bit activations, vLLM looks for an NVFP4 kernel only among its own."""
    for module in (modelopt, compressed_tensors_w4a4_nvfp4):
        module.init_nvfp4_linear_kernel = functools.partial(
            _choose_nvfp4, linear.init_nvfp4_linear_kernel
        )


def _choose_nvfp4(theirs: Callable[..., Any], use_a16: bool = False, **keywords: Any) -> Any:
    backend = linear._get_linear_backend(quantization="nvfp4_w4a16" if use_a16 else "nvfp4_w4a4")
    is_source = linear.LinearKernelOracle.maybe_skip_for_requantization_source()
    needs = {
        **part_needs("nvfp4"),
        "--linear-backend auto": backend == "auto",
        "weights that are not to be quantised again": not is_source,
    }
    is_ours = _engine.takes("linear", "NVFP4 linear layers", lambda: needs)
    return WarpkilnNvFp4Kernel() if is_ours else theirs(use_a16, **keywords)
