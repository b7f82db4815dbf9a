"""Show what is built, and which GPUs are found."""

import argparse
import importlib.metadata
import textwrap

import torch

from warpkiln import _C
from warpkiln.ops._kernels import VARIANTS, kernels


def version_of(*distributions: str) -> str | None:
    """The version of the first of these that is installed."""
    for name in distributions:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> None:
    print(f"warpkiln {version_of('warpkiln') or '(source tree)'}, torch {torch.__version__}")
    for arch in _C.ARCHS.split(","):
        print(f"built for {arch}: {'run on an H200' if arch == 'sm_90a' else 'compiled only'}")
    for op in VARIANTS:
        print(textwrap.fill(f"{op}: {', '.join(kernels(op))}", 100, subsequent_indent="  "))
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        print(f"cuda:{index}: {gpu.name}, sm_{gpu.major}{gpu.minor}")
    if not torch.cuda.device_count():
        print("no GPU found: CPU tensors run the torch reference")
