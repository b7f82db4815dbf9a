"""DeepGEMM's calls give float64's results, from our module and from DeepGEMM itself."""

import pytest
import torch

from tests.compat.sides import assert_same_signature, on_both_sides
from tests.support.devices import DEVICES
from tests.support.fp8 import RANDOM_DATA, Gemm
from tests.support.tensors import assert_same_bits, assert_within, bits, guarded
from warpkiln.compat import deep_gemm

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
    # Its two names for the masked product are not in every release.
    for name in {*deep_gemm.__all__} - {"m_grouped_fp8_gemm_nt_masked"}:
        if not name.startswith("get_"):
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
    layout = ids.new_tensor([span.stop for span in spans]) if psum else ids
    library.m_grouped_fp8_gemm_nt_contiguous(
        problem.a, problem.b, problem.d, layout, use_psum_layout=psum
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


@pytest.mark.parametrize("ids", [[1] * 128 + [0] * 128, [0] * 64 + [1] * 192])
def test_contiguous_refuses_groups_out_of_order_or_unaligned(ids):
    problem = Experts(256, "cpu")
    with pytest.raises(RuntimeError, match="rising order"):
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(
            problem.a, problem.b, problem.d, torch.tensor(ids, dtype=torch.int32)
        )
    assert problem.d.isnan().all()


@pytest.mark.gpu
def test_one_graph_serves_any_contiguous_layout():
    problem = Experts(512, "cuda")
    layout = torch.zeros(512, dtype=torch.int32, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # A synchronisation would break the capture.
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(problem.a, problem.b, problem.d, layout)
    for sizes in [(1, 128, 100, 7), (0, 0, 300, 128)]:
        ids, spans = contiguous_layout(sizes, "cuda")
        layout.copy_(ids)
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
