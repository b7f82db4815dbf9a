"""quantize_fp8 and dequantize_fp8."""

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.fp8 import E4M3
from tests.support.tensors import LAYOUTS, assert_same_bits, guarded, placed
from warpkiln import _C, reference

BLOCKS = [(1, 128), (128, 128)]
FLOATS = [torch.bfloat16, torch.float16, torch.float32]
on_each_device = pytest.mark.parametrize("device", DEVICES)
for_each_block = pytest.mark.parametrize("block", BLOCKS)


def spread(shape, dtype, device):
    torch.manual_seed(0)
    return (torch.randn(shape) * torch.randn(*shape[:-1], 1).mul(2).exp2()).to(device, dtype)


def assert_same_values(got, expected):
    """Equal bits, but any NaN is as good as another."""
    nan = expected.float().isnan()
    assert torch.equal(got.float().isnan().cpu(), nan)
    assert_same_bits(got.float().cpu()[~nan], expected.float()[~nan])


def assert_matches_reference(x, block, **options):
    expected = reference.quantize_fp8(x.cpu(), block, **options)
    for got, want in zip(wk.quantize_fp8(x, block, **options), expected, strict=True):
        assert got.dtype == want.dtype
        assert_same_values(got, want)


def decode(code):
    """e4m3, from its definition."""
    exponent, fraction = code >> 3 & 15, code & 7
    if (exponent, fraction) == (15, 7):
        return float("nan")
    magnitude = fraction * 2.0**-9 if exponent == 0 else (8 + fraction) * 2.0 ** (exponent - 10)
    return -magnitude if code >> 7 else magnitude


@on_each_device
def test_every_code_decodes(device):
    q = torch.arange(256, device=device).to(torch.uint8).view(E4M3).view(2, 128)
    got = wk.dequantize_fp8(q, torch.ones(2, 1, device=device), dtype=torch.float32)
    assert_same_values(got.flatten(), torch.tensor([decode(code) for code in range(256)]))


@on_each_device
def test_ties_round_to_even(device):
    middles = [(decode(code) + decode(code + 1)) / 2 for code in range(126)]
    q, scale = wk.quantize_fp8(torch.tensor([*middles, 448], device=device))
    assert scale.tolist() == [1]
    assert q.view(torch.uint8).tolist() == [code + code % 2 for code in range(126)] + [126]


@on_each_device
@for_each_block
def test_each_block_follows_the_definition(device, block):
    x = spread((2, 200, 300), torch.bfloat16, device)
    q, scale = (t.cpu() for t in wk.quantize_fp8(x, block))
    assert scale.shape == (2, -(-200 // block[0]), 3)
    for batch, i, j in torch.ones(scale.shape).nonzero().tolist():
        where = batch, slice(i * block[0], (i + 1) * block[0]), slice(j * 128, (j + 1) * 128)
        values = x[where].float().cpu()
        assert scale[batch, i, j] == values.abs().max() / torch.tensor(448.0)
        assert_same_bits(q[where], (values / scale[batch, i, j : j + 1]).to(E4M3))


@on_each_device
@pytest.mark.parametrize("block", [(1, None), (None, None)], ids=["row", "tensor"])
@pytest.mark.parametrize("layout", ["contiguous", "odd rows"])
@pytest.mark.parametrize("k", [1, 300, 20_008])  # The last is more than a block keeps in registers.
def test_one_scale_for_a_row_or_a_tensor(device, block, layout, k):
    x = spread((2, 3, k), torch.bfloat16, "cpu")
    x[1, 2, -1] = 1000
    amax = x.float().abs().amax(-1, keepdim=True) if block[0] else x.float().abs().amax()
    q, scale = wk.quantize_fp8(placed(x.to(device), layout), block)
    assert_same_bits(scale, amax / torch.full_like(amax, 448))
    assert_same_bits(q, (x.float() / scale.cpu().expand(x.shape)).to(E4M3))
    assert_same_bits(wk.dequantize_fp8(q, scale, block), (q.float() * scale).bfloat16())


@on_each_device
@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (5, 200)], ids=str)
def test_rows_and_tensors_of_nothing_but_zeros_get_the_scale_one(device, shape):
    x = torch.zeros(shape, device=device)
    assert wk.quantize_fp8(x, (1, None))[1].tolist() == [[1]] * shape[0]
    assert wk.quantize_fp8(x, (None, None))[1].tolist() == 1


