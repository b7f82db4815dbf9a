"""Check or time whole vLLM engines on seeded checkpoints, with the plug-in and without."""

import argparse
import contextlib
import json
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

import torch

from warpkiln._info import version_of
from warpkiln._usage import UsageError, positive_int
from warpkiln._vllm import models, scoring, timing
from warpkiln._vllm.engine import Engine

T = TypeVar("T")
Engines = dict[str, Engine]

_ROUNDS = 3
_CASES = "1x128 16x128 64x128 4x3072"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    check = actions.add_parser("check", help="compare log-probabilities")
    bench = actions.add_parser("bench", help="time decode steps and a prompt")
    for action, layers in ((check, 4), (bench, None)):
        action.add_argument("model", choices=models.CONFIGS)
        action.add_argument(
            "--layers", type=positive_int, default=layers, help=f"by default {layers or 'all'}"
        )
        action.add_argument("--eager", action="store_true", help="no compiler or CUDA graphs")
    check.add_argument("--lora", action="store_true", help="also serve a LoRA adapter")
    bench.add_argument(
        "--steps",
        type=_case,
        nargs="+",
        default=[_case(text) for text in _CASES.split()],
        metavar="BATCHxCONTEXT",
        help=f"the decode steps to time, by default {_CASES}",
    )
    bench.add_argument("--json", type=argparse.FileType("w"), metavar="FILE", help="every time")


def _case(text: str) -> timing.Case:
    batch, _, context = text.partition("x")
    if not context:
        raise argparse.ArgumentTypeError(f"got {text!r}, expected two numbers such as 16x128")
    return timing.Case(positive_int(batch), positive_int(context))


def run(arguments: argparse.Namespace) -> None:
    if version_of("vllm") is None:
        raise UsageError("it needs vLLM, which is not installed")
    if not torch.cuda.is_available():
        raise UsageError("it needs a GPU, and torch finds none")
    (_check if arguments.action == "check" else _bench)(arguments)


def _check(arguments: argparse.Namespace) -> None:
    options = {**scoring.OPTIONS, **(scoring.LORA_OPTIONS if arguments.lora else {})}
    with _engines(arguments, options, scoring.CACHE_TOKENS) as engines:
        pending = [(engine, engine.submit(scoring.score)) for engine in engines.values()]
        theirs, ours = (_result(*each) for each in pending)
    bounds = (scoring.TYPICAL_BOUND, scoring.WORST_BOUND)
    print(f"{'':18}{'positions':>10}{'typical':>9}{'worst':>7}")
    failed = []
    for name, rows in ours.items():
        difference = scoring.Difference.between(torch.tensor(rows), torch.tensor(theirs[name]))
        print(f"{name:18}{len(rows):10}{difference.typical:9.3f}{difference.worst:7.3f}")
        failed += [] if difference.is_within_bounds else [name]
    print(f"{'bound':28}{bounds[0]:9.3f}{bounds[1]:7.3f}")
    if failed:
        raise UsageError(f"the log-probabilities are out of bounds in: {', '.join(failed)}")


def _bench(arguments: argparse.Namespace) -> None:
    cases = arguments.steps
    with _engines(arguments, timing.options(cases), timing.cache_tokens(cases)) as engines:
        times = {"prompt": _alternate(engines, _ROUNDS, timing.prompt_ms)}
        for case in cases:
            times[str(case)] = _alternate(engines, _ROUNDS, timing.decode_ms, *case)
        # Last, since the profiler leaves a process slower.
        for case in cases:
            times[f"{case}, GPU"] = _alternate(engines, 1, timing.busy_ms, *case)
    gpu = torch.cuda.get_device_name()
    print(f"{gpu}\n{'ms':18}{'vLLM':>9}{'warpkiln':>10}{'ratio':>7}")
    for name, each in times.items():
        theirs, ours = map(statistics.median, each.values())
        print(f"{name:18}{theirs:9.2f}{ours:10.2f}{theirs / ours:7.2f}")
    if arguments.json:
        machine = {"gpu": gpu, "torch": str(torch.__version__), "vllm": version_of("vllm")}
        machine["flashinfer"] = version_of("flashinfer-python")
        model = {key: getattr(arguments, key) for key in ("model", "layers", "eager")}
        json.dump({"machine": machine, **model, "ms": times}, arguments.json, indent=1)


def _alternate(
    engines: Engines, rounds: int, function: Callable[..., float], *args: int
) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(rounds):
        for name, engine in engines.items():
            times[name].append(_result(engine, engine.submit(function, *args)))
    return times


@contextlib.contextmanager
def _engines(
    arguments: argparse.Namespace, options: Mapping[str, Any], cache_tokens: int
) -> Iterator[Engines]:
    """Stock vLLM and ours, which share the GPU."""
    config = models.config(arguments.model, arguments.layers)
    # Prefix caching keeps a sequence's last state beside the one that it advances.
    states = (options["max_num_seqs"] + 2) * (2 if options["enable_prefix_caching"] else 1)
    options = {
        **options,
        "enforce_eager": arguments.eager,
        "kv_cache_memory_bytes": models.cache_bytes(config, cache_tokens, states),
        "gpu_memory_utilization": 0.01,  # Only what must be free at the start.
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        engines = {}
        for name, setting in (("vllm", "0"), ("warpkiln", "1")):
            # On Hopper vLLM would otherwise round the weights' scales to powers of two.
            variables = {"VLLM_USE_DEEP_GEMM_E8M0": "0", "WARPKILN_PLUGIN": setting}
            engines[name] = Engine(Path(folder, name), config, options, variables)
            stack.callback(engines[name].close)
        for engine in engines.values():
            _result(engine, engine.started)
        lines = engines["warpkiln"].announced()
        if not lines:
            raise UsageError("vLLM did not load the plug-in: is the wheel installed beside it?")
        print(*lines, sep="\n")
        yield engines


def _result(engine: Engine, future: Future[T]) -> T:
    try:
        return future.result()
    except Exception as error:
        tail = "\n".join(engine.log.read_text(errors="replace").splitlines()[-20:])
        name = engine.log.parent.name
        raise RuntimeError(f"the {name} engine failed, and its log ends:\n{tail}") from error
