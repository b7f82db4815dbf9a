"""cuda_library: CUDA sources, compiled for the selected architectures that they suit."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//tools:abi.bzl", "abi_opts")
load("//tools:flags.bzl", "FlagInfo")
load("//tools:vendors.bzl", "if_cuda")
load("//tools/headers:prune.bzl", "PRUNE_ATTRS", "included_headers", "split_headers")
load(":archs.bzl", "ARCHS", "checked_archs")
load(":toolkit.bzl", "CUDA_TOOLCHAIN", "find_cuda_toolkit", "require_cuda")

_NVCC_OPTS = [
    "-std=c++20",
    "-O3",
    "--expt-relaxed-constexpr",
    "-Xfatbin=-compress-all",
    "-Xcompiler=-fPIC,-fvisibility=hidden,-fvisibility-inlines-hidden",
    # With --frandom-seed, this keeps folder names and process ids out of the object.
    "--objdir-as-tempdir",
]

def _archs(ctx):
    selected = ctx.attr._build_config[FlagInfo].value
    suited = checked_archs(ctx.attr.archs, ctx.label) or ARCHS
    archs = [arch for arch in selected if arch in suited]
    if not ctx.attr.archs and "sm_80" in archs:
        # sm_80's code runs there too, so only a library that asks for sm_89 pays for it.
        archs = [arch for arch in archs if arch != "sm_89"]
    for arch in archs:
        toolkit = find_cuda_toolkit(ctx)
        remedy = "leave %s out of --//kernels:archs" % arch
        require_cuda(toolkit, ARCHS[arch], arch, remedy)
        require_cuda(toolkit, ctx.attr.min_cuda, ctx.label, remedy)
    return archs

def _gencodes(ctx, archs):
    flags = ["-gencode=arch=%s,code=%s" % (arch.replace("sm", "compute"), arch) for arch in archs]
    if ctx.attr.ptx and archs[0] == "sm_90a" and ctx.label.repo_name == Label(":library.bzl").repo_name:
        # Our portable sources use nothing that the suffix adds, so one run of cicc serves both.
        flags[0] = "-gencode=arch=compute_90,code=[sm_90a,compute_90]"
    elif ctx.attr.ptx:
        # PTX with a suffix would not run on later chips.
        flags.append("-gencode=arch={0},code={0}".format(archs[0].replace("sm", "compute").rstrip("af")))
    return flags

def _compile(ctx, src, archs, context, headers, cc_toolchain, features):
    toolkit = find_cuda_toolkit(ctx)
    name = src.short_path.removeprefix("../%s/" % ctx.label.repo_name).removeprefix(ctx.label.package + "/")
    obj = ctx.actions.declare_file("_objs/%s/%s.pic.o" % (ctx.label.name, name))
    included = included_headers(ctx, src, headers, "_objs/%s/%s.headers" % (ctx.label.name, name))

    args = ctx.actions.args()
    args.add_all(["-c", src, "-o", obj, "--frandom-seed=" + obj.short_path])
    args.add_all(toolkit.copts + _NVCC_OPTS + _gencodes(ctx, archs))

    # nvcc would hash the source's absolute path into the names of CUTLASS's device constants.
    args.add_all(["-Xcudafe", "-Xcicc"], format_each = "%s=--orig_src_path_name=" + src.short_path)
    args.add("-ccbin", cc_common.get_tool_for_action(feature_configuration = features, action_name = "c++-compile"))
    if cc_toolchain.sysroot:
        args.add("-Xcompiler=--sysroot=" + cc_toolchain.sysroot)
    args.add_all(abi_opts(ctx, cc_toolchain, features), format_each = "-Xcompiler=%s")
    if cc_toolchain.compiler == "gcc":
        # Otherwise gcc follows the sandbox's links, and finds its headers by absolute path.
        args.add("-Xcompiler=-no-canonical-prefixes,-fno-canonical-system-headers")
    if ctx.var["COMPILATION_MODE"] != "dbg":
        args.add("-DNDEBUG")  # An assert in a main loop makes ptxas serialise its wgmma.
    args.add_all(context.defines, format_each = "-D%s")
    args.add_all(ctx.attr.local_defines, format_each = "-D%s")
    args.add_all(included.opts)
    args.add_all(depset(transitive = [context.quote_includes, context.includes]), before_each = "-I")
    args.add_all(depset(transitive = [context.system_includes, context.external_includes]), before_each = "-isystem")
    args.add_all(ctx.attr.copts + ctx.attr._nvcc_opt[FlagInfo].value)

    ctx.actions.run(
        executable = toolkit.nvcc,
        arguments = [args],
        inputs = depset([src], transitive = [included.files, toolkit.files, cc_toolchain.all_files]),
        outputs = [obj],
        # The pinned gcc needs no PATH, but another repository's toolchain may.
        env = {"PATH": "/usr/bin:/bin"},
        mnemonic = "CudaCompile",
        progress_message = "Compiling %s for %s" % (src.short_path, ", ".join(archs)),
    )
    return obj

def _cuda_library_impl(ctx):
    archs = _archs(ctx)
    cc_toolchain = find_cc_toolchain(ctx)
    features = cc_common.configure_features(
        ctx = ctx,
        cc_toolchain = cc_toolchain,
        requested_features = ctx.features,
        unsupported_features = ctx.disabled_features,
    )
    common = dict(name = ctx.label.name, actions = ctx.actions, cc_toolchain = cc_toolchain, feature_configuration = features)
    deps = [dep[CcInfo] for dep in ctx.attr.deps + [ctx.attr._build_config]]
    if any([arch in ARCHS for arch in ctx.attr._build_config[FlagInfo].value]):
        deps.append(find_cuda_toolkit(ctx).runtime)

    # With no sources, this only works out the headers and include paths as cc_library would.
    context, _ = cc_common.compile(
        # Bazel 7 crashes on a .cuh file among private_hdrs.
        public_hdrs = ctx.files.hdrs + [src for src in ctx.files.srcs if src.extension != "cu"],
        defines = ctx.attr.defines if archs else [],
        compilation_contexts = [dep.compilation_context for dep in deps],
        **common
    )
    srcs = [src for src in ctx.files.srcs if archs and src.extension == "cu"]
    headers = split_headers(ctx, context) if srcs else None
    objects = depset([_compile(ctx, src, archs, context, headers, cc_toolchain, features) for src in srcs])
    linking_context, _ = cc_common.create_linking_context_from_compilation_outputs(
        compilation_outputs = cc_common.create_compilation_outputs(objects = objects, pic_objects = objects),
        linking_contexts = [dep.linking_context for dep in deps],
        alwayslink = ctx.attr.alwayslink,
        disallow_dynamic_library = True,
        **common
    )
    return [DefaultInfo(files = objects), CcInfo(compilation_context = context, linking_context = linking_context)]

_cuda_library = rule(
    _cuda_library_impl,
    attrs = {
        "alwayslink": attr.bool(doc = "Link the objects even if nothing refers to them."),
        "archs": attr.string_list(doc = "The architectures that it suits. Omitted: all, but sm_80 stands for sm_89."),
        "copts": attr.string_list(doc = "Options for nvcc."),
        "defines": attr.string_list(doc = "For it and its dependents, if any of its archs is selected."),
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = [".cuh", ".h"]),
        "local_defines": attr.string_list(),
        "min_cuda": attr.string(default = "12.0", doc = "The oldest toolkit that has its features."),
        "ptx": attr.bool(doc = "Also embed PTX of its oldest selected architecture, for later chips."),
        "srcs": attr.label_list(allow_files = [".cu", ".cuh", ".h"]),
        "_build_config": attr.label(default = "//kernels:build_config"),
        "_nvcc_opt": attr.label(default = "//kernels:nvcc_opt"),
    } | PRUNE_ATTRS,
    fragments = ["cpp"],
    provides = [CcInfo],
    toolchains = use_cc_toolchain() + [CUDA_TOOLCHAIN],
)

def cuda_library(name, deps = [], **kwargs):
    """A static library for cc_library and its like. As `data`, it gives its object files."""
    _cuda_library(
        name = name,
        # So that a build for AMD alone fetches nothing of NVIDIA's. A select cannot be nested.
        deps = if_cuda(deps, []) if type(deps) == "list" else deps,
        **kwargs
    )
