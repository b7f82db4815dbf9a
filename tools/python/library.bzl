"""python_library: files, and the folders that they are imported from."""

PythonInfo = provider("What goes on sys.path.", fields = {"roots": "A depset of runfiles paths."})

def rlocation(ctx, file):
    """Returns the path of `file` under the root of the runfiles."""
    path = file.short_path
    return path.removeprefix("../") if path.startswith("../") else ctx.workspace_name + "/" + path

def collect_runfiles(ctx, targets):
    """Returns the files and the runfiles of `targets`."""
    infos = [target[DefaultInfo] for target in targets]
    files = ctx.runfiles(transitive_files = depset(transitive = [info.files for info in infos]))
    return files.merge_all([info.default_runfiles for info in infos])

def collect_roots(own, deps):
    """Returns the import roots `own`, then those of `deps`, which may hold plain filegroups."""
    transitive = [dep[PythonInfo].roots for dep in deps if PythonInfo in dep]
    return depset(own, transitive = transitive, order = "preorder")

def _python_library_impl(ctx):
    parts = [ctx.label.repo_name or ctx.workspace_name, ctx.label.package]
    roots = ["/".join([part for part in parts if part])] if ctx.attr.import_root else []
    return [
        DefaultInfo(
            files = depset(ctx.files.srcs),
            runfiles = collect_runfiles(ctx, ctx.attr.srcs + ctx.attr.data + ctx.attr.deps),
        ),
        PythonInfo(roots = collect_roots(roots, ctx.attr.deps)),
    ]

python_library = rule(
    _python_library_impl,
    attrs = {
        "data": attr.label_list(allow_files = True),
        "deps": attr.label_list(),
        "import_root": attr.bool(doc = "Put this Bazel package's folder on sys.path."),
        "srcs": attr.label_list(allow_files = True),
    },
)
