"""Compiles the sources of hip_library targets for the host model."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//tools/hip:clang.bzl", "run_clang", "source_flags", "source_inputs")
load("//tools/hip:library.bzl", "HipInfo")
load("//tools/hip:toolkit.bzl", "HipToolkitInfo")

_FoundInfo = provider("What the hip_library targets under one gave.", fields = ["assembly", "kernels"])

_OPTS = [
    "-xc++",
    "-O1",
    "-w",
    "-include",
    "tests/amd/model/builtins.cuh",
    "-include",
    "kernels/device/amd/dialect.cuh",
    # Only the kernels are kept, so nothing that their host code calls need be linked.
    "-ffunction-sections",
    "-fdata-sections",
    "-fbinutils-version=none",  # A dropped function takes its exception table along.
    "-shared",
    "-nostdlib",
    "-lgcc",  # For the 16-bit floats.
    "-fuse-ld=lld",
    "-Wl,--gc-sections,--version-script=tests/amd/model/hidden.lds",
    "-Wl,--defsym=__gxx_personality_v0=0",
]

_ATTRS = {
    "_builtins": attr.label(default = ":builtins"),
    "_toolkit": attr.label(default = "//third_party/rocm:toolkit"),
}

def _compile(ctx, library, src, archs, overlay = []):
    """Returns a library whose name ends with the architectures that it serves."""
    context = library[CcInfo].compilation_context
    output = ctx.actions.declare_file("_model/%s/%s.%s.so" % (ctx.label.name, src.basename, "+".join(archs)))
    first = ["-iquote" + file.path.rpartition("/overlay/")[0] + "/overlay" for file in overlay]
    chip = [] if library[HipInfo].portable else ["-D__%s__" % archs[0]]
    run_clang(
        ctx,
        ctx.attr._toolkit[HipToolkitInfo],
        first + [source_flags(ctx, context)] + _OPTS + chip + library[HipInfo].copts + [src.path],
        depset(ctx.files._builtins + overlay, transitive = [source_inputs(ctx, src, context)]),
        output,
        "HipModel",
    )
    return output

def _find_impl(target, ctx):
    assembly, kernels = [], []
    if HipInfo in target:
        hip = target[HipInfo]
        assembly = hip.assembly

        # A portable source does not ask for its architecture, and learns its wave size as it runs.
        groups = [hip.archs] if hip.portable else [[arch] for arch in hip.archs]
        kernels = [_compile(ctx, target, src, archs) for src in hip.srcs for archs in groups]
    deps = getattr(ctx.rule.attr, "deps", []) + getattr(ctx.rule.attr, "implementation_deps", [])
    found = [dep[_FoundInfo] for dep in deps if _FoundInfo in dep]
    return [_FoundInfo(
        assembly = depset(assembly, transitive = [info.assembly for info in found]),
        kernels = depset(kernels, transitive = [info.kernels for info in found]),
    )]

_find = aspect(
    _find_impl,
    attr_aspects = ["deps", "implementation_deps"],
    attrs = _ATTRS,
    toolchains = use_cc_toolchain(),
)

def _hip_outputs_impl(ctx):
    files = [getattr(dep[_FoundInfo], ctx.attr.kind) for dep in ctx.attr.deps]
    return [DefaultInfo(files = depset(transitive = files))]

hip_outputs = rule(
    _hip_outputs_impl,
    doc = "The device assembly, or the model's kernels, of every hip_library under `deps`.",
    attrs = {
        "deps": attr.label_list(aspects = [_find]),
        "kind": attr.string(mandatory = True, values = ["assembly", "kernels"]),
    },
)

def _mutated_kernels_impl(ctx):
    library, arch = ctx.attr.library, ctx.attr.arch
    if arch not in library[HipInfo].archs:
        # $(rlocationpaths) refuses a target with no file.
        unused = ctx.actions.declare_file(ctx.label.name + ".unused")
        ctx.actions.write(unused, "")
        return [DefaultInfo(files = depset([unused]))]
    overlay = []
    for header in library[CcInfo].compilation_context.headers.to_list():
        edits = ctx.attr.edits.get(header.short_path)
        if edits:
            overlay.append(ctx.actions.declare_file("%s/overlay/%s" % (ctx.label.name, header.short_path)))
            ctx.actions.expand_template(template = header, output = overlay[-1], substitutions = dict(zip(edits[::2], edits[1::2])))
    return [DefaultInfo(files = depset([_compile(ctx, library, src, [arch], overlay) for src in library[HipInfo].srcs]))]

mutated_kernels = rule(
    _mutated_kernels_impl,
    doc = "The model's kernels of one hip_library, from headers in which texts are replaced.",
    attrs = _ATTRS | {
        "arch": attr.string(mandatory = True),
        "edits": attr.string_list_dict(doc = "For a header's path: old, new, old, new..."),
        "library": attr.label(providers = [HipInfo]),
    },
    toolchains = use_cc_toolchain(),
)
