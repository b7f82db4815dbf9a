"""Offsets past 32 bits, in every argument of every variant.

The ops' own folders have more tests with dense tensors of this size.
"""

import pytest
import torch

from tests.stress.ops import DECODE, OPS, PREFILL, for_each_variant, samples
from tests.support.gemm import Product
from tests.support.tensors import assert_same_bits, bits
from warpkiln import _C
from warpkiln._check.description import tensors_of
from warpkiln._check.draws import Draw

pytestmark = [pytest.mark.gpu, pytest.mark.stress]

SPAN = 9 << 30  # Bytes: past 2^31 elements of float32, and past 2^32 of the narrower dtypes.


def stretched(tensor, dim, memory):
    """A copy whose elements along `dim` are spread over the whole span."""
    moved = tensor.movedim(dim, 0)
    step = SPAN // tensor.itemsize // (len(moved) - 1) // 128 * 128
    strides = (step, *torch.empty(moved.shape[1:], device="meta").stride())
    copy = memory.view(tensor.dtype).as_strided(moved.shape, strides)
    bits(copy).copy_(bits(moved))
    return copy.movedim(0, dim)


@for_each_variant
def test_each_dimension_of_each_argument_stretched(name, variant):
    memory = torch.empty(SPAN + (64 << 20), dtype=torch.uint8, device="cuda")
    for sample in samples(name, variant, [DECODE, PREFILL], 1 if variant else 2):
        op, call = sample.op, sample.call()
        verify = op.expect(call)
        for argument, tensor in tensors_of(call).items():
            for dim in range(tensor.dim()):
                if tensor.shape[dim] < 2 or not tensor.stride(dim) or not tensor.numel():
                    continue
                print(sample, argument, dim)
                changed = call | {n: call[n].clone() for n in op.written(call)}
                changed[argument] = stretched(tensor, dim, memory)
                if op.expects_on_device:  # Its truth starts from a product of these layouts.
                    verify = op.expect(changed)
                # What the variant cannot address must go to another.
                serves = variant in op.schedules(changed, _C.device_facts(0))
                op.run(changed, variant if serves else None)
                verify(changed)


ROWS, PERIOD = 2049 * 256, 256  # Times 4096 columns, just over 2^31 elements.
BY_ROW = {"a", "a_scale", "acc", "x", "topk_ids", "topk_weights", "out"}


@pytest.mark.parametrize(
    ("name", "argument", "dtype"),
    [
        ("gemm", "out", torch.bfloat16),
        ("fp8_grouped_gemm", "offsets", torch.int32),
        ("fp8_grouped_gemm", "row_experts", torch.int32),
        ("mx_gemm", "offsets", torch.int32),
        ("moe", "w_up", torch.float8_e4m3fn),
        ("moe", "w_up", torch.uint8),
    ],
    ids=str,
)
def test_a_call_repeated_to_half_a_million_rows(name, argument, dtype):
    def suits(call):
        is_plain = call["out"].dim() == 2 == call["out"].itemsize and call.get("acc") is None
        is_plain &= call.get("a_scale") is None or call["a_scale"].dim() == 2
        return is_plain and getattr(call.get(argument), "dtype", None) == dtype

    op, sizes = OPS[name], {"m": PERIOD, "n": 4096, "k": 4096, "experts": 2, "topk": 1}
    sizes |= {"k": 512} if name == "moe" else {"activation": None, "alignment": 32, "runs": 2}
    calls = (op.make(Draw(seed, "cuda", strays=0, **sizes)) for seed in range(200))
    tail = next(filter(suits, calls))
    verify, call = op.expect(tail), dict(tail)
    for key in BY_ROW & tensors_of(tail).keys():
        call[key] = bits(tail[key]).repeat(ROWS // PERIOD, 1).view(tail[key].dtype)
    if argument == "offsets":
        call["offsets"] = tail["offsets"] + (ROWS - PERIOD)
    if argument == "row_experts":
        call[argument] = tail[argument].repeat(ROWS // PERIOD)
    op.run(call)
    last = call["out"][-PERIOD:]
    if name == "moe":  # Its truth starts from a product that depends on the number of rows.
        op.run(tail)
        verify(tail)
        assert_same_bits(last, call["out"][:PERIOD])
        assert (last - tail["out"]).float().norm() < 2**-6 * tail["out"].float().norm()
    else:
        verify({"out": last})


@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize("m", [3, 200])
def test_gemm_with_half_a_million_columns(m, trans_b):
    tail = Product.random(m, PERIOD, 4096, "cuda", trans_b=trans_b)
    b = tail.b.repeat((ROWS // PERIOD, 1) if trans_b else (1, ROWS // PERIOD))
    tail.assert_result(Product(tail.a, b, trans_b).run()[:, -PERIOD:])
