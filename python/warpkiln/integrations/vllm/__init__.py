"""vLLM's plug-in: linear layers, experts, routing and whole decoder layers on our kernels."""

from warpkiln.integrations._servers import cache_key, should_register

__all__ = ["register"]


def register() -> None:
    """The `vllm.general_plugins` entry point. It touches no GPU, since vLLM may still fork."""
    if not should_register("vllm"):
        return
    from vllm import envs
    from vllm.model_executor.kernels.linear import (
        _POSSIBLE_FP8_BLOCK_KERNELS,
        _POSSIBLE_FP8_KERNELS,
        register_linear_kernel,
    )
    from vllm.platforms import PlatformEnum

    from warpkiln.integrations.vllm import _experts, _formats, _loading
    from warpkiln.integrations.vllm._linear import WarpkilnFp8BlockScaledMMKernel

    # vLLM hashes these into the key of its compile cache, which would otherwise outlive us.
    envs.environment_variables["WARPKILN_CACHE_KEY"] = cache_key
    kernels = (
        (WarpkilnFp8BlockScaledMMKernel, "fp8_block", _POSSIBLE_FP8_BLOCK_KERNELS),
        (_formats.WarpkilnFp8ScaledMMKernel, "fp8", _POSSIBLE_FP8_KERNELS),
    )
    for kernel, kind, choices in kernels:
        for platform in (PlatformEnum.CUDA, PlatformEnum.CPU):
            if kernel not in choices.get(platform, ()):
                register_linear_kernel(kernel, platform, kind)
                # That puts it last, and vLLM takes the first that serves.
                choices[platform].insert(0, choices[platform].pop())
    _formats.register()
    _experts.register()
    _loading.register()
