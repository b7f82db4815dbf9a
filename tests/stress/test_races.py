"""Equal bits under load, and right after a kernel that wrote every argument."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import warpkiln as wk
from tests.stress.ops import DECODE, OPS, PREFILL, WAVES, Sample, for_each_variant, samples
from tests.support.tensors import bits
from warpkiln._check.description import tensors_of

pytestmark = [pytest.mark.gpu, pytest.mark.stress]

REPEATS, AT_ONCE = 1000, 50


class Repeater:
    """Runs a call from the same start several times, with no other kernel in between."""

    def __init__(self, sample, times):
        self.sample, call = sample, sample.call()
        self.start = {name: call[name] for name in sample.op.written(call)}
        self.copies = {name: t.new_empty(times, *t.shape) for name, t in self.start.items()}
        self.calls = [call | {name: t[i] for name, t in self.copies.items()} for i in range(times)]
        self.run()
        self.first = {name: bits(t[0]).clone() for name, t in self.copies.items()}
        self.wrong = torch.zeros((), dtype=torch.bool, device="cuda")

    def run(self):
        for name, copies in self.copies.items():
            bits(copies).copy_(bits(self.start[name]))
        for call in self.calls:
            self.sample.op.run(call, self.sample.kernel)

    def repeat(self):
        self.run()
        for name, copies in self.copies.items():
            self.wrong |= (bits(copies) != self.first[name]).any()

    def assert_equal_bits(self):
        assert not self.wrong, f"the bits changed: {self.sample}"


@pytest.fixture(scope="module")
def neighbours():
    """Two sets of every op, and a function that repeats each: eagerly, and as a CUDA graph."""
    eager, captured = (
        [Repeater(Sample(op, 0, shape), 2) for op in OPS.values()] for shape in (DECODE, WAVES)
    )
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for repeater in captured:
            repeater.repeat()
    return eager + captured, [lambda: [repeater.repeat() for repeater in eager], graph.replay]


def keep_running(work, started, stop):
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        started.wait()
        while not stop.is_set():
            work()
            work()
            stream.synchronize()


@for_each_variant
def test_repeats_while_other_threads_and_streams_run_every_op(name, variant, neighbours):
    others, loads = neighbours
    chosen = samples(name, variant, [DECODE, PREFILL if variant == "simt" else WAVES], 1)
    repeaters = [Repeater(sample, AT_ONCE) for sample in chosen]
    torch.cuda.synchronize()
    started, stop = threading.Barrier(len(loads) + 1), threading.Event()
    with ThreadPoolExecutor(len(loads)) as pool:
        threads = [pool.submit(keep_running, work, started, stop) for work in loads]
        try:
            started.wait()
            for repeater in repeaters * (REPEATS // AT_ONCE):
                repeater.repeat()
            torch.cuda.current_stream().synchronize()
        finally:
            stop.set()
        for thread in threads:
            thread.result()
    for repeater in repeaters + others:
        repeater.assert_equal_bits()


# The writer is a convolution of width 1 over these channels, which takes few SMs, lets the next
# kernel start early, and copies one token after another. The first tokens are only a delay.
CHANNELS, DELAY = 8192, 64


def in_one_buffer(call):
    """The float32 `(tokens, CHANNELS)` that holds a copy of every tensor, and the call on those."""
    tensors, starts, end = tensors_of(call), {}, DELAY * CHANNELS * 4
    if call.get("constant_weights"):
        tensors = {n: t for n, t in tensors.items() if n != "b" and not n.startswith("w_")}
    for storage in (tensor.untyped_storage() for tensor in tensors.values()):
        if storage.data_ptr() not in starts:
            starts[storage.data_ptr()], end = end, end + -(-storage.nbytes() // 256) * 256
    buffer = torch.zeros(end // (CHANNELS * 4) + 1, CHANNELS, device="cuda")
    moved = {}
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage()
        start = starts[storage.data_ptr()]
        memory = buffer.view(-1).view(torch.uint8)[start : start + storage.nbytes()]
        memory.copy_(memory.new_empty(0).set_(storage))
        offset = start // tensor.itemsize + tensor.storage_offset()
        moved[name] = buffer.view(tensor.dtype).as_strided(tensor.shape, tensor.stride(), offset)
    return buffer, call | moved


def stale_results(sample):
    """How many of 16 calls differ from those that began only after the writer had ended."""
    buffer, call = in_one_buffer(sample.call())
    versions = [in_one_buffer(sample.call(version))[0] for version in (1, 2)]
    no_state, one = buffer.new_empty(1, CHANNELS, 0), buffer.new_ones(CHANNELS, 1)

    def step(version, between):
        wk.causal_conv1d_update(version.T[None], no_state, one, out=buffer.T[None])
        between()
        sample.op.run(call, sample.kernel)
        return bits(buffer)

    expected = [step(version, torch.cuda.synchronize).clone() for version in versions]
    graph, stale = torch.cuda.CUDAGraph(), buffer.new_zeros(())
    with torch.cuda.graph(graph):
        for version, want in zip(versions, expected, strict=True):
            stale += (step(version, lambda: None) != want).any()
    for _ in range(8):
        graph.replay()
    return int(stale)


@for_each_variant
def test_a_kernel_reads_what_the_one_before_wrote(name, variant):
    for sample in samples(name, variant, [DECODE, PREFILL]):
        assert stale_results(sample) == 0, sample
