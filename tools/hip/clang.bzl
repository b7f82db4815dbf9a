"""Runs the pinned clang with the C++ toolchain's standard library."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain")

def source_flags(ctx, context):
    """Returns the options that every compilation of a HIP source has, for any processor.

    Args:
      ctx: The context of a rule or aspect that uses the C++ toolchain.
      context: The CompilationContext of the source.
    """
    cc_toolchain = find_cc_toolchain(ctx)
    args = ctx.actions.args()
    args.add_all(["-std=c++20", "-fPIC", "-fvisibility=hidden", "-DNDEBUG"])
    if cc_toolchain.sysroot:
        args.add("--sysroot=" + cc_toolchain.sysroot)

    # A toolchain that lists no gcc is the host's, which clang finds by itself.
    args.add_all(cc_toolchain.all_files, map_each = _gcc_folder, format_each = "--gcc-install-dir=%s")
    args.add_all(context.defines, format_each = "-D%s")
    args.add_all(depset(transitive = [context.quote_includes, context.includes]), before_each = "-I")
    args.add_all(depset(transitive = [context.system_includes, context.external_includes]), before_each = "-isystem")
    return args

def _gcc_folder(file):
    return file.dirname if file.basename == "crtbegin.o" else None

def run_clang(ctx, toolkit, arguments, inputs, output, mnemonic):
    """Declares the action that makes `output` from the depset `inputs`."""
    ctx.actions.run(
        executable = toolkit.clang,
        arguments = ["--no-default-config", "-no-canonical-prefixes", "-o", output.path] + arguments,
        inputs = depset(transitive = [inputs, toolkit.files]),
        outputs = [output],
        mnemonic = mnemonic,
        progress_message = "Making %{output} with clang",
    )

def source_inputs(ctx, src, context):
    """Returns what clang may read to compile `src`."""
    return depset([src], transitive = [context.headers, find_cc_toolchain(ctx).all_files])
