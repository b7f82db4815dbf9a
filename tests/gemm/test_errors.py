"""Bad input is refused by name, with nothing written."""

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.tensors import guarded


def half(*shape):
    return torch.zeros(shape, dtype=torch.float16)


CASES = [
    ({"a": torch.zeros(4, 8)}, TypeError, "a has dtype float32, expected bfloat16 or float16"),
    ({"b": half(8, 6).bfloat16()}, TypeError, "b has dtype bfloat16, expected float16 like a"),
    ({"acc": half(4, 6).int()}, TypeError, "acc has dtype int32"),
    ({"a": [1.0]}, TypeError, "a is a list"),
    ({"b": None}, TypeError, "b is a NoneType"),
    ({"trans_b": "yes"}, TypeError, "trans_b is a str, expected a bool"),
    ({"out_dtype": torch.float32}, TypeError, "out has dtype torch.float16"),
    ({"a": half()}, ValueError, r"a has shape \(\), expected \(\.\.\., K\)"),
    ({"b": half(8)}, ValueError, r"b has shape .*, expected \(K, N\) or \(B, K, N\)"),
    ({"b": half(6, 8)}, ValueError, r"b has shape \(6, 8\), expected \(K, N\) with the K of a"),
    ({"trans_b": True}, ValueError, r"b has shape \(8, 6\), expected \(N, K\) with the K of a"),
    ({"b": half(2, 8, 6)}, ValueError, r"a has shape \(4, 8\), expected \(B, M, K\)"),
    ({"a": half(3, 4, 8), "b": half(2, 8, 6)}, ValueError, "with the B and K of a"),
    ({"acc": half(6)}, ValueError, r"acc has shape .*, expected \(\.\.\., N\) = \(4, 6\)"),
    ({"a": half(5, 8)}, ValueError, r"out has shape \(4, 6\)"),
    ({"kernel": "fastest"}, ValueError, "kernel is 'fastest', expected one of: .*simt"),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("change", "error", "message"), CASES, ids=[case[2] for case in CASES])
def test_refusals(device, change, error, message):
    arguments = {"a": half(4, 8), "b": half(8, 6), **change}
    arguments = {k: v.to(device) if torch.is_tensor(v) else v for k, v in arguments.items()}
    out = guarded((4, 6), torch.float16, device)
    with pytest.raises(error, match=message):
        wk.gemm(**arguments, out=out.tensor)
    out.assert_untouched()


def test_out_overlaps_nothing_but_an_identical_acc():
    a, b, wide = half(8, 8), half(8, 8), half(9, 8)
    for name, out, acc in (("a", a, None), ("b", b.T, None), ("acc", wide[1:], wide[:8])):
        with pytest.raises(ValueError, match=f"out overlaps {name}"):
            wk.gemm(a, b, acc=acc, out=out)


def test_no_kernel_serves_the_cpu():
    with pytest.raises(ValueError, match="a is on cpu, expected a GPU"):
        wk.gemm(half(4, 8), half(8, 6), kernel="simt")
