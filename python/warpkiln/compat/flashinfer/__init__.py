"""In place of `flashinfer`, as of FlashInfer 0.7.8."""

from warpkiln.compat.flashinfer import gemm, mamba
from warpkiln.compat.flashinfer.gemm import fp8_blockscale_gemm_sm90
from warpkiln.compat.flashinfer.mamba import selective_state_update

__all__ = ["fp8_blockscale_gemm_sm90", "gemm", "mamba", "selective_state_update"]
