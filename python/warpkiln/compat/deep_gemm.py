"""In place of `deep_gemm`, as of sgl-deep-gemm 0.1.4.

An operand is a pair of e4m3 values and their scales. `compiled_dims`, `expected_m` and
`expected_m_for_psum_layout` only steer DeepGEMM's compiler and cannot change a result. Scales are
never rounded to powers of two, which is what `disable_ue8m0_cast` asks for.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from warpkiln.compat._options import require_option
from warpkiln.ops._dispatch import require_tensor
from warpkiln.ops._fp8_gemm import fp8_gemm, fp8_grouped_gemm
from warpkiln.ops._quantize_fp8 import BLOCK

__all__ = [
    "fp8_gemm_nt",
    "fp8_m_grouped_gemm_nt_masked",
    "get_mk_alignment_for_contiguous_layout",
    "get_mn_major_tma_aligned_tensor",
    "m_grouped_fp8_gemm_nt_contiguous",
    "m_grouped_fp8_gemm_nt_masked",
]

_ALIGNMENT = 128
_Operand = Sequence[Tensor]
_Recipe = Sequence[int] | None


def get_mk_alignment_for_contiguous_layout() -> int:
    """In the contiguous layout, each group starts at a multiple of this many rows."""
    return _ALIGNMENT


def get_mn_major_tma_aligned_tensor(sf: Tensor) -> Tensor:
    """`sf` with the strides that DeepGEMM prefers. The products here take any."""
    rows = sf.shape[-2]
    return pad(sf.mT, (0, -rows % 4)).contiguous().mT[..., :rows, :]


def fp8_gemm_nt(
    a: _Operand,
    b: _Operand,
    d: Tensor,
    c: Tensor | None = None,
    recipe: _Recipe = None,
    recipe_a: _Recipe = None,
    recipe_b: _Recipe = None,
    compiled_dims: str = "",
    disable_ue8m0_cast: bool = False,
) -> None:
    """`d = a @ b.T + c`. `c` may be `d`, and costs a float32 temporary and a second kernel."""
    operands = _operands(a, b, d, recipe, recipe_a, recipe_b)
    if c is None:
        fp8_gemm(*operands, out=d)
        return
    require_tensor("c", c)
    shape = (*operands[0].shape[:-1], *operands[1].shape[-2:-1])
    for name, tensor in (("d", d), ("c", c)):
        if tensor.shape != shape:
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}, expected {shape}")
    if c.dtype != d.dtype:
        raise TypeError(f"c has dtype {c.dtype}, expected that of d, {d.dtype}")
    torch.add(fp8_gemm(*operands, out_dtype=torch.float32), c, out=d)


def m_grouped_fp8_gemm_nt_contiguous(
    a: _Operand,
    b: _Operand,
    d: Tensor,
    grouped_layout: Tensor,
    recipe: _Recipe = None,
    recipe_a: _Recipe = None,
    recipe_b: _Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    use_psum_layout: bool = False,
    ensure_zero_padding: bool = True,
    expected_m_for_psum_layout: int | None = None,
) -> None:
    """Multiply each group of rows by its expert. Groups start at multiples of 128 rows.

    `grouped_layout` is each row's expert, in rising order, with -1 for padding, whose rows of `d`
    are unspecified. With `use_psum_layout` it is each group's end row, and `ensure_zero_padding`
    zeroes the rows of `d` from there to the next multiple of 128.
    """
    operands = _operands(a, b, d, recipe, recipe_a, recipe_b)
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
        ends = grouped_layout + -grouped_layout % _ALIGNMENT
    else:
        ends = _group_ends(grouped_layout, experts)
    fp8_grouped_gemm(*operands, offsets=ends, out=d)
    if use_psum_layout and ensure_zero_padding:
        row = torch.arange(rows, device=d.device)[:, None]
        d.masked_fill_(((row >= grouped_layout) & (row < ends)).any(1, keepdim=True), 0)


def m_grouped_fp8_gemm_nt_masked(
    a: _Operand,
    b: _Operand,
    d: Tensor,
    masked_m: Tensor,
    expected_m: int,
    recipe: _Recipe = None,
    recipe_a: _Recipe = None,
    recipe_b: _Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """For `a` of `(E, max_m, K)`, multiply the first `masked_m[e]` rows of each group."""
    require_tensor("masked_m", masked_m)
    fp8_grouped_gemm(*_operands(a, b, d, recipe, recipe_a, recipe_b), counts=masked_m, out=d)


fp8_m_grouped_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked


def _group_ends(row_experts: Tensor, experts: int) -> Tensor:
    """Our `offsets`, with no host synchronisation. The op raises an empty group's 0."""
    # Padding stays with the group before it, so that every group starts on a tile.
    padding = -len(row_experts) % _ALIGNMENT if len(row_experts) else _ALIGNMENT
    if padding:
        row_experts = pad(row_experts, (0, padding), value=-1)
    tiles = row_experts.reshape(-1, _ALIGNMENT)
    owners = tiles.amax(1)
    # Offsets cannot describe other layouts, and only the device can tell.
    torch._assert_async(
        ((tiles == owners.cummax(0).values[:, None]) | (tiles < 0)).all(),
        "grouped_layout: expected experts in rising order, each from a multiple of 128 rows",
    )
    numbers = torch.arange(max(tiles.numel() + 1, experts), dtype=torch.int32, device=tiles.device)
    tile_ends = numbers[_ALIGNMENT : tiles.numel() + 1 : _ALIGNMENT]
    return ((owners == numbers[:experts, None]) * tile_ends).amax(1)


