"""FP8 with a scale for each row, expert or tensor, against the formula written out."""

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.fp8 import E4M3, Gemm
from tests.support.tensors import assert_same_bits
from warpkiln._check import bounds

on_each_device = pytest.mark.parametrize("device", DEVICES)
F32 = torch.float32


def integers(device, *shape):
    return torch.randint(-3, 4, shape, device=device).float()


@on_each_device
@pytest.mark.parametrize("m", [3, 200])
@pytest.mark.parametrize("a_shape", ["rows", (), (1,), (1, 1)], ids=str)
@pytest.mark.parametrize("b_shape", [(136, 1), (), (1,), (1, 1)], ids=str)
def test_each_shape_of_scale(device, m, a_shape, b_shape):
    torch.manual_seed(0)
    a, b = integers(device, m, 400), integers(device, 136, 400)
    a_scale = integers(device, *((m, 1) if a_shape == "rows" else a_shape)).exp2()
    b_scale = integers(device, *b_shape).exp2()
    got = wk.fp8_gemm(a.to(E4M3), b.to(E4M3), a_scale, b_scale, out_dtype=F32)
    assert torch.equal(got.double(), (a * a_scale).double() @ (b * b_scale).double().T)


@on_each_device
@pytest.mark.parametrize("shape", [(3, 72, 1), (3,), (3, 1, 1), ()], ids=str)
def test_each_shape_of_an_experts_scale(device, shape):
    torch.manual_seed(0)
    a, b = integers(device, 3, 80, 400), integers(device, 3, 72, 400)
    a_scale, b_scale = integers(device, 3, 80, 1).exp2(), integers(device, *shape).exp2()
    options = {"counts": torch.full((3,), 80, device=device).int(), "out_dtype": F32}
    got = wk.fp8_grouped_gemm(a.to(E4M3), b.to(E4M3), a_scale, b_scale, **options)
    weights = b * b_scale.reshape(*shape, *[1] * (3 - len(shape)))
    assert torch.equal(got.double(), (a * a_scale).double() @ weights.double().mT)


@on_each_device
@pytest.mark.parametrize(
    ("m", "batch_invariant", "block"), [(64, False, 128), (65, False, None), (65, True, 128)]
)
def test_when_a_16_bit_operand_is_quantised_by_row(device, m, batch_invariant, block):
    """The second block is so much smaller than the first that a row's scale leaves it zeros."""
    x = torch.full((m, 256), 448.0, device=device, dtype=torch.bfloat16)
    x[:, 128:] *= 2**-20
    b = torch.zeros(8, 256, device=device)
    b[:, 128] = 1
    b_scale = torch.ones(8, 1, device=device)
    got = wk.fp8_gemm(x, b.to(E4M3), None, b_scale, batch_invariant=batch_invariant)
    assert (got == (448 * 2**-20 if block else 0)).all()


@on_each_device
@pytest.mark.parametrize("m", [2, 100])
def test_a_stored_scale_is_used_as_it_is_and_saturates(device, m):
    x = torch.tensor([1, 17, -1000, torch.inf], device=device, dtype=torch.float16).repeat(m, 64)
    b, one = torch.eye(256, device=device).to(E4M3), torch.ones((), device=device)
    got = wk.fp8_gemm(x, b, one / 2, one)
    assert_same_bits(got, x.new_tensor([1, 16, -224, 224]).repeat(m, 64))


@pytest.mark.gpu
@pytest.mark.parametrize("k", [256, 4096, 32768])
def test_long_sums_of_one_sign_keep_the_worst_case_bound(k):
    problem = Gemm.random(256, 256, k, "cuda", whole=True)
    a, b = (t.float().abs().to(E4M3) for t in (problem.a, problem.b))
    problem = Gemm(a, b, problem.a_scale, problem.b_scale)
    problem.assert_result(problem.run(out_dtype=F32), bounds.fp8_whole_sum_worst_case(k))
    blocked = problem.run(out_dtype=F32, batch_invariant=True)
    problem.assert_result(blocked, bounds.FP8_WORST_CASE)


@on_each_device
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"b_scale": (256,)}, r"b_scale has shape \(256,\), expected .* \(N, 1\), or one value"),
        ({"b_scale": (1, 256)}, r"b_scale has shape \(1, 256\)"),
        ({"b_scale": (2, 1)}, r"b_scale has shape \(2, 1\)"),
        ({"a_scale": (4,)}, r"a_scale has shape \(4,\), expected one value, \(\.\.\., 1\) or"),
    ],
)
def test_a_shape_that_could_mean_two_things_is_refused(device, changes, message):
    call = vars(Gemm.random(4, 256, 384, device, whole=True))
    call |= {name: torch.ones(shape, device=device) for name, shape in changes.items()}
    with pytest.raises(ValueError, match=message):
        wk.fp8_gemm(**call)
