"""A quantised weight: its format, its codes and its scales.

Layers and loaders know formats only through this file. A new format is a `Format` in `FORMATS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from warpkiln.ops._dispatch import require_float_dtype
from warpkiln.ops._fp8_gemm import fp8_gemm, fp8_grouped_gemm
from warpkiln.ops._mx_gemm import mx_gemm
from warpkiln.ops._quantize_fp8 import BLOCK, dequantize_fp8, quantize_fp8
from warpkiln.ops._quantize_mx import dequantize_mx, quantize_mx
from warpkiln.ops._quantize_nvfp4 import dequantize_nvfp4, quantize_nvfp4
from warpkiln.reference._mx import BLOCK as MX_BLOCK
from warpkiln.reference._nvfp4 import BLOCK as NVFP4_BLOCK

E8M0 = torch.float8_e8m0fnu


class QuantizedWeight(NamedTuple):
    """`(N, K)` values, or `(E, N, K)` for experts. The scales have as many dimensions."""

    format: "Format"
    codes: Tensor
    scales: Tensor
    global_scale: Tensor | None = None  # NVFP4's: one value, or one for each expert or row.

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in self[1:] if isinstance(tensor, Tensor)]

    def linear(self, x: Tensor, bias: Tensor | None, **options: Any) -> Tensor:
        """`x @ weight.T + bias`, for an `x` that may be float32 too. The result has its dtype."""
        return self.format.linear(x, self, bias=bias, **options)

    def grouped(self, a: Tensor, **options: Any) -> Tensor:
        """Each group of a 16-bit `a` times its expert. `options` has `offsets` or `counts`."""
        return self.format.grouped(a, self, **options)

    def operands(self) -> tuple[Tensor, Tensor]:
        """The codes and the scales, as the ops take them."""
        return self.format.operands(self)

    def in_groups(self, count: int) -> "QuantizedWeight":
        """A matrix's rows as `count` experts. No block of scales may span two."""
        codes, scales = self.operands()
        scales = scales.expand(count, -1) if len(scales) == 1 else scales
        codes, scales = (tensor.unflatten(0, (count, -1)) for tensor in (codes, scales))
        factor = self.global_scale
        factor = factor.view(count, -1) if factor is not None and factor.dim() else factor
        return QuantizedWeight(self.format, codes, scales, factor)

    def dequantize(self, dtype: torch.dtype) -> Tensor:
        return self.format.dequantize(self, dtype)


@dataclass(frozen=True)
class Format(ABC):
    name: str  # As `moe` takes it.
    code_dtypes: tuple[torch.dtype, ...]  # Layers hold the first.
    values_per_byte: int = 1

    scale_dtypes: ClassVar[tuple[torch.dtype, ...]]  # Layers hold the first.
    k_multiple: ClassVar[int]
    dense_op: ClassVar[str]
    grouped_op: ClassVar[str]
    has_global_scale: ClassVar[bool] = False

    @abstractmethod
    def grids(self, n: int, k: int) -> list[tuple[int, int]]:
        """The shapes that the scales of `(n, k)` values may have. `quantize` gives the first."""

    @abstractmethod
    def convert_scales(self, scales: Tensor, dtype: torch.dtype) -> Tensor:
        """The same scales in another of `scale_dtypes`, which must be able to hold them."""

    @abstractmethod
    def quantize(self, values: Tensor, largest: float | None = None) -> QuantizedWeight:
        """A matrix that shares a global scale with others is told the `largest` of them all."""

    @abstractmethod
    def dequantize(self, weight: QuantizedWeight, dtype: torch.dtype) -> Tensor: ...

    @abstractmethod
    def linear(self, x: Tensor, weight: QuantizedWeight, **options: Any) -> Tensor: ...

    @abstractmethod
    def grouped(self, a: Tensor, weight: QuantizedWeight, **options: Any) -> Tensor: ...

    def operands(self, weight: QuantizedWeight) -> tuple[Tensor, Tensor]:
        return weight.codes, weight.scales


class _Fp8(Format):
    """e4m3 codes. A scale covers 128 x 128 of them, 1 x 128, a row, or the whole matrix."""

    scale_dtypes = (torch.float32, torch.bfloat16, torch.float16, E8M0)
    k_multiple = 1
    dense_op, grouped_op = "fp8_gemm", "fp8_grouped_gemm"

    def grids(self, n: int, k: int) -> list[tuple[int, int]]:
        return [(_blocks(n), _blocks(k)), (n, _blocks(k)), (n, 1), (1, 1)]

    def convert_scales(self, scales: Tensor, dtype: torch.dtype) -> Tensor:
        return scales.to(dtype)

    def quantize(self, values: Tensor, largest: float | None = None) -> QuantizedWeight:
        return QuantizedWeight(self, *quantize_fp8(values, (BLOCK, BLOCK)))

    def dequantize(self, weight: QuantizedWeight, dtype: torch.dtype) -> Tensor:
        codes, scales = self.operands(weight)
        if scales.shape[-1] == 1 and scales.shape[-2] in (1, codes.shape[-2]):
            return dequantize_fp8(
                codes, scales.expand(*codes.shape[:-1], 1), (1, None), dtype=dtype
            )
        rows = 1 if scales.shape[-2] == codes.shape[-2] else BLOCK
        return dequantize_fp8(codes, scales, (rows, BLOCK), dtype=dtype)

    def linear(self, x: Tensor, weight: QuantizedWeight, **options: Any) -> Tensor:
        codes, scales = self.operands(weight)
        if x.dtype != torch.float32:
            return fp8_gemm(x, codes, None, scales, **options)
        a, a_scale = quantize_fp8(x)
        return fp8_gemm(a, codes, a_scale, scales, out_dtype=x.dtype, **options)

    def grouped(self, a: Tensor, weight: QuantizedWeight, **options: Any) -> Tensor:
        codes, scales = self.operands(weight)
        return fp8_grouped_gemm(a, codes, None, scales, **options)

    def operands(self, weight: QuantizedWeight) -> tuple[Tensor, Tensor]:
        codes, scales = weight.codes, weight.scales
        if scales.dim() < codes.dim():  # For a row, or for the matrix.
            scales = scales.reshape(*codes.shape[:-2], -1, 1)
        return codes, scales


