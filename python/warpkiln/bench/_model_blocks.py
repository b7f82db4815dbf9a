"""The blocks of a language model, with random weights. All but the given kernels is plain torch.

A block maps `(batch, tokens, hidden)` to the same. One token continues from the block's cache;
several are a new prompt, and fill it.
"""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import (
    conv1d,
    pad,
    relu,
    rms_norm,
    scaled_dot_product_attention,
    silu,
    softplus,
)

import warpkiln as wk
from warpkiln.bench._model_kernels import Kernels

HIDDEN = 4096


def random(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


class Norm:
    def __init__(self, width: int) -> None:
        self._weight = 1 + random(width) / 16

    def __call__(self, x: Tensor) -> Tensor:
        return rms_norm(x, self._weight.shape, self._weight, 1e-6)


class Linear:
    def __init__(self, inputs: int, outputs: int, gain: float = 1) -> None:
        self.weight, scale = wk.quantize_fp8(random(outputs, inputs), (128, 128))
        self._scale = scale * (gain / inputs**0.5)

    def __call__(self, kernels: Kernels, x: Tensor) -> Tensor:
        y = kernels.linear(self.weight, self._scale, x.flatten(0, 1))
        return torch.unflatten(y, 0, x.shape[:2])


class Block(Protocol):
    up: Linear
    down: Linear

    def __call__(self, kernels: Kernels, x: Tensor) -> Tensor: ...


class Mlp:
    """SwiGLU if it is gated, and a squared ReLU otherwise."""

    def __init__(self, inner: int, gain: float, *, gated: bool) -> None:
        self._gated = gated
        self.up, self.down = Linear(HIDDEN, inner * (1 + gated)), Linear(inner, HIDDEN, gain)

    def __call__(self, kernels: Kernels, x: Tensor) -> Tensor:
        h = self.up(kernels, x)
        if self._gated:
            gate, h = h.chunk(2, -1)
            return self.down(kernels, silu(gate) * h)
        return self.down(kernels, relu(h).square())


class Attention:
    """Grouped queries. `rotary` also norms queries and keys, as Qwen3 does."""

    _HEADS, _KV_HEADS, _DIM = 32, 8, 128

    def __init__(self, batch: int, tokens: int, context: int, gain: float, *, rotary: bool) -> None:
        self.up = Linear(HIDDEN, (self._HEADS + 2 * self._KV_HEADS) * self._DIM)
        self.down = Linear(self._HEADS * self._DIM, HIDDEN, gain)
        self._cache = random(batch, context, 2 * self._KV_HEADS, self._DIM)
        self._norm = Norm(self._DIM) if rotary else None
        rates = 1e6 ** -torch.linspace(0, 1, self._DIM // 2 + 1)[:-1]
        angles = torch.arange(context - tokens, context)[:, None, None] * rates
        self._cos = torch.cat([angles.cos(), angles.cos()], -1).bfloat16()
        self._sin = torch.cat([-angles.sin(), angles.sin()], -1).bfloat16()

    def __call__(self, kernels: Kernels, x: Tensor) -> Tensor:
        tokens, heads = x.shape[1], self.up(kernels, x).unflatten(-1, (-1, self._DIM))
        if self._norm:
            qk = heads[:, :, : -self._KV_HEADS]
            normed = self._norm(qk)
            torch.addcmul(normed * self._cos, normed.roll(self._DIM // 2, -1), self._sin, out=qk)
        self._cache[:, -tokens:] = heads[:, :, self._HEADS :]
        q, (k, v) = (
            heads[:, :, : self._HEADS].transpose(1, 2),
            self._cache.transpose(1, 2).chunk(2, 1),
        )
        y = scaled_dot_product_attention(q, k, v, is_causal=tokens > 1, enable_gqa=True)
        return self.down(kernels, y.transpose(1, 2).flatten(2))


def chunked_scan(x: Tensor, step: Tensor, A: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
    """Mamba-2's outputs and last state from a zero state, as products within chunks of tokens.

    The inputs are shaped as for `selective_state_update`, but `step` and `A` have one value a head.
    """
    tokens, groups, chunk = x.shape[1], B.shape[2], 128

    def chunked(t: Tensor) -> Tensor:
        """(batch, chunks, groups, heads of a group, tokens of a chunk, width)"""
        t = pad(t, (0, 0, 0, 0, 0, -tokens % chunk)) if tokens % chunk else t
        return torch.unflatten(t.unflatten(2, (groups, -1)), 1, (-1, chunk)).movedim(2, 4)

    x, B, C = chunked(x * step[..., None].to(x.dtype)), chunked(B), chunked(C)
    log_decay = chunked((step * A)[..., None]).cumsum(-2)
    y = ((log_decay - log_decay.mT).exp_().to(x.dtype).tril_() * (C @ B.mT)) @ x
    whole = log_decay[..., -1:, :]
    added = (x * (whole - log_decay).exp().to(x.dtype)).mT @ B
    states = [torch.zeros_like(added[:, 0], dtype=log_decay.dtype)]
    for decay, new in zip(whole.exp().unbind(1), added.unbind(1), strict=True):
        states.append(torch.addcmul(new, states[-1], decay))
    y.addcmul_(C @ torch.stack(states[:-1], 1).to(x.dtype).mT, log_decay.exp())
    return y.movedim(4, 2).flatten(3, 4).flatten(1, 2)[:, :tokens], states[-1].flatten(1, 2)


class Mamba2:
    """With a float32 state. No peer has the convolution step, so ours serves every side."""

    _HEADS, _DIM, _DSTATE, _GROUPS, _WIDTH = 128, 64, 128, 8, 4

    def __init__(self, batch: int, gain: float) -> None:
        inner, group = self._HEADS * self._DIM, self._GROUPS * self._DSTATE
        channels = inner + 2 * group
        self._projected, self._convolved = [inner, inner + channels], [inner, inner + group]
        self.up, self.down = (
            Linear(HIDDEN, inner + channels + self._HEADS),
            Linear(inner, HIDDEN, gain),
        )
        self._taps, self._bias = random(channels, self._WIDTH) / 2, random(channels) / 4
        self._A, self._D = -1 - torch.rand(self._HEADS), random(self._HEADS, 1)
        self._dt_bias, self._norm = random(self._HEADS, 1) - 3, Norm(inner // self._GROUPS)
        self._slots = torch.arange(batch, dtype=torch.int32)
        self._conv_state = random(batch, channels, self._WIDTH - 1)
        self._state = torch.empty(batch, self._HEADS, self._DIM, self._DSTATE)

    def reset(self) -> None:
        generator = torch.Generator(self._state.device).manual_seed(0)
        self._conv_state.normal_(generator=generator)
        self._state.normal_(std=0.1, generator=generator)

    def __call__(self, kernels: Kernels, x: Tensor) -> Tensor:
        z, xBC, dt = self.up(kernels, x).tensor_split(self._projected, -1)
        y = self._step(kernels, xBC[:, 0], dt[:, 0]) if x.shape[1] == 1 else self._prompt(xBC, dt)
        gated = (y.reshape(z.shape) * silu(z)).unflatten(-1, (self._GROUPS, -1))
        return self.down(kernels, self._norm(gated).flatten(2))

    def _split(self, xBC: Tensor) -> list[Tensor]:
        parts, widths = (
            xBC.tensor_split(self._convolved, -1),
            (self._DIM, self._DSTATE, self._DSTATE),
        )
        return [t.unflatten(-1, (-1, width)) for t, width in zip(parts, widths, strict=True)]

    def _step(self, kernels: Kernels, xBC: Tensor, dt: Tensor) -> Tensor:
        xBC = wk.causal_conv1d_update(xBC, self._conv_state, self._taps, self._bias, "silu")
        x, B, C = self._split(xBC)
        return kernels.state_update(
            self._state,
            x,
            dt=dt[..., None].expand_as(x),
            A=self._A[:, None, None].expand_as(self._state[0]),
            B=B,
            C=C,
            D=self._D.expand_as(x[0]),
            dt_bias=self._dt_bias.expand_as(x[0]),
            dt_softplus=True,
            state_batch_indices=self._slots,
        )

    def _prompt(self, xBC: Tensor, dt: Tensor) -> Tensor:
        """We have no kernels for a prompt's convolution and scan."""
        inputs = pad(xBC.mT, (self._WIDTH - 1, 0))
        self._conv_state.copy_(inputs[..., 1 - self._WIDTH :])
        xBC = silu(conv1d(inputs, self._taps[:, None], self._bias, groups=len(self._taps)))
        x, B, C = self._split(xBC.mT.contiguous())
        y, state = chunked_scan(x, softplus(dt.float() + self._dt_bias.T), self._A, B, C)
        self._state.copy_(state)
        return torch.addcmul(y, x, self._D)
