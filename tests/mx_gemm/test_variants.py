"""Every row of the variant table, in every format and under every schedule, against float64."""

from dataclasses import replace

import pytest
import torch

import warpkiln as wk
from tests.support.mx import (
    FLOATS,
    FORMATS,
    NARROW,
    MxGemm,
    every_nvfp4_weight,
    pack_nibbles,
    worst_case,
)
from tests.support.tensors import LAYOUTS, assert_same_bits, assert_within

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("kernel", wk.kernels("mx_gemm"))]
for_each_format = pytest.mark.parametrize("format", FORMATS)
also_for_nvfp4 = pytest.mark.parametrize("format", [*FORMATS, "nvfp4"])
MX_BY_MX = ("sm100_scaled", "sm120_128x128")


@pytest.fixture(autouse=True)
def _skip_other_architectures(kernel):
    if kernel.startswith("sm90") and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs an sm_90 GPU")
    if kernel.startswith("sm100") and torch.cuda.get_device_capability()[0] not in (10, 11):
        pytest.skip("needs a GPU with tensor memory")
    if kernel.startswith("sm120") and kernel not in str(problem_for(kernel, 1, 8, 32).plans()):
        pytest.skip("needs an sm_120 GPU, or a build that emulates one")


@pytest.fixture(autouse=True)
def _skip_16_bit_activations(kernel, request):
    only_16_bits = ("float16", "every_code", "every_nvfp4", "worst_case")
    if kernel in MX_BY_MX and any(part in request.node.originalname for part in only_16_bits):
        pytest.skip("it takes no 16-bit activations")


@pytest.fixture(autouse=True)
def _skip_other_formats(kernel, request):
    format = request.node.callspec.params.get("format", "e2m1")
    if kernel in NARROW and (format in FORMATS[1:] or "float16" in request.node.originalname):
        pytest.skip("it takes only 4-bit weights, and no float16 activations")
    if "nvfp4" in request.node.name and not kernel.startswith(("sm90", "sm80", "simt", *MX_BY_MX)):
        pytest.skip("it takes no NVFP4")


def problem_for(kernel, rows, n, k, **options):
    if kernel in MX_BY_MX:
        options["a"] = options.get("b", "e2m1")
    return MxGemm.random(rows, n, k, "cuda", **options)


def activations_for(kernel, x, format):
    """`a`, `a_scale` and `a_format`."""
    return (*wk.quantize_mx(x, format), format) if kernel in MX_BY_MX else (x, None, None)


def labels_of(kernel, problem):
    labels = [label for label in problem.plans() if label.split(":")[0] == kernel]
    assert labels
    return labels


def assert_every_schedule(kernel, problem):
    truth = problem.truth()
    for label in labels_of(kernel, problem):
        print(label)
        problem.check(kernel=label, truth=truth)


# Partial tiles in each dimension, partial spans of K, rings that wrap, and several waves.
SHAPES = [(1, 8, 32), (7, 200, 2848), (67, 1001, 384), (300, 264, 4512), (515, 9000, 160)]


@also_for_nvfp4
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_schedule(kernel, format, shape):
    problem = problem_for(kernel, *shape, b=format, bias=True, acc=True)
    assert_every_schedule(kernel, problem.placed())


@also_for_nvfp4
def test_every_schedule_from_float16(kernel, format):
    problem = MxGemm.random(37, 200, 1184, "cuda", a=torch.float16, b=format)
    assert_every_schedule(kernel, problem.placed())


@pytest.mark.parametrize(
    ("rows", "groups"),
    [(700, {"offsets": [0, 1, 1, 40, 600, 690]}), ((3, 40), {"counts": [1, 0, 33]})],
    ids=["offsets", "counts"],
)
@pytest.mark.parametrize("format", ["e2m1", "nvfp4"])
def test_every_schedule_in_groups(kernel, format, rows, groups):
    problem = problem_for(kernel, rows, 328, 1056, b=format, bias=True, acc=True, **groups)
    assert_every_schedule(kernel, problem.placed())


