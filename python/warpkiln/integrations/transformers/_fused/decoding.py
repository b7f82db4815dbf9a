"""The loop of greedy search and sampling, as a `custom_generate` of transformers."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from transformers.generation.utils import GenerateDecoderOnlyOutput

from warpkiln.integrations.transformers._fused import parts, products
from warpkiln.integrations.transformers._fused.decoder import CAPTURE_LOCK, Decoder

# What transformers calls a cache depends on its release, and in arguments on the model too.
CACHE_NAMES = ("cache", "past_key_values", "cache_params")
_OUTPUT = "cache" if "cache" in GenerateDecoderOnlyOutput.__annotations__ else "past_key_values"
# Each model's last decoder. It is kept apart so that copying or pickling a model leaves it out.
IDLE: WeakKeyDictionary[Any, tuple[list[Any], Decoder]] = WeakKeyDictionary()


def cache_in(model_kwargs: dict[str, Any]) -> Any:
    found = (model_kwargs.get(name) for name in CACHE_NAMES)
    return next((cache for cache in found if cache is not None), None)


def decode(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    streamer: Any,
    model_kwargs: dict[str, Any],
) -> Any:
    """The prompt runs through the model's modules, and each further token through a `Decoder`."""
    config, cache = generation_config, cache_in(model_kwargs)
    returned = config.return_dict_in_generate
    outlives = returned or getattr(cache, "_is_user_defined", False)
    prompt, last = input_ids.shape[1], stopping_criteria.max_length
    mask = model_kwargs.get("attention_mask")
    fingerprint, decoder = _take_decoder(model)
    logits = model._prefill(input_ids, config, model_kwargs).logits[:, -1]

    scores: Any = () if returned and config.output_scores else None
    raw: Any = () if returned and config.output_logits else None
    pads = any(hasattr(criterion, "eos_token_id") for criterion in stopping_criteria)
    done = input_ids.new_zeros(len(input_ids), dtype=torch.bool)
    mailbox, started = _Mailbox(input_ids), False
    while True:
        logits = logits.to(input_ids.device, torch.float32, copy=True)
        processed = logits_processor(input_ids, logits)
        scores = None if scores is None else (*scores, processed)
        raw = None if raw is None else (*raw, logits)
        tokens = _sample(processed) if config.do_sample else processed.argmax(-1)
        if pads:
            tokens = torch.where(done, config._pad_token_tensor, tokens)
        input_ids = torch.cat([input_ids, tokens[:, None]], -1)
        done = done | stopping_criteria(input_ids, scores)
        mailbox.send(tokens, done)

        # The next step starts before we know that it is needed, so the GPU never waits for us.
        is_last = last is not None and input_ids.shape[1] >= last
        is_ahead = started and not is_last and (decoder.forgets_a_step or not outlives)
        if is_ahead:
            logits = decoder.step(tokens)
        on_host, finished = mailbox.receive()
        if streamer is not None:
            streamer.put(on_host)
        if finished:
            break
        if not started:  # The first token has not waited for this.
            started = True
            steps = (config.max_length if last is None else last) - prompt - 1
            decoder.start(cache, mask, len(input_ids), steps, consume=not outlives)
        if not is_ahead:
            logits = decoder.step(tokens)

    if started:
        if outlives:
            decoder.append_to(cache, input_ids.shape[1] - prompt - 1)
        decoder.rest()
    IDLE[model] = fingerprint, decoder
    if streamer is not None:
        streamer.end()
    if not returned:
        return input_ids
    fields = {"sequences": input_ids, "scores": scores, "logits": raw, _OUTPUT: cache}
    return GenerateDecoderOnlyOutput(**fields)


def _sample(scores: Tensor) -> Tensor:
    with CAPTURE_LOCK:
        return torch.multinomial(scores.softmax(-1), 1)[:, 0]


def _take_decoder(model: Any) -> tuple[list[Any], Decoder]:
    """While it runs, another thread finds none and makes its own."""
    known, decoder = IDLE.pop(model, (None, None))
    if decoder is None or known != _fingerprint(model):
        del decoder
        for part in parts.joinable(model):
            products.join(part.projections)
        return _fingerprint(model), Decoder(model)
    return known, decoder


def _fingerprint(model: Any) -> list[Any]:
    """All that a graph fixes: the tensors' places, and settings such as a router's `top_k`."""
    found: list[Any] = [
        getattr(model.config, "sliding_window", None),
        model.config.num_hidden_layers,
    ]
    for module in model.modules():
        found.append(id(module))
        found += [value for value in vars(module).values() if type(value) in (int, float, bool)]
        tensors = (*module._parameters.values(), *module._buffers.values())
        found += [(t.data_ptr(), t.dtype, t.shape, t.stride()) for t in tensors if t is not None]
    return found


class _Mailbox:
    """Brings a step's outcome to the host without waiting for what is launched after it."""

    def __init__(self, input_ids: Tensor) -> None:
        self._device, pinned = input_ids.device, input_ids.is_cuda
        self._tokens, self._done = (
            torch.empty(len(input_ids), dtype=dtype, device="cpu", pin_memory=pinned)
            for dtype in (torch.int64, torch.bool)
        )
        self._sent = torch.cuda.Event() if pinned else None

    def send(self, tokens: Tensor, done: Tensor) -> None:
        self._tokens.copy_(tokens, non_blocking=True)
        self._done.copy_(done, non_blocking=True)
        if self._sent:
            self._sent.record(torch.cuda.current_stream(self._device))

    def receive(self) -> tuple[Tensor, bool]:
        if self._sent:
            self._sent.synchronize()
        return self._tokens.clone(), bool(self._done.all())
