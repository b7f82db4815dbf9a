"""The demo on its default model, which is downloaded."""

import re

from warpkiln._cli import main


def test_fp8_keeps_the_model_good(capsys):
    assert main(["demo", "--max-new-tokens", "4"]) == 0
    output = capsys.readouterr().out
    assert "Converted 210 linear layers" in output
    assert "FP8: A kiln" in output
    before, after = map(float, re.search(r"perplexity +(\S+) +(\S+)", output).groups())
    assert 0.97 < after / before < 1.05
    assert "Memory saved: 101.2 MiB" in output
