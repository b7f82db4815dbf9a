"""DeepGEMM's calls give float64's results, from our module and from DeepGEMM itself."""

import pytest
import torch

from tests.compat.sides import assert_same_signature, on_both_sides
from tests.support.devices import DEVICES
from tests.support.fp8 import RANDOM_DATA, Gemm
from tests.support.tensors import assert_same_bits, assert_within, bits, guarded
from warpkiln.compat import deep_gemm
from warpkiln.compat.deep_gemm.utils import layout

both = on_both_sides("warpkiln.compat.deep_gemm", "deep_gemm")
N, K, EXPERTS = 256, 512, 4


def pairs(problem):
    return (problem.a, problem.a_scale), (problem.b, problem.b_scale)


def nans(*shape, device, dtype=torch.bfloat16):
    return guarded(shape, dtype, device).tensor


class Experts:
    def __init__(self, rows, device):
        self.whole = Gemm.random(rows, EXPERTS * N, K, device)
        self.a = (self.whole.a, self.whole.a_scale)
        self.b = tuple(t.unflatten(0, (EXPERTS, -1)) for t in pairs(self.whole)[1])
        self.d = nans(*self.whole.a.shape[:-1], N, device=device)

    def poison(self, unused):
        bits(self.a[0])[unused] = 0x7F

    def check(self, expert, rows):
        a, a_scale = (t[rows] for t in self.a)
        Gemm(a, self.b[0][expert], a_scale, self.b[1][expert]).assert_result(self.d[rows])


def contiguous_layout(sizes, device, trailing=0):
    """Each row's expert, and each group's rows."""
    ids, spans = [], []
    for expert, size in enumerate(sizes):
        spans.append(slice(len(ids), len(ids) + size))
        ids += [expert] * size + [-1] * (-size % 128)
    return torch.tensor(ids + [-1] * trailing, dtype=torch.int32, device=device), spans


@pytest.mark.gpu
def test_signatures():
    original = pytest.importorskip("deep_gemm")
    for name in [
        "fp8_gemm_nt",
        "fp8_gemm_tn",
        "m_grouped_fp8_gemm_nt_contiguous",
        "fp8_m_grouped_gemm_nt_masked",
        "transform_sf_into_required_layout",
    ]:
        assert_same_signature(getattr(deep_gemm, name), getattr(original, name))


@both
@pytest.mark.parametrize("aligned", [False, True])
def test_dense(library, device, aligned):
    problem = Gemm.random(7, N, K, device)
    a, b = pairs(problem)
    if aligned:
        a = (a[0], library.get_mn_major_tma_aligned_tensor(a[1]))
        assert a[1].stride() == (1, 8)
    d = nans(7, N, device=device)
    assert library.fp8_gemm_nt(a, b, d) is None
    problem.assert_result(d)


@both
@pytest.mark.parametrize("in_place", [False, True])
def test_accumulates_with_scales_for_each_row(library, device, in_place):
    problem = Gemm.random(64, N, K, device, row_scales=True)
    c = torch.randn(64, N, device=device) * 100
    exact, magnitude = problem.exact_and_magnitude()
    exact, bound = exact + c, RANDOM_DATA * magnitude + 2**-22 * c.abs()
    d = c if in_place else torch.empty_like(c)
    library.fp8_gemm_nt(*pairs(problem), d, c, recipe=(1, 1, 128))
    assert_within(d, exact, bound)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("k", [384, 640])
def test_packed_exponents_as_scales(device, k):
    problem = Gemm.random(5, N, k, device, row_scales=True)
    scales = [t.log2().round().exp2() for t in (problem.a_scale, problem.b_scale)]

    def packed(scale):
        exponents = torch.nn.functional.pad(scale.log2().round() + 127, (0, -scale.shape[1] % 4))
        return exponents.to(torch.uint8).view(torch.int32).T.contiguous().T

    d = nans(5, N, device=device)
    deep_gemm.fp8_gemm_nt((problem.a, packed(scales[0])), (problem.b, packed(scales[1])), d)
    Gemm(problem.a, problem.b, *scales).assert_result(d)


