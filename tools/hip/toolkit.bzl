"""A clang that compiles HIP, with the lld beside it. No ROCm library or header is needed."""

load("//tools:platforms.bzl", "resolved_toolkit")

HipToolkitInfo = provider("What hip_library needs.", fields = ["clang", "files"])

_TOOLCHAIN_TYPE = Label(":toolchain_type")

# Optional, since a build for NVIDIA alone has none.
HIP_TOOLCHAIN = config_common.toolchain_type(_TOOLCHAIN_TYPE, mandatory = False)

def find_hip_toolkit(ctx):
    """Returns the HipToolkitInfo that was resolved for a rule that uses HIP_TOOLCHAIN."""
    return resolved_toolkit(ctx, _TOOLCHAIN_TYPE)

def _hip_toolkit_impl(ctx):
    toolkit = HipToolkitInfo(clang = ctx.file.clang, files = depset(ctx.files.srcs))
    return [toolkit, platform_common.ToolchainInfo(toolkit = toolkit)]

hip_toolkit = rule(
    _hip_toolkit_impl,
    doc = "The `toolchain` of a toolchain() whose type is //tools/hip:toolchain_type.",
    attrs = {
        "clang": attr.label(mandatory = True, allow_single_file = True),
        "srcs": attr.label_list(allow_files = True, doc = "The files that clang runs and reads."),
    },
)
