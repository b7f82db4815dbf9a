"""Times a trial's contestants side by side."""

import re
import statistics
import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, Protocol, cast

import torch

from warpkiln.bench._suite import OURS, Call, Case, Result, Trial
from warpkiln.ops._kernels import record_kernels

_MIN_CALLS = 8
_ROUNDS, _LONG_ROUNDS = 9, 3
_HOST_CALLS = 100
_MAX_RELATIVE_ERROR = 0.05  # Only catches a wrong call: the tests hold the real bounds.


class Timer(Protocol):
    def microseconds(self) -> float: ...


class Replay:
    """A CUDA graph that calls one contestant on each item of a ring."""

    def __init__(self, call: Call, ring: Sequence[Any], min_calls: int = _MIN_CALLS) -> None:
        items = list(ring) * -(-min_calls // len(ring))
        self._calls = len(items)
        self._owners = call, items  # The graph has only the addresses of their tensors.
        self._graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        # `torch.cuda.graph` would also empty the allocator's cache, which takes far longer.
        with torch.cuda.stream(torch.cuda.Stream()):
            self._graph.capture_begin()
            try:
                for item in items:
                    call(item)
            finally:
                self._graph.capture_end()

    def microseconds(self) -> float:
        """One call's share of a replay. A first replay hides the launch of the timed one."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._graph.replay()
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / self._calls


def _host_us(call: Call, item: Any) -> float:
    times = []
    for _ in range(3):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(_HOST_CALLS):
            call(item)
        times.append((time.perf_counter() - start) * 1e6 / _HOST_CALLS)
    return statistics.median(times)


def _enter(name: str, trial: Trial, result: Result, host_times: bool) -> Timer:
    call = trial.contestants[name]()
    trial.reset()
    torch.cuda.synchronize()
    start = time.perf_counter()
    with record_kernels() as launches:
        got = call(trial.ring[0])
    torch.cuda.synchronize()
    result.first_call_s[name] = round(time.perf_counter() - start, 4)
    if name == OURS:
        result.kernels = [kernel for _, kernel in launches]
    error = (got.float() - trial.expected).norm() / trial.expected.norm()
    if not error <= _MAX_RELATIVE_ERROR:
        raise ArithmeticError(f"its result is wrong, with a relative error of {error:.3g}")
    if trial.times_itself:
        return cast(Timer, call)
    if host_times:
        result.host_us[name] = round(_host_us(call, trial.ring[0]), 2)
    return Replay(call, trial.ring)


def reason(error: Exception) -> str:
    """One line. Reports get published, so a path is cut down to its file's name."""
    line = f"{type(error).__name__}: {error}".splitlines()[0]
    return re.sub(r"(?<![\w/])/(?:[\w.-]+/)+", "", line)[:200]


def measure(
    suite: str, case: Case, peers: Collection[str] | None, host_times: bool, kernel: str = ""
) -> Result:
    """`peers` names the libraries that may join; None admits all. `kernel` restricts ours."""
    torch.manual_seed(0)
    trial = case.trial()
    if kernel:
        assert trial.restricted
        trial.contestants[OURS] = partial(trial.restricted, kernel)
    result = Result(suite, case.group, case.label, trial.bytes, trial.flops)
    replays = {}
    for name in trial.contestants:
        library = name.split()[0]
        if library != OURS and peers is not None and library not in peers:
            continue
        try:
            replays[name] = _enter(name, trial, result, host_times)
        except Exception as error:  # Peers refuse a case with any kind of exception.
            if library == OURS:
                raise
            result.absent[name] = reason(error)

    # Clocks sag under load, so the contestants take turns, in a rotating order.
    times: dict[str, list[float]] = {name: [] for name in replays}
    names = list(replays)
    for turn in range(_LONG_ROUNDS if trial.times_itself else _ROUNDS):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(replays[name].microseconds())
    result.us = {name: round(statistics.median(values), 3) for name, values in times.items()}
    return result
