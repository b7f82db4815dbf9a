"""The C++ rules with our flags, which must not rely on our .bazelrc or our toolchain."""

load("@rules_cc//cc:defs.bzl", _cc_library = "cc_library", _cc_test = "cc_test")
load("//tools/packaging:suite.bzl", "declare_bundled_suite")

COPTS = ["-std=c++20", "-fvisibility=hidden", "-fvisibility-inlines-hidden", "-Wall", "-Wextra", "-Wno-missing-field-initializers"]

_BUILD_CONFIG = [Label("//kernels:build_config")]

def cc_library(name, copts = [], deps = [], **kwargs):
    """A static C++20 library with hidden symbols, which sees //kernels:build_config."""
    _cc_library(
        name = name,
        copts = COPTS + copts,
        deps = deps + _BUILD_CONFIG,
        linkstatic = True,
        **kwargs
    )

def cc_test(name, copts = [], deps = [], **kwargs):
    """A C++20 program that passes by returning 0."""
    _cc_test(name = name, copts = COPTS + copts, deps = deps + _BUILD_CONFIG, **kwargs)
    declare_bundled_suite()  # The bundle leaves this test out, but asks each package for a suite.
