"""Fused models, where unlike kernels follow one another in a CUDA graph."""

import os
import subprocess
import sys

import pytest

# The switch is read once a process, so each setting needs its own.
PRINT_DIGESTS = """
import hashlib, torch, warnings
from warpkiln.bench._model_shapes import MODELS, random_model

warnings.filterwarnings("error", "warpkiln")
# cuDNN's attention gives other bits from run to run, with a batch of 64 on an H100.
torch.backends.cuda.enable_cudnn_sdp(False)
for name in MODELS:
    model = random_model(name, fused=True, depth=8)
    for shape in [(1, 300), (3, 40), (16, 40), (64, 40)]:
        prompt = torch.randint(model.config.vocab_size, shape, device="cuda")
        output = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=9,
            return_dict_in_generate=True,
            output_logits=True,
        )
        logits = torch.stack(output.logits)
        assert logits.isfinite().all()
        print(name, shape, hashlib.sha256(logits.cpu().numpy()).hexdigest())
"""


@pytest.mark.gpu
@pytest.mark.stress
def test_logits_in_a_graph_equal_those_without_programmatic_dependent_launch():
    def digests(pdl):
        env = os.environ | {"WARPKILN_PDL": pdl, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", PRINT_DIGESTS]
        return subprocess.check_output(command, env=env, text=True).splitlines()

    overlapped = digests("1")
    assert len(overlapped) == 20 and overlapped == digests("0")
