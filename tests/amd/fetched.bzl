"""Lists the external repositories that a target needs under other architectures."""

_ReposInfo = provider("The repositories under a target.", fields = ["names"])

def _repos_impl(target, ctx):
    found = []
    for name in dir(ctx.rule.attr):
        value = getattr(ctx.rule.attr, name)
        found += [dep for dep in (value if type(value) in ("list", "dict") else [value]) if type(dep) == "Target"]
    own = [dep.label.repo_name for dep in found + [target]]
    return [_ReposInfo(names = depset(own, transitive = [dep[_ReposInfo].names for dep in found if _ReposInfo in dep]))]

_repos = aspect(_repos_impl, attr_aspects = ["*"])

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
