"""Choices by the vendors in --//kernels:archs. Bazel fetches nothing for a branch not taken."""

load(":flags.bzl", "FlagInfo")

def if_cuda(value, otherwise):
    """`value` if an NVIDIA architecture is selected."""
    return select({Label("//kernels:has_cuda"): value, "//conditions:default": otherwise})

def if_hip(value, otherwise):
    """`value` if an AMD architecture is selected."""
    return select({Label("//kernels:has_hip"): value, "//conditions:default": otherwise})

def _any_arch_impl(ctx):
    found = any([arch.startswith(ctx.attr.prefix) for arch in ctx.attr.archs[FlagInfo].value])
    return [config_common.FeatureFlagInfo(value = str(found))]

_any_arch = rule(
    _any_arch_impl,
    attrs = {"archs": attr.label(providers = [FlagInfo]), "prefix": attr.string()},
)

def vendor_setting(name, archs, prefix):
    """A config_setting that holds if the flag `archs` lists a name that starts with `prefix`."""
    _any_arch(name = name + "_flag", archs = archs, prefix = prefix)
    native.config_setting(name = name, flag_values = {name + "_flag": "True"})
