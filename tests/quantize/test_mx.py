"""quantize_mx and dequantize_mx, against ml_dtypes and gfloat."""

import ml_dtypes
import numpy as np
import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.mx import FLOATS, FORMATS, pack_nibbles
from tests.support.tensors import LAYOUTS, assert_same_bits, guarded, placed

ELEMENTS = {
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
on_each_device = pytest.mark.parametrize("device", DEVICES)
for_each_format = pytest.mark.parametrize("format", FORMATS)


def stored(codes, format):
    codes = torch.from_numpy(np.ascontiguousarray(codes, np.uint8))
    return pack_nibbles(codes) if format == "e2m1" else codes


def every_value(format):
    codes = np.arange(16 if format == "e2m1" else 256, dtype=np.uint8)
    return codes, codes.view(ELEMENTS[format]).astype(np.float64)


def by_ml_dtypes(x, format):
    """(codes, scales) of finite values."""
    largest = float(ml_dtypes.finfo(ELEMENTS[format]).max)
    blocks = x.double().numpy().reshape(*x.shape[:-1], -1, 32)
    amax = np.abs(blocks).max(-1, keepdims=True)
    exponent = np.where(amax > 0, np.frexp(amax)[1] - np.frexp(largest)[1], -127).clip(-127, 127)
    # ml_dtypes turns an overflow into NaN.
    codes = np.ldexp(blocks, -exponent).clip(-largest, largest).astype(ELEMENTS[format])
    scales = np.ldexp(1.0, exponent[..., 0]).astype(ml_dtypes.float8_e8m0fnu)
    return stored(codes.view(np.uint8).reshape(x.shape), format), torch.tensor(
        scales.view(np.uint8)
    )


def assert_matches_ml_dtypes(x, format):
    for got, want in zip(wk.quantize_mx(x, format), by_ml_dtypes(x.cpu(), format), strict=True):
        assert_same_bits(got.view(torch.uint8), want)


def spread(*shape, binades=12):
    torch.manual_seed(0)
    return torch.randn(shape) * torch.empty(*shape[:-1], 1).uniform_(-binades, binades).exp2()


@on_each_device
@for_each_format
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_code_decodes_under_every_scale(device, format, dtype):
    codes, values = (np.resize(array, 256) for array in every_value(format))
    scales = np.arange(256, dtype=np.uint8)[:, None]
    exact = values * scales.view(ml_dtypes.float8_e8m0fnu).astype(np.float64)
    data = stored(np.tile(codes, (256, 1)), format).to(device)
    scale = torch.from_numpy(scales).to(device).expand(-1, 8)

    got, expected = wk.dequantize_mx(data, scale, format, dtype=dtype).cpu(), torch.tensor(exact)
    assert torch.equal(got.isnan(), expected.isnan())
    assert_same_bits(got[~got.isnan()], expected[~got.isnan()].to(dtype))


@on_each_device
@for_each_format
def test_every_value_and_tie_encodes(device, format):
    values = np.unique(every_value(format)[1])
    values = values[np.isfinite(values)]
    ties = np.float32((values[1:] + values[:-1]) / 2)
    beyond = np.float32(np.nextafter(np.float32(2 ** np.frexp(values[-1])[1]), 0))
    cases = [values, ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf), [-0.0, beyond]]
    x = torch.zeros(sum(map(len, cases)), 32)
    x[:, 0], x[:, 21] = values[-1], torch.tensor(np.concatenate(cases))
    assert (wk.quantize_mx(x, format)[1] == 127).all()
    for power in (1, 2.0**-100, 2.0**100):
        assert_matches_ml_dtypes((x * power).to(device), format)


@on_each_device
@for_each_format
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_every_finite_16_bit_input(device, format, dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype).nan_to_num(0, 0, 0)
    shuffled = x[torch.randperm(len(x), generator=torch.Generator().manual_seed(0))]
    x = torch.stack([x, x.view(-1, 32, 32).mT.flatten(), shuffled])
    assert_matches_ml_dtypes(x.to(device), format)


@on_each_device
@for_each_format
def test_float32_from_subnormal_to_huge(device, format):
    x = spread(600, 96, binades=124)
    x[:50] *= 2.0**-20 / x[:50].abs().max(1, keepdim=True).values
    x[:50] *= torch.arange(-100, -150, -1).exp2()[:, None]
    assert_matches_ml_dtypes(x.to(device), format)


