"""Generated calls of every op, inside guard bands. A case follows from the seed in its name."""

import re

import pytest
import torch

import warpkiln as wk
from tests.stress.layouts import describe, roughen
from tests.stress.mistakes import MISTAKES
from tests.support.devices import DEVICES
from warpkiln import _C
from warpkiln._check.description import tensors_of
from warpkiln._check.descriptions import OPS
from warpkiln._check.draws import Draw

CASES, QUICK_CASES = 50_000, 160
# Ops with variants get twice the cases.
TURNS = [*OPS, *(name for name, op in OPS.items() if op.plans)]


def is_valid(seed):
    return seed % 7 != 6


def memory_of(tensors):
    """All the bytes of each tensor's allocation."""
    return [t.new_empty(0, dtype=torch.uint8).set_(t.untyped_storage()) for t in tensors]


def check_valid(draw, op, call, guards):
    kernels = [None]
    if draw.device == "cuda" and (schedules := op.schedules(call, _C.device_facts(0))):
        kernels.append(draw.choice(schedules[draw.choice(sorted(schedules))]))
        if unfit := [name for name in wk.kernels(op.name) if name not in schedules]:
            with pytest.raises((ValueError, wk.UnsupportedError), match="cannot serve this call: "):
                op.run(call, draw.choice(unfit))
    written = [call[name] for name in op.written(call)]
    outputs = memory_of(written)
    inputs = memory_of(t for t in tensors_of(call).values() if all(t is not w for w in written))
    outputs_before, inputs_before = [memory.clone() for memory in outputs], torch.cat(inputs)
    verify = op.expect(call)
    for kernel in kernels:
        print("kernel", kernel)
        for memory, before in zip(outputs, outputs_before, strict=True):
            memory.copy_(before)
        op.run(call, kernel)
        verify(call)
        for guard in guards:
            guard.assert_bands_intact()
    assert torch.equal(torch.cat(inputs), inputs_before), "an input was written"


def check_invalid(draw, op, call):
    while not (made := (mistake := draw.choice(MISTAKES))(draw, op, call)):
        pass
    changes, error = made
    print(f"{mistake.__name__}\n{describe(changes)}")
    memory = memory_of(tensors_of(call).values())
    before = torch.cat(memory)
    with pytest.raises(error) as raised:
        op.run(call | changes)
    assert re.search(rf"\b({'|'.join(call | changes)})\b.* expected ", str(raised.value))
    assert torch.equal(torch.cat(memory), before), "a refused call wrote to memory"


def check(seed, device):
    draw, op = Draw(seed, device), OPS[TURNS[seed % len(TURNS)]]
    call = op.make(draw)
    guards = roughen(draw, op, call)
    print(f"{op.name}, seed {seed}\n{describe(call)}")
    if is_valid(seed):
        check_valid(draw, op, call, guards)
    else:
        check_invalid(draw, op, call)


def name_of(seed):
    return f"{TURNS[seed % len(TURNS)]}-{seed}"


@pytest.mark.parametrize("seed", range(CASES, CASES + QUICK_CASES), ids=name_of)
@pytest.mark.parametrize("device", DEVICES)
def test_quick_case(device, seed):
    check(seed, device)


@pytest.mark.gpu
@pytest.mark.stress
@pytest.mark.parametrize("seed", range(CASES), ids=name_of)
def test_case(seed):
    check(seed, "cuda")
