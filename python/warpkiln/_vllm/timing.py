"""The time of an engine's decode steps and of a prompt."""

import math
import random
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

STEPS, PROMPT = 32, 4096
_CHUNK = 4096  # The most tokens in a step.
_SETTLING = 4  # Steps that are not counted once every prompt is done.


class Case(NamedTuple):
    """A decode step's sequences, and the tokens of each one's prompt."""

    batch: int
    context: int

    def __str__(self) -> str:
        return f"{self.batch}x{self.context}"

    @property
    def longest(self) -> int:
        """The first sequences decode for a step for each chunk of the others' prompts."""
        return self.context + self.batch * self.context // _CHUNK + STEPS + 32


def options(cases: Sequence[Case]) -> dict[str, Any]:
    batches = {case.batch for case in cases}
    return {
        "enable_prefix_caching": False,
        "max_model_len": max(PROMPT + 1, *(case.longest for case in cases)),
        "max_num_seqs": max(batches),
        "max_num_batched_tokens": _CHUNK,
        "compilation_config": {"cudagraph_capture_sizes": sorted(batches)},
    }


def cache_tokens(cases: Sequence[Case]) -> int:
    return max(3 * _CHUNK, *(case.batch * (case.longest + 16) for case in cases))


def decode_ms(llm: Any, batch: int, context: int) -> float:
    """Wall time a step, with vLLM's scheduling and sampling."""
    engine = _start_decoding(llm, batch, context)
    start = time.perf_counter()
    _decode(engine, batch, STEPS)
    elapsed = time.perf_counter() - start
    _stop(engine, batch)
    return elapsed / STEPS * 1e3


def decode_kernels(
    llm: Any, batch: int, context: int, steps: int
) -> list[tuple[float, float, str]]:
    """Each kernel's start and end in µs, and its name."""
    engine = _start_decoding(llm, batch, context)
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        _decode(engine, batch, steps)
        torch.cuda.synchronize()
    _stop(engine, batch)
    events = [event for event in profile.events() if event.device_type.name == "CUDA"]
    return sorted((event.time_range.start, event.time_range.end, event.name) for event in events)


def busy_ms(llm: Any, batch: int, context: int) -> float:
    """The time a step in which some kernel runs. The rest of a step waits for the host."""
    steps, busy, done = 4, 0.0, 0.0
    for start, end, _ in decode_kernels(llm, batch, context, steps):
        busy += max(0.0, end - max(start, done))
        done = max(done, end)
    return busy / steps / 1e3 if busy else math.nan  # The profiler may have no access to the GPU.


def prompt_ms(llm: Any) -> float:
    """Wall time to the first token."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        _add(llm, 1, PROMPT, 1)
        while llm.llm_engine.has_unfinished_requests():
            llm.llm_engine.step()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def _start_decoding(llm: Any, batch: int, context: int) -> Any:
    _add(llm, batch, context, llm.model_config.max_model_len - context)
    decoding: set[str] = set()
    while len(decoding) < batch:
        decoding.update(output.request_id for output in llm.llm_engine.step())
    _decode(llm.llm_engine, batch, _SETTLING)
    return llm.llm_engine


def _decode(engine: Any, batch: int, steps: int) -> None:
    while steps:
        outputs = len(engine.step())  # A call that only queues a step has none.
        if outputs not in (0, batch) or not engine.has_unfinished_requests():
            raise RuntimeError(f"a step served {outputs} sequences, expected {batch}")
        steps -= bool(outputs)


def _add(llm: Any, batch: int, context: int, tokens: int) -> None:
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    draw = random.Random(0)
    sampling = SamplingParams(max_tokens=tokens, temperature=0, ignore_eos=True, detokenize=False)
    sampling.output_kind = RequestOutputKind.DELTA  # As a server streams.
    for index in range(batch):
        prompt = {"prompt_token_ids": draw.choices(range(1000, 30000), k=context)}
        llm.llm_engine.add_request(str(index), prompt, sampling)


def _stop(engine: Any, batch: int) -> None:
    engine.abort_request([str(index) for index in range(batch)])
    engine.step()  # It takes the step that was in flight.
    torch.cuda.synchronize()
