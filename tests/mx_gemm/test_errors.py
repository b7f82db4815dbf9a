"""Bad input gets an error that names the argument, and nothing is written."""

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.mx import MxGemm
from tests.support.tensors import guarded

# What to do to a good call with M, N, K = 4, 40, 96, and what should come of it.
DENSE = [
    ("a", lambda t: t.float(), TypeError, "a has dtype float32, expected bfloat16, float16, "),
    ("a", lambda t: [1.0], TypeError, "a is a list, expected a torch.Tensor"),
    ("a", lambda t: t[0, 0], ValueError, r"a has shape \(\), expected \(\.\.\., K\)"),
    ("a", lambda t: t[:, :20], ValueError, "K = 40 in e2m1, expected a multiple of 32"),
    ("a", lambda t: t.bfloat16(), ValueError, "a_scale is given, expected None because a is bf"),
    ("a", lambda t: t[:1].expand(2**31, -1), ValueError, "a has 2147483648 rows, expected at most"),
    ("b", lambda t: None, TypeError, "b is a NoneType, expected a torch.Tensor"),
    ("b", lambda t: t.bfloat16(), TypeError, "b has dtype bfloat16, expected uint8 or float4_e2m1"),
    ("b", lambda t: t[None], ValueError, r"expected \(N, K\), or else offsets or counts"),
    ("b", lambda t: t.to("meta"), ValueError, "b is .* on meta, expected"),
    ("a_format", lambda _: None, ValueError, "a_format is None, expected .* because a is uint8"),
    ("b_format", lambda _: None, ValueError, "b_format is None, expected .* because b is uint8"),
    ("b_format", lambda _: "fp4", ValueError, "b_format is 'fp4', expected 'e2m1', 'e4m3' or"),
    ("b_format", lambda _: 4, ValueError, "b_format is 4, expected 'e2m1'"),
    ("a_scale", lambda t: t.T, ValueError, r"a_scale has shape \(3, 4\), expected .* \(4, 3\)"),
    ("b_scale", lambda t: t.float(), TypeError, "b_scale has dtype float32, expected uint8 or"),
    ("b_scale", lambda t: t[:, :2], ValueError, r"b_scale has shape \(40, 2\), .* \(40, 3\)"),
    ("b_scale", lambda t: 1.0, TypeError, "b_scale is a float"),
    ("bias", lambda t: t[None], ValueError, r"bias has shape \(1, 40\), expected \(N,\)"),
    ("acc", lambda t: t[0], ValueError, r"acc has shape \(40,\), expected .* \(4, 40\)"),
    ("acc", lambda t: t.double(), TypeError, "acc has dtype float64"),
    ("out", lambda t: t[:3], ValueError, r"out has shape \(3, 40\), expected .* \(4, 40\)"),
    ("out", lambda t: t[:1].expand(4, -1), ValueError, "expected elements that do not overlap"),
    ("out_dtype", lambda _: torch.float64, TypeError, "out_dtype is torch.float64, expected"),
    ("out_dtype", lambda _: torch.float32, TypeError, "out has dtype torch.bfloat16, expected"),
    ("kernel", lambda _: "fastest", ValueError, "kernel is 'fastest', expected one of: .*simt"),
]
# The same with two experts.
GROUPED = [
    ("b", lambda t: t[0], ValueError, r"expected \(E, N, K\) with offsets or counts"),
    ("b_scale", lambda t: t[0], ValueError, r"b_scale has shape \(40, 3\), .* \(2, 40, 3\)"),
    ("bias", lambda t: t[0], ValueError, r"bias has shape \(40,\), expected \(E, N\)"),
    ("offsets", lambda t: t.long(), TypeError, "offsets has dtype int64, expected int32"),
    ("offsets", lambda t: t[:1], ValueError, r"offsets has shape \(1,\), expected \(E,\)"),
    ("counts", lambda _: torch.zeros(2).int(), ValueError, "offsets and counts are both given"),
]
CASES = [({}, *case) for case in DENSE] + [({"offsets": [1, 4]}, *case) for case in GROUPED]


def good_call(device, **options):
    out = guarded((4, 40), torch.bfloat16, device)
    problem = MxGemm.random(4, 40, 96, device, a="e2m1", bias=True, acc=True, **options)
    return {**vars(problem), "out": out.tensor}, out


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("groups", "name", "spoil", "error", "message"), CASES, ids=[case[4] for case in CASES]
)
def test_bad_argument(device, groups, name, spoil, error, message):
    call, out = good_call(device, **groups)
    call[name] = spoil(call.get(name))
    with pytest.raises(error, match=message):
        wk.mx_gemm(**call)
    out.assert_untouched()


def test_operands_of_different_k():
    call, _ = good_call("cpu")
    with pytest.raises(ValueError, match="which is K = 64, expected the K of a = 96"):
        wk.mx_gemm(**{**call, "b": call["b"][:, :32], "b_scale": None})


def test_acc_that_is_only_partly_out():
    call, _ = good_call("cpu")
    buffer = torch.zeros(5, 40)
    with pytest.raises(ValueError, match="out overlaps acc"):
        wk.mx_gemm(**{**call, "acc": buffer[1:], "out": buffer[:4]})


def test_packing():
    a, b, _, b_scale, *_ = vars(MxGemm.random(4, 40, 96, "cpu")).values()
    with pytest.raises(ValueError, match=r"b_scale has shape \(3, 40\)"):
        wk.pack_mx(b, b_scale.T, "e2m1")
    with pytest.raises(ValueError, match="b_format is None"):
        wk.pack_mx(b, b_scale)
    packed = wk.pack_mx(b, b_scale, "e2m1")
    with pytest.raises(ValueError, match="b_scale is given, expected None because b is packed"):
        wk.mx_gemm(a, packed, None, b_scale)
    with pytest.raises(ValueError, match="b_format is 'e4m3', expected None or b's own 'e2m1'"):
        wk.mx_gemm(a, packed, None, None, b_format="e4m3")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["b", "a_scale", "b_scale", "bias", "acc", "offsets", "out"])
def test_mixed_devices(name):
    call, out = good_call("cuda", offsets=[1, 4])
    with pytest.raises(ValueError, match=f"{name} is on cpu, expected cuda:0 like a"):
        wk.mx_gemm(**{**call, name: call[name].cpu()})
    out.assert_untouched()


def test_forced_kernel_on_the_cpu():
    with pytest.raises(ValueError, match="kernel 'simt' cannot serve this call: a is on cpu"):
        MxGemm.random(4, 8, 32, "cpu").run(kernel="simt")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "kernel", [name for name in wk.kernels("mx_gemm") if not name.startswith(("simt", "sm80"))]
)
def test_forced_kernel_gives_its_reason(kernel):
    problem = MxGemm.random(4, 40, 96, "cuda").placed(b="misaligned")
    with pytest.raises(ValueError, match=f"'{kernel}' cannot serve .*(aligned|sm_90|sm_1.0|MX)"):
        problem.run(kernel=kernel)
