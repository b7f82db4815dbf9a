"""The matrix product for weights in a Microscaling format or in NVFP4."""

from typing import NamedTuple

import torch
from torch import Tensor

from warpkiln import _C, reference
from warpkiln.ops._dispatch import require_tensor
from warpkiln.ops._product import define_product, product_output
from warpkiln.reference._mx import format_of


class PackedMX(NamedTuple):
    """What `pack_mx` returns. Its fields are not part of the API."""

    data: Tensor
    scale: Tensor | None
    format: str | None


_mx_gemm = define_product(
    "mx_gemm",
    "Tensor a, Tensor b, Tensor? a_scale, Tensor? b_scale, str? a_format, str? b_format,"
    " Tensor? bias, Tensor? acc, Tensor? offsets, Tensor? counts, Tensor(a!) out, str? kernel,"
    " bool constant_weights=False, str? activation=None, bool batch_invariant=False,"
    " Tensor? b_global_scale=None",
    _C.mx_gemm,
    reference.mx_gemm,
)


def as_rows(b: Tensor) -> Tensor:
    """gpt-oss stores its experts as `(E, N, K/32, 16)`: a block is a dimension of its own."""
    return b.flatten(-2) if b.dim() == 4 and b.shape[-1] == 16 else b


def _aligned(tensor: Tensor) -> Tensor:
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0:
        return tensor
    return tensor.view(torch.uint8).clone(memory_format=torch.contiguous_format).view(tensor.dtype)


def pack_mx(b: Tensor, b_scale: Tensor | None, b_format: str | None = None) -> PackedMX:
    """Check weights once, and return an object to pass to `mx_gemm` as `b`, with `b_scale=None`.

    The kernels read the checkpoints' own layout, so nothing is reordered and the object shares
    memory with its arguments. Only strided or misaligned weights are copied, to a layout that the
    tensor-core kernels can read. The object is no file format: save the tensors themselves.
    NVFP4's `b_global_scale` is not part of it, and still goes to `mx_gemm`.
    """
    require_tensor("b", b)
    b = as_rows(b)
    _C.validate_mx_weights(b, b_scale, b_format)
    if b_format == "nvfp4" and b_scale is not None:
        b_scale = _aligned(b_scale)
    return PackedMX(_aligned(b), b_scale, format_of(b, b_format))


def mx_gemm(
    a: Tensor,
    b: Tensor | PackedMX,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    *,
    a_format: str | None = None,
    b_format: str | None = None,
    b_global_scale: Tensor | None = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    acc: Tensor | None = None,
    offsets: Tensor | None = None,
    counts: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    batch_invariant: bool = False,
    constant_weights: bool = False,
    kernel: str | None = None,
) -> Tensor:
    """Return `activation((a * a_scale) @ (b * b_scale).T + bias) + acc`.

    K is a multiple of 32, or of 16 for NVFP4 weights beside a 16-bit or NVFP4 `a`.

    Args:
        a: `(..., K)` in an MX format, in NVFP4 if `b` is, or in bfloat16 or float16, which is used
            as it is. e2m1 has two values a byte, so its last dimension is K/2.
        b: `(N, K)` in an MX format or NVFP4; `(E, N, K)` or gpt-oss's `(E, N, K/32, 16)` with
            `offsets` or `counts`; or what `pack_mx` returned.
        a_scale: `(..., K/32)` in uint8 or `float8_e8m0fnu`. None means 1.
        b_scale: `(N, K/32)` or `(E, N, K/32)`, likewise. An NVFP4 operand must have scales, one
            for each 16 values, in `float8_e4m3fn` or uint8.
        a_format: "e2m1", "e4m3", "e5m2" or "nvfp4". None follows the dtype, which never implies
            "nvfp4"; uint8 needs one.
        b_format: Likewise.
        b_global_scale: NVFP4's float32 factor: one value or `(N,)`, or for experts one value,
            `(E,)` or `(E, N)`. None means 1. For an NVFP4 `a`, multiply it by the factor of `a`.
        bias: `(N,)` or `(E, N)` in bfloat16, float16 or float32.
        activation: "silu" or "gelu_tanh", for `f(gate) * up` with the gate rows of `b` first;
            "gpt_oss", whose gate and up rows alternate; or "relu2". The first three halve the N
            of `acc` and of the result.
        acc: `(..., N)` in bfloat16, float16 or float32. It may be `out`.
        offsets: int32 `(E,)`, the row of `a` `(T, K)` at which each expert's group ends.
        counts: int32 `(E,)`, the rows that each expert uses of `a` `(E, max_m, K)`.
        out: `(..., N)`, to write into. Rows in no group stay untouched; without `out` they are 0.
        out_dtype: bfloat16, float16 or float32. The default is float16 for a float16 `a`, and
            bfloat16 otherwise.
        batch_invariant: Make a row's bits independent of the other rows of the call.
        constant_weights: Promise that no kernel that may still be running writes `b`.
        kernel: One of `kernels("mx_gemm")`, in place of the planner's choice.
    """
    require_tensor("a", a)
    if isinstance(b, PackedMX):
        if b_scale is not None:
            raise ValueError("b_scale is given, expected None because b is packed with its scales")
        if b_format not in (None, b.format):
            raise ValueError(f"b_format is {b_format!r}, expected None or b's own {b.format!r}")
        b, b_scale, b_format = b
    require_tensor("b", b)
    b = as_rows(b)
    out = product_output(
        a, b, out, out_dtype, activation, offsets is not None or counts is not None
    )
    options = (kernel, constant_weights, activation, batch_invariant, b_global_scale)
    _mx_gemm(a, b, a_scale, b_scale, a_format, b_format, bias, acc, offsets, counts, out, *options)
    return out
