"""`warpkiln demo` and `warpkiln info`, on a tiny model in a folder."""

import re

import pytest
import tokenizers
import torch
import transformers

from warpkiln._cli import main
from warpkiln._demo.measure import SAMPLE


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    words = {word: i for i, word in enumerate(["<end>", *sorted(set(SAMPLE.split()))])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<end>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>")
    wrapped.save_pretrained(path)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(words),
        hidden_size=192,
        intermediate_size=320,
        num_hidden_layers=2,
        num_attention_heads=3,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(path)
    return path


def test_demo_on_a_folder(folder, capsys):
    assert (
        main(["demo", "--model", str(folder), "--prompt", "A kiln", "--max-new-tokens", "3"]) == 0
    )
    output = capsys.readouterr().out
    assert "Converted 14 linear layers" in output
    before, after = map(float, re.search(r"perplexity +(\S+) +(\S+)", output).groups())
    assert before != after == pytest.approx(before, rel=0.02)
    assert "Memory saved: 0.6 MiB" in output
    if torch.cuda.is_available():
        assert re.search(r"fp8_gemm \w+: \d+ launches", output)
    else:
        assert "No GPU found" in output
        assert "Kernels that ran: none" in output


def test_demo_explains_what_it_cannot_use(folder, tmp_path, capsys):
    transformers.LlamaConfig(quantization_config={"quant_method": "fp8"}).save_pretrained(
        tmp_path / "fp8"
    )
    for arguments, message in [
        (["--model", str(tmp_path / "missing")], "expected a folder that exists"),
        (["--model", str(tmp_path)], "cannot load --model"),
        (["--model", str(tmp_path / "fp8")], "is already quantised"),
        (["--model", str(folder), "--prompt", ""], "--prompt is empty"),
    ]:
        assert main(["demo", *arguments]) == 1
        assert message in capsys.readouterr().err


def test_info(capsys):
    assert main(["info"]) == 0
    assert re.search(r"built for sm_\w+.*fp8_gemm: .*simt", capsys.readouterr().out, re.DOTALL)
