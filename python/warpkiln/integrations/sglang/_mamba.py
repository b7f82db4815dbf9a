"""`selective_state_update` in place of SGLang's default back end for it."""

from collections.abc import Callable
from typing import Any

from warpkiln.integrations import _servers
from warpkiln.integrations.sglang import _engine
from warpkiln.ops._ssu import selective_state_update


def hooks() -> _servers.Hooks:
    target = "kernels.ops.mamba.triton_ops.ssu_dispatch.TritonSSUBackend.__call__"
    return {target: _update} if _servers.is_on("sglang", "mamba") else {}


def _update(theirs: Callable[..., None], backend: Any, *args: Any, **call: Any) -> None:
    needs = {"stochastic rounding to be off": not backend._enable_stochastic_rounding}
    capability = _engine.compute_capability()
    if not _servers.takes("sglang", "mamba", "the state update", capability, lambda: needs):
        return theirs(backend, *args, **call)
    call.pop("cache_steps", None)  # It only repeats the number of tokens.
    selective_state_update(*args, **call)
