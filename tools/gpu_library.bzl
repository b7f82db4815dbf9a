"""gpu_library: one source for both vendors."""

load("//tools/cuda:library.bzl", "cuda_library")
load("//tools/hip:library.bzl", "code_objects_symbol", "hip_library")
load(":vendors.bzl", "if_cuda", "if_hip")

def gpu_library(name, srcs = [], hdrs = [], deps = [], **kwargs):
    """Compiles plain CUDA for every selected architecture, and as PTX for later NVIDIA chips.

    The host code is compiled once, by nvcc if NVIDIA is selected and otherwise by clang. Each
    Launch() in it then takes the kernel of the current device's vendor.

    Args:
      name: The name of the target.
      srcs: Sources and private headers.
      hdrs: Headers.
      deps: C++ and GPU libraries.
      **kwargs: Common attributes, such as visibility.
    """
    hip, cuda = name + "_hip", name + "_cuda"
    symbol = code_objects_symbol(native.repo_name(), native.package_name(), hip)
    common = dict(srcs = srcs, hdrs = hdrs, **kwargs)
    hip_library(name = hip, host = if_cuda(False, True), deps = deps, **common)
    cuda_library(
        name = cuda,
        local_defines = if_hip(["WARPKILN_CODE_OBJECTS=" + symbol], []),
        ptx = True,
        deps = deps + [hip],
        **common
    )
    native.alias(name = name, actual = if_cuda(cuda, hip), **kwargs)
