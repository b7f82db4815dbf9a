"""hip_library: HIP sources, compiled for the selected AMD architectures that they suit."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//tools:abi.bzl", "abi_opts")
load("//tools:flags.bzl", "FlagInfo")
load("//tools:vendors.bzl", "if_hip")
load("//tools/cuda:archs.bzl", "HIP_ARCHS", "checked_archs")
load("//tools/headers:prune.bzl", "PRUNE_ATTRS", "included_headers", "split_headers")
load(":clang.bzl", "run_clang", "source_flags")
load(":toolkit.bzl", "HIP_TOOLCHAIN", "find_hip_toolkit")

HipInfo = provider(
    "How a hip_library was compiled, for tools that read or remake its kernels.",
    fields = {
        "archs": "The architectures that it was compiled for.",
        "assembly": "The files that its code objects were assembled from.",
        "copts": "Its options, beside those of every HIP source.",
        "portable": "Whether it suits every architecture.",
        "srcs": "Its translation units.",
    },
)

_HIP_OPTS = ["-xhip", "-O3", "-nogpuinc", "-nogpulib", "-Wall"]

_DIALECT = "kernels/device/amd/dialect.cuh"

# In this mode the host code registers nothing with a HIP runtime, and so links without one.
_HOST_OPTS = ["--offload-host-only", "--offload-new-driver", "-fgpu-rdc", "-c"]

# The layout of CodeObject in kernels/runtime/launch.h. A null arch ends the list.
_TABLE = """\
.section .note.GNU-stack, "", @progbits
.section .data.rel.ro, "aw"
.balign 8
.globl {symbol}
.hidden {symbol}
{symbol}:
{rows}
.quad 0, 0
.section .rodata
{contents}
"""

_CONTENTS = """\
.Larch{i}: .asciz "{arch}"
.balign 64
.Limage{i}: .incbin "{path}"
"""

def code_objects_symbol(repository, package, name):
    """Returns the name of the list of a hip_library's code objects."""
    path = "/".join([repository.lstrip("@"), package, name])
    return "warpkiln_code" + "".join([c if c.isalnum() else "_" for c in path.elems()])

def _output_name(ctx, src, suffix):
    name = src.short_path.removeprefix("../%s/" % ctx.label.repo_name).removeprefix(ctx.label.package + "/")
    return "_objs/%s/%s.%s" % (ctx.label.name, name, suffix)

def _declare(ctx, src, suffix):
    return ctx.actions.declare_file(_output_name(ctx, src, suffix))

def _embed(ctx, toolkit, symbol, code_objects):
    table = ctx.actions.declare_file("_objs/%s/code_objects.s" % ctx.label.name)
    ctx.actions.write(table, _TABLE.format(
        symbol = symbol,
        rows = "\n".join([".quad .Larch{0}, .Limage{0}".format(i) for i in range(len(code_objects))]),
        contents = "".join([
            _CONTENTS.format(i = i, arch = arch, path = file.path)
            for i, (file, arch) in enumerate(code_objects.items())
        ]),
    ))
    obj = ctx.actions.declare_file("_objs/%s/code_objects.pic.o" % ctx.label.name)
    run_clang(ctx, toolkit, ["-c", table.path], depset([table] + code_objects.keys()), obj, "HipEmbed")
    return obj

def _compile(ctx, srcs, archs, context, copts):
    """Returns the host objects and the device assembly."""
    toolkit = find_hip_toolkit(ctx)
    symbol = code_objects_symbol(ctx.label.repo_name, ctx.label.package, ctx.label.name)
    common = [source_flags(ctx, context), "-DWARPKILN_CODE_OBJECTS=" + symbol] + _HIP_OPTS + copts
    objects, assembly, code_objects = [], [], {}
    headers = split_headers(ctx, context)
    for src in srcs:
        included = included_headers(ctx, src, headers, _output_name(ctx, src, "headers"), forced = [_DIALECT])
        inputs = depset([src], transitive = [included.files, find_cc_toolchain(ctx).all_files])

        # The default id would hash the source's absolute path.
        source = included.opts + common + ["-cuid=%s:%s" % (ctx.label.name, src.short_path), src.path]
        for arch in archs:
            # By way of assembly, so that tests read the very code that ships.
            text, code = _declare(ctx, src, arch + ".s"), _declare(ctx, src, arch + ".hsaco")
            device = ["--offload-device-only", "--offload-arch=" + arch, "-S"]
            run_clang(ctx, toolkit, source + device, inputs, text, "HipCompile")
            target = ["--target=amdgcn-amd-amdhsa", "-mcpu=" + arch, text.path]
            run_clang(ctx, toolkit, target, depset([text]), code, "HipAssemble")
            assembly.append(text)
            code_objects[code] = arch
        if ctx.attr.host:
            objects.append(_declare(ctx, src, "pic.o"))
            host = _HOST_OPTS + ["--offload-arch=" + archs[0]]
            run_clang(ctx, toolkit, source + host, inputs, objects[-1], "HipCompile")
    return objects + [_embed(ctx, toolkit, symbol, code_objects)], assembly

