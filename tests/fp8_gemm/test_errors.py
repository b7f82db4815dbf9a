"""Bad input gets an error that names the argument, and nothing is written."""

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.fp8 import Gemm
from tests.support.tensors import guarded

# What to do to a good call with M, N, K = 4, 256, 384, and what should come of it.
CASES = [
    ("a", lambda t: t.float(), TypeError, "a has dtype float32, expected float8_e4m3fn, bfloat16"),
    ("a", lambda t: t.view(torch.float8_e5m2), TypeError, "a has dtype float8_e5m2"),
    ("a", lambda t: [1.0], TypeError, "a is a list, expected a torch.Tensor"),
    ("a", lambda t: t[0, 0], ValueError, r"a has shape \(\), expected \(\.\.\., K\)"),
    ("a", lambda t: t.bfloat16(), ValueError, "a_scale is given, expected None"),
    ("a", lambda t: t[:1].expand(2**31, -1), ValueError, "a has 2147483648 rows, expected at most"),
    ("a", lambda t: t.view(*[1] * 7, 4, -1), ValueError, "a has 9 dimensions, expected at most 8"),
    ("b", lambda t: None, TypeError, "b is a NoneType, expected a torch.Tensor"),
    ("b", lambda t: t.view(torch.uint8), TypeError, "b has dtype uint8"),
    ("b", lambda t: t[None], ValueError, r"b has shape \(1, 256, 384\), expected \(N, K\)"),
    ("b", lambda t: t.T, ValueError, r"b has shape \(384, 256\), expected \(N, K\) with the K"),
    ("b", lambda t: t.to("meta"), ValueError, "b is .* on meta, expected"),
    ("a_scale", lambda t: None, ValueError, "a_scale is None, expected the scales of a"),
    ("a_scale", lambda t: t.T, ValueError, r"a_scale has shape \(3, 4\), expected .* \(4, 3\)"),
    ("a_scale", lambda t: t.double(), TypeError, "a_scale has dtype float64"),
    ("b_scale", lambda t: None, ValueError, "b_scale is None"),
    ("b_scale", lambda t: 1.0, TypeError, "b_scale is a float"),
    ("b_scale", lambda t: t.T, ValueError, r"\(3, 2\), expected .* \(2, 3\) or .* \(256, 3\)"),
    ("b_scale", lambda t: t.to_sparse(), ValueError, "b_scale is a torch.sparse_coo"),
    ("bias", lambda t: t[None], ValueError, r"bias has shape \(1, 256\), expected \(N,\)"),
    ("bias", lambda t: t.long(), TypeError, "bias has dtype int64"),
    ("out", lambda t: t[:3], ValueError, r"out has shape \(3, 256\), expected .* \(4, 256\)"),
    ("out", lambda t: t.view(torch.int16), TypeError, "out has dtype int16"),
    ("out", lambda t: t[:1].expand(4, -1), ValueError, "expected elements that do not overlap"),
    ("out_dtype", lambda _: torch.float64, TypeError, "out_dtype is torch.float64, expected"),
    ("out_dtype", lambda _: torch.float32, TypeError, "out has dtype torch.bfloat16, expected"),
    ("batch_invariant", lambda _: "no", TypeError, "batch_invariant is a str, expected a bool"),
    ("kernel", lambda _: "fastest", ValueError, "kernel is 'fastest', expected one of: .*simt"),
    ("kernel", lambda _: 3, TypeError, "kernel is a int, expected a str or None"),
]


def good_call(device):
    out = guarded((4, 256), torch.bfloat16, device)
    return {**vars(Gemm.random(4, 256, 384, device, bias=True)), "out": out.tensor}, out


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "spoil", "error", "message"), CASES, ids=[c[3] for c in CASES])
def test_bad_argument(device, name, spoil, error, message):
    call, out = good_call(device)
    call[name] = spoil(call.get(name))
    with pytest.raises(error, match=message):
        wk.fp8_gemm(**call)
    out.assert_untouched()


@pytest.mark.parametrize("device", DEVICES)
def test_out_overlapping_an_input(device):
    call, out = good_call(device)
    with pytest.raises(ValueError, match="out overlaps bias"):
        wk.fp8_gemm(**{**call, "bias": out.tensor[3]})
    out.assert_untouched()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["b", "a_scale", "b_scale", "bias", "out"])
def test_mixed_devices(name):
    call, out = good_call("cuda")
    with pytest.raises(ValueError, match=f"{name} is on cpu, expected cuda:0 like a"):
        wk.fp8_gemm(**{**call, name: call[name].cpu()})
    out.assert_untouched()


def test_forced_kernel_on_the_cpu():
    with pytest.raises(ValueError, match="kernel 'simt' cannot serve this call: a is on cpu"):
        Gemm.random(4, 8, 128, "cpu").run(kernel="simt")


@pytest.mark.gpu
def test_forced_kernel_gives_its_reason():
    problem = Gemm.random(4, 256, 384, "cuda", row_scales=True)
    with pytest.raises(ValueError, match=r"'sm90_tile_128x128' cannot serve .*128 x 128 blocks"):
        problem.run(kernel="sm90_tile_128x128")


@pytest.mark.gpu
def test_a_removed_variant_keeps_its_name():
    problem = Gemm.random(40, 256, 384, "cuda", a_dtype=torch.bfloat16)
    if not any(label.startswith("sm90_stream_16x128_quantizing") for label in problem.plans()):
        pytest.skip("needs an sm_90 GPU, and a build with every variant")
    assert "sm90_stream_32x128_quantizing" not in wk.kernels("fp8_gemm")
    problem.check(kernel="sm90_stream_32x128_quantizing")
