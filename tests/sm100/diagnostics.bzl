"""cuda_diagnostics: what nvcc prints for a source that it is not expected to compile."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//tools/cuda:toolkit.bzl", "CudaToolkitInfo")

def _cuda_diagnostics_impl(ctx):
    toolkit = ctx.attr._toolkit[CudaToolkitInfo]
    cc_toolchain = find_cc_toolchain(ctx)
    context = ctx.attr.library[CcInfo].compilation_context
    log = ctx.actions.declare_file(ctx.label.name + ".txt")
    args = ctx.actions.args()
    args.add_all([log, toolkit.nvcc, "-ptx", ctx.file.src, "-o", "/dev/null"])
    args.add_all(["-std=c++20", "-arch=sm_100a", "-I.", "-ccbin", cc_toolchain.compiler_executable])
    if cc_toolchain.sysroot:
        args.add("-Xcompiler=--sysroot=" + cc_toolchain.sysroot)
    args.add_all(context.system_includes, before_each = "-isystem")
    ctx.actions.run_shell(
        command = '"${@:2}" > "$1" 2>&1 || true',
        arguments = [args],
        inputs = depset([ctx.file.src], transitive = [context.headers, toolkit.files, cc_toolchain.all_files]),
        outputs = [log],
        mnemonic = "CudaDiagnostics",
    )
    return [DefaultInfo(files = depset([log]))]

cuda_diagnostics = rule(
    _cuda_diagnostics_impl,
    attrs = {
        "library": attr.label(mandatory = True, providers = [CcInfo]),
        "src": attr.label(mandatory = True, allow_single_file = [".cu"]),
        "_toolkit": attr.label(default = "//third_party/cuda:toolkit", providers = [CudaToolkitInfo]),
    },
    toolchains = use_cc_toolchain(),
)
