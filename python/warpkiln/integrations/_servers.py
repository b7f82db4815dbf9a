"""What the servers' plug-ins share. A server loads them in each of its processes."""

import os


def serves(compute_capability: int | None) -> bool:
    """By default only Hopper, where our kernels have been measured beside the servers' own."""
    return compute_capability == 90 if setting() == "auto" else setting() == "1"


def setting() -> str:
    value = os.environ.get("WARPKILN_PLUGIN") or "auto"
    if value not in ("0", "1", "auto"):
        raise ValueError(f"WARPKILN_PLUGIN is {value!r}, expected 0, 1 or auto")
    return value
