"""The paths that keep awkward shapes and layouts from being slow."""

import pytest
import torch

import warpkiln as wk
from tests.matmul import exact
from tests.matmul.exact import DENSE
from warpkiln.ops._kernels import record_kernels

pytestmark = pytest.mark.gpu


def shifted(tensor, start, gap):
    """The same values in rows that start `start` elements late, and are `gap` apart."""
    rows, cols = tensor.shape
    raw = tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor
    buffer = raw.new_full((start + rows * (cols + gap) - gap,), 127)
    return buffer.as_strided((rows, cols), (cols + gap, 1), start).copy_(raw).view(tensor.dtype)


def cheapest_of_each_kind(costs):
    """For each variant, with and without a copy of b."""
    labels = sorted(costs, key=costs.get, reverse=True)
    return {(label.partition(":")[0], "gathers" in label): label for label in labels}.values()


@pytest.mark.parametrize("op", DENSE)
@pytest.mark.parametrize(("start", "gap"), [(0, 8), (0, 4), (1, 0), (3, 2), (2, 7)])
@pytest.mark.parametrize("along_n", [False, True])
def test_unaligned_weights_are_read_in_place_or_copied(op, start, gap, along_n):
    call = exact.make(op, (11,), 196, 672, "cuda")
    b = call["b"]
    call["b"] = shifted(b.T, start, gap).T if along_n else shifted(b, start, gap)
    call["a"] = shifted(call["a"], start, gap)
    expected = exact.truth(op, call)
    for label in cheapest_of_each_kind(exact.plans(op, call)):
        exact.check(op, call, expected, kernel=label)


@pytest.mark.parametrize("op", DENSE)
@pytest.mark.parametrize("activation", [None, "gelu_tanh"])
@pytest.mark.parametrize(("m", "n"), [(3, 40), (40, 144)])
def test_a_long_k_is_taken_in_parts(op, activation, m, n):
    plain = exact.make(op, (m,), n, 40_032, "cuda")
    call = exact.dressed(plain, activation, torch.float32, torch.bfloat16)
    costs = {label: us for label, us in exact.plans(op, call).items() if "parts=1," not in label}
    assert costs or torch.cuda.get_device_capability() != (9, 0)
    expected = exact.truth(op, call)
    for label in [None, *costs]:
        exact.check(op, call, expected, kernel=label)


@pytest.mark.parametrize("op", ["fp8_grouped_gemm", "mx_gemm"])
@pytest.mark.parametrize("a_dtype", [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("activation", [None, "silu", "gpt_oss"])
@pytest.mark.parametrize(
    ("rows", "groups"),
    [
        ((6, 1024), {"counts": [32, 33, 0, 1024, 1, 700]}),
        ((512,), {"offsets": [0] * 30 + [64, 129] + [130] * 31 + [510]}),
    ],
)
def test_short_and_tall_groups_in_one_call(op, a_dtype, activation, rows, groups):
    call = exact.make(op, rows, 2048, 512, "cuda", a_dtype=a_dtype, **groups)
    exact.check(op, exact.dressed(call, activation, torch.float32, torch.bfloat16))


def test_masked_groups_get_a_tile_for_few_rows_and_one_for_many():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs an sm_90 GPU")
    call = exact.make("mx_gemm", (8, 2048), 2048, 1024, "cuda", counts=[8] * 8)
    with record_kernels() as launches:
        exact.check("mx_gemm", call)
    assert len([kernel for op, kernel in launches if op == "mx_gemm"]) == 2


def test_weights_that_are_expanded_over_a_batch_are_copied_once():
    a = torch.randint(-2, 3, (256, 200, 1024), device="cuda").bfloat16()
    b = torch.randint(-2, 3, (1024, 1023), device="cuda").bfloat16()
    out = a.new_empty(256, 200, 1023, dtype=torch.float32)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    wk.gemm(a, b.expand(256, -1, -1), out=out)
    assert torch.cuda.max_memory_allocated() - before < 2 * b.nbytes
    assert torch.equal(out, a.float() @ b.float())
