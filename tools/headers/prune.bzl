"""Gives a GPU compiler only those of our headers that its source includes.

Bazel prunes the headers of C++ actions alone, and unused_inputs_list does not reach the disk cache.
So a quick action copies the included headers, and the slow one reads the copies. Its key then
stays the same, in every checkout, until one of them changes.
"""

PRUNE_ATTRS = {"_prune": attr.label(default = Label(":prune"), cfg = "exec", executable = True)}

_REPO = Label(":prune").repo_name

def _include_name(file):
    return file.short_path.removeprefix("../%s/" % _REPO)

def _name_and_path(file):
    return "%s=%s" % (_include_name(file), file.path)

def _is_ours(file):
    return file.owner.repo_name == _REPO and not file.owner.package.startswith("third_party")

def split_headers(ctx, context):
    """Sorts a CompilationContext's headers into those to prune and the rest, once for a target.

    Only our own targets are pruned, since only their includes are known to start at the root.
    """
    if ctx.label.repo_name != _REPO:
        return struct(ours = [], others = context.headers)
    headers = context.headers.to_list()
    return struct(ours = [h for h in headers if _is_ours(h)], others = depset([h for h in headers if not _is_ours(h)]))

def included_headers(ctx, src, headers, folder_name, forced = []):
    """Returns the `files` that compiling `src` needs, and `opts` to put before any other -I.

    Args:
      ctx: The context of a rule that has PRUNE_ATTRS.
      src: The translation unit.
      headers: What split_headers returned.
      folder_name: Where to put the copies.
      forced: The names of headers to include before the source's first line.
    """
    if not headers.ours:
        return struct(files = headers.others, opts = [word for name in forced for word in ("-include", name)])
    folder = ctx.actions.declare_directory(folder_name)
    args = ctx.actions.args()
    args.add_all([folder.path, src])
    args.add_all(headers.ours, map_each = _name_and_path)
    args.add_all(forced, before_each = "--forced")
    ctx.actions.run(
        executable = ctx.executable._prune,
        arguments = [args],
        inputs = [src] + headers.ours,
        outputs = [folder],
        mnemonic = "PruneHeaders",
        progress_message = "Finding the headers of %{input}",
    )
    return struct(
        files = depset([folder], transitive = [headers.others]),
        opts = ["-I", folder.path] + [word for name in forced for word in ("-include", folder.path + "/" + name)],
    )
