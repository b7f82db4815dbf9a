"""Run a language model before and after quantising it, or run a quantised checkpoint."""

import argparse
from collections import Counter
from typing import Any

import torch
from torch import Tensor

from warpkiln._demo.measure import Outcome, encode_prompt, evaluate
from warpkiln._demo.model import load, weight_bytes
from warpkiln._usage import UsageError, positive_int, require_extra
from warpkiln.integrations.transformers import patch
from warpkiln.integrations.transformers._choosing import SCHEMES, Choice
from warpkiln.integrations.transformers._modules import is_experts
from warpkiln.integrations.transformers._stored import holds_codes
from warpkiln.ops._kernels import record_kernels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a name on the Hugging Face hub, or a folder (default: %(default)s)",
    )
    parser.add_argument(
        "--quantize", choices=SCHEMES, help="the format for a 16-bit model (default: fp8)"
    )
    parser.add_argument("--prompt", default="What is a kiln used for?")
    parser.add_argument("--max-new-tokens", type=positive_int, default=32, metavar="N")


def _print_comparison(before: Outcome, after: Outcome, sizes: tuple[int, int], label: str) -> None:
    rows = [
        ("perplexity", before.perplexity, after.perplexity, 3),
        ("weights, MiB", sizes[0] / 2**20, sizes[1] / 2**20, 1),
        ("tokens a second", before.tokens_per_second, after.tokens_per_second, 1),
    ]
    print(f"\n{'':16}{'bf16':>12}{label:>12}{'change':>10}")
    for name, old, new, digits in rows:
        print(f"{name:16}{old:12.{digits}f}{new:12.{digits}f}{new / old - 1:+10.1%}")
    print(f"\nMemory saved: {(sizes[0] - sizes[1]) / 2**20:.1f} MiB")


def _print_kernels(launches: Counter[tuple[str, str]]) -> None:
    if not launches:
        print("Kernels that ran: none, only the torch reference")
        return
    print("Kernels that ran, counting a CUDA graph's once:")
    for (op, kernel), count in launches.most_common():
        print(f"  {op} {kernel}: {count} launches")


def run(arguments: argparse.Namespace) -> None:
    require_extra("demo", "transformers", "safetensors")
    if not arguments.prompt:
        raise UsageError("--prompt is empty, expected some text")
    if torch.cuda.is_available():
        device = torch.device("cuda")
        print(f"Running on {torch.cuda.get_device_name()}.")
    else:
        device = torch.device("cpu")
        print("No GPU found: running the float64 torch reference on the CPU, which is slow.")

    model, tokenizer = load(arguments.model, device)
    prompt = encode_prompt(tokenizer, arguments.prompt)
    if not any(map(holds_codes, model.modules())):
        _compare(model, tokenizer, prompt, arguments)
    elif arguments.quantize:
        raise UsageError(f"{arguments.model} is already quantised, expected no --quantize")
    else:
        _run_as_stored(model, tokenizer, prompt, arguments)


def _compare(model: Any, tokenizer: Any, prompt: Tensor, arguments: argparse.Namespace) -> None:
    format = arguments.quantize or "fp8"
    choice, label = Choice(model, format, ()), format.upper()
    if not any(choice.converts(name) for name, _ in model.named_parameters()):
        raise UsageError(f"{arguments.model} has no torch.nn.Linear layer that {label} can hold")
    print(f"Prompt: {arguments.prompt}\n", flush=True)

    size_before = weight_bytes(model)
    before = evaluate(model, tokenizer, prompt, arguments.max_new_tokens)
    print(f"bf16: {before.text}\n", flush=True)
    with record_kernels() as launches:
        patch(model, quantize=format, fuse=True)
        print(f"Converted {_layers(model)} of {arguments.model} to {label}.\n", flush=True)
        after = evaluate(model, tokenizer, prompt, arguments.max_new_tokens)
    print(f"{label}: {after.text}")
    _print_comparison(before, after, (size_before, weight_bytes(model)), label)
    _print_kernels(launches)


def _run_as_stored(
    model: Any, tokenizer: Any, prompt: Tensor, arguments: argparse.Namespace
) -> None:
    patch(model, fuse=True)
    print(f"Loaded {_layers(model)} of {arguments.model} as they are stored, quantised.")
    print(f"Prompt: {arguments.prompt}\n", flush=True)
    with record_kernels() as launches:
        outcome = evaluate(model, tokenizer, prompt, arguments.max_new_tokens)
    print(f"Answer: {outcome.text}\n")
    print(f"{'perplexity':16}{outcome.perplexity:12.3f}")
    print(f"{'weights, MiB':16}{weight_bytes(model) / 2**20:12.1f}")
    print(f"{'tokens a second':16}{outcome.tokens_per_second:12.1f}\n")
    _print_kernels(launches)


def _layers(model: torch.nn.Module) -> str:
    quantized = list(filter(holds_codes, model.modules()))
    experts = sum(map(is_experts, quantized))
    linear = f"{len(quantized) - experts} linear layers"
    return f"{linear} and {experts} expert layers" if experts else linear
