"""DeepGEMM's operands, which are pairs of values and scales, and the recipes that describe them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from warpkiln.compat._options import require_option
from warpkiln.compat.deep_gemm.utils.layout import get_mn_major_tma_aligned_tensor
from warpkiln.ops._dispatch import require_tensor
from warpkiln.ops._quantize_fp8 import BLOCK

Operand = Sequence[Tensor]
Recipe = Sequence[int] | None


def transform_sf_into_required_layout(
    sf: Tensor,
    mn: int,
    k: int,
    recipe: Sequence[int],
    num_groups: int | None = None,
    is_sfa: bool | None = None,
    disable_ue8m0_cast: bool = False,
) -> Tensor:
    """The scales of an `(mn, k)` operand, laid out as DeepGEMM does on Hopper."""
    require_tensor("sf", sf)
    if (len(recipe), is_sfa is None) not in ((2, True), (3, False)):
        raise ValueError(
            f"recipe is {recipe!r} and is_sfa is {is_sfa!r}, expected three sizes with is_sfa or"
            " two without"
        )
    rows, columns = recipe[1 if is_sfa is not None and not is_sfa else 0], recipe[-1]
    require_option("recipe's block", (rows, columns), (1, BLOCK), (BLOCK, BLOCK))
    require_option("sf.dtype", sf.dtype, torch.float32)
    shape = (*([] if num_groups is None else [num_groups]), -(-mn // rows), -(-k // columns))
    if sf.shape != shape:
        raise ValueError(f"sf has shape {tuple(sf.shape)}, expected {shape}")
    return get_mn_major_tma_aligned_tensor(sf) if rows == 1 else sf


def transposed(name: str, operand: Operand) -> Operand:
    return [tensor.mT for tensor in _pair(name, operand)]


def unpack(
    a: Operand, b: Operand, d: Tensor, recipe: Recipe, recipe_a: Recipe, recipe_b: Recipe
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


def _pair(name: str, operand: Operand) -> Operand:
    if not isinstance(operand, tuple | list) or len(operand) != 2:
        raise TypeError(f"{name} is a {type(operand).__name__}, expected (values, scales)")
    for i, tensor in enumerate(operand):
        require_tensor(f"{name}[{i}]", tensor)
        if tensor.dim() < 2:
            raise ValueError(f"{name}[{i}] has shape {tuple(tensor.shape)}, expected a matrix")
    return operand


def _operand(name: str, operand: Operand) -> tuple[Tensor, Tensor]:
    values, scale = _pair(name, operand)
    require_option(f"{name}[0].dtype", values.dtype, torch.float8_e4m3fn)
    if scale.dtype == torch.int32:  # Blackwell's form: four e8m0 scales a word.
        blocks = -(-values.shape[-1] // BLOCK)
        require_option(f"{name}[1].shape[-1]", scale.shape[-1], -(-blocks // 4))
        scale = scale.new_empty(scale.shape).copy_(scale).view(torch.float8_e8m0fnu)[..., :blocks]
    return values, scale
