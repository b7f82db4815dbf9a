"""SGLang's plug-in: FP8 linear layers, and if asked experts, routing and Mamba's decode step."""

from warpkiln.integrations._servers import should_register

__all__ = ["register"]


def register() -> None:
    """The `sglang.srt.plugins` entry point. It touches no GPU, since SGLang may still fork."""
    if not should_register("sglang"):
        return
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    from warpkiln.integrations.sglang import _experts, _linear, _mamba, _routing

    for part in (_linear, _experts, _routing, _mamba):
        for target, hook in part.hooks().items():
            HookRegistry.register(f"sglang.{target}", hook, HookType.AROUND)
