"""What the servers' plug-ins share. A server loads them in each of its processes."""

import functools
import logging
import os
from importlib import metadata

import torch
from torch import Tensor

from warpkiln.ops._fp8_gemm import fp8_gemm
from warpkiln.ops._quantize_fp8 import quantize_fp8

# The plug-ins use interfaces that the servers change from one release to the next.
TESTED = {"vllm": "0.35", "sglang": "1.0"}


def should_register(server: str) -> bool:
    """Having us installed must not break a release that we have not met."""
    if _setting() != "auto":
        return _setting() == "1"
    release = metadata.version(server)
    if release.startswith(f"{TESTED[server]}."):
        return True
    logging.getLogger(f"{server}.warpkiln").warning(
        f"warpkiln's plug-in is off: it is made for {server} {TESTED[server]}, and this is"
        f" {release}. WARPKILN_PLUGIN=1 turns it on."
    )
    return False


def serves(compute_capability: int | None) -> bool:
    """By default only Hopper, where our kernels have been measured beside the servers' own."""
    return compute_capability == 90 if _setting() == "auto" else _setting() == "1"


@functools.cache
def announce(server: str, message: str) -> None:
    """Logs each message once a process, through the server's own handlers."""
    logging.getLogger(f"{server}.warpkiln").info(f"warpkiln {message}")


def announce_taken(server: str, constant_weights: bool) -> None:
    loads = "" if constant_weights else ", without early loads since weights are offloaded"
    announce(
        server,
        f"runs the linear layers that have FP8 weights in blocks of 128 x 128{loads}. All other"
        " layers stay with the server: the plug-in has no hook for them.",
    )


def announce_left(server: str, reason: str) -> None:
    announce(server, f"leaves some FP8 linear layers to the server: it {reason}.")


def linear(
    x: Tensor,
    x_scale: Tensor | None,
    weight: Tensor,
    weight_scale: Tensor,
    bias: Tensor | None,
    *,
    out_dtype: torch.dtype,
    batch_invariant: bool,
    constant_weights: bool,
    pow2_scales: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`fp8_gemm` for an `x` in any form that the servers have."""
    if x_scale is not None:
        x_scale = x_scale.reshape(*x.shape[:-1], x_scale.shape[-1])
    elif pow2_scales or x.dtype == torch.float32:
        x, x_scale = quantize_fp8(x, pow2_scales=pow2_scales)
    return fp8_gemm(
        x,
        weight,
        x_scale,
        weight_scale,
        bias=bias,
        out=out,
        out_dtype=out_dtype if out is None else None,
        batch_invariant=batch_invariant,
        constant_weights=constant_weights,
    )


def cache_key() -> str:
    """What a server's compiled graphs depend on: whether they call us, and how."""
    schema = torch.ops.warpkiln.fp8_gemm.default._schema
    releases = [wheel.version for wheel in metadata.distributions(name="warpkiln")]
    return f"{releases[:1]} {_setting()} {schema}"


def _setting() -> str:
    value = os.environ.get("WARPKILN_PLUGIN") or "auto"
    if value not in ("0", "1", "auto"):
        raise ValueError(f"WARPKILN_PLUGIN is {value!r}, expected 0, 1 or auto")
    return value
