"""Every row of the variant table, under every schedule, against float64."""

import itertools
from dataclasses import replace
from functools import partial

import pytest
import torch

import warpkiln as wk
from tests.support.fp8 import E4M3, WORST_CASE, Gemm, blocks
from tests.support.tensors import assert_same_bits
from warpkiln._check import bounds

# tests/matmul has the gated ones.
KERNELS = [name for name in wk.kernels("fp8_gemm") if "gated" not in name]
pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("kernel", KERNELS)]


@pytest.fixture(autouse=True)
def _skip_other_architectures(kernel):
    if kernel.startswith("sm90") and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs an sm_90 GPU")
    if kernel.startswith("sm100") and torch.cuda.get_device_capability()[0] not in (10, 11):
        pytest.skip("needs a GPU with tensor memory")
    if "cutlass" in kernel and torch.cuda.get_device_capability()[0] != 10:
        pytest.skip("needs an sm_100 or sm_103 GPU")
    if kernel.startswith("sm8") and kernel not in str(problem_for(kernel, 1, 8, 16).plans()):
        pytest.skip("needs another GPU")


@pytest.fixture(autouse=True)
def _skip_what_the_collective_refuses(kernel, request):
    plain = ("every_schedule", "one_call", "previous_kernel", "constant_weights")
    if "cutlass" in kernel and not any(part in request.node.name for part in plain):
        pytest.skip("it takes only float32 block scales and an aligned bfloat16 output")


@pytest.fixture(autouse=True)
def _skip_what_whole_sums_refuse(kernel, request):
    refused = ("test_scales", "test_quantises_as", "test_batch_invariant")
    if "whole" in kernel and request.node.name.startswith(refused):
        pytest.skip("it takes only one float32 scale a row, and is not batch invariant")


def problem_for(kernel, m, n, k, **options):
    options.setdefault("a_dtype", torch.bfloat16 if "quantizing" in kernel else E4M3)
    options.setdefault("row_scales", "row_scales" in kernel)
    if "whole" in kernel:
        k, options["whole"] = k if k > 128 else k + 128, True
    if "cutlass" in kernel:
        n, options["bias"] = n + -n % 8, False
    return Gemm.random(m, n, k, "cuda", **options)


def labels_of(kernel, problem, **options):
    labels = [label for label in problem.plans(**options) if label.split(":")[0] == kernel]
    assert labels
    return labels


# Partial tiles in each dimension, odd numbers of tiles, rings that wrap, and several waves.
SHAPES = [(1, 8, 16), (7, 200, 1424), (67, 1001, 384), (300, 264, 4496), (515, 9000, 144)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_schedule(kernel, shape):
    problem = problem_for(kernel, *shape, bias=True).placed()
    truth = problem.exact_and_magnitude()
    for label in labels_of(kernel, problem):
        print(label)
        problem.check(kernel=label, truth=truth)


def test_several_long_tiles_for_each_block(kernel):
    """Scales come by TMA but for the last rows and blocks, and stores overlap the next tile."""
    if "sm90_tile" not in kernel:
        pytest.skip("only the tile kernel takes scales so")
    problem = problem_for(kernel, 400, 12008, 2560).placed()
    truth = problem.exact_and_magnitude()
    for label in labels_of(kernel, problem):
        problem.check(kernel=label, truth=truth)


def test_one_call_of_each_schedule(kernel):
    """Small enough for compute-sanitizer, which sees further with no guard bands in its way."""
    problem = problem_for(kernel, 131 if "tile" in kernel else 5, 296, 2448, bias=True)
    results = [problem.run(kernel=label) for label in labels_of(kernel, problem)]
    truth = problem.exact_and_magnitude()
    for result in results:
        problem.assert_result(result, truth=truth)


@pytest.mark.parametrize("out_dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("out_layout", ["padded", "odd rows", "misaligned", "transposed"])
def test_outputs(kernel, out_dtype, out_layout):
    problem = problem_for(kernel, 75, 296 if out_dtype == torch.float16 else 300, 272, bias=True)
    problem = replace(problem, bias=problem.bias.to(out_dtype)).placed(bias="every other")
    problem.check(kernel=kernel, out_dtype=out_dtype, out_layout=out_layout)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e8m0fnu])
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "every other"])
def test_scales(kernel, dtype, layout):
    for row_scales in [False, True] if "tile" not in kernel else ["row_scales" in kernel]:
        problem = problem_for(kernel, 70, 392, 640, row_scales=row_scales)
        a_scale = None if problem.a_scale is None else problem.a_scale.to(dtype)
        problem = replace(problem, a_scale=a_scale, b_scale=problem.b_scale.to(dtype))
        problem.placed(a_scale=layout, b_scale=layout).check(kernel=kernel)


@pytest.mark.parametrize("layout", ["contiguous", "every other", "one value"])
def test_one_scale_for_a_row_or_a_tensor(kernel, layout):
    problem = problem_for(kernel, 60, 392, 640, whole=True)
    if layout == "one value":
        a_scale = None if problem.a_scale is None else problem.a_scale[0, 0]
        problem = replace(problem, a_scale=a_scale, b_scale=problem.b_scale[0])
    else:
        problem = problem.placed(a_scale=layout, b_scale=layout)
    if not any(label.startswith(f"{kernel}:") for label in problem.plans()):
        pytest.skip("it takes the other kind of weights' scales")
    problem.check(kernel=kernel)


