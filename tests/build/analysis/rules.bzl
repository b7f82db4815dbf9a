"""Tests of what cuda_library decides at analysis time, under flags of the test's choosing."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//tools/cuda:archs.bzl", "DEFAULT_ARCHS")

def _observe(target):
    if AnalysisFailureInfo in target:
        return "\n".join(["error: " + c.message for c in target[AnalysisFailureInfo].causes.to_list()])
    compiles = [action for action in target.actions if action.mnemonic in ("CudaCompile", "HipCompile")]
    defines = target[CcInfo].compilation_context.defines.to_list()
    return "\n".join([" ".join(action.argv) for action in compiles] + ["exports " + d for d in defines])

def _analysis_test_impl(ctx):
    seen = _observe(ctx.attr.target[0])
    problems = ["expected %r" % text for text in ctx.attr.has if text not in seen]
    problems += ["did not expect %r" % text for text in ctx.attr.lacks if text in seen]
    return [AnalysisTestResultInfo(success = not problems, message = "\n".join(problems + ["in:", seen]))]

def cuda_analysis_test(archs, fast = False, toolkit = "//third_party/cuda:pinned", cuda = "13.0", cxxopt = [], gpus = None, toolchains = []):
    """Returns a test rule that analyses its `target` under these flags.

    `has` and `lacks` are looked for in a text that holds the target's nvcc commands and a line
    "exports NAME" for each define, or else "error: " and why analysis failed. With `gpus`, the
    flags are those of `bazel run` on a machine that has the GPUs of that target.
    """
    flags = analysis_test_transition(settings = {
        "//command_line_option:allow_analysis_failures": "True",
        "//command_line_option:cxxopt": cxxopt,
        "//command_line_option:extra_toolchains": [str(Label(name)) for name in toolchains],
        "//kernels:archs": archs,
        "//kernels:default_native": bool(gpus),
        "//kernels:fast": fast,
        "//kernels:local_gpus": Label(gpus or ":two_gpus"),
        "//kernels:nvcc_opt": [],
        "//third_party/cuda:toolkit": Label(toolkit),
        "//third_party/cuda:version": cuda,
    })
    return rule(
        _analysis_test_impl,
        analysis_test = True,
        attrs = {
            "has": attr.string_list(),
            "lacks": attr.string_list(),
            "target": attr.label(cfg = flags, mandatory = True),
        },
    )

ada_test = cuda_analysis_test(["sm_80", "sm_89"])
ampere_test = cuda_analysis_test(["sm_80"])
blackwell_test = cuda_analysis_test(["sm_100f"])
cxxopt_test = cuda_analysis_test(["sm_90a"], cxxopt = ["-D_GLIBCXX_USE_CXX11_ABI=0", "-Wshadow", "-isystem", "libcxx"])
cuda12_test = cuda_analysis_test(["sm_90a"], cuda = "12.9")
fast_test = cuda_analysis_test(["sm_90a"], fast = True)
mixed_test = cuda_analysis_test(["sm_103a", "sm_90a", "sm_100a"])
misspelt_test = cuda_analysis_test(["sm90"])
native_test = cuda_analysis_test(["native", "sm_100f"])
registered_test = cuda_analysis_test(["sm_90a", "gfx942"], toolchains = [":cuda_toolchain", ":hip_toolchain"])
run_test = cuda_analysis_test(DEFAULT_ARCHS, gpus = ":two_gpus")
run_with_archs_test = cuda_analysis_test(["sm_100f"], gpus = ":two_gpus")
run_without_gpus_test = cuda_analysis_test(DEFAULT_ARCHS, gpus = ":no_gpus")
no_suffix_test = cuda_analysis_test(["sm_100", "sm_103", "sm_110", "sm_120", "sm_121"])
old_toolkit_test = cuda_analysis_test(["sm_90a", "sm_100f"], toolkit = ":cuda_12_4")
