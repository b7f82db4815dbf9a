"""Time the kernels beside whichever peers are installed."""

import argparse
from pathlib import Path

import torch

from warpkiln._info import version_of
from warpkiln._usage import UsageError, positive_int, require_extra
from warpkiln.bench import (
    _bf16_weights,
    _causal_conv1d,
    _decode_attention,
    _fp8_by_channel,
    _fp8_gemm,
    _fp8_grouped_gemm,
    _gated,
    _gemm,
    _model,
    _moe,
    _mx_gemm,
    _quantize_fp8,
    _report,
    _rms_norm,
    _route,
    _selective_scan,
    _ssu,
    _state_replay,
)
from warpkiln.bench._suite import Case, Result
from warpkiln.bench._timing import measure

SUITES = {
    "fp8_gemm": _fp8_gemm.SUITE,
    "fp8_grouped_gemm": _fp8_grouped_gemm.SUITE,
    "fp8_by_channel": _fp8_by_channel.SUITE,
    "gated": _gated.SUITE,
    "gemm": _gemm.SUITE,
    "mx_gemm": _mx_gemm.SUITE,
    "nvfp4": _mx_gemm.NVFP4_SUITE,
    "bf16_weights": _bf16_weights.SUITE,
    "quantize_fp8": _quantize_fp8.SUITE,
    "selective_scan": _selective_scan.SUITE,
    "selective_state_update": _ssu.SUITE,
    "selective_state_replay": _state_replay.SUITE,
    "causal_conv1d_update": _causal_conv1d.SUITE,
    "rms_norm": _rms_norm.SUITE,
    "decode_attention": _decode_attention.SUITE,
    "route": _route.SUITE,
    "moe": _moe.SUITE,
    "nvfp4_moe": _moe.NVFP4_SUITE,
    "model": _model.SUITE,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        type=lambda text: tuple(map(positive_int, text.split(","))),
        help="time this in place of the models' shapes; may be repeated; "
        + "; ".join(f"{name} takes {suite.shape}" for name, suite in SUITES.items()),
    )
    parser.add_argument(
        "--peers",
        type=lambda text: text.split(","),
        help="only these libraries, such as deepgemm,cublas",
    )
    parser.add_argument(
        "--kernel",
        default="",
        metavar="PREFIX",
        help="for bf16_weights: choose only among our kernels whose names start so, such as sm80",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every time measured")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the ratios (.png or .svg)")


def _select(names: list[str], shapes: list[tuple[int, ...]]) -> list[tuple[str, Case]]:
    if shapes and len(names) != 1:
        raise UsageError(f"--shape needs exactly one suite, of {', '.join(SUITES)}")
    for name in names:
        if name not in SUITES:
            raise UsageError(f"the suite is {name!r}, expected one of {', '.join(SUITES)}")
        for shape in shapes:
            if len(shape) != len(SUITES[name].shape.split(",")):
                raise UsageError(f"--shape is {shape}, expected {SUITES[name].shape}")
    names = names or [name for name in SUITES if name != "model"]  # It needs a large GPU.
    return [(name, case) for name in names for case in SUITES[name].cases(shapes)]


def _check_outputs(json: Path | None, plot: Path | None) -> None:
    """A long run should not end in a file that cannot be written."""
    for flag, path in (("--json", json), ("--plot", plot)):
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise UsageError(f"{flag} is {path}, expected a file in a folder that exists")
    if plot and plot.suffix not in (".png", ".svg"):
        raise UsageError(f"--plot is {plot}, expected a .png or .svg file")


def run(arguments: argparse.Namespace) -> None:
    cases = _select(arguments.suites, arguments.shape)
    if arguments.kernel and set(arguments.suites) != {"bf16_weights"}:
        raise UsageError("--kernel needs the suite bf16_weights, and no other")
    _check_outputs(arguments.json, arguments.plot)
    require_extra("bench", "tqdm", *(["matplotlib"] if arguments.plot else []))
    if not torch.cuda.is_available():
        raise UsageError("it needs a GPU, and torch finds none")
    from tqdm import tqdm

    results: list[Result] = []
    for suite, case in tqdm(cases, unit="case", disable=None):
        starts_group = all((done.suite, done.group) != (suite, case.group) for done in results)
        results.append(measure(suite, case, arguments.peers, starts_group, arguments.kernel))
        torch.cuda.empty_cache()

    gpu = torch.cuda.get_device_name()
    print(f"{gpu}\n\n{_report.table(results)}")
    if arguments.json:
        machine = {
            "gpu": gpu,
            "torch": str(torch.__version__),
            "deepgemm": version_of("deep_gemm", "sgl-deep-gemm"),
            "flashinfer": version_of("flashinfer-python"),
            "humming": version_of("humming-kernels"),
            "mamba_ssm": version_of("mamba-ssm"),
            "vllm": version_of("vllm"),
        }
        _report.write_json(arguments.json, machine, results)
    if arguments.plot:
        _report.write_plot(arguments.plot, gpu, results)
