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
        register_linear_kernel,
    )
    from vllm.platforms import PlatformEnum

    from warpkiln.integrations.vllm import _experts, _loading
    from warpkiln.integrations.vllm._linear import WarpkilnFp8BlockScaledMMKernel as kernel

    # vLLM hashes these into the key of its compile cache, which would otherwise outlive us.
    envs.environment_variables["WARPKILN_CACHE_KEY"] = cache_key
    for platform in (PlatformEnum.CUDA, PlatformEnum.CPU):
        if kernel not in _POSSIBLE_FP8_BLOCK_KERNELS.get(platform, ()):
            register_linear_kernel(kernel, platform, "fp8_block")
            # That puts it last, and vLLM takes the first that serves.
            _POSSIBLE_FP8_BLOCK_KERNELS[platform].sort(key=lambda other: other is not kernel)
    _experts.register()
    _loading.register()
