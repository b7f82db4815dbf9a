"""Which rows each expert of a grouped product takes."""

import torch
from torch import Tensor


def group_rows(
    a: Tensor,
    experts: int,
    offsets: Tensor | None,
    counts: Tensor | None,
    row_experts: Tensor | None = None,
    alignment: int = 1,
) -> list[tuple[int | slice | Tensor, ...]]:
    """For each expert, an index into `a` or into the result."""
    if row_experts is not None:
        return [(row_experts == expert,) for expert in range(experts)]
    if counts is not None:
        return [(expert, slice(max(count, 0))) for expert, count in enumerate(counts.tolist())]
    assert offsets is not None
    ends = _ends(a, offsets)
    starts = [end + -end % alignment for end in [0, *ends]]
    return [(slice(start, end),) for start, end in zip(starts, ends, strict=False)]


def padding_rows(
    a: Tensor, experts: int, offsets: Tensor | None, row_experts: Tensor | None, alignment: int
) -> Tensor:
    """A mask of the rows that become zero."""
    if row_experts is not None:
        return (row_experts < 0) | (row_experts >= experts)
    padding = a.new_zeros(a.shape[:-1], dtype=torch.bool)
    for end in _ends(a, offsets) if offsets is not None and alignment > 1 else []:
        padding[end : end + -end % alignment] = True
    return padding


def _ends(a: Tensor, offsets: Tensor) -> list[int]:
    return offsets.clamp(0, len(a)).cummax(0).values.tolist()


def of_expert(scale: Tensor | None, expert: int) -> Tensor | None:
    """An expert's part of its scales, of which there may be just one for all."""
    return scale if scale is None or scale.numel() == 1 else scale[expert]
