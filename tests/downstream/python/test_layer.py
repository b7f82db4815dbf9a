"""warpkiln's Python package, as a Bazel dependency."""

import pytest
import torch

import warpkiln as wk


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_product_of_small_integers_is_exact(device):
    x, w = (torch.full((rows, 256), 3.5, device=device, dtype=torch.bfloat16) for rows in (4, 128))
    w8, w_scale = wk.quantize_fp8(w, block=(128, 128))
    assert wk.fp8_gemm(x, w8, None, w_scale).unique().tolist() == [3.5 * 3.5 * 256]


def test_the_extension_checks_arguments():
    x = torch.zeros(4, 256, dtype=torch.int8)
    with pytest.raises(TypeError, match="a has dtype int8"):
        wk.fp8_gemm(x, x, None, None)
