"""Without Iluvatar's library."""

import pytest
import torch

from tests.support.devices import DEVICES
from tests.support.gemm import Product
from warpkiln import _C
from warpkiln.compat import cuinfer

pytestmark = pytest.mark.skipif(not _C.cuinfer_load_error(), reason="libcuinfer.so is installed")


@pytest.mark.parametrize("device", DEVICES)
def test_compat_falls_back_with_one_warning(device):
    cuinfer._warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match="torch stands in for cuinfer: libcuinfer") as caught:
        for function, batch in ((cuinfer.cuinfer_gemm, None), (cuinfer.cuinfer_gemm_batched, 2)):
            for trans_b in (False, True):
                problem = Product.random(
                    3, 5, 7, device, batch=batch, dtype=torch.float16, trans_b=trans_b
                )
                problem.assert_result(function(problem.a, problem.b, trans_b))
    assert [warning.filename for warning in caught] == [__file__]


def test_compat_refuses_other_shapes():
    a = torch.zeros(2, 3, 7, dtype=torch.float16)
    with pytest.raises(ValueError, match=r"A has shape \(2, 3, 7\), expected 2 dimensions"):
        cuinfer.cuinfer_gemm(a, a[0], True)
    with pytest.raises(ValueError, match=r"B has shape \(1, 3, 7\), expected the batch and K of A"):
        cuinfer.cuinfer_gemm_batched(a, a[:1], True)


@pytest.mark.gpu
def test_gemm_does_not_fall_back():
    with pytest.raises(ValueError, match="kernel 'cuinfer' cannot serve this call"):
        Product.random(3, 5, 7, "cuda", dtype=torch.float16).run(kernel="cuinfer")
