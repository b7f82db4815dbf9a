"""Tensors in awkward places, and comparisons element by element."""

import torch

from warpkiln._check.bounds import assert_within as assert_within

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_BAND = 512  # Elements.


def bits(tensor):
    return tensor.view(_INTEGERS[tensor.element_size()])


def assert_same_bits(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    wrong = bits(got) != bits(expected.to(got.device))
    assert not wrong.any(), f"{wrong.sum()} elements differ, first {wrong.nonzero()[0].tolist()}"


class Guarded:
    """A strided tensor in a buffer whose other bytes are all ones, a NaN in every float type."""

    def __init__(self, shape, dtype, device, strides=None, offset=0):
        strides = strides or torch.empty(shape, device="meta").stride()
        span = 1 + sum(max(size - 1, 0) * step for size, step in zip(shape, strides, strict=True))
        size = (span + offset + 2 * _BAND) * dtype.itemsize
        self._buffer = torch.full((size,), 255, dtype=torch.uint8, device=device).view(dtype)
        self._place = (tuple(shape), tuple(strides), _BAND + offset)
        self.tensor = self._buffer.as_strided(*self._place)

    def assert_bands_intact(self):
        buffer = bits(self._buffer).clone()
        buffer.as_strided(*self._place).copy_(buffer[0].clone())
        assert (buffer.view(torch.uint8) == 255).all(), "memory outside the tensor was written"

    def assert_untouched(self):
        assert (self._buffer.view(torch.uint8) == 255).all(), "memory was written"


def layout_of(name, shape):
    """(strides, offset) of a named layout."""
    pad, reverse, step, offset = {
        "contiguous": (0, False, 1, 0),
        "padded": (16 + -shape[-1] % 16, False, 1, 0),  # Aligned rows, and gaps in each dimension.
        "odd rows": (3, False, 1, 0),
        "misaligned": (0, False, 1, 1),
        "transposed": (0, True, 1, 0),
        "every other": (0, False, 2, 0),
    }[name]
    strides = [0] * len(shape)
    for dim in range(len(shape)) if reverse else reversed(range(len(shape))):
        strides[dim] = step
        step *= max(shape[dim], 1) + pad
    return strides, offset


LAYOUTS = ["contiguous", "padded", "odd rows", "misaligned", "transposed", "every other"]


def guarded(shape, dtype, device, layout="contiguous"):
    return Guarded(shape, dtype, device, *layout_of(layout, shape))


def placed(tensor, layout="contiguous"):
    """A copy among NaNs, so that a read outside it shows in the result."""
    if tensor is None:
        return None
    copy = guarded(tensor.shape, tensor.dtype, tensor.device, layout).tensor
    bits(copy).copy_(bits(tensor))
    return copy
