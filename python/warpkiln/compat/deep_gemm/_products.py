"""DeepGEMM's FP8 products. The letters `n` and `t` say which operands are transposed."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpkiln.compat.deep_gemm._operands import Operand, Recipe, transposed, unpack
from warpkiln.compat.deep_gemm.utils.layout import get_mk_alignment_for_contiguous_layout
from warpkiln.ops._dispatch import require_tensor
from warpkiln.ops._fp8_gemm import fp8_gemm, fp8_grouped_gemm

__all__ = [
    "fp8_fp4_gemm_nn",
    "fp8_fp4_gemm_nt",
    "fp8_fp4_gemm_tn",
    "fp8_fp4_gemm_tt",
    "fp8_gemm_nn",
    "fp8_gemm_nt",
    "fp8_gemm_tn",
    "fp8_gemm_tt",
    "fp8_m_grouped_gemm_nt_masked",
    "m_grouped_fp8_fp4_gemm_nn_contiguous",
    "m_grouped_fp8_fp4_gemm_nt_contiguous",
    "m_grouped_fp8_fp4_gemm_nt_masked",
    "m_grouped_fp8_gemm_nn_contiguous",
    "m_grouped_fp8_gemm_nt_contiguous",
    "m_grouped_fp8_gemm_nt_masked",
]


def fp8_gemm_nt(
    a: Operand,
    b: Operand,
    d: Tensor,
    c: Tensor | None = None,
    recipe: Recipe = None,
    recipe_a: Recipe = None,
    recipe_b: Recipe = None,
    compiled_dims: str = "",
    disable_ue8m0_cast: bool = False,
) -> None:
    """`d = a @ b.T + c`. `c` may be `d`."""
    operands = unpack(a, b, d, recipe, recipe_a, recipe_b)
    if c is not None:
        require_tensor("c", c)
        if c.shape != d.shape:
            raise ValueError(f"c has shape {tuple(c.shape)}, expected that of d, {tuple(d.shape)}")
        if c.dtype != d.dtype:
            raise TypeError(f"c has dtype {c.dtype}, expected that of d, {d.dtype}")
    fp8_gemm(*operands, acc=c, out=d)


def m_grouped_fp8_gemm_nt_contiguous(
    a: Operand,
    b: Operand,
    d: Tensor,
    grouped_layout: Tensor,
    recipe: Recipe = None,
    recipe_a: Recipe = None,
    recipe_b: Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    use_psum_layout: bool = False,
    ensure_zero_padding: bool = True,
    expected_m_for_psum_layout: int | None = None,
) -> None:
    """Multiply each group of rows by its expert.

    `grouped_layout` is each row's expert, in any order, with -1 for padding, whose rows of `d`
    become zero. With `use_psum_layout` it is each group's end row, the next group starts at the
    next multiple of the alignment, and the rows of `d` in between always become zero.
    """
    operands = unpack(a, b, d, recipe, recipe_a, recipe_b)
    rows, experts = len(operands[0]), len(operands[1])
    require_tensor("grouped_layout", grouped_layout)
    if grouped_layout.dtype != torch.int32:
        raise TypeError(f"grouped_layout has dtype {grouped_layout.dtype}, expected torch.int32")
    shape = (experts if use_psum_layout else rows,)
    if grouped_layout.shape != shape or grouped_layout.device != d.device:
        raise ValueError(
            f"grouped_layout has shape {tuple(grouped_layout.shape)} on {grouped_layout.device},"
            f" expected {shape} on {d.device}"
        )
    if use_psum_layout:
        alignment = get_mk_alignment_for_contiguous_layout()
        fp8_grouped_gemm(*operands, offsets=grouped_layout, alignment=alignment, out=d)
    else:
        fp8_grouped_gemm(*operands, row_experts=grouped_layout, out=d)


def m_grouped_fp8_gemm_nt_masked(
    a: Operand,
    b: Operand,
    d: Tensor,
    masked_m: Tensor,
    expected_m: int,
    recipe: Recipe = None,
    recipe_a: Recipe = None,
    recipe_b: Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """For `a` of `(E, max_m, K)`, multiply the first `masked_m[e]` rows of each group."""
    require_tensor("masked_m", masked_m)
    fp8_grouped_gemm(*unpack(a, b, d, recipe, recipe_a, recipe_b), counts=masked_m, out=d)


def _with_layout(product: Callable[..., None], layout: str) -> Callable[..., None]:
    """An `nt` product for operands in another layout."""

    @functools.wraps(product)
    def call(a: Operand, b: Operand, *args: Any, **keywords: Any) -> None:
        a = transposed("a", a) if layout[0] == "t" else a
        b = transposed("b", b) if layout[1] == "n" else b
        product(a, b, *args, **keywords)

    return call


# On Hopper, DeepGEMM's names with `fp4` take only FP8 as well.
fp8_fp4_gemm_nt = fp8_gemm_nt
fp8_fp4_gemm_nn = fp8_gemm_nn = _with_layout(fp8_gemm_nt, "nn")
fp8_fp4_gemm_tn = fp8_gemm_tn = _with_layout(fp8_gemm_nt, "tn")
fp8_fp4_gemm_tt = fp8_gemm_tt = _with_layout(fp8_gemm_nt, "tt")
m_grouped_fp8_fp4_gemm_nt_contiguous = m_grouped_fp8_gemm_nt_contiguous
m_grouped_fp8_gemm_nn_contiguous = _with_layout(m_grouped_fp8_gemm_nt_contiguous, "nn")
m_grouped_fp8_fp4_gemm_nn_contiguous = m_grouped_fp8_gemm_nn_contiguous
m_grouped_fp8_fp4_gemm_nt_masked = fp8_m_grouped_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked
