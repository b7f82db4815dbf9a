"""Shows the flags of //kernels to C++."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//tools:flags.bzl", "FlagInfo")
load(":archs.bzl", "ARCHS", "HIP_ARCHS", "checked_archs")

_HEADER = """\
#pragma once

// The value of --//kernels:archs, NVIDIA first and oldest first.
#define WARPKILN_ARCHS "%s"

// WARPKILN_CUDA and WARPKILN_HIP tell which vendors it names.
%s
"""

def _build_config_impl(ctx):
    archs = checked_archs(ctx.attr.archs[FlagInfo].value, "--//kernels:archs", ARCHS.keys() + HIP_ARCHS)
    vendors = {"#define WARPKILN_" + ("CUDA" if arch in ARCHS else "HIP"): None for arch in archs}
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.write(header, _HEADER % (",".join(archs), "\n".join(vendors.keys())))
    return [
        DefaultInfo(files = depset([header])),
        FlagInfo(value = archs),
        CcInfo(compilation_context = cc_common.create_compilation_context(
            headers = depset([header]),
            quote_includes = depset([header.dirname.removesuffix("/" + ctx.label.package)]),
            defines = depset(["WARPKILN_FAST_BUILD"] if ctx.attr.fast[FlagInfo].value else []),
        )),
    ]

build_config = rule(
    _build_config_impl,
    doc = "A header-only library. Its FlagInfo is the checked list of architectures.",
    attrs = {
        "archs": attr.label(mandatory = True, providers = [FlagInfo]),
        "fast": attr.label(mandatory = True, providers = [FlagInfo]),
    },
)
