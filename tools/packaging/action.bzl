"""Runs a packaging script on the pinned interpreter."""

ACTION_ATTRS = {
    "_interpreter": attr.label(default = "@cp312//:interpreter", allow_single_file = True),
    "_stdlib": attr.label(default = "@cp312//:stdlib"),
}

def pack(ctx, output, files, mnemonic, args = [], inputs = []):
    """Runs the rule's `_writer` as `writer OUTPUT MANIFEST args...`.

    The manifest is JSON, made from `files`: a dict from a path in the archive to its File.
    """
    manifest = ctx.actions.declare_file(ctx.label.name + ".manifest.json")
    ctx.actions.write(manifest, json.encode({name: file.path for name, file in files.items()}))
    ctx.actions.run(
        executable = ctx.file._interpreter,
        # The prefix keeps it from reading the .pyc files beside the library, which are no inputs.
        arguments = ["-I", "-S", "-B", "-Xpycache_prefix=absent", ctx.file._writer.path, output.path, manifest.path] + args,
        inputs = [ctx.file._writer, manifest] + files.values() + inputs + ctx.files._stdlib,
        outputs = [output],
        mnemonic = mnemonic,
        progress_message = "Packing %{output}",
    )
    return DefaultInfo(files = depset([output]))
