"""What the takeovers ask of the engine that they run in, and how they enter it."""

import functools
from collections.abc import Callable
from typing import Any, TypedDict

from vllm import envs
from vllm.model_executor.offloader.base import NoopOffloader, get_offloader
from vllm.platforms import current_platform

from warpkiln.integrations import _servers


class Promises(TypedDict):
    batch_invariant: bool
    constant_weights: bool


def promises() -> Promises:
    """Offloading writes weights during a step. Reloading and waking write them only between steps,
    and LoRA never does."""
    return {
        "batch_invariant": bool(envs.VLLM_BATCH_INVARIANT),
        "constant_weights": isinstance(get_offloader(), NoopOffloader),
    }


def takes(part: str, what: str, needs: Callable[[], _servers.Needs]) -> bool:
    capability = current_platform.get_device_capability() if current_platform.is_cuda() else None
    return _servers.takes("vllm", part, what, capability and capability.to_int(), needs)


def after(owner: type, name: str, hook: Callable[[Any, Any], Any]) -> None:
    """Pass a method's `self` and result through `hook`, where vLLM has no hook of its own."""
    original = getattr(owner, name)
    if getattr(original, "warpkiln_hook", None) is hook:
        return

    @functools.wraps(original)
    def hooked(self: Any, *args: Any, **keywords: Any) -> Any:
        return hook(self, original(self, *args, **keywords))

    vars(hooked)["warpkiln_hook"] = hook
    setattr(owner, name, hooked)
