"""A clang that compiles HIP, with the lld beside it. No ROCm library or header is needed."""

HipToolkitInfo = provider("What hip_library needs.", fields = ["clang", "files"])

def _hip_toolkit_impl(ctx):
    return [HipToolkitInfo(clang = ctx.file.clang, files = depset(ctx.files.srcs))]

hip_toolkit = rule(
    _hip_toolkit_impl,
    attrs = {
        "clang": attr.label(mandatory = True, allow_single_file = True),
        "srcs": attr.label_list(allow_files = True, doc = "The files that clang runs and reads."),
    },
)
