"""Compares models with each other, and checkpoints with each other."""

import re

import torch

from tests.integrations import checkpoints
from tests.support.tensors import assert_same_bits
from warpkiln.integrations.transformers._forward import is_patched
from warpkiln.ops._kernels import record_kernels

TOKENS = torch.randint(1, 16, (2, 9), generator=torch.Generator().manual_seed(0))
# Of a layer's output, in norm. Rounding to e4m3 moves values by 2.7% rms, and an expert does it
# to both factors of its activation and to their product. MX layers only round to bfloat16.
FP8_BOUND, MX_BOUND = 2**-4, 2**-6


def error(got, expected):
    return ((got.cpu().float() - expected).norm() / expected.norm()).item()


@torch.no_grad()
def logits(model):
    return model(TOKENS.to(model.device)).logits


def generate(model, **options):
    prompt = TOKENS.to(model.device)
    return model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=4, do_sample=False, **options
    )


@torch.no_grad()
def assert_layers_agree(model, exact, bound):
    """Layer by layer on the same inputs, since one changed choice of expert moves all logits."""
    errors = {}

    def compare(name):
        def hook(module, inputs, output):
            wide = [x.cpu().float() if x.is_floating_point() else x.cpu() for x in inputs]
            errors[name] = error(output, exact.get_submodule(name)(*wide))

        return model.get_submodule(name).register_forward_hook(hook)

    hooks = [
        compare(name)
        for name, module in model.named_modules()
        if is_patched(module) and not re.search(r"experts\.\d|(mixer|gate|router)$", name)
    ]
    with record_kernels() as launches:
        logits(model)
    for hook in hooks:
        hook.remove()
    assert len(errors) == len(hooks) > 0
    assert max(errors.values()) < bound, errors
    assert launches.total() >= len(errors) or model.device.type == "cpu"


def assert_same_checkpoint(folder, original):
    got, expected = checkpoints.tensors_in(folder), checkpoints.tensors_in(original)
    assert got.keys() == expected.keys()
    for key, tensor in expected.items():
        # Some models keep their routers in float32.
        widened = re.search(r"\.gate\.(weight|e_score)", key) and got[key].dtype == torch.float32
        assert_same_bits(got[key], tensor.float() if widened else tensor)
