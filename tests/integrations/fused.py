"""A fused model beside its unfused twin, and a check of what `generate` computes."""

import copy

import torch

import warpkiln as wk
from tests.integrations import checkpoints

PROMPT = torch.randint(1, 128, (3, 9), generator=torch.Generator().manual_seed(0))
MASK = (torch.arange(9) >= torch.tensor([[0], [5], [8]])).long()  # Padded on the left.
# Of a step's logits, in norm. The twins round differently, and with FP8 weights that moves some
# activations to the next code. A wrong position, window or norm gives 0.3 or more.
BOUNDS = {None: 2**-4, "mxfp4": 2**-4, "nvfp4": 2**-4, "fp8": 2**-2.5}
HYBRID = {"layers_block_type": ["mamba", "mlp", "attention"]}


def twins(kind, quantize, device, **changes):
    """(fused, unfused)"""
    model = checkpoints.random_model(kind, **changes)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "norm" in name:
                parameter.uniform_(0.5, 1.5)
            elif name.endswith("sinks"):
                parameter.normal_(2, 1)
    model.to(device)
    if quantize:
        wk.patch(model, quantize)
    unfused = copy.deepcopy(model)
    wk.patch(model, fuse=True)
    return model, unfused


def generate(model, tokens=6, prompt=PROMPT, mask=MASK, **options):
    options = {"return_dict_in_generate": True, "output_logits": True, **options}
    prompt, mask = prompt.to(model.device), mask.to(model.device)
    return model.generate(prompt, attention_mask=mask, max_new_tokens=tokens, **options)


@torch.no_grad()
def assert_follows(output, unfused, bound, mask=MASK):
    """Each step's logits are those of one forward pass over the tokens that were chosen."""
    ids, got = output.sequences[:, :-1], torch.stack(output.logits, 1)
    mask = torch.nn.functional.pad(mask, (0, ids.shape[1] - mask.shape[1]), value=1).to(ids.device)
    positions = (mask.cumsum(-1) - 1).clamp(min=0)
    expected = (
        unfused(ids, attention_mask=mask, position_ids=positions).logits[:, -got.shape[1] :].float()
    )
    errors = (got - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert errors.max() < bound, errors