@also_for_nvfp4
def test_one_call_of_each_kind(kernel, format):
    """Small enough for compute-sanitizer, which sees further with no guard bands in its way."""
    options = {"b": format, "bias": True, "acc": True}
    a = torch.bfloat16 if kernel in NARROW else torch.float16
    for problem in (
        problem_for(kernel, 13, 296, 2080, **options),
        problem_for(kernel, 45, 72, 288, a=a, offsets=[-9, 30, 7, 99], **options),
    ):
        labels = labels_of(kernel, problem)
        truth = problem.truth(unused=0)
        for label in labels[:: -(-len(labels) // 3)] + labels[-1:]:
            problem.assert_result(problem.run(kernel=label), truth=truth)


@pytest.mark.parametrize("dtype", FLOATS)
def test_outputs(kernel, dtype):
    problem = problem_for(kernel, 75, 300, 288, bias=True, acc=True)
    problem = replace(problem, bias=problem.bias.to(dtype), acc=problem.acc.to(dtype))
    truth = problem.truth()
    for layout in ["contiguous", "padded", "odd rows", "misaligned", "transposed"]:
        moved = problem.placed(bias="every other", acc=layout, b_scale=layout)
        moved.check(kernel=kernel, out_dtype=dtype, out_layout=layout, truth=truth)


@for_each_format
def test_every_code_under_every_scale(kernel, format):
    """Each output is one weight times 1, so it shows that weight exactly as the kernel had it."""
    count = 16 if format == "e2m1" else 256
    codes = torch.arange(count, device="cuda")[None, :, None].expand(256, -1, 64)
    scale = torch.arange(256, device="cuda").to(torch.uint8)[:, None, None].expand(-1, count, 2)
    # One weight in each row, at every place in turn, so that no infinity meets a zero.
    place = torch.arange(256 * count, device="cuda") * 37 % 64
    codes = codes.flatten(0, 1) * (torch.arange(64, device="cuda") == place[:, None])
    b = pack_nibbles(codes) if format == "e2m1" else codes.to(torch.uint8)
    a = torch.ones(3, 64, device="cuda", dtype=torch.bfloat16)
    problem = MxGemm(a, b, None, scale.flatten(0, 1), b_format=format)

    got = problem.run(kernel=kernel, out_dtype=torch.float32)
    expected = problem.truth()[0].float().bfloat16().float()
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_nvfp4_code_under_every_scale(kernel, dtype):
    """Negative, subnormal and NaN scales too. Each output is one weight times 1."""
    if kernel in NARROW and dtype == torch.float16:
        pytest.skip("it takes no float16 activations")
    b, b_scale, expected = every_nvfp4_weight(256, "cuda")
    problem = MxGemm(b.new_ones((3, 256), dtype=dtype), b, None, b_scale, b_format="nvfp4")
    for label in labels_of(kernel, problem):
        got = problem.run(kernel=label, out_dtype=torch.float32)
        torch.testing.assert_close(got, expected.expand(3, -1), rtol=0, atol=0, equal_nan=True)


def test_nvfp4_by_nvfp4(kernel):
    """Kernels that have no such MMA get `a` as bfloat16, which holds it exactly."""
    problem = MxGemm.random((2, 7), 200, 1184, "cuda", a="nvfp4", b="nvfp4", bias=True)
    assert_every_schedule(kernel, problem.placed())
    truth = problem.truth()
    for layout in LAYOUTS:
        problem.placed(a=layout, a_scale=layout).check(kernel=kernel, truth=truth)


def test_nvfp4_scales_in_any_layout(kernel):
    problem = problem_for(kernel, 11, 300, 288, b="nvfp4", bias=True)
    truth = problem.truth()
    for layout in LAYOUTS:
        problem.placed(b_scale=layout, b_global_scale=layout).check(kernel=kernel, truth=truth)


def test_scales_on_both_sides_of_one(kernel):
    """A warp decodes e2m1 in one of two ways, and may change from one span to the next."""
    problem = problem_for(kernel, 20, 400, 4096)
    scale = problem.b_scale.clamp(max=127)
    scale[::37, ::29] = 131
    assert_every_schedule(kernel, replace(problem, b_scale=scale))


@for_each_format
def test_small_integers_are_exact(kernel, format):
    torch.manual_seed(0)
    a, b = (torch.randint(-4, 5, (rows, 1152), device="cuda").float() for rows in (70, 328))
    b, b_scale = wk.quantize_mx(b, format)
    b_scale += torch.randint_like(b_scale, 5) - 2
    a, a_scale, a_format = activations_for(kernel, a.bfloat16(), format)
    problem = MxGemm(a, b, a_scale, b_scale, a_format, format)
    exact, _ = problem.truth()
    for label in labels_of(kernel, problem):
        assert torch.equal(problem.run(kernel=label, out_dtype=torch.float32), exact), label


def test_a_large_bias_costs_the_products_no_bits(kernel):
    problem = problem_for(kernel, 5, 72, 8192, bias=True)
    replace(problem, bias=problem.bias * 2**14).check(kernel=kernel)


def test_every_float16_is_used_as_it_is(kernel):
    values = torch.arange(-(2**15), 2**15, device="cuda").short().view(torch.float16)
    a = torch.nn.functional.pad(values[:, None], (5, 26))
    b = torch.ones(8, 32, device="cuda").to(torch.float8_e4m3fn)
    got = wk.mx_gemm(a, b, None, None, kernel=kernel)
    torch.testing.assert_close(got, values[:, None].expand(-1, 8), rtol=0, atol=0, equal_nan=True)


def test_worst_case_accumulation(kernel):
    """One huge product first, then many that are just too small to be added in full."""
    k = 4096
    small = 2 ** -torch.arange(20, 30, device="cuda")[:, None].float() * 255 / 128
    a = small.expand(-1, k).bfloat16()
    a[:, 0] = 1
    ones = torch.full((8, k // 2), 0x22, device="cuda", dtype=torch.uint8)
    got = wk.mx_gemm(a, ones, None, None, b_format="e2m1", out_dtype=torch.float32, kernel=kernel)
    exact = a.double().sum(1, keepdim=True).expand(-1, 8)
    assert_within(got, exact, worst_case(k) * exact)


def test_repeats_under_load(kernel):
    problem = problem_for(kernel, 24, 2112, 4096)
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
    torch.manual_seed(0)
    weights = torch.randn(4, 2048, 2048, device="cuda", dtype=torch.bfloat16) / 45

    def chain(pause):
        x = weights[0, :16]
        for weight in weights:
            b, b_scale = wk.quantize_mx(weight, "e2m1")
            for _ in range(2):
                pause()
                a, a_scale, a_format = activations_for(kernel, x, "e4m3")
                pause()
                x = MxGemm(a, b, a_scale, b_scale, a_format, acc=x).run(kernel=kernel)
        return x

    expected = chain(torch.cuda.synchronize)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = chain(lambda: None)
    for _ in range(5):
        graph.replay()
        assert_same_bits(got, expected)
