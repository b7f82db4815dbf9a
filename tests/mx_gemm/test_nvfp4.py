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
        ("a_format", lambda _: "nvfp4", ValueError, "only b may be NVFP4"),
    ],
)
def test_bad_argument(device, name, spoil, error, message):
    problem = MxGemm.random(4, 8, 64, device, b="nvfp4")
    with pytest.raises(error, match=message):
        replace(problem, **{name: spoil(getattr(problem, name))}).run()


def test_other_formats_refuse_a_global_scale(device):
    problem = replace(MxGemm.random(4, 8, 64, device), b_global_scale=torch.ones((), device=device))
    with pytest.raises(ValueError, match="b_global_scale is given, expected None"):
        problem.run()
