"""Show what is built, how far it has been proven, and which GPUs are found."""

import argparse
import importlib.metadata
import textwrap

import torch

from warpkiln import _C, _evidence
from warpkiln._check.back_ends import FAMILIES, family_of
from warpkiln.ops._kernels import VARIANTS, kernels


def version_of(*distributions: str) -> str | None:
    """The version of the first of these that is installed."""
    for name in distributions:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return None


def arch_of(index: int) -> str:
    """Such as sm_90 or gfx950."""
    gpu = torch.cuda.get_device_properties(index)
    return str(gpu.gcnArchName).split(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"


def versions() -> str:
    return f"warpkiln {version_of('warpkiln') or '(source tree)'}, torch {torch.__version__}"


def _print_wrapped(text: str, indent: str = "") -> None:
    print(
        textwrap.fill(
            text,
            100,
            initial_indent=indent,
            subsequent_indent=indent + "    ",
            break_on_hyphens=False,
        )
    )


def _print_evidence() -> None:
    for family, chips in FAMILIES.items():
        built = [arch for arch in _C.ARCHS.split(",") if family_of(arch) == family]
        state = f"built for {', '.join(built)}" if built else "no code of its own in this build"
        if family == "Iluvatar":
            state = _C.cuinfer_load_error() or "libcuinfer.so has loaded, and serves gemm"
        print(f"{', '.join(chips)}: {state}")
        for back_end, ops in _evidence.rows(family).items():
            _print_wrapped(f"{', '.join(ops)} ({back_end.kernels}): {back_end.evidence}", "  ")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> None:
    print(versions(), end="\n\n")
    _print_evidence()
    print()
    for op in VARIANTS:
        _print_wrapped(f"{op}: {', '.join(kernels(op))}")
    print()
    for index in range(torch.cuda.device_count()):
        print(f"cuda:{index}: {torch.cuda.get_device_name(index)}, {arch_of(index)}")
    if not torch.cuda.device_count():
        print("no GPU found: CPU tensors run the torch reference")