@both
@pytest.mark.parametrize("sizes", [(130, 0, 1, 256), (0, 5, 0, 0)], ids=str)
@pytest.mark.parametrize("psum", [False, True])
def test_contiguous(library, device, sizes, psum):
    assert library.get_mk_alignment_for_contiguous_layout() == 128
    ids, spans = contiguous_layout(sizes, device, trailing=128)
    problem = Experts(len(ids), device)
    problem.poison(ids < 0)
    given = ids.new_tensor([span.stop for span in spans]) if psum else ids
    library.m_grouped_fp8_gemm_nt_contiguous(
        problem.a, problem.b, problem.d, given, use_psum_layout=psum
    )
    for expert, span in enumerate(spans):
        problem.check(expert, span)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rows", [0, 1, 300])
def test_contiguous_with_a_short_last_tile_and_an_empty_one(device, rows):
    ids = torch.tensor([1] * 128 + [-1] * 128 + [3] * 44, dtype=torch.int32, device=device)[:rows]
    problem = Experts(rows, device)
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous(problem.a, problem.b, problem.d, ids)
    for expert in (1, 3):
        problem.check(expert, ids == expert)


@pytest.mark.parametrize("device", DEVICES)
def test_psum_layout_zeroes_its_padding(device):
    ids, spans = contiguous_layout((130, 0, 1, 128), device)
    problem = Experts(len(ids), device)
    ends = ids.new_tensor([span.stop for span in spans])
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous(
        problem.a, problem.b, problem.d, ends, use_psum_layout=True
    )
    assert torch.equal((problem.d == 0).all(1), ids < 0)


@both
@pytest.mark.parametrize("tiles", [(1, 0), (3, 0, -1, 3, 2)], ids=str)
def test_contiguous_in_any_order(library, device, tiles):
    ids = torch.tensor(tiles, dtype=torch.int32, device=device).repeat_interleave(128)
    problem = Experts(len(ids), device)
    library.m_grouped_fp8_fp4_gemm_nt_contiguous(problem.a, problem.b, problem.d, ids)
    for expert in range(EXPERTS):
        problem.check(expert, ids == expert)


@pytest.mark.parametrize("device", DEVICES)
def test_contiguous_needs_no_alignment_and_zeroes_rows_of_no_expert(device):
    ids = torch.tensor([2, -1, 0, 0, EXPERTS, 2, 1], dtype=torch.int32, device=device)
    problem = Experts(len(ids), device)
    problem.d = guarded((len(ids), N), torch.bfloat16, device, "padded").tensor
    b = [tensor.mT for tensor in problem.b]
    deep_gemm.m_grouped_fp8_gemm_nn_contiguous(problem.a, b, problem.d, ids)
    for expert in range(EXPERTS):
        problem.check(expert, ids == expert)
    assert not problem.d[[1, 4]].any()


def test_psum_layout_follows_the_alignment_that_is_set():
    problem, ends = Experts(96, "cpu"), torch.tensor([5, 32, 70, 96], dtype=torch.int32)
    deep_gemm.set_mk_alignment_for_contiguous_layout(32)
    try:
        assert layout.get_m_alignment_for_contiguous_layout() == 32
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(
            problem.a, problem.b, problem.d, ends, use_psum_layout=True
        )
    finally:
        best = deep_gemm.get_theoretical_mk_alignment_for_contiguous_layout(20)
        deep_gemm.set_mk_alignment_for_contiguous_layout(best)
    problem.check(0, slice(5))
    problem.check(2, slice(32, 70))
    assert deep_gemm.utils.get_mk_alignment_for_contiguous_layout() == 128


@pytest.mark.parametrize("letters", ["nt", "nn", "tn", "tt"])
def test_transposed_operands(letters):
    problem, d = Gemm.random(3, N, K, "cpu"), nans(3, N, device="cpu")
    a, b = (
        [tensor.T for tensor in pair] if flipped else pair
        for pair, flipped in zip(
            pairs(problem), (letters[0] == "t", letters[1] == "n"), strict=True
        )
    )
    getattr(deep_gemm, f"fp8_fp4_gemm_{letters}")(a, b, d)
    problem.assert_result(d)


@both
def test_layout_helpers(library, device):
    assert [library.get_tma_aligned_size(7, size) for size in (1, 4)] == [16, 8]
    problem, transform = Gemm.random(7, N, K, device), library.transform_sf_into_required_layout
    a_scale = transform(problem.a_scale, 7, K, (1, 128, 128), is_sfa=True)
    assert a_scale.stride() == (1, 8) and torch.equal(a_scale, problem.a_scale)
    b_scale = problem.b_scale[None]
    assert torch.equal(transform(b_scale, N, K, (1, 128, 128), 1, False), b_scale)
    assert torch.equal(transform(b_scale, N, K, (128, 128), 1), b_scale)


