"""How well and how fast a language model runs."""

import math
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# Any fixed prose would do: only the change in its perplexity matters.
SAMPLE = """\
A kiln is an oven built to hold a steady heat for many hours. Potters use one to turn soft clay \
into hard ceramic. The work begins long before the fire is lit, because a pot that still holds \
water will crack when that water turns to steam. The pots are left on a shelf for several days, \
and only when they feel dry and light are they stacked inside.

The first firing is slow. The temperature rises a little every hour, so that the outside of each \
pot never gets much hotter than the inside. Afterwards the clay is strong enough to handle, but it \
is still full of tiny holes, and it soaks up liquid like a sponge. This is when the potter dips it \
in glaze, a thin mixture of water and powdered rock. In the second firing the glaze melts into a \
layer of glass, which seals the surface and gives it colour.

Cooling takes as long as heating, and sometimes longer. If the door is opened too early, cold air \
rushes in and the glaze breaks into a web of fine lines. Most potters have ruined a week of work \
in this way at least once. They learn to wait until the next morning, to open the door a little at \
a time, and to keep careful notes, since two firings of the same clay are never quite the same.\
"""


@dataclass(frozen=True)
class Outcome:
    perplexity: float
    text: str
    tokens_per_second: float


def encode_prompt(tokenizer: Any, prompt: str) -> Tensor:
    chat = bool(tokenizer.chat_template)
    if chat:
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
        )
    ids: Tensor = tokenizer(prompt, add_special_tokens=not chat, return_tensors="pt").input_ids
    return ids


@torch.inference_mode()
def evaluate(model: Any, tokenizer: Any, prompt: Tensor, new_tokens: int) -> Outcome:
    """Perplexity on the sample, then greedy generation, timed with its prompt."""
    limit = getattr(model.config, "max_position_embeddings", None)
    sample = tokenizer(SAMPLE, return_tensors="pt").input_ids[:, :limit].to(model.device)
    loss = model(sample, labels=sample).loss.item()
    prompt = prompt.to(model.device)

    def generate(count: int) -> list[int]:
        ids = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=count,
            do_sample=False,
            pad_token_id=tokenizer.eos_token_id,
        )
        return list(ids[0, prompt.shape[1] :].tolist())

    if model.device.type != "cpu":
        generate(new_tokens)  # torch prepares attention anew for each length that it meets.
    start = time.perf_counter()
    tokens = generate(new_tokens)
    seconds = time.perf_counter() - start
    text = tokenizer.decode(tokens, skip_special_tokens=True).strip()
    return Outcome(math.exp(loss), text, len(tokens) / seconds)
