"""A fused model's `generate` behaves as transformers' does, or hands the call to it."""

import copy
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import tokenizers
import torch
import transformers

from tests.integrations.fused import BOUNDS, HYBRID, MASK, PROMPT, assert_follows, generate, twins
from tests.support.devices import DEVICES
from tests.support.tensors import assert_same_bits
from warpkiln.integrations.transformers._fused import decoder, decoding

pytestmark = pytest.mark.filterwarnings("error:warpkiln")
BOUND = BOUNDS[None]


@pytest.fixture(scope="module", params=DEVICES)
def models(request):
    """One layer attends to everything, and one to a window."""
    return twins("qwen2", None, request.param)


def _scripted(input_ids, scores):
    """Scores that depend on the tokens alone, so that rounding cannot change what is chosen."""
    ids = torch.arange(scores.shape[1], device=scores.device)
    return 3 * torch.sin(ids * (1 + input_ids.sum(-1, keepdim=True)) * 0.37)


def _observe(model, **options):
    torch.manual_seed(0)
    calls = []
    streamer = SimpleNamespace(put=lambda x: calls.append(x.tolist()), end=lambda: calls.append(()))
    options = {"logits_processor": [_scripted], "output_scores": True, **options}
    output = generate(model, 8, streamer=streamer, **options)
    scores = [each.tolist() for each in output.scores]
    after = torch.rand(1, device=model.device).item()
    return output.sequences.tolist(), scores, calls, after, output[-1].get_seq_length()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "temperature": 0.7, "top_k": 20, "top_p": 0.9},
        {"do_sample": True, "num_return_sequences": 2, "eos_token_id": list(range(1, 64))},
        {"eos_token_id": list(range(128))},
        {"stopping_criteria": [lambda ids, scores: ids[:, -1] % 2 == 0]},
    ],
    ids=["greedy", "sampling", "early ends", "one token", "own criterion"],
)
def test_chooses_stops_and_streams_as_transformers_does(models, options):
    assert _observe(models[0], **options) == _observe(models[1], **options)


def test_stop_strings(models):
    letters = {chr(256 + i): i for i in range(128)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(letters | {"a": 128}, []))
    tokenizer.add_tokens(list("bcdef"))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    options = {"prompt": PROMPT[:1], "mask": MASK[:1]}
    third = _observe(models[1], **options)[0][0][11]
    options["tokenizer"] = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    got, expected = (_observe(each, stop_strings=chr(256 + third), **options) for each in models)
    assert got == expected and len(got[0][0]) <= 12


def test_plain_greedy_search_returns_the_tokens(models):
    output = generate(models[0])
    assert torch.equal(generate(models[0], return_dict_in_generate=False), output.sequences)
    assert torch.equal(output.sequences[:, 9:], torch.stack(output.logits, 1).argmax(-1))


def test_a_conversation_continues_from_the_cache(models):
    model, unfused = models
    cache = transformers.DynamicCache(config=model.config)
    first = generate(model, 4, past_key_values=cache, return_dict_in_generate=False)
    assert cache.get_seq_length() == first.shape[1] - 1
    prompt = torch.cat([first.cpu(), PROMPT[:, :2]], 1)
    mask = torch.nn.functional.pad(MASK, (0, 6), value=1)
    for each in models:
        output = generate(each, 3, prompt, mask, past_key_values=copy.deepcopy(cache))
        assert_follows(output, unfused, BOUND)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kind", "changes"), [("mamba", {}), ("nemotron_h", HYBRID)])
def test_an_early_stop_returns_the_states_of_the_last_token(kind, changes, device):
    stop = [lambda ids, scores: torch.full_like(ids[:, 0], ids.shape[1] == 13).bool()]
    options = {"logits_processor": [_scripted], "stopping_criteria": stop}
    models = twins(kind, None, device, **changes)
    got, expected = (generate(each, 8, **options)[-1].layers[0] for each in models)
    for name in ("conv_states", "recurrent_states"):
        ours, theirs = (getattr(each, name)[0].float() for each in (got, expected))
        assert (ours - theirs).norm() < BOUND * theirs.norm()
    counts = [int(getattr(each, "cumulative_length_linear", 0)) for each in (got, expected)]
    assert counts[0] == counts[1]
    tokens = generate(models[0], 8, return_dict_in_generate=False, stopping_criteria=stop)
    assert torch.equal(tokens, generate(models[0], 8).sequences[:, :13])


def test_embeddings_and_chunks_as_the_prompt(models):
    model, unfused = models
    assert_follows(generate(model, prefill_chunk_size=4), unfused, BOUND)
    embeddings = model.get_input_embeddings()(PROMPT.to(model.device)).detach()
    got = model.generate(
        inputs_embeds=embeddings, attention_mask=MASK.to(model.device), max_new_tokens=6
    )
    assert torch.equal(got, generate(model).sequences[:, 9:])


def test_the_cache_grows_as_it_is_needed(models, monkeypatch):
    for name in ("_ROUND", "_MAX_ROOM"):
        monkeypatch.setattr(decoder, name, 4)
    stop = [lambda ids, scores: torch.full_like(ids[:, 0], ids.shape[1] == 27).bool()]
    output = generate(models[0], 10**12, stopping_criteria=stop)
    assert len(output.logits) == 18
    assert_follows(output, models[1], BOUND)


def test_calls_do_not_affect_each_other(models):
    model = models[0]
    with torch.inference_mode():
        generate(model, prompt=PROMPT[:1], mask=MASK[:1])
        expected = generate(model).logits[-1]
    generate(model, 8, PROMPT.flip(0), torch.ones_like(MASK))
    with ThreadPoolExecutor(2) as threads:
        for output in threads.map(generate, [model] * 4):
            assert_same_bits(output.logits[-1], expected)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"num_beams": 2}, "the mode is beam_search"),
        ({"use_cache": False}, "the call asks for no cache"),
        ({"output_hidden_states": True}, "the call has output_hidden_states"),
        ({"mask": MASK.flip(1)}, "attention_mask has padding that is not on the left"),
    ],
)
def test_another_call_runs_unfused_and_says_so(models, options, reason):
    with pytest.warns(UserWarning, match=f"runs this generate unfused, because {reason}"):
        got = generate(models[0], 3, **options).logits[0]
    expected = generate(models[1], 3, **options).logits[0]
    assert (got - expected).norm() < BOUND * expected.norm()
    decoding.IDLE.clear()
    generate(models[0], 2)
    assert models[0] in decoding.IDLE


def test_a_hook_or_an_adapter_is_not_skipped(models):
    model, calls = copy.deepcopy(models[0]), []
    mlp = model.model.layers[0].mlp
    with (
        mlp.up_proj.register_forward_hook(lambda *_: calls.append(None)),
        pytest.warns(UserWarning, match="model.layers.0.mlp.up_proj has a hook"),
    ):
        generate(model, 3)
    assert len(calls) == 3
    mlp.up_proj = torch.nn.Sequential(mlp.up_proj)
    with pytest.warns(UserWarning, match="model.layers.0.mlp.up_proj is a Sequential"):
        assert_follows(generate(model, 3), models[1], BOUND)


def test_a_cast_to_float32_runs_unfused(models):
    with pytest.warns(UserWarning, match="it is in torch.float32"):
        assert_follows(generate(copy.deepcopy(models[0]).float(), 3), models[1], BOUND)
