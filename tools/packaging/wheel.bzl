"""python_wheels: a wheel for each supported CPython."""

load("//third_party/cuda:versions.bzl", "DEFAULT_CUDA")
load("//third_party/python:versions.bzl", "PYTHON_TAGS", "for_python_in_use")
load("//tools:flags.bzl", "FlagInfo")
load(":action.bzl", "ACTION_ATTRS", "pack")

def _release(ctx):
    """Returns the name and version. As with torch, another toolkit shows as in 0.1.0+cu129."""
    cuda = ctx.attr._cuda[FlagInfo].value
    return ctx.attr.release + ("" if cuda == DEFAULT_CUDA else "+cu" + cuda.replace(".", ""))

def _path_in_package(file):
    return file.short_path.removeprefix("../%s/" % file.owner.repo_name).removeprefix(file.owner.package + "/")

def _wheel_impl(ctx):
    release = _release(ctx)
    tag = "{0}-{0}-manylinux_2_28_x86_64".format(ctx.attr.python_tag)
    wheel = ctx.actions.declare_file("%s-%s.whl" % (release, tag))
    files = {_path_in_package(f): f for f in ctx.files.srcs}
    for license in ctx.files.license_files:
        # A canonical repository name ends with the name that we gave it.
        folder = license.owner.repo_name.replace("~", "+").rpartition("+")[2]
        parts = [release + ".dist-info", "licenses", folder, license.basename]
        files["/".join([part for part in parts if part])] = license
    inputs = [ctx.file.pyproject, ctx.file.readme]
    return [pack(ctx, wheel, files, "Wheel", args = [f.path for f in inputs], inputs = inputs)]

_wheel = rule(
    _wheel_impl,
    attrs = ACTION_ATTRS | {
        "license_files": attr.label_list(allow_files = True),
        "pyproject": attr.label(mandatory = True, allow_single_file = True),
        "python_tag": attr.string(mandatory = True),
        "readme": attr.label(mandatory = True, allow_single_file = True),
        "release": attr.string(mandatory = True),
        "srcs": attr.label_list(allow_files = True),
        "_cuda": attr.label(default = "//third_party/cuda:version"),
        "_writer": attr.label(default = ":write_wheel.py", allow_single_file = True),
    },
)

def python_wheels(name, srcs, extension, visibility = None, **kwargs):
    """Declares `name`, for the interpreter in use, `name`_cp310 and so on, and `name`s for all.

    Args:
      name: The name of the target.
      srcs: Files, which keep their paths within their Bazel package.
      extension: The label of a python_extension.
      visibility: Bazel's visibility.
      **kwargs: `pyproject`, `readme` and `license_files`.
    """
    common = dict(tags = ["manual"], visibility = visibility)
    wheels = {tag: "%s_%s" % (name, tag) for tag in PYTHON_TAGS}
    for tag, wheel in wheels.items():
        _wheel(
            name = wheel,
            srcs = srcs + ["%s_%s" % (extension, tag)],
            python_tag = tag,
            release = "%s-%s" % (native.module_name(), native.module_version()),
            **(kwargs | common)
        )
    native.alias(name = name, actual = for_python_in_use(wheels), visibility = visibility)
    native.filegroup(name = name + "s", srcs = wheels.values(), **common)