@pytest.mark.gpu
@for_each_block
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("pow2", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (3, 576), (130, 100), (2, 3, 129, 264), (1203, 2056)])
def test_kernels_match_the_reference(block, dtype, pow2, shape):
    assert_matches_reference(spread(shape, dtype, "cuda"), block, pow2_scales=pow2)


@pytest.mark.gpu
def test_every_pair_of_bfloat16_significands():
    """The kernels divide by a corrected reciprocal; this covers each quotient that can round."""
    values = torch.arange(0x3600, 0x3F80, dtype=torch.int16).view(torch.bfloat16).view(-1, 64)
    amax = torch.arange(0x3F80, 0x4000, dtype=torch.int16).view(torch.bfloat16)
    x = torch.cat([values.expand(128, -1, -1), amax.view(-1, 1, 1).expand(-1, len(values), 64)], 2)
    assert_matches_reference(x.cuda(), (1, 128))


@pytest.mark.gpu
@pytest.mark.parametrize("pow2", [False, True])
def test_extreme_magnitudes(pow2):
    exponents = torch.arange(-150, 128).double().exp2()[:, None]
    x = (torch.rand(len(exponents), 128).double() * 2 - 1) * exponents
    assert_matches_reference(x.float().cuda(), (1, 128), pow2_scales=pow2)


@on_each_device
def test_pow2_scales_round_up(device):
    x = torch.tensor([[448.0], [449.0], [447.0], [224.0], [0.0]], device=device)
    assert wk.quantize_fp8(x, pow2_scales=True)[1].flatten().tolist() == [1, 2, 1, 0.5, 1]


@on_each_device
@for_each_block
def test_zero_block(device, block):
    q, scale = wk.quantize_fp8(torch.zeros(128, 256, device=device), block)
    assert not q.view(torch.uint8).any()
    assert (scale == 1).all()


@on_each_device
@for_each_block
@pytest.mark.parametrize("poison", [torch.nan, torch.inf, -torch.inf])
def test_nan_or_infinity_spoils_only_its_block(device, block, poison):
    x = spread((256, 384), torch.bfloat16, device)
    x[130, 200] = poison
    q, scale = wk.quantize_fp8(x, block)
    expected = torch.zeros_like(x, dtype=torch.bool)
    expected[130 if block[0] == 1 else slice(128, 256), 128:256] = True
    assert scale.isnan().nonzero().tolist() == [[130 // block[0], 1]]
    assert torch.equal(q.float().isnan(), expected)


@on_each_device
@for_each_block
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(136, 264), (2, 3, 130, 136)])
def test_any_layout(device, block, layout, shape):
    x = spread(shape, torch.bfloat16, device)
    q, scale = wk.quantize_fp8(x, block)
    for got, expected in zip(wk.quantize_fp8(placed(x, layout), block), (q, scale), strict=True):
        assert_same_bits(got, expected)
    assert_same_bits(
        wk.dequantize_fp8(placed(q, layout), placed(scale, layout), block),
        wk.dequantize_fp8(q, scale, block),
    )


