"""A CUDA compiler and its runtime."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//tools:platforms.bzl", "resolved_toolkit")

CudaToolkitInfo = provider("What cuda_library needs.", fields = ["copts", "files", "nvcc", "runtime", "version"])

_TOOLCHAIN_TYPE = Label(":toolchain_type")

# Optional, since a build for AMD alone has none.
CUDA_TOOLCHAIN = config_common.toolchain_type(_TOOLCHAIN_TYPE, mandatory = False)

def find_cuda_toolkit(ctx):
    """Returns the CudaToolkitInfo that was resolved for a rule that uses CUDA_TOOLCHAIN."""
    return resolved_toolkit(ctx, _TOOLCHAIN_TYPE)

def _cuda_toolkit_impl(ctx):
    toolkit = CudaToolkitInfo(
        copts = ctx.attr.copts,
        files = depset(ctx.files.srcs),
        nvcc = ctx.file.nvcc,
        runtime = ctx.attr.runtime[CcInfo],
        version = ctx.attr.version,
    )
    return [DefaultInfo(files = toolkit.files), toolkit, platform_common.ToolchainInfo(toolkit = toolkit)]

cuda_toolkit = rule(
    _cuda_toolkit_impl,
    doc = "The `toolchain` of a toolchain() whose type is //tools/cuda:toolchain_type.",
    attrs = {
        "copts": attr.string_list(doc = "Options that this nvcc always needs."),
        "nvcc": attr.label(mandatory = True, allow_single_file = True),
        "runtime": attr.label(mandatory = True, providers = [CcInfo], doc = "Headers and cudart."),
        "srcs": attr.label_list(allow_files = True, doc = "The files that nvcc runs and reads."),
        "version": attr.string(mandatory = True, doc = "Major and minor, such as 13.0."),
    },
)

def _cuda_runtime_impl(ctx):
    return [(ctx.attr.toolkit[CudaToolkitInfo] if ctx.attr.toolkit else find_cuda_toolkit(ctx)).runtime]

cuda_runtime = rule(
    _cuda_runtime_impl,
    doc = "A toolkit's headers and cudart, so that C++ and CUDA sources never see two versions.",
    attrs = {"toolkit": attr.label(providers = [CudaToolkitInfo], doc = "Omitted: the resolved one.")},
    provides = [CcInfo],
    toolchains = [CUDA_TOOLCHAIN],
)

def _numbers(version):
    return [int(part) for part in version.split(".")]

def require_cuda(toolkit, version, what, remedy):
    """Fails, naming `what` and `remedy`, if `toolkit` is older than `version`."""
    if _numbers(toolkit.version) < _numbers(version):
        fail("%s needs CUDA %s or later, but the toolkit is CUDA %s. Use a newer one, or %s." %
             (what, version, toolkit.version, remedy))