def _operands(
    a: _Operand, b: _Operand, d: Tensor, recipe: _Recipe, recipe_a: _Recipe, recipe_b: _Recipe
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Our `a, b, a_scale, b_scale`."""
    require_tensor("d", d)
    (a_values, a_scale), (b_values, b_scale) = _operand("a", a), _operand("b", b)
    if recipe_a is not None or recipe_b is not None:
        if recipe is not None or recipe_a is None or recipe_b is None:
            raise ValueError("expected either recipe, or both recipe_a and recipe_b")
        require_option("recipe_a", tuple(recipe_a), (1, BLOCK))
        require_option("recipe_b", tuple(recipe_b), (1, BLOCK), (BLOCK, BLOCK))
        recipe = (1, *recipe_b)
    if recipe is not None:
        require_option("recipe", tuple(recipe), (1, 1, BLOCK), (1, BLOCK, BLOCK))
        rows = -(-b_values.shape[-2] // recipe[1])
        if b_scale.shape[-2] != rows:
            raise ValueError(
                f"b's scales have shape {tuple(b_scale.shape)}, expected {rows} rows by the recipe"
            )
    return a_values, b_values, a_scale, b_scale


def _operand(name: str, operand: _Operand) -> tuple[Tensor, Tensor]:
    if not isinstance(operand, tuple | list) or len(operand) != 2:
        raise TypeError(f"{name} is a {type(operand).__name__}, expected (values, scales)")
    values, scale = operand
    for i, tensor in enumerate(operand):
        require_tensor(f"{name}[{i}]", tensor)
        if tensor.dim() < 2:
            raise ValueError(f"{name}[{i}] has shape {tuple(tensor.shape)}, expected a matrix")
    require_option(f"{name}[0].dtype", values.dtype, torch.float8_e4m3fn)
    if scale.dtype == torch.int32:  # Blackwell's form: four e8m0 scales a word.
        blocks = -(-values.shape[-1] // BLOCK)
        require_option(f"{name}[1].shape[-1]", scale.shape[-1], -(-blocks // 4))
        scale = scale.new_empty(scale.shape).copy_(scale).view(torch.float8_e8m0fnu)[..., :blocks]
    return values, scale
