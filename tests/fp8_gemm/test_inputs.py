"""Ordinary and awkward inputs, on the planner's choice and on the CPU reference."""

import random
from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.fp8 import E4M3, Gemm
from tests.support.tensors import LAYOUTS, assert_same_bits

pytestmark = pytest.mark.parametrize("device", DEVICES)


def ones(rows, cols, device):
    return torch.ones(rows, cols, device=device).to(E4M3)


@pytest.mark.parametrize("seed", range(120))
def test_random_problems(device, seed):
    rng = random.Random(seed)
    rows = rng.choice([(), (1,), (3,), (17,), (33,), (100,), (257,), (2, 5), (3, 2, 7)])
    n = rng.choice([1, 7, 64, 129, 192, 576, 1000])
    k = rng.choice([1, 15, 64, 128, 192, 400, 576, 1031])
    problem = Gemm.random(
        rows,
        n,
        k,
        device,
        a_dtype=rng.choice([E4M3, E4M3, torch.bfloat16, torch.float16]),
        row_scales=rng.random() < 0.3,
        bias=rng.random() < 0.5,
        seed=seed,
    )
    if rng.random() < 0.15:
        problem = replace(problem, b=(problem.b.float() / 64).bfloat16(), b_scale=None)
    layouts = {name: rng.choice(LAYOUTS) for name in vars(problem)}
    if rng.random() < 0.6:
        layouts["b"] = "padded"  # Keeps most problems on the tensor cores.
    problem.placed(**layouts).check(
        out_dtype=rng.choice([torch.bfloat16, torch.float16, torch.float32]),
        out_layout=rng.choice(LAYOUTS),
        batch_invariant=rng.random() < 0.2,
    )


@pytest.mark.parametrize("n", [64, 192, 576])
@pytest.mark.parametrize("k", [64, 192, 576])
@pytest.mark.parametrize("m", [1, 200])
def test_partial_blocks(device, m, n, k):
    Gemm.random(m, n, k, device).placed().check()


def test_row_stride_is_respected(device):
    problem = Gemm.random(4, 256, 256, device)
    wide = torch.full((4, 384), torch.nan, device=device).to(E4M3)
    wide[:, :256] = problem.a
    assert_same_bits(replace(problem, a=wide[:, :256]).run(), problem.run())


def test_square_scales_in_either_memory_order(device):
    problem = Gemm.random(4, 512, 512, device)
    assert_same_bits(
        problem.placed(a_scale="transposed", b_scale="transposed").run(), problem.run()
    )


@pytest.mark.parametrize("m", [5, 300])
def test_expanded_inputs(device, m):
    one = Gemm.random(1, 1, 256, device, bias=True)
    a, a_scale = one.a.expand(m, -1), one.a_scale.expand(m, -1)
    Gemm(a, one.b.expand(200, -1), a_scale, one.b_scale.expand(2, -1), one.bias.expand(200)).check()


@pytest.mark.parametrize("m", [4, 300])
def test_each_row_of_b_uses_its_own_scale(device, m):
    b_scale = torch.arange(512.0, device=device).view(256, 2)
    a_scale = torch.ones(m, 2, device=device)
    y = wk.fp8_gemm(
        ones(m, 256, device), ones(256, 256, device), a_scale, b_scale, out_dtype=torch.float32
    )
    assert torch.equal(y, (128 * b_scale.sum(1)).expand(m, -1))


@pytest.mark.parametrize(("a_scale", "b_scale"), [(1.5, 1.0), (1e-8, 1e-4)])
@pytest.mark.parametrize("m", [4, 300])
def test_scales_are_not_altered(device, m, a_scale, b_scale):
    scales = (torch.full(s, v, device=device) for s, v in (((m, 1), a_scale), ((1, 1), b_scale)))
    y = wk.fp8_gemm(ones(m, 128, device), ones(128, 128, device), *scales, out_dtype=torch.float32)
    torch.testing.assert_close(y, torch.full_like(y, 128 * a_scale * b_scale), rtol=3e-7, atol=0)


@pytest.mark.parametrize("m", [4, 300])
def test_e8m0_ends(device, m):
    codes = torch.tensor([[0], [134], [255]], dtype=torch.uint8, device=device)
    y = wk.fp8_gemm(
        ones(m, 128, device),
        ones(3, 128, device),
        torch.ones(m, 1, device=device),
        codes.view(torch.float8_e8m0fnu),
        out_dtype=torch.float32,
    )
    assert (y[:, 0] == 128 * 2.0**-127).all()
    assert (y[:, 1] == 128 * 2.0**7).all()
    assert y[:, 2].isnan().all()


@pytest.mark.parametrize("a_dtype", [E4M3, torch.bfloat16])
@pytest.mark.parametrize("shape", [(0, 64, 256), ((2, 0), 64, 256), (3, 0, 256), (3, 64, 0)])
def test_empty_sizes(device, a_dtype, shape):
    problem = Gemm.random(*shape, device, a_dtype=a_dtype, bias=True)
    y = problem.check()
    if shape[2] == 0:
        assert torch.equal(y, problem.bias.expand(3, -1))


def test_default_output_dtype(device):
    for a_dtype in (E4M3, torch.bfloat16, torch.float16):
        y = Gemm.random((2, 3), 16, 128, device, a_dtype=a_dtype).run()
        assert y.dtype == (torch.float16 if a_dtype == torch.float16 else torch.bfloat16)
        assert y.shape == (2, 3, 16)


def test_16_bit_operands_are_quantised_as_quantize_fp8_does(device):
    a, b = (torch.randn(rows, 400, device=device).bfloat16() for rows in (9, 300))
    (qa, a_scale), (qb, b_scale) = wk.quantize_fp8(a), wk.quantize_fp8(b, (128, 128))
    options = {"batch_invariant": True, "out_dtype": torch.float32}
    assert_same_bits(
        wk.fp8_gemm(a, b, None, None, **options), wk.fp8_gemm(qa, qb, a_scale, b_scale, **options)
    )


@pytest.mark.parametrize("a_dtype", [E4M3, torch.bfloat16])
@pytest.mark.parametrize(("n", "k"), [(576, 1792), (200, 333)])
def test_batch_invariance(device, a_dtype, n, k):
    problem = Gemm.random(4096, n, k, device, a_dtype=a_dtype, bias=True)
    options = {"batch_invariant": True, "out_dtype": torch.float32}
    alone = problem.rows(slice(30, 31)).placed(a="misaligned").run(**options)
    for m in (31, 32, 100, 4096):
        assert_same_bits(problem.rows(slice(m)).run(**options)[30:31], alone)


def test_out_may_be_another_slice_of_the_inputs_buffer(device):
    problem = Gemm.random(6, 128, 256, device, a_dtype=torch.bfloat16)
    buffer = torch.cat([problem.a, problem.a[:, :128]], 1)
    replace(problem, a=buffer[:, :256]).run(out=buffer[:, 256:])
    problem.assert_result(buffer[:, 256:])
    assert_same_bits(buffer[:, :256], problem.a)
