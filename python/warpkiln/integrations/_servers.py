"""What the servers' plug-ins share. A server loads them in each of its processes."""

import functools
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from importlib import metadata
from typing import Any

import torch
from torch import Tensor

from warpkiln.ops._fp8_gemm import fp8_gemm
from warpkiln.ops._quantize_fp8 import quantize_fp8

# The plug-ins use interfaces that the servers change from one release to the next.
TESTED = {"vllm": "0.35", "sglang": "1.0"}
# What a plug-in can take over, and whether it does so unless WARPKILN_PLUGIN_PARTS says otherwise.
_PARTS = {
    "vllm": {
        **dict.fromkeys(("linear", "experts", "routing", "layers", "attention", "lm_head"), True),
        **dict.fromkeys(("mamba", "fp8_channel", "nvfp4"), True),
        "parallel": False,
    },
    "sglang": {"linear": True, **dict.fromkeys(("experts", "routing", "mamba"), False)},
}
HALF_DTYPES = (torch.bfloat16, torch.float16)

Hooks = dict[str, Callable[..., Any]]
Needs = Mapping[str, object]  # What we need, in words, and whether it holds.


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


def refusal(server: str, part: str, compute_capability: int | None) -> str | None:
    """Why `part` is off, if it is. By default we serve only Hopper, where we have been measured."""
    if not (compute_capability == 90 if _setting() == "auto" else _setting() == "1"):
        return "needs Hopper, or WARPKILN_PLUGIN=1"
    return None if is_on(server, part) else f"needs +{part} in WARPKILN_PLUGIN_PARTS"


def takes(
    server: str, part: str, what: str, compute_capability: int | None, needs: Callable[[], Needs]
) -> bool:
    """Whether `part` is on and all that it `needs` holds. If not, the log says why."""
    reason = refusal(server, part, compute_capability)
    reason = reason or next((f"needs {need}" for need, holds in needs().items() if not holds), None)
    if reason:
        announce_left(server, what, reason)
    return not reason


def route_needs(experts: int, groups: int) -> Needs:
    return {
        "at most 1024 experts": experts <= 1024,
        "at most 32 equal groups of several experts": (
            groups <= 32 and experts % groups == 0 and experts > groups
        ),
    }


def is_on(server: str, part: str) -> bool:
    return _switches().get(part, _PARTS[server][part])


@functools.cache
def announce(server: str, message: str) -> None:
    """Logs each message once a process, through the server's own handlers."""
    logging.getLogger(f"{server}.warpkiln").info(f"warpkiln {message}")


def announce_taken(server: str, parts: Iterable[str], constant_weights: bool) -> None:
    loads = "" if constant_weights else ", without early loads since weights are offloaded"
    announce(server, f"runs {', '.join(parts)}{loads}. The rest stays with the server.")


def announce_left(server: str, what: str, reason: str) -> None:
    announce(server, f"leaves {what} to the server: it {reason}.")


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
    ops = ("fp8_gemm", "mx_gemm", "gemm")
    schemas = [str(getattr(torch.ops.warpkiln, op).default._schema) for op in ops]
    releases = [wheel.version for wheel in metadata.distributions(name="warpkiln")]
    return f"{releases[:1]} {_setting()} {sorted(_switches().items())} {schemas}"


def _setting() -> str:
    value = os.environ.get("WARPKILN_PLUGIN") or "auto"
    if value not in ("0", "1", "auto"):
        raise ValueError(f"WARPKILN_PLUGIN is {value!r}, expected 0, 1 or auto")
    return value


def _switches() -> dict[str, bool]:
    entries = os.environ.get("WARPKILN_PLUGIN_PARTS", "").replace(",", " ").split()
    for entry in entries:
        if entry[0] not in "+-" or entry[1:] not in _PARTS["vllm"]:
            raise ValueError(
                f"WARPKILN_PLUGIN_PARTS has {entry!r}, expected + or - and one of"
                f" {', '.join(_PARTS['vllm'])}"
            )
    return {entry[1:]: entry[0] == "+" for entry in entries}
