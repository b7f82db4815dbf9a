"""Every row of the variant table, under every schedule, against float64."""

from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.support.gemm import HALVES, Product
from tests.support.tensors import LAYOUTS, assert_same_bits, guarded
from warpkiln._check.bounds import float32_worst_case

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("kernel", wk.kernels("gemm"))]
both_directions = pytest.mark.parametrize("trans_b", [True, False], ids=["nk", "kn"])


def labels_of(kernel, problem):
    labels = [label for label in problem.plans() if label.split(":")[0] == kernel]
    if not labels:
        pytest.skip("the variant does not serve this problem on this GPU")
    return labels


def random(kernel, *shape, **options):
    problem = Product.random(*shape, "cuda", **options)
    labels_of(kernel, problem)
    return problem


# Partial tiles in each dimension, odd numbers of tiles, rings that wrap, and several waves.
SHAPES = [(1, 8, 8), (3, 5, 7), (7, 200, 1424), (67, 1001, 385), (300, 264, 4496), (515, 9000, 72)]


@both_directions
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_schedule(kernel, shape, trans_b):
    dtype = HALVES[(SHAPES.index(shape) + trans_b) % 2]
    problem = random(kernel, *shape, dtype=dtype, trans_b=trans_b).placed()
    truth = problem.truth()
    for label in labels_of(kernel, problem):
        print(label)
        problem.check(kernel=label, truth=truth)


@both_directions
@pytest.mark.parametrize("shape", [(3, 72, 200), (150, 520, 136)], ids=str)
def test_batches(kernel, shape, trans_b):
    problem = random(kernel, *shape, batch=3, trans_b=trans_b, acc=torch.bfloat16)
    problem = problem.placed("padded", "padded", "padded")
    truth = problem.truth()
    for label in labels_of(kernel, problem):
        print(label)
        problem.check(kernel=label, out_layout="padded", truth=truth)


@both_directions
def test_one_call_of_each_schedule(kernel, trans_b):
    """Small enough for compute-sanitizer, which sees further with no guard bands in its way."""
    problem = random(kernel, 5 if "stream" in kernel else 131, 296, 1224, trans_b=trans_b)
    results = [problem.run(kernel=label) for label in labels_of(kernel, problem)]
    truth = problem.truth()
    for result in results:
        problem.assert_result(result, truth=truth)


@pytest.mark.parametrize("out_dtype", [*HALVES, torch.float32], ids=str)
def test_outputs_and_accumulators(kernel, out_dtype):
    for n in (296, 300, 301):
        problem = random(kernel, 75, n, 136, acc=out_dtype)
        truth = problem.truth()
        for layout in LAYOUTS:
            options = {"kernel": kernel, "out_dtype": out_dtype, "truth": truth}
            problem.check(out_layout=layout, **options)
            problem.placed(acc=layout).check(**options)


def test_acc_of_another_dtype(kernel):
    random(kernel, 75, 296, 136, acc=torch.float16).check(kernel=kernel)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_acc_may_be_out(kernel, dtype):
    problem = random(kernel, 140, 328, 1032, acc=dtype)
    truth = problem.truth()
    for label in labels_of(kernel, problem):
        out = guarded(problem.out_shape, dtype, "cuda")
        replace(problem, acc=out.tensor.copy_(problem.acc)).run(out=out.tensor, kernel=label)
        problem.assert_result(out.tensor, truth=truth)
        out.assert_bands_intact()


@both_directions
def test_operands_anywhere(kernel, trans_b):
    problem = random(kernel, 37, 72, 200, batch=2, trans_b=trans_b)
    truth = problem.truth()
    for layout in LAYOUTS:
        problem.placed(layout, layout).check(kernel=kernel, truth=truth)


@both_directions
def test_expanded_operands(kernel, trans_b):
    problem = random(kernel, 37, 72, 200, batch=3, trans_b=trans_b, acc=torch.bfloat16)
    for dim in range(3):
        for name in ("a", "b", "acc"):
            tensor = getattr(problem, name)
            expanded = tensor.narrow(dim, 0, 1).expand_as(tensor)
            replace(problem, **{name: expanded}).check(kernel=kernel)


@both_directions
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_small_integers_are_exact(kernel, dtype, trans_b):
    problem = random(kernel, 70, 328, 1160, dtype=dtype, trans_b=trans_b)
    problem = replace(problem, a=(problem.a * 4).round(), b=(problem.b * 4).round())
    exact, _ = problem.truth()
    for label in labels_of(kernel, problem):
        assert torch.equal(problem.run(kernel=label, out_dtype=torch.float32), exact), label


def test_worst_case_accumulation(kernel):
    """One huge product first, then many that are just too small to be added to it in full."""
    problem = random(kernel, 16, 64, 4096)
    a = (1.99 * 2.0 ** -torch.arange(16, 32, device="cuda"))[:, None].repeat(1, 4096)
    a[:, 0] = 1
    problem = replace(problem, a=a.bfloat16(), b=torch.ones_like(problem.b))
    got = problem.run(kernel=kernel, out_dtype=torch.float32)
    problem.assert_result(got, float32_worst_case(4096))


def test_a_nan_stays_in_its_row_or_column(kernel):
    problem = random(kernel, 21, 136, 200)
    problem.a[20, 199], problem.b[135, 199] = torch.nan, torch.nan
    assert problem.check(kernel=kernel).isnan().sum() == 21 + 136 - 1


def test_repeats_under_load(kernel):
    problem = random(kernel, 8 if "stream" in kernel else 600, 2112, 2048)
    noise, other = torch.randn(2048, 2048, device="cuda"), torch.cuda.Stream()
    other.wait_stream(torch.cuda.current_stream())
    results = []
    for _ in range(100):
        with torch.cuda.stream(other):
            noise.sin_()
        results.append(problem.run(kernel=kernel))
    torch.cuda.synchronize()
    problem.assert_result(results[0])
    assert_same_bits(torch.stack(results), results[0].expand(100, -1, -1))


def test_reads_what_the_previous_kernel_wrote(kernel):
    """In a graph, each kernel starts while the one that makes its operands is still running."""
    problem = random(kernel, 512, 512, 512)
    b = problem.b / 512**0.5

    def chain(pause):
        x = problem.a
        for _ in range(3):
            x = wk.gemm(x, b, kernel=kernel)
            pause()
            x = wk.gemm(b, x, acc=x, kernel=kernel)
            pause()
        return x

    expected = chain(torch.cuda.synchronize)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = chain(lambda: None)
    for _ in range(5):
        graph.replay()
        assert_same_bits(got, expected)
