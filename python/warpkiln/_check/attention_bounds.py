"""The documented bound of `decode_attention`."""

import torch
from torch import Tensor

from warpkiln import reference
from warpkiln._check import bounds
from warpkiln._check.description import Call, Verifier, tensors_of
from warpkiln.reference._decode_attention import norm_and_rotate, probabilities, sequences

FLOAT32 = 2**-18  # Of a sum of magnitudes: in the norm and the rotation, a logit, or the output.
_CACHES = ("k_cache", "v_cache")


def _prepared(call: Call, name: str, i: int, position: int) -> tuple[Tensor, Tensor]:
    """Row `i` of `q` or `k` after its norm and rotation, and its error before it is rounded."""
    norm, table = call.get(f"{name}_norm"), call.get("cos_sin")
    angles = None if table is None else table[position]
    normed = norm_and_rotate(call[name][i], norm, call.get("eps", 1e-6), None)
    exact = norm_and_rotate(normed, None, 0, angles)
    terms = normed.abs()
    if angles is not None:
        half = len(angles) // 2
        cos, sin = angles[:half].abs().repeat(2), angles[half:].abs().repeat(2)
        turned = terms[..., : 2 * half]
        terms[..., : 2 * half] = turned * cos + turned.roll(half, -1) * sin
    return exact, (0 if norm is None and angles is None else FLOAT32) * terms


def _finite(tensor: Tensor) -> Tensor:
    return tensor.nan_to_num(0, 0, 0)


def _output_error(call: Call, i: int, position: int, page: Tensor, slot: Tensor) -> Tensor:
    dtype, (kv_heads, dim) = call["q"].dtype, call["k_cache"].shape[2:]
    scale = dim**-0.5 if call.get("scale") is None else call["scale"]
    keys, values = (call[name][page, slot].double().transpose(0, 1) for name in _CACHES)
    exact, error = (t.reshape(kv_heads, -1, dim) for t in _prepared(call, "q", i, position))
    low, query, high = ((exact + sign * _finite(error)).to(dtype).double() for sign in (-1, 0, 1))
    # An element next to a tie may be rounded either way.
    slack = _finite(high - low + FLOAT32 * query.abs())
    shift = abs(scale) * (slack @ _finite(keys).abs().mT).amax(-1, keepdim=True)
    if call.get("sinks") is not None:
        shift = shift + FLOAT32 * _finite(call["sinks"]).abs().reshape(shift.shape)
    weights = probabilities(scale * (query @ keys.mT), call.get("sinks"))
    info = torch.finfo(dtype)
    relative: Tensor = (2 * shift).expm1() + info.eps / 2 + FLOAT32 + len(page) * 2**-23
    tiny: Tensor = info.smallest_normal * info.eps * weights.amax(-1, keepdim=True)
    return torch.matmul(relative * weights + tiny, values.abs()).flatten(0, 1)


def expect(before: Call) -> Verifier:
    """The new keys are held to their bound, and the output to attention over them as stored."""
    before = before | {name: tensor.clone() for name, tensor in tensors_of(before).items()}
    layout = ("k_cache", "block_table", "seq_lens", "cos_sin", "window")
    rows = list(sequences(*(before.get(name) for name in layout)))  # type: ignore[arg-type]

    def verify(after: Call) -> None:
        caches = {name: before[name].clone() for name in _CACHES}
        for i, position, page, slot in rows:
            if before.get("k") is not None and page[-1] >= 0 and before["q"].numel():
                new = int(page[-1]), int(slot[-1])
                bounds.assert_result(after["k_cache"][new], *_prepared(before, "k", i, position))
                caches["k_cache"][new] = after["k_cache"][new]
                caches["v_cache"][new] = before["v"][i]
        for name, cache in caches.items():
            bounds.assert_identical(after[name], cache)

        exact = torch.zeros_like(before["q"], dtype=torch.float64)
        stored: Call = before | caches | {"k": None, "v": None, "out": exact}
        reference.decode_attention(**stored)
        error = torch.zeros_like(exact)
        for i, position, page, slot in rows:
            if (exists := page >= 0).any() and exact.numel():
                error[i] = _output_error(stored, i, position, page[exists], slot[exists])
        bounds.assert_result(after["out"], exact, error)

    return verify
