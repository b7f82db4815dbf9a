"""What NVFP4 adds to the arguments of mx_gemm. test_variants.py has its kernels."""

from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.mx import MxGemm
from tests.support.tensors import assert_same_bits, placed

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.mark.parametrize(
    ("experts", "shape"),
    [((), ()), ((), (1,)), ((), (5,)), ((5,), ()), ((5,), (5,)), ((5,), (5, 5))],
)
def test_each_shape_of_global_scale(device, experts, shape):
    """There are as many experts as rows, so only the rank can tell what a scale is for."""
    torch.manual_seed(0)
    a = torch.randint(-3, 4, (*experts, 3, 48), device=device).bfloat16()
    data, scale, _ = wk.quantize_nvfp4(torch.rand(*experts, 5, 48, device=device) + 1)
    factor = torch.randint(-8, 8, shape, device=device).exp2()
    groups = {"counts": torch.full(experts, 3, device=device).int()} if experts else {}
    problem = MxGemm(a, data, None, scale, b_format="nvfp4", b_global_scale=factor, **groups)
    weights = wk.dequantize_nvfp4(data, scale, None).double()
    weights *= factor.reshape(*shape, *[1] * (weights.dim() - len(shape)))
    assert torch.equal(problem.run(out_dtype=torch.float32).double(), a.double() @ weights.mT)


def test_packed_weights_give_the_same_bits(device):
    problem = MxGemm.random(4, 72, 96, device, b="nvfp4")
    packed = wk.pack_mx(placed(problem.b, "odd rows"), placed(problem.b_scale, "odd rows"), "nvfp4")
    assert packed.scale.is_contiguous()
    assert_same_bits(replace(problem, b=packed, b_scale=None, b_format=None).run(), problem.run())


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("b_scale", lambda t: None, ValueError, "b_scale is None, expected the scales of b"),
        ("b_scale", lambda t: t[:, :2], ValueError, r"b_scale has shape .* K / 16"),
        ("b_scale", lambda t: t.view(torch.float8_e8m0fnu), TypeError, "b_scale has dtype"),
        ("b_format", lambda _: "e2m1", TypeError, "b_scale has dtype float8_e4m3fn"),
        ("b_global_scale", lambda t: t[:3], ValueError, r"b_global_scale has shape \(3,\)"),
        ("b_global_scale", lambda t: t.double(), TypeError, "b_global_scale has dtype float64"),
        ("a_format", lambda _: "nvfp4", ValueError, "a_format is given, expected None"),
    ],
)
def test_bad_argument(device, name, spoil, error, message):
    problem = MxGemm.random(4, 8, 64, device, b="nvfp4")
    with pytest.raises(error, match=message):
        replace(problem, **{name: spoil(getattr(problem, name))}).run()


@pytest.mark.parametrize("k", [48, 320])
def test_nvfp4_activations_equal_their_values(device, k):
    torch.manual_seed(0)
    a, b = (torch.randint(256, (rows, k // 2), device=device).byte() for rows in (5, 24))
    a_scale, b_scale = (
        torch.randint(4, 12, (rows, k // 16), device=device).to(torch.float8_e4m3fn)
        for rows in (5, 24)
    )
    factor = torch.tensor(0.25, device=device)
    problem = MxGemm(a, b, a_scale, b_scale, "nvfp4", "nvfp4", b_global_scale=factor)
    x, w = wk.dequantize_nvfp4(a, a_scale, None), wk.dequantize_nvfp4(b, b_scale, factor)
    assert torch.equal(problem.run(out_dtype=torch.float32).double(), x.double() @ w.double().T)


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("a_scale", lambda t: None, ValueError, "a_scale is None, expected the scales of a"),
        ("a_scale", lambda t: t[:, :2], ValueError, r"a_scale has shape .* K / 16"),
        ("a_scale", lambda t: t.view(torch.float8_e8m0fnu), TypeError, "a_scale has dtype"),
        ("b_format", lambda _: "e2m1", ValueError, "a_format is 'nvfp4', .* b is not nvfp4"),
    ],
)
def test_bad_argument_with_nvfp4_activations(device, name, spoil, error, message):
    problem = MxGemm.random(4, 8, 64, device, a="nvfp4", b="nvfp4")
    with pytest.raises(error, match=message):
        replace(problem, **{name: spoil(getattr(problem, name))}).run()


def test_other_formats_refuse_a_global_scale(device):
    problem = replace(MxGemm.random(4, 8, 64, device), b_global_scale=torch.ones((), device=device))
    with pytest.raises(ValueError, match="b_global_scale is given, expected None"):
        problem.run()