def _for_our_clang(words):
    # Another compiler's built-in headers would not suit this one.
    return [word for before, word in zip([""] + words, words) if not word.startswith("-resource-dir") and before != "-resource-dir"]

def _hip_library_impl(ctx):
    suited = checked_archs(ctx.attr.archs, ctx.label, HIP_ARCHS) or HIP_ARCHS
    archs = [arch for arch in ctx.attr._build_config[FlagInfo].value if arch in suited]
    cc_toolchain = find_cc_toolchain(ctx)
    features = cc_common.configure_features(
        ctx = ctx,
        cc_toolchain = cc_toolchain,
        requested_features = ctx.features,
        unsupported_features = ctx.disabled_features,
    )
    common = dict(name = ctx.label.name, actions = ctx.actions, cc_toolchain = cc_toolchain, feature_configuration = features)
    deps = [dep[CcInfo] for dep in ctx.attr.deps + ctx.attr.dialect + [ctx.attr._build_config]]
    context, _ = cc_common.compile(
        public_hdrs = ctx.files.hdrs + [src for src in ctx.files.srcs if src.extension != "cu"],
        defines = ctx.attr.defines if archs else [],
        compilation_contexts = [dep.compilation_context for dep in deps],
        **common
    )
    srcs = [src for src in ctx.files.srcs if archs and src.extension == "cu"]
    abi = _for_our_clang(abi_opts(ctx, cc_toolchain, features))
    copts = abi + ["-D" + define for define in ctx.attr.local_defines] + ctx.attr.copts
    objects, assembly = _compile(ctx, srcs, archs, context, copts) if srcs else ([], [])
    linking_context, _ = cc_common.create_linking_context_from_compilation_outputs(
        compilation_outputs = cc_common.create_compilation_outputs(objects = depset(objects), pic_objects = depset(objects)),
        linking_contexts = [dep.linking_context for dep in deps],
        alwayslink = ctx.attr.alwayslink,
        disallow_dynamic_library = True,
        **common
    )
    return [
        DefaultInfo(files = depset(assembly)),
        CcInfo(compilation_context = context, linking_context = linking_context),
        HipInfo(archs = archs, assembly = assembly, copts = copts, portable = not ctx.attr.archs, srcs = srcs),
    ]

_hip_library = rule(
    _hip_library_impl,
    attrs = {
        "alwayslink": attr.bool(doc = "Link the objects even if nothing refers to them."),
        "archs": attr.string_list(doc = "The architectures that it suits. Omitted: all of AMD's."),
        "copts": attr.string_list(doc = "Options for clang."),
        "defines": attr.string_list(doc = "For it and its dependents, if any of its archs is selected."),
        "deps": attr.label_list(providers = [CcInfo]),
        "dialect": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = [".cuh", ".h"]),
        "host": attr.bool(default = True, doc = "False if another library has the sources' host code."),
        "local_defines": attr.string_list(),
        "srcs": attr.label_list(allow_files = [".cu", ".cuh", ".h"]),
        "_build_config": attr.label(default = "//kernels:build_config"),
    } | PRUNE_ATTRS,
    fragments = ["cpp"],
    provides = [CcInfo],
    toolchains = use_cc_toolchain() + [HIP_TOOLCHAIN],
)

def hip_library(name, **kwargs):
    """A static library for cc_library and its like. As `data`, it gives its device assembly."""
    _hip_library(
        name = name,
        dialect = if_hip([Label("//kernels/device/amd:dialect")], []),
        **kwargs
    )
