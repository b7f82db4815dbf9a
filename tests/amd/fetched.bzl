"""Lists the external repositories that a target needs under other architectures."""

load("//tools/cuda:toolkit.bzl", "CUDA_TOOLCHAIN")
load("//tools/hip:toolkit.bzl", "HIP_TOOLCHAIN")

_ReposInfo = provider("The repositories under a target.", fields = ["names"])

def _repos_impl(target, ctx):
    found = []
    for name in dir(ctx.rule.attr):
        value = getattr(ctx.rule.attr, name)
        found += [dep for dep in (value if type(value) in ("list", "dict") else [value]) if type(dep) == "Target"]
    own = [dep.label.repo_name for dep in found + [target]]

    # An aspect does not follow toolchains, so it resolves the same ones.
    for wanted, compiler in ((CUDA_TOOLCHAIN, "nvcc"), (HIP_TOOLCHAIN, "clang")):
        toolchain = ctx.toolchains[wanted.toolchain_type]
        own += [getattr(toolchain.toolkit, compiler).owner.repo_name] if toolchain else []
    return [_ReposInfo(names = depset(own, transitive = [dep[_ReposInfo].names for dep in found if _ReposInfo in dep]))]

_repos = aspect(_repos_impl, attr_aspects = ["*"], toolchains = [CUDA_TOOLCHAIN, HIP_TOOLCHAIN])

def _archs_impl(_settings, attr):
    return {"//kernels:archs": attr.archs}

_archs = transition(implementation = _archs_impl, inputs = [], outputs = ["//kernels:archs"])

def _fetched_impl(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".txt")
    ctx.actions.write(output, "\n".join(ctx.attr.target[0][_ReposInfo].names.to_list()))
    return [DefaultInfo(files = depset([output]))]

fetched = rule(
    _fetched_impl,
    doc = "It only analyses `target`, and builds none of it.",
    attrs = {"archs": attr.string_list(), "target": attr.label(aspects = [_repos], cfg = _archs)},
)
