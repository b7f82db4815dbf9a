"""quantize_nvfp4 and dequantize_nvfp4, against numpy with ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.mx import FLOATS, every_nvfp4_weight, pack_nibbles
from tests.support.tensors import LAYOUTS, assert_same_bits, placed

on_each_device = pytest.mark.parametrize("device", DEVICES)


def by_ml_dtypes(x):
    """The bytes of the codes and of the scales, and the global scale, for finite values."""
    blocks = x.float().cpu().numpy().reshape(*x.shape[:-1], -1, 16)
    factor = np.abs(blocks).max() / np.float32(6 * 448)
    ideal = np.abs(blocks).max(-1, keepdims=True) / (np.float32(6) * factor)
    scale = np.where(ideal == 0, 1, ideal).clip(2**-9, 448).astype(ml_dtypes.float8_e4m3fn)
    quotients = blocks / (scale.astype(np.float32) * factor) + np.float32(0)
    codes = quotients.clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8).reshape(x.shape)
    scale = torch.tensor(scale[..., 0].view(np.uint8))
    return pack_nibbles(torch.tensor(codes)), scale, torch.tensor(factor)


def assert_matches_ml_dtypes(x):
    data, scale, factor = wk.quantize_nvfp4(x)
    for got, want in zip((data, scale.view(torch.uint8), factor), by_ml_dtypes(x), strict=True):
        assert_same_bits(got, want)


@on_each_device
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_of_very_different_sizes(device, dtype, layout):
    torch.manual_seed(0)
    x = torch.randn(3, 23, 208) * torch.empty(3, 23, 1).uniform_(-20, 8).exp2()
    x[0, 0], x[1, 1, 32:48] = 0, -0.0
    assert_matches_ml_dtypes(placed(x.to(device, dtype), layout))


@on_each_device
def test_every_tie_and_its_neighbours(device):
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])
    values = torch.cat([ties, ties.nextafter(ties * 0), ties.nextafter(ties * 2)])
    x = torch.zeros(43, 16)
    x[:, 0], x[1:, 5], x[0, 0] = 6, torch.cat([values, -values]), 6 * 448  # Their scales are 1.
    assert_matches_ml_dtypes(x.to(device))


@on_each_device
def test_a_block_too_small_for_float32_to_scale_is_zeros(device):
    assert_matches_ml_dtypes(torch.tensor([[2.0**120], [2.0**-120]], device=device).expand(-1, 16))


@on_each_device
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_code_decodes_under_every_scale(device, dtype):
    data, scale, values = every_nvfp4_weight(32, device)
    factor = torch.tensor(0.3, device=device)
    got = wk.dequantize_nvfp4(data, scale, factor, dtype=dtype).sum(-1)
    torch.testing.assert_close(got, (values * factor).to(dtype), rtol=0, atol=0, equal_nan=True)


@on_each_device
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_poison_stays_in_its_block(device, poison):
    x = torch.linspace(-3, 3, 64, device=device).view(2, 32)
    clean = wk.dequantize_nvfp4(*wk.quantize_nvfp4(x))
    x[0, 20] = poison
    clean[0, 16:] = torch.nan
    got = wk.dequantize_nvfp4(*wk.quantize_nvfp4(x))
    torch.testing.assert_close(got, clean, rtol=0, atol=0, equal_nan=True)


@on_each_device
@pytest.mark.parametrize("shape", [(0, 32), (3, 0), (2, 16)], ids=str)
def test_nothing_but_zeros(device, shape):
    x = torch.zeros(shape, device=device)
    quantized = wk.quantize_nvfp4(x)
    assert quantized[2].shape == () and quantized[2] == 1
    assert_same_bits(wk.dequantize_nvfp4(*quantized, dtype=x.dtype), x)


@on_each_device
def test_bad_arguments(device):
    x = torch.ones(4, 64, device=device)
    data, scale, factor = wk.quantize_nvfp4(x)
    for function, arguments, error, message in [
        (wk.quantize_nvfp4, [x[:, :24]], ValueError, "K a multiple of 16"),
        (wk.quantize_nvfp4, [x.double()], TypeError, "x has dtype float64"),
        (wk.dequantize_nvfp4, [data, None, factor], TypeError, "scale is a NoneType"),
        (wk.dequantize_nvfp4, [data, scale[:, :2], factor], ValueError, r"K / 16\) = \(4, 4\)"),
        (wk.dequantize_nvfp4, [data, scale, x[:, 0]], ValueError, "expected one value"),
        (wk.dequantize_nvfp4, [data, scale, factor.half()], TypeError, "global_scale has dtype"),
        (wk.dequantize_nvfp4, [data, scale, 1.0], TypeError, "global_scale is a float"),
    ]:
        with pytest.raises(error, match=message):
            function(*arguments)
