"""`warpkiln vllm`, as far as it goes without vLLM."""

import pytest
import torch

from warpkiln._cli import main
from warpkiln._vllm import command
from warpkiln._vllm.scoring import Difference


def test_says_what_it_lacks(capsys, monkeypatch):
    monkeypatch.setattr(command, "version_of", lambda name: None)
    assert main(["vllm", "check", "qwen3-8b"]) == 1
    assert "it needs vLLM" in capsys.readouterr().err


@pytest.mark.parametrize("step", ["16", "0x128", "4xmany"])
def test_refuses_a_step_that_is_not_two_counts(step, capsys):
    with pytest.raises(SystemExit):
        main(["vllm", "bench", "qwen3-8b", "--steps", step])
    assert "argument --steps: got" in capsys.readouterr().err


def test_one_wrong_position_or_a_nan_is_out_of_bounds():
    torch.manual_seed(0)
    theirs = 3 * torch.randn(800, 64) - 10
    ours = theirs + 0.15 * torch.randn(800, 64)
    assert Difference.between(ours, theirs).typical == pytest.approx(0.05, rel=0.05)
    assert Difference.between(ours, theirs).is_within_bounds
    for wrong in (theirs[1], torch.nan):
        ours[0] = wrong
        assert not Difference.between(ours, theirs).is_within_bounds
