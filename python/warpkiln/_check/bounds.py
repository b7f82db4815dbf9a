"""The documented error bounds, and comparisons element by element."""

import torch
from torch import Tensor

# A product's error before its last rounding, as a share of the sum of its terms' magnitudes.
# The worst cases hold for any input. docs/fp8.md and docs/gemm.md derive them.
FP8_WORST_CASE = 2**-6
FP8_RANDOM_DATA = 2**-9
FLOAT32_RANDOM_DATA = 2**-18


def float32_worst_case(k: int) -> float:
    return (k + 16) * 2**-22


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
