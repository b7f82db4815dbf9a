"""python_extension: a pybind11 module, for each supported CPython."""

load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//third_party/python:versions.bzl", "PYTHON_TAGS", "for_python_in_use")
load("//tools:cc.bzl", "COPTS")

_VERSION_SCRIPT = Label(":extension.lds")

def python_extension(name, module, srcs, deps = [], copts = [], **kwargs):
    """Declares `name`, for the interpreter in use, and `name`_cp310 and so on.

    Only `srcs` are compiled for each version. `deps` are compiled once, and cannot use Python.h.

    Args:
      name: The name of the target.
      module: The module's path in this Bazel package, such as "warpkiln/_C".
      srcs: Sources and headers.
      deps: C++ and CUDA libraries.
      copts: Further compiler options.
      **kwargs: Common attributes, such as visibility.
    """
    by_version = {}
    for tag in PYTHON_TAGS:
        library = "%s.cpython-%s-x86_64-linux-gnu.so" % (module, tag.removeprefix("cp"))
        cc_binary(
            name = library,
            srcs = srcs,
            additional_linker_inputs = [_VERSION_SCRIPT],
            copts = COPTS + copts,
            linkopts = ["-Wl,--version-script=$(location %s)" % _VERSION_SCRIPT],
            linkshared = True,
            tags = ["manual"],  # Wildcards build only the version in use.
            deps = deps + [
                Label("//kernels:build_config"),
                Label("//third_party/pybind11"),
                Label("@%s//:headers" % tag),
            ],
            **kwargs
        )
        native.alias(name = "%s_%s" % (name, tag), actual = library, tags = ["manual"], **kwargs)
        by_version[tag] = library
    native.alias(name = name, actual = for_python_in_use(by_version), **kwargs)
