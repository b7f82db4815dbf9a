"""Shows the flags of //kernels to C++."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//tools:flags.bzl", "FlagInfo")
load(":archs.bzl", "ARCHS", "HIP_ARCHS", "checked_archs")

_HEADER = """\
#pragma once

#include "kernels/has_cuda.h"

// The value of --//kernels:archs, NVIDIA first and oldest first.
#define WARPKILN_ARCHS "%s"

// WARPKILN_HIP tells whether it names an AMD architecture.
%s
"""

# Apart, so that a kernel that needs only this is compiled once for every list of architectures.
_CUDA_HEADER = """\
#pragma once

// WARPKILN_CUDA tells whether --//kernels:archs names an NVIDIA architecture.
%s
"""

def _define_if_any(name, archs, among):
    return "#define " + name if [arch for arch in archs if arch in among] else ""

def _build_config_impl(ctx):
    archs = checked_archs(ctx.attr.archs[FlagInfo].value, "--//kernels:archs", ARCHS.keys() + HIP_ARCHS)
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.write(header, _HEADER % (",".join(archs), _define_if_any("WARPKILN_HIP", archs, HIP_ARCHS)))
    cuda_header = ctx.actions.declare_file("has_cuda.h")
    ctx.actions.write(cuda_header, _CUDA_HEADER % _define_if_any("WARPKILN_CUDA", archs, ARCHS))
    return [
        DefaultInfo(files = depset([header])),
        FlagInfo(value = archs),
        CcInfo(compilation_context = cc_common.create_compilation_context(
            headers = depset([header, cuda_header]),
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
