"""FlashInfer's GEMM calls give float64's results, from our module and from FlashInfer itself."""

import pytest
import torch

from tests.compat.sides import assert_same_signature, on_both_sides
from tests.support.fp8 import Gemm
from warpkiln.compat.flashinfer import fp8_blockscale_gemm_sm90

both = on_both_sides("warpkiln.compat.flashinfer.gemm", "flashinfer.gemm")
N, K = 256, 512
# Each is made from the row-major (K/128, M rounded up to 4) that FlashInfer reads.
LAYOUTS = {
    "as read": lambda scale, m: scale,
    "column-major": lambda scale, m: scale.T[:m],
    "as read, without the padding": lambda scale, m: scale[:, :m],
    "flat": lambda scale, m: scale.flatten(),
}


@pytest.mark.gpu
def test_signature():
    original = pytest.importorskip("flashinfer.gemm").fp8_blockscale_gemm_sm90
    assert_same_signature(fp8_blockscale_gemm_sm90, original)


@both
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("m", [1, 4, 7, 70])  # With M = 4 the scales are square.
def test_fp8_input(library, device, m, layout):
    problem = Gemm.random(m, N, K, device)
    scale = torch.nn.functional.pad(problem.a_scale.T, (0, -m % 4)).contiguous()
    problem.assert_result(
        library.fp8_blockscale_gemm_sm90(
            problem.a, problem.b, LAYOUTS[layout](scale, m), problem.b_scale
        )
    )


@both
@pytest.mark.parametrize("m", [4, 70])
def test_bfloat16_input(library, device, m):
    # The two quantisers round a few values differently, so these values need no rounding.
    problem = Gemm.random(m, N, K, device)
    x = problem.a.float().unflatten(1, (-1, 128))
    x[..., 0] = 448
    x = (x * problem.a_scale.log2().round().exp2()[..., None]).flatten(1)
    problem = Gemm(x.bfloat16(), problem.b, None, problem.b_scale)
    out = torch.empty(m, N, dtype=torch.bfloat16, device=device)
    assert library.fp8_blockscale_gemm_sm90(problem.a, problem.b, None, problem.b_scale, out) is out
    problem.assert_result(out)


@pytest.mark.parametrize("backend", ["specialized", "deepgemm"])
def test_a_back_end_is_a_hint(backend):
    problem = Gemm.random(3, N, K, "cpu", a_dtype=torch.bfloat16)
    operands = (problem.a, problem.b, None, problem.b_scale)
    problem.assert_result(fp8_blockscale_gemm_sm90(*operands, backend=backend))


def test_no_rows():
    problem = Gemm.random(0, N, K, "cpu")
    got = fp8_blockscale_gemm_sm90(problem.a, problem.b, problem.a_scale.T, problem.b_scale)
    assert got.shape == (0, N)


def test_refuses():
    problem = Gemm.random(8, N, K, "cpu")
    operands = (problem.a, problem.b, problem.a_scale, problem.b_scale)
    with pytest.raises(ValueError, match=r"row-major \(4, 8\) or column-major \(8, 4\)"):
        fp8_blockscale_gemm_sm90(*operands)
    with pytest.raises(ValueError, match="backend is 'fastest', expected one of 'auto'"):
        fp8_blockscale_gemm_sm90(*operands, backend="fastest")
    with pytest.raises(ValueError, match=r"input has shape \(1, 8, 512\)"):
        fp8_blockscale_gemm_sm90(problem.a[None], *operands[1:])
