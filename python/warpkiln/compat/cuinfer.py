"""Float16 products through Iluvatar's cuinfer, or through torch where it cannot start."""

import functools
import warnings

from torch import Tensor

from warpkiln import _C
from warpkiln.ops._dispatch import require_tensor
from warpkiln.ops._gemm import gemm

__all__ = ["cuinfer_gemm", "cuinfer_gemm_batched"]


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"torch stands in for cuinfer: {reason}", RuntimeWarning, stacklevel=4)


def _multiply(A: Tensor, B: Tensor, trans_b: bool, rank: int) -> Tensor:
    for name, tensor in (("A", A), ("B", B)):
        require_tensor(name, tensor)
        if tensor.dim() != rank:
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}, expected {rank} dimensions")
    right = B.mT if trans_b else B
    # torch would broadcast a batch of one, and the library would not.
    if right.shape[:-1] != (*A.shape[:-2], A.shape[-1]):
        raise ValueError(
            f"B has shape {tuple(B.shape)}, expected the batch and K of A, {tuple(A.shape)}"
        )
    if not (reason := _C.cuinfer_load_error()):
        try:
            return gemm(A, right)
        except RuntimeError as error:
            if not (reason := str(error)).startswith("cuinferCreate failed"):
                raise
    _warn_once(reason)
    return A @ right


def cuinfer_gemm(A: Tensor, B: Tensor, trans_b: bool = False) -> Tensor:
    """`(M, K) @ (K, N)`. With `trans_b`, `B` is `(N, K)`."""
    return _multiply(A, B, trans_b, 2)


def cuinfer_gemm_batched(A: Tensor, B: Tensor, trans_b: bool = False) -> Tensor:
    """`(batch, M, K) @ (batch, K, N)`. With `trans_b`, `B` is `(batch, N, K)`."""
    return _multiply(A, B, trans_b, 3)
