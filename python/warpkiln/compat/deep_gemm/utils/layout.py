"""In place of `deep_gemm.utils.layout`. Our products take scales with any strides."""

from torch import Tensor
from torch.nn.functional import pad

__all__ = [
    "get_k_alignment_for_contiguous_layout",
    "get_m_alignment_for_contiguous_layout",
    "get_mk_alignment_for_contiguous_layout",
    "get_mn_major_tma_aligned_tensor",
    "get_theoretical_mk_alignment_for_contiguous_layout",
    "get_tma_aligned_size",
    "set_mk_alignment_for_contiguous_layout",
]

_TMA_BYTES = 16
_alignment = _HOPPER_ALIGNMENT = 128


def get_mk_alignment_for_contiguous_layout() -> int:
    """In the contiguous layout, each group starts at a multiple of this many rows."""
    return _alignment


get_m_alignment_for_contiguous_layout = get_mk_alignment_for_contiguous_layout
get_k_alignment_for_contiguous_layout = get_mk_alignment_for_contiguous_layout


def set_mk_alignment_for_contiguous_layout(new_value: int) -> None:
    global _alignment
    if not isinstance(new_value, int) or new_value < 1:
        raise ValueError(f"new_value is {new_value!r}, expected a positive int")
    _alignment = new_value


def get_theoretical_mk_alignment_for_contiguous_layout(expected_m: int | None = None) -> int:
    """DeepGEMM's answer on Hopper, whatever `expected_m` is."""
    return _HOPPER_ALIGNMENT


def get_tma_aligned_size(mn: int, element_size: int) -> int:
    """`mn` elements, rounded up to a multiple of 16 bytes."""
    if element_size not in (1, 2, 4, 8, 16):
        raise ValueError(f"element_size is {element_size!r}, expected a divisor of {_TMA_BYTES}")
    return mn + -mn % (_TMA_BYTES // element_size)


def get_mn_major_tma_aligned_tensor(sf: Tensor) -> Tensor:
    """`sf` with the strides that DeepGEMM prefers."""
    rows = sf.shape[-2]
    padding = get_tma_aligned_size(rows, sf.itemsize) - rows
    return pad(sf.mT, (0, padding)).contiguous().mT[..., :rows, :]
