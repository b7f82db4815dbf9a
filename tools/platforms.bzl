"""Where the pinned compilers run, and what they compile for."""

LINUX_X86_64 = [Label("@platforms//cpu:x86_64"), Label("@platforms//os:linux")]

def resolved_toolkit(ctx, toolchain_type):
    """Returns the toolkit of an optional toolchain that the target turns out to need."""
    toolchain = ctx.toolchains[toolchain_type]
    if not toolchain:
        fail("%s: no toolchain of type %s suits the platforms. The pinned one needs Linux x86_64." % (ctx.label, toolchain_type))
    return toolchain.toolkit
