"""Turns the flags of //kernels into the list of architectures to compile for."""

load("//tools:flags.bzl", "FlagInfo")
load(":archs.bzl", "DEFAULT_ARCHS", "HIP_ARCHS")

_NATIVE = "native"

def _archs_for(chip):
    """Returns those of DEFAULT_ARCHS whose code the default build would run on `chip`."""
    if not chip.startswith("sm_"):
        return [chip] if chip in HIP_ARCHS else []
    if chip == "sm_89":
        return ["sm_80", "sm_89"]

    # A chip that is newer than all of these compiles sm_80's PTX.
    return [{"sm_9": "sm_90a", "sm_10": "sm_100f", "sm_12": "sm_120f"}.get(chip[:-1], "sm_80")]

def _requested(ctx):
    archs = ctx.attr.archs[FlagInfo].value
    return [_NATIVE] if ctx.attr.default_native[FlagInfo].value and archs == DEFAULT_ARCHS else archs

def _wants_native_impl(ctx):
    return [config_common.FeatureFlagInfo(value = str(_NATIVE in _requested(ctx)))]

def _selection_impl(ctx):
    archs = [arch for arch in _requested(ctx) if arch != _NATIVE]
    if ctx.attr.chips:
        archs += [arch for chip in ctx.attr.chips[FlagInfo].value for arch in _archs_for(chip)]

        # The launchers share sources with the kernels, so even the CPU path needs one architecture.
        archs = archs or ["sm_80"]
    return [FlagInfo(value = archs)]

_FLAGS = {name: attr.label(providers = [FlagInfo]) for name in ["archs", "default_native"]}
_wants_native = rule(_wants_native_impl, attrs = _FLAGS)
_selection = rule(_selection_impl, attrs = _FLAGS | {"chips": attr.label(providers = [FlagInfo])})

def selected_archs(name, chips, **flags):
    """The flag `archs`, with "native" spelled out. Only then does it look at the machine's `chips`."""
    _wants_native(name = name + "_wants_native", **flags)
    native.config_setting(name = name + "_is_native", flag_values = {name + "_wants_native": "True"})
    _selection(name = name, chips = select({name + "_is_native": chips, "//conditions:default": None}), **flags)