class _Mx(Format):
    """An OCP Microscaling format: an e8m0 scale for each 32 values along K."""

    scale_dtypes: ClassVar[tuple[torch.dtype, ...]] = (torch.uint8, E8M0)
    k_multiple = MX_BLOCK
    dense_op = grouped_op = "mx_gemm"

    def grids(self, n: int, k: int) -> list[tuple[int, int]]:
        return [] if k % self.k_multiple else [(n, k // self.k_multiple)]

    def convert_scales(self, scales: Tensor, dtype: torch.dtype) -> Tensor:
        return scales.view(dtype)

    def quantize(self, values: Tensor, largest: float | None = None) -> QuantizedWeight:
        return QuantizedWeight(self, *quantize_mx(values, self.name))

    def dequantize(self, weight: QuantizedWeight, dtype: torch.dtype) -> Tensor:
        return dequantize_mx(weight.codes, weight.scales, self.name, dtype=dtype)

    def linear(self, x: Tensor, weight: QuantizedWeight, **options: Any) -> Tensor:
        require_float_dtype("x.dtype", x.dtype)
        return self.grouped(narrow(x), weight, out_dtype=x.dtype, **options)

    def grouped(self, a: Tensor, weight: QuantizedWeight, **options: Any) -> Tensor:
        options |= {"b_format": self.name, "b_global_scale": weight.global_scale}
        return mx_gemm(a, weight.codes, None, weight.scales, **options)


class _Nvfp4(_Mx):
    """An e4m3 scale for each 16 values along K, and a float32 factor."""

    scale_dtypes = (torch.float8_e4m3fn,)
    k_multiple = NVFP4_BLOCK
    has_global_scale = True

    def quantize(self, values: Tensor, largest: float | None = None) -> QuantizedWeight:
        if largest is None:
            return QuantizedWeight(self, *quantize_nvfp4(values))
        padded = torch.nn.functional.pad(values, (0, 0, 0, 1))
        padded[-1] = largest
        codes, scales, global_scale = quantize_nvfp4(padded)
        return QuantizedWeight(self, codes[:-1], scales[:-1], global_scale)

    def dequantize(self, weight: QuantizedWeight, dtype: torch.dtype) -> Tensor:
        _, codes, scales, factor = weight
        assert factor is not None
        values = dequantize_nvfp4(codes, scales, None, dtype=torch.float32)
        return values.mul_(factor.reshape(*factor.shape, *[1] * (codes.dim() - factor.dim()))).to(
            dtype
        )


FP8 = _Fp8("fp8", (torch.float8_e4m3fn,))
MXFP4 = _Mx("e2m1", (torch.uint8, torch.float4_e2m1fn_x2, torch.int8), values_per_byte=2)
NVFP4 = _Nvfp4("nvfp4", MXFP4.code_dtypes, values_per_byte=2)
FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        MXFP4,
        _Mx("e4m3", (torch.float8_e4m3fn, torch.uint8)),
        _Mx("e5m2", (torch.float8_e5m2, torch.uint8)),
        NVFP4,
        FP8,
    )
}


def identify(codes: Tensor, scale_dtype: torch.dtype, grid: Sequence[int]) -> Format | None:
    """The format of `(..., N, bytes)` codes, given the last two dimensions of their scales."""
    for format in FORMATS.values():
        # Plain bytes could be either of the 8-bit formats.
        told = codes.is_floating_point() or format.values_per_byte > 1
        if told and codes.dtype in format.code_dtypes and scale_dtype in format.scale_dtypes:
            n, k = codes.shape[-2], codes.shape[-1] * format.values_per_byte
            if tuple(grid) in format.grids(n, k):
                return format
    return None


def as_grid(shape: Sequence[int]) -> tuple[int, ...]:
    """The shape of one matrix's scales in two dimensions, however a checkpoint writes it."""
    if len(shape) == 4 and shape[1] == shape[3] == 1:  # ModelOpt's blocks.
        return shape[0], shape[2]
    return (*shape, 1, 1)[: max(2, len(shape))]


def narrow(x: Tensor) -> Tensor:
    """The products take 16-bit activations."""
    return x.bfloat16() if x.dtype == torch.float32 else x


def _blocks(size: int) -> int:
    return -(-size // BLOCK)
