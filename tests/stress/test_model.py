"""The benchmark's whole models, where unlike kernels follow one another."""

import os
import subprocess
import sys

import pytest
import torch

from warpkiln import reference
from warpkiln.bench._model_blocks import chunked_scan

# The switch is read once a process, so each setting needs its own.
PRINT_DIGESTS = """
import hashlib, torch
from warpkiln.bench._model import MODELS, Model
from warpkiln.bench._model_kernels import ours

# cuDNN's attention gives other bits from run to run, with a batch of 64 on an H100.
torch.backends.cuda.enable_cudnn_sdp(False)
for name in MODELS:
    for shape in [(1, 1), (16, 1), (64, 1), (1, 300)]:
        torch.manual_seed(0)
        model = Model(name, *shape)
        for constant_weights in (False, True):
            kernels, graph = ours(constant_weights=constant_weights), torch.cuda.CUDAGraph()
            model.logits(kernels)
            model.reset()
            with torch.cuda.graph(graph):
                logits = model.logits(kernels)
            digest = hashlib.sha256()
            for _ in range(8):
                graph.replay()
                assert logits.isfinite().all()
                digest.update(logits.view(torch.uint8).cpu().numpy())
            print(name, shape, constant_weights, digest.hexdigest())
        del model
"""


@pytest.mark.gpu
@pytest.mark.stress
def test_logits_in_a_graph_equal_those_without_programmatic_dependent_launch():
    def digests(pdl):
        env = os.environ | {"WARPKILN_PDL": pdl, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", PRINT_DIGESTS]
        return subprocess.check_output(command, env=env, text=True).splitlines()

    overlapped = digests("1")
    assert len(overlapped) == 16 and overlapped == digests("0")


@pytest.mark.parametrize("tokens", [128, 150])
def test_the_prompts_scan_is_the_state_update(tokens):
    torch.manual_seed(0)
    x, B, C = (torch.randn(2, tokens, *shape).double() for shape in [(4, 3), (2, 5), (2, 5)])
    step, A = torch.rand(2, tokens, 4).double() / 8, -torch.rand(4).double()
    state = torch.zeros(2, 4, 3, 5).double()
    rates = A[:, None, None].expand(4, 3, 5)
    y = reference.selective_state_update(state, x, step[..., None].expand_as(x), rates, B, C)
    torch.testing.assert_close(chunked_scan(x, step, A, B, C), (y, state))
