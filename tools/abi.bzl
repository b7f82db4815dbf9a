"""Kernels' host code shares types with C++ sources, so it must see the same standard library."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")

# These may have their value in the next word.
_WITH_VALUE = ("-B", "-cxx-isystem", "-idirafter", "-isystem", "-resource-dir", "-target")
_PREFIXES = _WITH_VALUE + (
    "--gcc-toolchain",
    "--target",
    "-D_GLIBCXX_DEBUG",
    "-D_GLIBCXX_USE_CXX11_ABI",
    "-D_LIBCPP_ABI",
    "-fabi-version",
    "-nostdinc",
    "-stdlib",
)

def abi_opts(ctx, cc_toolchain, features):
    """Returns the options of the toolchain and the user that choose that library or its layout."""
    variables = cc_common.create_compile_variables(
        cc_toolchain = cc_toolchain,
        feature_configuration = features,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts,
    )
    words = cc_common.get_memory_inefficient_command_line(
        action_name = "c++-compile",
        feature_configuration = features,
        variables = variables,
    )
    return [word for before, word in zip([""] + words, words) if word.startswith(_PREFIXES) or before in _WITH_VALUE]
