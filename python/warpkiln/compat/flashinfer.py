"""In place of `flashinfer.gemm` and `flashinfer.mamba`, as of FlashInfer 0.7.8."""

import torch
from torch import Tensor

from warpkiln.compat._options import require_option
from warpkiln.ops import _ssu
from warpkiln.ops._dispatch import require_tensor
from warpkiln.ops._fp8_gemm import fp8_gemm
from warpkiln.ops._quantize_fp8 import BLOCK

__all__ = ["fp8_blockscale_gemm_sm90", "selective_state_update"]


def _logical_scale(scale: Tensor, m: int, k: int) -> Tensor:
    """FlashInfer reads the memory as (K/128, M rounded up to 4), whatever the shape says."""
    require_tensor("input_scale", scale)
    blocks, rows = -(-k // BLOCK), m + -m % 4
    if scale.dim() == 1 and len(scale) >= blocks * rows:
        return scale[: blocks * rows].view(blocks, rows).T[:m]
    if scale.shape == (blocks, rows) and (scale.stride(1) == 1 or m == 0):
        return scale.T[:m]
    if scale.shape in ((m, blocks), (rows, blocks)) and (scale.stride(0) == 1 or m <= 1):
        return scale[:m]
    # Taking row-major scales as they are meant would go wrong just when the tensor is square.
    raise ValueError(
        f"input_scale has shape {tuple(scale.shape)} and strides {scale.stride()}, expected"
        f" row-major ({blocks}, {rows}) or column-major ({m}, {blocks}), which is what FlashInfer"
        " reads; warpkiln.fp8_gemm takes any strides"
    )


def fp8_blockscale_gemm_sm90(
    input: Tensor,
    weight: Tensor,
    input_scale: Tensor | None = None,
    weight_scale: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    *,
    backend: str = "auto",
) -> Tensor:
    """`warpkiln.fp8_gemm`, with `input_scale` in the memory order that FlashInfer reads."""
    require_option("backend", backend, "auto")
    require_tensor("input", input)
    if input.dim() != 2:
        raise ValueError(f"input has shape {tuple(input.shape)}, expected (M, K)")
    if input_scale is not None:
        input_scale = _logical_scale(input_scale, *input.shape)
    return fp8_gemm(input, weight, input_scale, weight_scale, out=out, out_dtype=out_dtype)


def selective_state_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
    pad_slot_id: int = -1,
    state_scale: Tensor | None = None,
    out: Tensor | None = None,
    disable_state_update: bool = False,
    intermediate_states_buffer: Tensor | None = None,
    intermediate_state_indices: Tensor | None = None,
    intermediate_state_scales: Tensor | None = None,
    rand_seed: Tensor | None = None,
    philox_rounds: int = 10,
    cache_steps: int = 0,
    algorithm: str = "auto",
    dst_state_batch_indices: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    num_accepted_tokens: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """`warpkiln.selective_state_update`, with the conventions of FlashInfer on Hopper.

    A call of several tokens that is given `intermediate_states_buffer` leaves `state` as it is.
    """
    require_option("backend", backend, "auto")
    require_option("algorithm", algorithm, "auto")
    if rand_seed is not None:
        require_option("philox_rounds", philox_rounds, 10)
    require_tensor("x", x)
    packed = cu_seqlens is not None
    if cache_steps < packed:
        raise ValueError(f"cache_steps is {cache_steps}, expected at least {int(packed)}")
    several = cache_steps > 0 or x.dim() == 4
    if several and intermediate_states_buffer is not None:
        require_tensor("intermediate_states_buffer", intermediate_states_buffer)
        if intermediate_states_buffer.shape[1:2] != (cache_steps,):
            raise ValueError(
                f"intermediate_states_buffer has shape {tuple(intermediate_states_buffer.shape)},"
                f" expected cache_steps = {cache_steps} steps"
            )
        if dst_state_batch_indices is not None:
            raise ValueError(
                "dst_state_batch_indices is given, expected None beside intermediate_states_buffer"
            )
        disable_state_update = True

    batch = x.shape[:1].numel() if cu_seqlens is None else len(cu_seqlens) - 1

    def of_batch(table: Tensor | None) -> Tensor | None:
        # Servers keep one table for their largest batch.
        longer = isinstance(table, Tensor) and table.dim() and len(table) > batch
        return table[:batch] if table is not None and longer else table

    result = _ssu.selective_state_update(
        state,
        x,
        dt,
        A,
        B,
        C,
        D,
        z,
        dt_bias,
        dt_softplus,
        of_batch(state_batch_indices),
        pad_slot_id=pad_slot_id,
        out=_like(out, x),
        dst_state_batch_indices=of_batch(dst_state_batch_indices),
        disable_state_update=disable_state_update,
        state_scale=state_scale,
        rand_seed=rand_seed,
        cu_seqlens=cu_seqlens,
        num_accepted_tokens=of_batch(num_accepted_tokens),
        intermediate_states_buffer=intermediate_states_buffer,
        intermediate_state_scales=intermediate_state_scales,
        intermediate_state_indices=of_batch(intermediate_state_indices),
    )
    if out is not None:
        return out
    # FlashInfer's result keeps the dimensions of heads and tokens that it adds to `x`.
    while not packed and result.dim() < (4 if several else 3):
        result = result.unsqueeze(1)
    return result


def _like(out: Tensor | None, x: Tensor) -> Tensor | None:
    """`out` without those added dimensions."""
    while isinstance(out, Tensor) and out.dim() > max(x.dim(), 1) and out.shape[1] == 1:
        out = out.squeeze(1)
    return out
