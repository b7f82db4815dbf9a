"""The documented error bounds, and comparisons element by element."""

import torch
from torch import Tensor

# A product's error before its last rounding, as a share of the sum of its terms' magnitudes.
# The worst cases hold for any input. docs/fp8.md and docs/gemm.md derive them.
FP8_WORST_CASE = 2**-6
FP8_RANDOM_DATA = 2**-9
FLOAT32_RANDOM_DATA = 2**-18
# For two MX operands on AMD's block-scaled matrix units. docs/amd.md derives these.
SCALED_RANDOM_DATA = {"gfx950": 2**-13, "gfx1250": 2**-11}

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def float32_worst_case(k: int) -> float:
    return (k + 16) * 2**-22


def fp8_whole_sum_worst_case(k: int) -> float:
    """For kernels that keep all of a sum in the FP8 tensor cores."""
    return 34 * -(-k // 32) * 2**-13


def assert_within(got: Tensor, exact: Tensor, bound: Tensor) -> None:
    """Each element is within `bound` of `exact`, and NaN exactly where that is."""
    if got.shape != exact.shape:
        raise AssertionError(f"the shape is {tuple(got.shape)}, expected {tuple(exact.shape)}")
    error = (got.double() - exact).abs()
    wrong = ~((error <= bound) | (got.isnan() & exact.isnan()))
    if wrong.any():
        at = tuple(wrong.nonzero()[0].tolist())
        raise AssertionError(
            f"{wrong.sum()} of {wrong.numel()} elements are wrong; at {at} got {got[at].item()},"
            f" expected {exact[at].item()} within {bound.expand_as(exact)[at].item()}"
        )


def after_rounding(exact: Tensor, error: Tensor, dtype: torch.dtype) -> Tensor:
    """What an error of `error` can grow to when the value is rounded to `dtype`."""
    info = torch.finfo(dtype)
    return error + info.eps / 2 * (exact.abs() + error + info.smallest_normal)


def assert_rounded(got: Tensor, exact: Tensor, error: Tensor) -> None:
    """Each element is within `error` of `exact`, but for one rounding to its dtype."""
    assert_within(got, exact, after_rounding(exact, error, got.dtype))


def nan_unless_finite(tensor: Tensor) -> Tensor:
    """The manual leaves open which of NaN and infinity a poisoned result is."""
    return tensor.nan_to_num(torch.nan, torch.nan, torch.nan)


def assert_result(got: Tensor, exact: Tensor, error: Tensor) -> None:
    """As `assert_rounded`, for a result that may be poisoned or may overflow its dtype."""
    exact = nan_unless_finite(exact)
    overflows = got.isinf() & (exact.abs() + error > torch.finfo(got.dtype).max)
    assert_rounded(nan_unless_finite(got), exact.masked_fill(overflows, torch.nan), error)


def bits(tensor: Tensor) -> Tensor:
    return tensor.view(_INTEGERS[tensor.itemsize])


def assert_identical(got: Tensor, expected: Tensor) -> None:
    """The same bits, except that one NaN is as good as another."""
    if got.dtype != expected.dtype:
        raise AssertionError(f"the dtype is {got.dtype}, expected {expected.dtype}")
    both_nan = got.float().isnan() & expected.float().isnan()
    got, expected = (bits(tensor).masked_fill(both_nan, 0) for tensor in (got, expected))
    assert_within(got, expected.double(), got.new_zeros(()))
