"""`generate` of a fused model. transformers prepares the call, and we run those that we can."""

import inspect
import warnings
from typing import Any

from torch import Tensor
from transformers.cache_utils import (
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    LinearAttentionLayer,
)

from warpkiln.integrations.transformers._fused import families, parts
from warpkiln.integrations.transformers._fused.decoding import CACHE_NAMES, cache_in, decode

_INPUTS = {"input_ids", "inputs_embeds", "attention_mask", "tokenizer", *CACHE_NAMES}


def generate(model: Any, *args: Any, **keywords: Any) -> Any:
    original = type(model).generate
    if reason := _why_not_call(model, inspect.signature(original).bind(model, *args, **keywords)):
        _warn(reason)
    else:
        keywords["custom_generate"] = _decode
    return original(model, *args, **keywords)


def mode_keywords(model: Any, custom_generate: Any, *args: Any) -> Any:
    """transformers would drop the streamer and the tokenizer for a `custom_generate`."""
    theirs = None if custom_generate is _decode else custom_generate
    return type(model)._extract_generation_mode_kwargs(model, theirs, *args)


def _decode(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    synced_gpus: bool = False,
    streamer: Any = None,
    **model_kwargs: Any,
) -> Any:
    arguments = (model, input_ids, logits_processor, stopping_criteria, generation_config)
    reason = _why_not_inputs(model, input_ids, generation_config, model_kwargs)
    if not (reason or synced_gpus):
        model_kwargs.pop("tokenizer", None)
        return decode(*arguments, streamer, model_kwargs)
    _warn(reason or "the call has synced_gpus")
    return type(model)._sample(*arguments, synced_gpus, streamer, **model_kwargs)


def _why_not_call(model: Any, call: inspect.BoundArguments) -> str | None:
    given = call.arguments
    if given.get("custom_generate") is not None:
        return "the call has custom_generate"
    options = {k: v for k, v in given.get("kwargs", {}).items() if k != "trust_remote_code"}
    config, others = model._prepare_generation_config(given.get("generation_config"), **options)
    mode = config.get_generation_mode(given.get("assistant_model"))
    if mode not in ("greedy_search", "sample") or config.is_assistant:
        return f"the mode is {'assisted_generation' if config.is_assistant else mode.value}"
    if not config.use_cache or config.cache_implementation not in (None, "dynamic"):
        return "the call asks for no cache, or for another kind"
    for name, value in others.items():
        if name not in _INPUTS and value is not None and value is not False:
            return f"the call has {name}"
    return families.why_not(model)


def _why_not_inputs(
    model: Any, input_ids: Tensor, config: Any, model_kwargs: dict[str, Any]
) -> str | None:
    cache, mask = cache_in(model_kwargs), model_kwargs.get("attention_mask")
    if type(cache) is not DynamicCache or cache.offloading:
        return f"the cache is a {type(cache).__name__}, and not a plain DynamicCache"
    found = list(parts.parts_of(model))
    if not all(_holds(cache.layers[part.layer], part) for part in found if part.layer < len(cache)):
        return "the cache's layers are not the model's"
    if all(part.kind != "attention" for part in found):
        return None
    embeddings, past = model_kwargs.get("inputs_embeds"), cache.get_seq_length()
    new = (input_ids if embeddings is None else embeddings).shape[1]
    width = model_kwargs["position_ids"].shape[1]
    if width <= past or width not in (new, past + new) or (past and config.prefill_chunk_size):
        return "the inputs do not plainly continue the cache"
    if mask is not None:
        ones = mask != 0
        if not (ones[:, -1].all() & (ones[:, :-1] <= ones[:, 1:]).all()):
            return "attention_mask has padding that is not on the left"
    return None


def _holds(kept: Any, part: parts.Part) -> bool:
    if part.is_recurrent:
        return type(kept) is LinearAttentionLayer and not kept.record_past
    if part.kind != "attention":
        return True
    known = type(kept) in (DynamicLayer, DynamicSlidingWindowLayer)
    return known and getattr(kept, "sliding_window", None) in (None, parts.window_of(part.module))


def _warn(reason: str) -> None:
    warnings.warn(f"warpkiln runs this generate unfused, because {reason}", stacklevel=3)
