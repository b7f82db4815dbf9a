"""`warpkiln demo` and `warpkiln info`, on a tiny model in a folder."""

import json
import re
import shutil

import pytest
import tokenizers
import torch
import transformers

import warpkiln as wk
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


@pytest.fixture(scope="module")
def quantized(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("fp8")
    shutil.copytree(folder, path, dirs_exist_ok=True)
    wk.from_pretrained(folder, "fp8", dtype=torch.bfloat16).save_pretrained(path)
    return path


@pytest.mark.parametrize("format", ["fp8", "mxfp4", "nvfp4"])
def test_a_quantised_checkpoint_scores_as_the_model_it_came_from(format, folder, tmp_path, capsys):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    wk.from_pretrained(folder, format, dtype=torch.bfloat16).save_pretrained(tmp_path)
    options = ["--prompt", "A kiln", "--max-new-tokens", "1"]
    assert main(["demo", "--model", str(folder), "--quantize", format, *options]) == 0
    perplexity = re.search(r"perplexity +\S+ +(\S+)", capsys.readouterr().out)[1]
    assert main(["demo", "--model", str(tmp_path), *options]) == 0
    output = capsys.readouterr().out
    assert "Loaded 14 linear layers" in output
    assert re.search(r"perplexity +(\S+)", output)[1] == perplexity


def assert_explains(arguments, message, capsys):
    capsys.readouterr()
    assert main(["demo", *map(str, arguments)]) == 1
    last = capsys.readouterr().err.splitlines()[-1]  # A progress bar may come first.
    assert re.match(f"warpkiln demo: .*{message}", last)


def test_demo_explains_what_it_cannot_use(folder, quantized, tmp_path, capsys):
    for arguments, message in [
        (["--model", tmp_path / "missing"], "expected a folder that exists"),
        (["--model", tmp_path], "cannot load --model"),
        (["--model", quantized, "--quantize", "mxfp4"], "is already quantised"),
        (["--model", folder, "--prompt", ""], "--prompt is empty"),
    ]:
        assert_explains(arguments, message, capsys)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": "192"}, r"config\.json: .*hidden_size"),
        ({"hidden_act": "silo"}, r"config\.json: .*silo"),
        ({"model_type": "lama"}, r"config\.json: .*lama"),
        ({"intermediate_size": 32}, r"down_proj\.weight as .* \(192, 32\) .*config\.json"),
        ({"quantization_config": {"quant_method": "compressed-tensors"}}, "json has no config_gr"),
    ],
)
def test_demo_names_a_mistake_in_the_config(changes, message, folder, tmp_path, capsys):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | changes))
    assert_explains(["--model", tmp_path], message, capsys)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("model.safetensors", r"model\.safetensors is truncated"),
        ("config.json", r"config\.json"),
        ("tokenizer.json", "its tokenizer"),
    ],
)
def test_demo_names_a_truncated_file(file, message, quantized, tmp_path, capsys):
    shutil.copytree(quantized, tmp_path, dirs_exist_ok=True)
    (tmp_path / file).write_bytes((quantized / file).read_bytes()[:-50])
    assert_explains(["--model", tmp_path], message, capsys)


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert re.fullmatch(r"warpkiln .+, torch \d.+\n", capsys.readouterr().out)


def test_info(capsys):
    assert main(["info"]) == 0
    assert re.search(r"built for sm_\w+.*fp8_gemm: .*simt", capsys.readouterr().out, re.DOTALL)
