"""A batch that is being decoded: its keys and values, and the CUDA graph of its step."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from warpkiln.integrations.transformers._fused.step import Step

# Capturing takes over torch's random generator, so no other thread may draw from it meanwhile.
CAPTURE_LOCK = threading.Lock()
# A cache's capacity is a multiple of this, and at first has room for at most so many new tokens.
_ROUND, _MAX_ROOM = 256, 1024
_MAX_KEPT_BYTES = 2**30


@contextmanager
def _lasting() -> Iterator[None]:
    """What inference mode allocates could not be changed by a later call outside it."""
    with torch.inference_mode(False), torch.no_grad():
        yield


class Decoder:
    """Each sequence has one page, and starts at its first slot whatever its padding was."""

    def __init__(self, model: Any) -> None:
        with _lasting():
            self._step = Step(model)
        self._caches: list[Tensor] = []
        self._graph: Any = None

    def start(self, cache: Any, lengths: Tensor, steps: int, consume: bool) -> None:
        """Take the prompts from transformers' cache, which has them padded on the left.

        At most `steps` steps follow. With `consume`, its layers are freed as they are copied.
        """
        self._step.refresh()
        self._used = int(cache.get_seq_length())
        self._last = self._used + steps
        batch, heads, _, dim = cache.layers[0].keys.shape
        capacity = self._next_capacity()
        kept = self._caches[0].shape if self._caches else (0, 0, 0, 0)
        # Only this capacity will do, since attention splits its sums by it.
        if (kept[1], kept[3]) != (batch, capacity):
            self._caches = []
            self._prepare(lengths, capacity)
        self._lengths.copy_(lengths)
        self._first = lengths
        places: dict[int, Tensor] = {}
        for i, layer in enumerate(cache.layers):
            if i == len(self._caches):
                with _lasting():
                    self._caches.append(layer.keys.new_empty(2, batch, heads, capacity, dim))
            if (count := layer.keys.shape[2]) not in places:  # A window's layer has fewer.
                at = lengths[:, None] + torch.arange(-count, 0, device=lengths.device)
                # Padding goes to the last slot, which is written again before it is read.
                places[count] = at.where(at >= 0, capacity - 1)[:, None, :, None]
            for ours, theirs in zip(self._caches[i], (layer.keys, layer.values), strict=True):
                ours.scatter_(2, places[count].expand_as(theirs), theirs)
            if consume:
                layer.keys = layer.values = None

    def step(self, tokens: Tensor) -> Tensor:
        """The logits after `tokens`, which the next step overwrites."""
        if self._used == self._caches[0].shape[3]:
            self._grow()
        self._used += 1
        self._tokens.copy_(tokens)
        if not self._tokens.is_cuda:
            return self._run()
        if self._logits is None:
            self._logits = self._capture()
        self._graph.replay()
        return self._logits

    def append_to(self, cache: Any, steps: int) -> None:
        """Give transformers' cache the keys and values of the first `steps` steps."""
        at = self._first[:, None] + torch.arange(steps, device=self._first.device)
        for i, ours in enumerate(self._caches):
            index = at[:, None, :, None].expand(*ours.shape[:3], steps, ours.shape[4])
            cache.update(*ours.gather(3, index), i)

    def rest(self) -> None:
        """Wait for the last step, so that any stream may run the next, and free a large cache."""
        if self._tokens.is_cuda:
            torch.cuda.current_stream(self._tokens.device).synchronize()
        if sum(cache.nbytes for cache in self._caches) > _MAX_KEPT_BYTES:
            self._caches = []

    def _next_capacity(self) -> int:
        """`max_new_tokens` may be far more than a model will use, or than fits in memory."""
        wanted = min(self._last, self._used + max(_MAX_ROOM, self._used // 4))
        return -(-max(wanted, self._used + 1) // _ROUND) * _ROUND

    @_lasting()
    def _prepare(self, lengths: Tensor, capacity: int) -> None:
        self._tokens = torch.zeros_like(lengths, dtype=torch.int64)
        self._lengths = lengths.to(torch.int32, copy=True)
        self._table = torch.arange(len(lengths), dtype=torch.int32, device=lengths.device)[:, None]
        self._cos_sin = self._step.cos_sin(capacity)
        self._logits: Tensor | None = None

    @_lasting()
    def _grow(self) -> None:
        capacity = self._next_capacity()
        for i, old in enumerate(self._caches):
            self._caches[i] = torch.nn.functional.pad(old, (0, 0, 0, capacity - old.shape[3]))
        self._prepare(self._lengths, capacity)

    def _run(self) -> Tensor:
        self._lengths += 1
        return self._step(self._tokens, self._caches, self._table, self._lengths, self._cos_sin)

    @_lasting()
    def _capture(self) -> Tensor:
        """`torch.cuda.graph` would also wait for the GPU and empty the allocator's cache."""
        if self._graph is None:
            self._stream = torch.cuda.Stream(self._tokens.device)
        graph = torch.cuda.CUDAGraph()
        with CAPTURE_LOCK, torch.cuda.stream(self._stream):
            # The same pool and stream let it use the memory of the graph that it replaces.
            pool = self._graph and self._graph.pool()
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                logits = self._run()
            finally:
                graph.capture_end()
        self._graph = graph
        return logits
