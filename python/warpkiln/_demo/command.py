"""Run a language model before and after converting its linear layers to block-scaled FP8."""

import argparse
from collections import Counter

import torch

from warpkiln._demo.measure import Outcome, encode_prompt, evaluate
from warpkiln._demo.model import load, weight_bytes
from warpkiln._usage import UsageError, positive_int, require_extra
from warpkiln.integrations.transformers import patch
from warpkiln.integrations.transformers._quantizing import quantizable
from warpkiln.ops._kernels import record_kernels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a name on the Hugging Face hub, or a folder (default: %(default)s)",
    )
    parser.add_argument("--prompt", default="What is a kiln used for?")
    parser.add_argument("--max-new-tokens", type=positive_int, default=32, metavar="N")


def _print_comparison(before: Outcome, after: Outcome, sizes: tuple[int, int]) -> None:
    rows = [
        ("perplexity", before.perplexity, after.perplexity, 3),
        ("weights, MiB", sizes[0] / 2**20, sizes[1] / 2**20, 1),
        ("tokens a second", before.tokens_per_second, after.tokens_per_second, 1),
    ]
    print(f"\n{'':16}{'bf16':>12}{'FP8':>12}{'change':>10}")
    for name, old, new, digits in rows:
        print(f"{name:16}{old:12.{digits}f}{new:12.{digits}f}{new / old - 1:+10.1%}")
    print(f"\nMemory saved: {(sizes[0] - sizes[1]) / 2**20:.1f} MiB")


def _print_kernels(launches: Counter[tuple[str, str]]) -> None:
    print("Kernels that ran:" if launches else "Kernels that ran: none, only the torch reference")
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
    names = quantizable(model)
    if not names:
        raise UsageError(f"{arguments.model} has no torch.nn.Linear layer besides its output head")
    prompt = encode_prompt(tokenizer, arguments.prompt)
    print(f"Prompt: {arguments.prompt}\n", flush=True)

    size_before = weight_bytes(model)
    before = evaluate(model, tokenizer, prompt, arguments.max_new_tokens)
    print(f"bf16: {before.text}\n", flush=True)
    with record_kernels() as launches:
        patch(model, quantize="fp8")
        print(f"Converted {len(names)} linear layers of {arguments.model} to FP8.\n", flush=True)
        after = evaluate(model, tokenizer, prompt, arguments.max_new_tokens)
    print(f"FP8: {after.text}")
    _print_comparison(before, after, (size_before, weight_bytes(model)))
    _print_kernels(launches)
