"""What the index tensors of Mamba's ops say. Every index is bounded here."""

from itertools import accumulate, pairwise

from torch import Tensor


def spans(cu_seqlens: Tensor, tokens: int) -> list[slice]:
    """Each sequence's tokens. The offsets are clamped to rise, and to end within the tokens."""
    offsets = accumulate(cu_seqlens.long().clamp(0, tokens).tolist(), max)
    return [slice(first, end) for first, end in pairwise(offsets)]


def lookup(table: Tensor, sequence: int, column: int, limit: int, pad: int = -1) -> int | None:
    """An index, unless it is padding or out of range, or the table lacks the column."""
    row = table[sequence].reshape(-1).tolist()
    valid = column < len(row) and 0 <= row[column] < limit and row[column] != pad
    return row[column] if valid else None