def test_small_integers_are_exact(kernel):
    m, n, k = 70, 328, 1152
    torch.manual_seed(0)
    a, b = (torch.randint(-3, 4, (rows, k), device="cuda").float() for rows in (m, n))
    b_rows = n if "row_scales" in kernel or "whole" in kernel else blocks(n)
    columns = 1 if "whole" in kernel else blocks(k)
    a_scale, b_scale = (torch.randint(-2, 3, (r, columns)).cuda().exp2() for r in (m, b_rows))
    problem = Gemm(a.to(E4M3), b.to(E4M3), a_scale, b_scale)
    if "quantizing" in kernel:
        a[:, ::128] = 3.5  # amax / 448 is then a power of two.
        problem = replace(problem, a=a.bfloat16(), a_scale=None)
    exact, _ = problem.exact_and_magnitude()
    for label in labels_of(kernel, problem):
        assert torch.equal(problem.run(kernel=label, out_dtype=torch.float32), exact), label


@pytest.mark.parametrize("small", [2.0**-i for i in range(10)])
def test_worst_case_accumulation(kernel, small):
    """One huge product first, then many that are just too small for the tensor cores to add."""
    problem = problem_for(kernel, 8, 64, 256)
    a = torch.full((8, 256), 30 * small, device="cuda")
    b = torch.full((64, 256), 1.0, device="cuda")
    a[:, ::128], b[:, ::128] = 256, 256
    problem = replace(problem, a=a.to(problem.a.dtype), b=b.to(E4M3))
    bound = bounds.fp8_whole_sum_worst_case(256) if "whole" in kernel else WORST_CASE
    problem.assert_result(problem.run(kernel=kernel, out_dtype=torch.float32), bound)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_quantises_as_quantize_fp8_does(kernel, dtype):
    problem = problem_for(kernel, 37, 200, 1168, a_dtype=dtype)
    x = torch.randn_like(problem.a)
    x[1, :128], x[2, 300], x[3, 1167] = 0, torch.inf, torch.nan
    got = replace(problem, a=x).run(kernel=kernel, batch_invariant=True, out_dtype=torch.float32)
    q, scale = wk.quantize_fp8(x)
    expected = replace(problem, a=q, a_scale=scale).run(
        kernel=None if "quantizing" in kernel else kernel,
        batch_invariant=True,
        out_dtype=torch.float32,
    )
    assert_same_bits(got, expected)
    assert got.isnan().all(1).nonzero().flatten().tolist() == [2, 3]


def test_batch_invariant_schedules_agree(kernel):
    problem = problem_for(kernel, 150, 520, 2176, bias=True)
    options = {"batch_invariant": True, "out_dtype": torch.float32}
    alone = problem.rows(slice(149, 150))
    family = kernel.split("_")[0]
    plans = {k: us for k, us in alone.plans(batch_invariant=True).items() if k.startswith(family)}
    expected = alone.run(kernel=min(plans, key=plans.get), **options)
    for label in labels_of(kernel, problem, batch_invariant=True):
        assert_same_bits(problem.run(kernel=label, **options)[149:], expected)


def test_repeats_under_load(kernel):
    problem = problem_for(kernel, 200 if "tile" in kernel else 8, 2112, 2048)
    first = problem.run(kernel=kernel, out_dtype=torch.float32)
    noise, other = torch.randn(2048, 2048, device="cuda"), torch.cuda.Stream()
    other.wait_stream(torch.cuda.current_stream())
    results = []
    for _ in range(100):
        with torch.cuda.stream(other):
            noise.sin_()
        results.append(problem.run(kernel=kernel, out_dtype=torch.float32))
    torch.cuda.synchronize()
    assert_same_bits(torch.stack(results), first.expand(100, -1, -1))


def test_reads_what_the_previous_kernel_wrote(kernel):
    """In a graph, each kernel starts while the one that makes its operands is still running."""
    problem = problem_for(kernel, 16, 4096, 2048)
    weights = torch.randn(4, 4096, 2048, device="cuda", dtype=torch.bfloat16)
    block = (1, 128) if "row_scales" in kernel else (128, 128)
    block, stored = ((1, None), torch.ones(()).cuda()) if "whole" in kernel else (block, None)

    def chain(pause):
        results, x = [], torch.ones(16, 2048, device="cuda", dtype=torch.bfloat16)
        for weight in weights:
            b, b_scale = wk.quantize_fp8(weight, block)
            pause()
            results.append(replace(problem, b=b, b_scale=b_scale).run(kernel=kernel))
            pause()
            x = wk.fp8_gemm(x, b, stored, b_scale, kernel=kernel)[:, :2048]
            pause()
        return torch.cat([*results, x], 1)

    expected = chain(torch.cuda.synchronize)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = chain(lambda: None)
    for _ in range(5):
        graph.replay()
        assert_same_bits(got, expected)


@pytest.mark.parametrize("k", [256, 1424, 4096])
def test_constant_weights_still_wait_for_everything_else(kernel, k):
    """The activations and all scales come from the kernels just before, in a graph."""
    problem = problem_for(kernel, 16, 1000, k)
    x = torch.randn(3, 16, k, device="cuda", dtype=torch.bfloat16)
    quantize = partial(wk.quantize_fp8, block=(1, None if "whole" in kernel else 128))

    def chain(**options):
        results = []
        for label, rows in itertools.product(labels_of(kernel, problem), x):
            b_scale = problem.b_scale * rows[0, 0]
            a, a_scale = (rows + 1, None) if problem.a_scale is None else quantize(rows)
            results.append(wk.fp8_gemm(a, problem.b, a_scale, b_scale, kernel=label, **options))
        return torch.stack(results)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = chain(constant_weights=True)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert_same_bits(got, chain())
