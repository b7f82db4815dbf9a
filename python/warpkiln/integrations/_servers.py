"""What the servers' plug-ins share. A server loads them in each of its processes."""

import logging
import os
from importlib import metadata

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


def _setting() -> str:
    value = os.environ.get("WARPKILN_PLUGIN") or "auto"
    if value not in ("0", "1", "auto"):
        raise ValueError(f"WARPKILN_PLUGIN is {value!r}, expected 0, 1 or auto")
    return value
