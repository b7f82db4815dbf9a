"""`generate` of a fused and quantised model, beside transformers' own in bfloat16."""

import gc
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from warpkiln._usage import require_extra
from warpkiln.bench._model_shapes import MODELS, random_model
from warpkiln.bench._suite import OURS, Case, Suite, Trial
from warpkiln.integrations.transformers._modules import is_experts

_CONTEXT = 512  # The prompt before the tokens that are decoded.
_NEW_TOKENS = 18


class Generation:
    """Greedy search on a batch of prompts."""

    def __init__(self, model: Any, prompt: Tensor, new_tokens: int, **options: Any) -> None:
        mask = torch.ones_like(prompt)
        self._generate = partial(
            model.generate, prompt, attention_mask=mask, max_new_tokens=new_tokens, **options
        )

    def __call__(self, _: object = None) -> Tensor:
        """The last logits, with every new token forced to 0 so that all sides have one input."""
        seen = []

        def force(input_ids: Tensor, scores: Tensor) -> Tensor:
            seen.append(scores)
            return torch.zeros_like(scores).index_fill_(1, input_ids.new_zeros(1), 1)

        self._generate(logits_processor=[force])
        return seen[-1]

    def microseconds(self) -> float:
        """Until the only token, or else for each token after the second, with the host's time."""
        events = []

        def record(input_ids: Tensor | None = None, scores: Any = None) -> Any:
            events.append(torch.cuda.Event(enable_timing=True))
            events[-1].record()
            return scores

        record()
        self._generate(logits_processor=[record])
        timed = events[2:] or events
        timed[-1].synchronize()
        return float(timed[0].elapsed_time(timed[-1])) * 1e3 / (len(timed) - 1)


def _bytes_a_token(model: Any) -> int:
    """The weights that one token needs."""
    total = 0.0
    for module in model.modules():
        if not isinstance(module, torch.nn.Embedding):
            share = (
                model.config.num_experts_per_tok / module.num_experts if is_experts(module) else 1
            )
            total += share * sum(each.nbytes for each in module.parameters(recurse=False))
    return int(total)


@torch.no_grad()
def _trial(name: str, batch: int, tokens: int) -> Trial:
    require_extra("demo", "transformers")
    torch.compiler.reset()  # It keeps the last case's model.
    gc.collect()
    model, decodes = random_model(name, fused=True), tokens == 1
    size, new_tokens = (_CONTEXT, _NEW_TOKENS) if decodes else (tokens, 1)
    prompt = torch.randint(model.config.vocab_size, (batch, size), device=model.device)
    whole = torch.nn.functional.pad(prompt, (0, new_tokens - 1))
    expected = model(whole, use_cache=False, logits_to_keep=1).logits[:, -1].float()
    plain: list[Any] = []

    def theirs(**options: Any) -> Generation:
        if not plain:
            plain.append(random_model(name, fused=False))
        return Generation(plain[0], prompt, new_tokens, **options)

    contestants: dict[str, Any] = {
        OURS: partial(Generation, model, prompt, new_tokens),
        "transformers eager": theirs,
    }
    if decodes:  # With this cache, transformers compiles its decode step into a CUDA graph.
        contestants["transformers compiled"] = partial(theirs, cache_implementation="static")
    return Trial([None], expected, contestants, _bytes_a_token(model), times_itself=True)


def _cases(shapes: Sequence[tuple[int, ...]]) -> list[Case]:
    return [
        Case(
            f"{name}, {'decode' if tokens == 1 else 'prefill'}",
            f"{batch}x{tokens}",
            partial(_trial, name, batch, tokens),
        )
        for name in MODELS
        for batch, tokens in shapes or [(1, 1), (16, 1), (64, 1), (1, 512), (1, 4096)]
    ]


SUITE = Suite(_cases, "BATCH,TOKENS")
