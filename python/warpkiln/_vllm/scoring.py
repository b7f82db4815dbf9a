"""The requests whose log-probabilities two engines must agree on, and how closely."""

import json
import random
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warpkiln._vllm.models import Checkpoint

# Shares of the log-probabilities' own spread. Stock vLLM, compiled, differs from its eager self by
# up to 0.094 and 0.43, and these are about half as much again.
TYPICAL_BOUND, WORST_BOUND = 0.15, 0.65

_SCORED = list(range(100, 164))  # The tokens whose log-probabilities are compared at each position.
_RANK = 8
OPTIONS: dict[str, Any] = {
    "enable_trace_replay": True,
    "enable_prefix_caching": True,
    "max_logprobs": len(_SCORED),
    "max_model_len": 2048,
    "max_num_seqs": 40,
    "max_num_batched_tokens": 512,
    "compilation_config": {"cudagraph_capture_sizes": [1, 4, 16, 40, 64]},
}
CACHE_TOKENS = 16384
LORA_OPTIONS = {"enable_lora": True, "max_lora_rank": _RANK, "max_loras": 1}


class Difference(NamedTuple):
    """Over all positions, and at the worst one, as a root mean square."""

    typical: float
    worst: float

    @classmethod
    def between(cls, ours: Tensor, theirs: Tensor) -> "Difference":
        errors = (ours - theirs).square().mean(1) / theirs.var(1).mean()
        return cls(errors.mean().sqrt().item(), errors.max().sqrt().item())

    @property
    def is_within_bounds(self) -> bool:
        return self.typical <= TYPICAL_BOUND and self.worst <= WORST_BOUND


def score(llm: Any) -> dict[str, list[list[float]]]:
    """Each scenario's log-probabilities, a row for each generated token."""
    draw = random.Random(0)

    def tokens(count: int) -> list[int]:
        return [draw.randrange(1000, 30000) for _ in range(count)]

    def run(prompts: list[list[int]], steps: list[int], **keywords: Any) -> list[list[float]]:
        return _rows(_generate(llm, prompts, [tokens(count) for count in steps], **keywords))

    scores = {
        "one sequence": run([tokens(110)], [48]),
        "long prompt": run([tokens(1500)], [16]),
        # Sequences end one by one, so that the batch takes every size and most need padding.
        "shrinking batch": run([tokens(3 + 5 * i) for i in range(40)], list(range(2, 42))),
        # Those that wait for a place join the others' decode steps.
        "mixed batches": run(
            [tokens(1 + i % 23) for i in range(80)], [1 + i % 7 for i in range(80)]
        ),
    }

    # A hybrid's pages are as large as its recurrent state.
    prefix = tokens(max(320, llm.llm_engine.vllm_config.cache_config.block_size))
    run([prefix], [1])
    outputs = _generate(llm, [prefix + tokens(count) for count in (1, 1, 9)], [tokens(8)] * 3)
    if not all(output.num_cached_tokens for output in outputs):
        raise RuntimeError("vLLM did not use its prefix cache")
    scores["cached prefix"] = _rows(outputs)
    scores["prefix in flight"] = _prefix_in_flight(llm, tokens)

    if llm.llm_engine.vllm_config.lora_config:
        prompts, forced = [tokens(40 + i) for i in range(4)], [tokens(12)] * 4
        adapted = _rows(_generate(llm, prompts, forced, lora_request=[_adapter(llm), None] * 2))
        plain = _rows(_generate(llm, prompts, forced))
        if Difference.between(torch.tensor(adapted), torch.tensor(plain)).is_within_bounds:
            raise RuntimeError("the LoRA adapter changed too little to be checked")
        scores["LoRA"] = adapted
    return scores


def _prefix_in_flight(llm: Any, tokens: Any) -> list[list[float]]:
    """One sequence stores a page's last token in the step in which another attends to it.

    The first step has room for all of the first prompt but that token.
    """
    shared = tokens(32)
    filler = tokens(OPTIONS["max_num_batched_tokens"] - len(shared) + 1)
    outputs = _generate(llm, [filler, shared, shared + tokens(1)], [tokens(4)] * 3)
    return _rows(outputs)


def _generate(llm: Any, prompts: list[list[int]], forced: list[list[int]], **keywords: Any) -> Any:
    """Both engines are made to generate the same tokens, so that one flip cannot part them."""
    from vllm import SamplingParams

    common = {"logprob_token_ids": _SCORED, "ignore_eos": True, "detokenize": False}
    sampling = [
        SamplingParams(max_tokens=len(ids), trace_decode_token_ids=ids, temperature=0, **common)
        for ids in forced
    ]
    inputs = [{"prompt_token_ids": prompt} for prompt in prompts]
    return llm.generate(inputs, sampling, use_tqdm=False, **keywords)


def _rows(outputs: Any) -> list[list[float]]:
    steps = [step for output in outputs for step in output.outputs[0].logprobs]
    return [[step[token].logprob for token in _SCORED] for step in steps]


def _adapter(llm: Any) -> Any:
    from safetensors.torch import save_file
    from vllm.lora.request import LoRARequest

    folder = Path(llm.model_config.model) / "adapter"
    folder.mkdir()
    tensors = dict(Checkpoint(llm.model_config.hf_config, "cpu").adapter(_RANK))
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"r": _RANK, "lora_alpha": _RANK, "target_modules": ["v_proj", "o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return LoRARequest("seeded", 1, str(folder))
