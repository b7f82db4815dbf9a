"""Every product takes bias, activation, acc, batch_invariant and constant_weights."""

import itertools
import math
import random

import pytest
import torch

import warpkiln as wk
from tests.matmul import exact
from tests.matmul.exact import ACTIVATIONS, DENSE
from tests.support.tensors import bits
from warpkiln.ops._kernels import record_kernels

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
# The dtypes of bias, acc and out, and the layout of out.
ENDS = [
    (None, None, BF16, "contiguous"),
    (BF16, BF16, BF16, "contiguous"),
    (F32, F16, F16, "contiguous"),
    (F16, F32, BF16, "contiguous"),
    (BF16, F32, F32, "transposed"),
]


def variants(*ops):
    return [(op, kernel) for op in ops for kernel in wk.kernels(op) if kernel != "cuinfer"]


def scales_for(kernel):
    return {"by_row": "row_scales" in kernel, "whole": "whole" in kernel}


def check_every_end(op, kernel, calls):
    """Each combination runs under one of the variant's schedules."""
    rng, checked = random.Random(0), 0
    for plain, activation, end in itertools.product(calls, ACTIVATIONS, ENDS):
        bias, acc, dtype, layout = end
        call = exact.dressed(plain, activation, bias, acc)
        if labels := [label for label in exact.plans(op, call) if label.startswith(f"{kernel}:")]:
            options = {"kernel": rng.choice(labels), "constant_weights": acc is not None}
            exact.check(op, call, out_dtype=dtype, layout=layout, **options)
            checked += 1
    if not checked:
        pytest.skip("it does not serve this GPU")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", DENSE)
@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("relu2", [4, 0, 81, 0]),
        ("silu", [2 / (1 + math.exp(-2)) * 9, -1 / (1 + math.e) * -8]),
        ("gelu_tanh", [1.9545977 * 9, -0.1588080 * -8]),
        ("gpt_oss", [0, 7 / (1 + math.exp(-1.702 * 7)) * -6]),
    ],
)
def test_each_activation_by_hand(device, op, activation, expected):
    call = exact.make(op, (1,), 4, 32, device)
    call["a"].view(torch.uint8).zero_()
    bias = torch.tensor([2.0, -1, 9, -8], device=device)
    acc = torch.full((1, len(expected)), 0.5, device=device)
    got = getattr(wk, op)(**call, bias=bias, activation=activation, acc=acc, out_dtype=F32)
    assert got[0].tolist() == pytest.approx([value + 0.5 for value in expected], rel=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize(("op", "kernel"), variants(*DENSE))
def test_every_variant_applies_every_epilogue(op, kernel):
    options = {"a_dtype": BF16} if "quantizing" in kernel else scales_for(kernel)
    # Halves of whole scale blocks, of half blocks, of eight rows and of an odd number.
    sizes = [(13, 512, 640), (150, 768, 256), (70, 640, 384), (5, 208, 1024), (33, 202, 128)]
    check_every_end(
        op, kernel, [exact.make(op, (m,), n, k, "cuda", **options) for m, n, k in sizes]
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("op", "kernel"), variants("fp8_grouped_gemm", "mx_gemm"))
def test_every_variant_applies_every_epilogue_to_groups(op, kernel):
    options = scales_for(kernel)
    calls = [
        exact.make(op, (190,), 512, 256, "cuda", offsets=[3, 3, 150, 180], **options),
        exact.make(op, (3, 40), 144, 384, "cuda", counts=[40, 0, 17], **options),
    ]
    check_every_end(op, kernel, calls)


@pytest.mark.gpu
@pytest.mark.parametrize(("op", "kernel"), variants("gemm"))
def test_every_variant_applies_every_epilogue_to_a_batch(op, kernel):
    call = exact.make(op, (3, 20), 3 * 96, 192, "cuda")
    call["b"] = call["b"].unflatten(0, (3, 96))
    check_every_end(op, kernel, [call, call | {"b": call["b"].mT.contiguous(), "trans_b": False}])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", DENSE)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("m", [3, 200])
def test_acc_may_be_out(device, op, activation, m):
    call = exact.dressed(exact.make(op, (m,), 256, 128, device), activation, F32, BF16)
    apart = exact.check(op, call)
    assert torch.equal(getattr(wk, op)(**call, out=call["acc"]), apart)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", DENSE)
@pytest.mark.parametrize("activation", [None, "silu", "gpt_oss"])
@pytest.mark.parametrize("dtype", [BF16, F16])
def test_a_row_has_the_same_bits_in_any_batch(device, op, activation, dtype):
    rows, k = (2100, 4096) if device == "cuda" else (33, 64)
    x, w = (torch.randn(count, k, device=device, dtype=dtype) / 8 for count in (rows, 768))
    call = {"b": w, "trans_b": True}
    if op != "gemm":
        b, scale = wk.quantize_mx(w, "e2m1") if op == "mx_gemm" else wk.quantize_fp8(w, (128, 128))
        call = {"b": b, "a_scale": None, "b_scale": scale}
        call |= {"b_format": "e2m1"} if op == "mx_gemm" else {}
    call = exact.dressed(call | {"a": x}, activation, BF16, F32) | {"batch_invariant": True}
    whole = getattr(wk, op)(**call, out_dtype=F32)
    for m in (1, 9, 31, 32, 100, 300):
        part = call | {"a": x[-m:], "acc": call["acc"][-m:]}
        assert torch.equal(bits(getattr(wk, op)(**part, out_dtype=F32)), bits(whole[-m:])), m


@pytest.mark.gpu
@pytest.mark.parametrize("op", DENSE)
@pytest.mark.parametrize("m", [1, 4096])
def test_hopper_gates_in_the_product_itself(op, m):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs an sm_90 GPU")
    call = exact.dressed(exact.make(op, (m,), 8192, 1024, "cuda"), "silu")
    with record_kernels() as launches:
        exact.check(op, call)
    assert launches.total() == 1, launches


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", DENSE)
@pytest.mark.parametrize(
    ("n", "changes", "error", "message"),
    [
        (8, {"activation": "swish"}, ValueError, "activation is 'swish', expected None, 'silu'"),
        (7, {"activation": "silu"}, ValueError, "b has N = 7, expected an even N"),
        (8, {"activation": "silu", "out": (2, 8)}, ValueError, r"out .*\(\.\.\., N / 2\)"),
        (8, {"activation": "silu", "acc": (2, 8)}, ValueError, r"acc .*\(\.\.\., N / 2\)"),
        (8, {"activation": "silu", "bias": (4,)}, ValueError, r"bias .*\(N,\) = \(8,\)"),
        (8, {"constant_weights": "yes"}, TypeError, "constant_weights"),
    ],
)
def test_bad_keywords_are_named(device, op, n, changes, error, message):
    changes = {
        name: torch.zeros(value, device=device) if isinstance(value, tuple) else value
        for name, value in changes.items()
    }
    with pytest.raises(error, match=message):
        getattr(wk, op)(**exact.make(op, (2,), n, 32, device), **changes)
