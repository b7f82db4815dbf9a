"""python_binary, and the executable that it shares with pytest_test."""

load("//tools:flags.bzl", "FlagInfo")
load(":library.bzl", "collect_roots", "collect_runfiles", "rlocation")

_SCRIPT = """\
#!/bin/sh
[ -d "$0.runfiles" ] && RUNFILES_DIR=$(cd "$0.runfiles" && pwd)
export RUNFILES_DIR PYTHONPATH="{path}" PYTHONDONTWRITEBYTECODE=1
exec {python} "$RUNFILES_DIR/{main}" {args} "$@"
"""

EXECUTABLE_ATTRS = {
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(),
    "_python": attr.label(default = "@torch_env//:python"),
}

def _quote(word):
    return "'%s'" % word.replace("'", "'\\''")

def python_executable(ctx, args, deps, roots = []):
    """Writes a script that runs the rule's `_main` on the interpreter that has torch.

    Args:
      ctx: The context of a rule with EXECUTABLE_ATTRS and `_main`.
      args: Arguments that come before the user's.
      deps: Targets that it needs beside the rule's `data` and `deps`.
      roots: Runfiles paths to put on sys.path beside those of its dependencies.

    Returns:
      The rule's DefaultInfo.
    """
    deps = ctx.attr.deps + deps
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, is_executable = True, content = _SCRIPT.format(
        path = ":".join(["$RUNFILES_DIR/" + root for root in collect_roots(roots, deps).to_list()]),
        python = _quote(ctx.attr._python[FlagInfo].value),
        main = rlocation(ctx, ctx.file._main),
        args = " ".join([_quote(arg) for arg in args]),
    ))
    runfiles = collect_runfiles(ctx, deps + ctx.attr.data + [ctx.attr._main])
    return DefaultInfo(executable = script, runfiles = runfiles)

def _python_binary_impl(ctx):
    return [python_executable(ctx, [ctx.attr.module] + ctx.attr.module_args, deps = [])]

python_binary = rule(
    _python_binary_impl,
    doc = "Runs `python -m module module_args...` in the user's working directory.",
    attrs = EXECUTABLE_ATTRS | {
        "module": attr.string(mandatory = True),
        "module_args": attr.string_list(),
        "_main": attr.label(default = ":run_module.py", allow_single_file = True),
    },
    executable = True,
)
