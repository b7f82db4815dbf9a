"""Which rows each expert of a grouped product takes."""

from torch import Tensor


def group_rows(
    a: Tensor, offsets: Tensor | None, counts: Tensor | None
) -> list[tuple[int | slice, ...]]:
    """For each expert, an index into `a` or into the result."""
    if counts is not None:
        return [(expert, slice(max(count, 0))) for expert, count in enumerate(counts.tolist())]
    assert offsets is not None
    ends = offsets.clamp(0, len(a)).cummax(0).values.tolist()
    return [(slice(start, end),) for start, end in zip([0, *ends], ends, strict=False)]


def of_expert(scale: Tensor | None, expert: int) -> Tensor | None:
    """An expert's part of its scales, of which there may be just one for all."""
    return scale if scale is None or scale.numel() == 1 else scale[expert]
