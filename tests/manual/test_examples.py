"""Every Python block of the README and the manual runs, a page's blocks in order."""

import re
from pathlib import Path

import pytest
import tokenizers
import transformers

import warpkiln as wk
from tests.integrations import checkpoints
from tests.support.devices import DEVICES

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """Small models of the same kind, for the hub's models that the pages name."""
    fp8, _ = checkpoints.write(tmp_path_factory.mktemp("fp8"), "qwen3_moe", "fp8")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "?": 1}, "?"))
    plain = tmp_path_factory.mktemp("plain")
    checkpoints.random_model("llama").save_pretrained(plain)
    for folder in (fp8, plain):
        transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    return {"Qwen/Qwen3-30B-A3B-FP8": fp8, "HuggingFaceTB/SmolLM2-135M-Instruct": plain}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("page", sorted(name for name in PAGES if BLOCK.search(PAGES[name])))
def test_examples_run(page, device, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in BLOCK.finditer(PAGES[page]):
        code = block[1].replace('"cuda"', f'"{device}"').replace(".cuda()", f'.to("{device}")')
        for name, folder in stand_ins.items():
            code = code.replace(name, str(folder))
        lines_before = "\n" * PAGES[page].count("\n", 0, block.start(1))
        exec(compile(lines_before + code, page, "exec"), names)


def test_every_public_name_is_in_the_manual():
    lists = ("README.md", "api.md")
    manual = "\n".join(text for name, text in PAGES.items() if name not in lists)
    assert not [
        name for name in wk.__all__ if not re.search(rf"(`|wk\.|warpkiln\.){name}\b", manual)
    ]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_between_pages_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?:docs/|\.\./)?([\w-]+\.md)(?:#([\w-]+))?\)", PAGES[page]
    ):
        headings = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        assert not anchor or anchor in anchors, f"{target} has no #{anchor}"