def test_layout_helpers_refuse():
    with pytest.raises(ValueError, match=r"sf has shape \(2, 4\), expected \(256, 4\)"):
        deep_gemm.transform_sf_into_required_layout(torch.ones(2, 4), N, K, (1, 128))
    with pytest.raises(ValueError, match="expected three sizes with is_sfa"):
        deep_gemm.transform_sf_into_required_layout(torch.ones(2, 4), N, K, (1, 128, 128))


@pytest.mark.parametrize("device", DEVICES)
def test_launch_settings_are_remembered(device):
    for value in (True, False):
        deep_gemm.set_pdl(value)
        assert deep_gemm.get_pdl() is value
    deep_gemm.set_num_sms(24)
    assert deep_gemm.get_num_sms() == 24
    deep_gemm.set_num_sms(0)
    if device == "cuda":
        assert deep_gemm.get_num_sms() == torch.cuda.get_device_properties(0).multi_processor_count


@pytest.mark.gpu
@pytest.mark.parametrize("psum", [False, True])
def test_the_contiguous_layout_costs_one_kernel(psum):
    ids, spans = contiguous_layout((130, 0, 1, 256), "cuda")
    problem = Experts(len(ids), "cuda")
    given = ids.new_tensor([span.stop for span in spans]) if psum else ids
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(
            problem.a, problem.b, problem.d, given, use_psum_layout=psum
        )
        torch.cuda.synchronize()
    launches = [e.name for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    assert len(launches) == 2 and "ListRowTiles" in launches[0], launches


@pytest.mark.gpu
def test_one_graph_serves_any_contiguous_layout():
    problem = Experts(512, "cuda")
    given = torch.zeros(512, dtype=torch.int32, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # A synchronisation would break the capture.
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(problem.a, problem.b, problem.d, given)
    for sizes in [(1, 128, 100, 7), (0, 0, 300, 128)]:
        ids, spans = contiguous_layout(sizes, "cuda")
        given.copy_(ids)
        graph.replay()
        for expert, span in enumerate(spans):
            problem.check(expert, span)


@both
def test_masked(library, device):
    counts = torch.tensor([1, 0, 33, 128], dtype=torch.int32, device=device)
    problem = Experts((EXPERTS, 128), device)
    problem.poison(torch.arange(128, device=device) >= counts[:, None])
    library.fp8_m_grouped_gemm_nt_masked(problem.a, problem.b, problem.d, counts, 40)
    for expert, count in enumerate(counts.tolist()):
        problem.check(expert, (expert, slice(count)))


def test_recipes_for_each_operand():
    problem = Gemm.random(3, N, K, "cpu")
    d = nans(3, N, device="cpu")
    deep_gemm.fp8_gemm_nt(*pairs(problem), d, recipe_a=(1, 128), recipe_b=(128, 128))
    assert_same_bits(d, problem.run())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"recipe": (1, 1, 32)}, NotImplementedError, r"recipe is \(1, 1, 32\)"),
        ({"recipe_a": (1, 32), "recipe_b": (1, 128)}, NotImplementedError, "recipe_a is"),
        ({"recipe_a": (1, 128)}, ValueError, "both recipe_a and recipe_b"),
        ({"recipe": (1, 1, 128)}, ValueError, "expected 256 rows"),
        ({"b": (torch.zeros(N, K // 2).char(), torch.ones(2, 4))}, NotImplementedError, "int8"),
        ({"a": torch.zeros(3, K)}, TypeError, r"expected \(values, scales\)"),
        ({"c": torch.zeros(1, N).bfloat16()}, ValueError, "c has shape"),
        ({"c": torch.zeros(3, N)}, TypeError, "c has dtype"),
        ({"d": None}, TypeError, "d is a NoneType"),
        ({"alpha": 2.0}, TypeError, "alpha"),
    ],
)
def test_refuses(change, error, message):
    a, b = pairs(Gemm.random(3, N, K, "cpu"))
    d = nans(3, N, device="cpu")
    with pytest.raises(error, match=message):
        deep_gemm.fp8_gemm_nt(**{"a": a, "b": b, "d": d, **change})
    assert d.isnan().all()
