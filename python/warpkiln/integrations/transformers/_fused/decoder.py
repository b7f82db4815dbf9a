"""A batch that is being decoded: its caches and states, and the CUDA graph of its step."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from warpkiln.integrations.transformers._fused.blocks import Past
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
        parts = self._step.parts
        self._attending = [part.layer for part in parts if part.kind == "attention"]
        self._recurrent = [part.layer for part in parts if part.is_recurrent]
        self._caches: dict[int, Tensor] = {}
        self._states: dict[int, tuple[Tensor, Tensor]] = {}
        self._size = 0, 0  # The batch and the capacity.
        self._graph: Any = None
        self._logits: Tensor | None = None  # The graph's, or None if it must be captured again.

    @property
    def forgets_a_step(self) -> bool:
        """Whether `append_to` can leave out the last step. Mamba's state cannot go back."""
        return not self._recurrent

    def start(self, cache: Any, mask: Tensor | None, batch: int, steps: int, consume: bool) -> None:
        """Take the prompts from transformers' cache, which has them padded on the left.

        At most `steps` steps follow. With `consume`, its layers are freed as they are copied.
        """
        self._step.refresh()
        used = int(cache.get_seq_length()) if self._attending else 0
        lengths = torch.full((batch,), used) if mask is None else mask.count_nonzero(-1)
        lengths = lengths.to(self._step.device)
        self._used, self._last, self._first = used, used + steps, lengths
        # Only this capacity will do, since attention splits its sums by it.
        if self._size != (batch, self._next_capacity()):
            self._free()
            self._prepare(lengths, self._next_capacity())
        self._past.lengths.copy_(lengths)
        self._take_keys(cache, consume)
        self._take_states(cache, consume)

    def step(self, tokens: Tensor) -> Tensor:
        """The logits after `tokens`, which the next step overwrites."""
        if self._attending and self._used == self._size[1]:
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
        """Give transformers' cache what the first `steps` steps have added."""
        at = self._first[:, None] + torch.arange(steps, device=self._first.device)
        for i, ours in self._caches.items():
            index = at[:, None, :, None].expand(*ours.shape[:3], steps, ours.shape[4])
            cache.update(*ours.gather(3, index), i)
        for i, states in self._states.items():
            layer = cache.layers[i]
            for theirs, state in zip(_states_of(layer), states, strict=True):
                theirs[0].copy_(state)
            if hasattr(layer, "cumulative_length_linear"):  # Later releases count the tokens.
                layer.cumulative_length_linear += steps

    def rest(self) -> None:
        """Wait for the last step, so that any stream may run the next, and free a large cache."""
        if self._tokens.is_cuda:
            torch.cuda.current_stream(self._tokens.device).synchronize()
        kept = chain(self._caches.values(), *self._states.values())
        if sum(tensor.nbytes for tensor in kept) > _MAX_KEPT_BYTES:
            self._free()

    def _take_keys(self, cache: Any, consume: bool) -> None:
        lengths, (batch, capacity) = self._first, self._size
        places: dict[int, Tensor] = {}
        for i in self._attending:
            layer = cache.layers[i]
            _, heads, count, dim = layer.keys.shape
            if i not in self._caches:
                with _lasting():
                    self._caches[i] = layer.keys.new_empty(2, batch, heads, capacity, dim)
            if count not in places:  # A window's layer has fewer.
                at = lengths[:, None] + torch.arange(-count, 0, device=lengths.device)
                # Padding goes to the last slot, which is written again before it is read.
                places[count] = at.where(at >= 0, capacity - 1)[:, None, :, None]
            for ours, theirs in zip(self._caches[i], (layer.keys, layer.values), strict=True):
                ours.scatter_(2, places[count].expand_as(theirs), theirs)
            if consume:
                layer.keys = layer.values = None

    def _take_states(self, cache: Any, consume: bool) -> None:
        for i in self._recurrent:
            window, state = _states_of(cache.layers[i])
            if i not in self._states:
                with _lasting():
                    wide = state[0].new_empty(state[0].shape, dtype=torch.float32)
                    self._states[i] = window[0].new_empty(window[0].shape), wide
            for ours, theirs in zip(self._states[i], (window, state), strict=True):
                ours.copy_(theirs[0])
                if consume:
                    theirs[0] = None

    def _next_capacity(self) -> int:
        """`max_new_tokens` may be far more than a model will use, or than fits in memory."""
        wanted = min(self._last, self._used + max(_MAX_ROOM, self._used // 4))
        return -(-max(wanted, self._used + 1) // _ROUND) * _ROUND if self._attending else 0

    def _free(self) -> None:
        self._size = 0, 0
        self._caches.clear()
        self._states.clear()

    @_lasting()
    def _prepare(self, lengths: Tensor, capacity: int) -> None:
        self._size = len(lengths), capacity
        self._tokens = torch.zeros_like(lengths, dtype=torch.int64)
        table = torch.arange(len(lengths), dtype=torch.int32, device=lengths.device)[:, None]
        lengths = lengths.to(torch.int32, copy=True)
        self._past = Past(self._caches, self._states, table, lengths, self._step.cos_sin(capacity))
        self._logits = None

    @_lasting()
    def _grow(self) -> None:
        capacity = self._next_capacity()
        for i, old in self._caches.items():
            self._caches[i] = torch.nn.functional.pad(old, (0, 0, 0, capacity - old.shape[3]))
        self._prepare(self._past.lengths, capacity)

    def _run(self) -> Tensor:
        self._past.lengths.add_(1)
        return self._step(self._tokens, self._past)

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


def _states_of(layer: Any) -> tuple[Any, Any]:
    """transformers numbers a layer's states, and Mamba's are the first."""
    return layer.conv_states, layer.recurrent_states