@pytest.mark.gpu
@for_each_block
@pytest.mark.parametrize("layout", LAYOUTS)
def test_writes_only_its_outputs(block, layout):
    """C++ callers choose the outputs' strides."""
    x = spread((131, 200), torch.float16, "cuda")
    expected = [*wk.quantize_fp8(x, block)]
    expected.append(wk.dequantize_fp8(*expected, block))
    q, scale, out = outputs = [guarded(t.shape, t.dtype, "cuda", layout) for t in expected]
    _C.quantize_fp8(x, q.tensor, scale.tensor, block[0], False)
    _C.dequantize_fp8(q.tensor, scale.tensor, out.tensor, block[0])
    for output, want in zip(outputs, expected, strict=True):
        assert_same_bits(output.tensor, want)
        output.assert_bands_intact()


@on_each_device
@for_each_block
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale_dtype", [torch.float32, torch.bfloat16, torch.float8_e8m0fnu])
def test_dequantize(device, block, dtype, scale_dtype):
    q, scale = wk.quantize_fp8(spread((2, 200, 328), torch.float32, device), block)
    scale = scale.to(scale_dtype)
    rows, cols = torch.arange(200) // block[0], torch.arange(328) // 128
    expected = (q.float() * scale.float()[:, rows][:, :, cols]).to(dtype)
    assert_same_bits(wk.dequantize_fp8(q, scale, block, dtype=dtype), expected)


@on_each_device
def test_e8m0_ends(device):
    scale = torch.tensor([[0], [134], [255]], dtype=torch.uint8).view(torch.float8_e8m0fnu)
    q = torch.ones(3, 1).to(device, E4M3)
    got = wk.dequantize_fp8(q, scale.to(device), dtype=torch.float32)
    assert_same_values(got, torch.tensor([[2.0**-127], [2.0**7], [torch.nan]]))


@on_each_device
@for_each_block
@pytest.mark.parametrize("shape", [(0, 256), (4, 0), (0, 4, 256)])
def test_empty(device, block, shape):
    q, scale = wk.quantize_fp8(torch.empty(shape, device=device), block)
    assert scale.numel() == 0
    assert wk.dequantize_fp8(q, scale, block).shape == shape


@pytest.mark.gpu
@for_each_block
def test_huge(block):
    x = torch.zeros(524416, 4096, dtype=torch.bfloat16, device="cuda")
    x[-128:] = spread((128, 4096), x.dtype, "cuda")
    q, scale = wk.quantize_fp8(x, block)
    tail_q, tail_scale = wk.quantize_fp8(x[-128:].clone(), block)
    assert_same_bits(q[-128:], tail_q)
    assert_same_bits(scale[-len(tail_scale) :], tail_scale)
    assert not q[:128].view(torch.uint8).any()
    del x
    assert_same_bits(
        wk.dequantize_fp8(q, scale, block)[-128:], wk.dequantize_fp8(tail_q, tail_scale, block)
    )


@on_each_device
def test_bad_arguments(device):
    x = torch.ones(4, 256, device=device)
    q, scale = wk.quantize_fp8(x)
    for call, error, message in [
        (lambda: wk.quantize_fp8(x.double()), TypeError, "x has dtype float64, expected"),
        (lambda: wk.quantize_fp8(None), TypeError, "x is a NoneType"),
        (lambda: wk.quantize_fp8(x, (1, 64)), ValueError, r"block is \(1, 64\), expected"),
        (lambda: wk.quantize_fp8(x, 128), ValueError, "block is 128, expected"),
        (lambda: wk.quantize_fp8(x[0, 0]), ValueError, r"x has shape \(\)"),
        (lambda: wk.quantize_fp8(x[0], (128, 128)), ValueError, r"x has shape \(256,\), expected"),
        (lambda: wk.dequantize_fp8(x, scale), TypeError, "q has dtype float32"),
        (lambda: wk.dequantize_fp8(q, None), TypeError, "scale is a NoneType"),
        (lambda: wk.dequantize_fp8(q, scale, (128, 128)), ValueError, r"scale has shape \(4, 2\)"),
        (lambda: wk.dequantize_fp8(q, scale, dtype=torch.int8), TypeError, "dtype is torch.int8"),
    ]:
        with pytest.raises(error, match=message):
            call()
