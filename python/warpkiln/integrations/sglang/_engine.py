"""What the takeovers ask of the engine that they run in."""

import torch


def compute_capability() -> int | None:
    if not torch.cuda.is_available() or torch.version.hip:
        return None
    major, minor = torch.cuda.get_device_capability()
    return major * 10 + minor


def has_constant_weights() -> bool:
    """Offloading writes weights during a step. Reloading and waking write them only between steps,
    and LoRA never does."""
    from sglang.srt.layers import offloader

    return isinstance(offloader.get_offloader(), offloader.NoopOffloader)