@for_each_format
def test_agrees_with_gfloat(format):
    gfloat = pytest.importorskip("gfloat")  # The GPU bundle does not ask for it.
    formats = pytest.importorskip("gfloat.formats")
    info = getattr(formats, f"format_info_mxfp{4 if format == 'e2m1' else 8}_{format}")
    x = spread(100, 32)
    x[0] = 0
    expected = [
        gfloat.quantize_block(info, row, gfloat.compute_scale_amax) for row in x.double().numpy()
    ]
    got = wk.dequantize_mx(*wk.quantize_mx(x, format), format, dtype=torch.float32)
    assert torch.equal(got, torch.tensor(np.stack(expected)))


@on_each_device
@for_each_format
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_a_non_finite_value_spoils_only_its_block(device, format, bad):
    x = spread(3, 96).to(device)
    clean = wk.dequantize_mx(*wk.quantize_mx(x, format), format)
    x[1, 63] = bad
    data, scale = wk.quantize_mx(x, format)
    assert (scale == 255).nonzero().tolist() == [[1, 1]]
    assert not data.view(torch.uint8).view(3, 3, -1)[1, 1].any()
    clean[1, 32:64] = torch.nan
    got = wk.dequantize_mx(data, scale, format)
    torch.testing.assert_close(got, clean, rtol=0, atol=0, equal_nan=True)


@on_each_device
@for_each_format
def test_zero_block(device, format):
    data, scale = wk.quantize_mx(torch.zeros(32, device=device), format)
    assert scale.tolist() == [0]
    assert wk.dequantize_mx(data, scale, format).tolist() == [0] * 32


@on_each_device
@for_each_format
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device, format, layout):
    x = spread(3, 5, 96).to(device, torch.bfloat16)
    data, scale = wk.quantize_mx(x, format)
    outs = [guarded(t.shape, t.dtype, device, layout) for t in (data, scale, x)]
    new_data, new_scale, new_x = (out.tensor for out in outs)
    torch.ops.warpkiln.quantize_mx(placed(x, layout), new_data, new_scale, format)
    torch.ops.warpkiln.dequantize_mx(new_data, new_scale, new_x, format)
    for out, want in zip(outs, (data, scale, wk.dequantize_mx(data, scale, format)), strict=True):
        assert_same_bits(out.tensor, want)
        out.assert_bands_intact()


@on_each_device
@for_each_format
@pytest.mark.parametrize("shape", [(0, 32), (3, 0), (2, 0, 64)])
def test_empty(device, format, shape):
    data, scale = wk.quantize_mx(torch.zeros(shape, device=device), format)
    assert scale.shape == (*shape[:-1], shape[-1] // 32)
    assert wk.dequantize_mx(data, scale, format).shape == shape


@on_each_device
def test_no_scale_means_one(device):
    data = torch.tensor([0x72] * 16, dtype=torch.uint8, device=device).view(torch.float4_e2m1fn_x2)
    assert wk.dequantize_mx(data, None, "e2m1").tolist() == [1, 6] * 16


BYTES = torch.zeros(2, 32, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("function", "args", "error", "message"),
    [
        (wk.quantize_mx, (torch.ones(2, 40), "e4m3"), ValueError, "x has .* K a multiple of 32"),
        (wk.quantize_mx, (torch.ones(()), "e4m3"), ValueError, r"x has shape \(\)"),
        (wk.quantize_mx, (torch.ones(32).double(), "e4m3"), TypeError, "x has dtype float64"),
        (wk.quantize_mx, (torch.ones(32), "fp4"), ValueError, "format is 'fp4', expected 'e2m1'"),
        (wk.quantize_mx, ([1.0], "e2m1"), TypeError, "x is a list"),
        (wk.dequantize_mx, (BYTES, None, None), ValueError, "format is None, expected"),
        (wk.dequantize_mx, (BYTES, BYTES[:, :1], "e2m1"), ValueError, r"scale has .* \(2, 2\)"),
        (wk.dequantize_mx, (BYTES, torch.ones(2, 1), "e4m3"), TypeError, "scale has dtype float32"),
        (wk.dequantize_mx, (BYTES[:, :8], None, "e2m1"), ValueError, "K = 16 in e2m1, expected"),
        (
            wk.dequantize_mx,
            (BYTES.view(torch.float8_e5m2), None, "e4m3"),
            TypeError,
            "data has dtype float8_e5m2, expected uint8 or float8_e4m3fn because format is 'e4m3'",
        ),
    ],
)
def test_bad_argument(function, args, error, message):
    with pytest.raises(error, match=message):
        function(*args)
