"""A decode step's Mamba layers."""

import torch
from torch import Tensor

from warpkiln.integrations.transformers._fused.blocks import CONSTANT, Block, Past
from warpkiln.integrations.transformers._fused.parts import Part
from warpkiln.integrations.transformers._fused.products import product_of
from warpkiln.ops._causal_conv1d import causal_conv1d_update
from warpkiln.ops._ssu import selective_state_update


class _Mixer(Block):
    def __init__(self, part: Part) -> None:
        mixer = part.module
        self._norm, self._mixer, self._layer = part.norm, mixer, part.layer
        self._in, self._out = product_of(mixer.in_proj), product_of(mixer.out_proj)
        self._A = torch.empty_like(mixer.A_log, dtype=torch.float32)

    def refresh(self) -> None:
        self._A.copy_(self._mixer.A_log).exp_().neg_()

    def _convolve(self, x: Tensor, state: Tensor) -> Tensor:
        conv = self._mixer.conv1d
        return causal_conv1d_update(x, state, conv.weight[:, 0], conv.bias, "silu")


class Mamba(_Mixer):
    def __init__(self, part: Part) -> None:
        super().__init__(part)
        self._x_proj = product_of(part.module.x_proj)
        # The state update adds the bias, in float32.
        self._dt_proj = product_of(part.module.dt_proj)._replace(bias=None)

    def __call__(self, x: Tensor, residual: Tensor | None, past: Past) -> Tensor:
        mixer, (window, state) = self._mixer, past.states[self._layer]
        x, z = self._in.after_norm(self._norm, x, residual=residual, **CONSTANT).chunk(2, 1)
        x = self._convolve(x, window)
        sizes = [mixer.time_step_rank, mixer.ssm_state_size, mixer.ssm_state_size]
        dt, B, C = self._x_proj(x, **CONSTANT).split_with_sizes(sizes, 1)
        dt = self._dt_proj(dt, **CONSTANT)
        x = selective_state_update(
            state, x, dt, self._A, B, C, mixer.D, z, mixer.dt_proj.bias, True
        )
        return self._out(x, **CONSTANT)


class Mamba2(_Mixer):
    def __call__(self, x: Tensor, residual: Tensor | None, past: Past) -> Tensor:
        mixer, (window, state) = self._mixer, past.states[self._layer]
        batch, heads, dim, dstate = state.shape
        x = self._in.after_norm(self._norm, x, residual=residual, **CONSTANT)
        gate, x, dt = x.split_with_sizes([heads * dim, mixer.conv_dim, heads], 1)
        sizes = [heads * dim, mixer.n_groups * dstate, mixer.n_groups * dstate]
        x, B, C = self._convolve(x, window).split_with_sizes(sizes, 1)
        dt, D, dt_bias = (t[..., None].expand(*t.shape, dim) for t in (dt, mixer.D, mixer.dt_bias))
        A = self._A[:, None, None].expand(heads, dim, dstate)
        B, C = B.view(batch, -1, dstate), C.view(batch, -1, dstate)
        x = selective_state_update(state, x.view_as(dt), dt, A, B, C, D, None, dt_bias, True)
        return self._out.after_norm(mixer.norm, x.flatten(1), gate=gate, **CONSTANT)
