"""The servers' plug-ins, as far as they go without the servers. `nox -s servers` does the rest."""

import importlib

import pytest
import torch

import warpkiln as wk
from tests.support.devices import DEVICES
from tests.support.fp8 import Gemm
from warpkiln.integrations import _servers
from warpkiln.integrations.sglang import _linear as sglang


@pytest.mark.parametrize("server", _servers.TESTED)
def test_stays_out_when_told_to_or_in_another_release(server, monkeypatch, caplog):
    register = importlib.import_module(f"warpkiln.integrations.{server}").register
    monkeypatch.setattr(_servers.metadata, "version", lambda name: "0.350.0")
    monkeypatch.setenv("WARPKILN_PLUGIN", "0")
    register()
    assert not caplog.text
    monkeypatch.delenv("WARPKILN_PLUGIN")
    register()
    assert "plug-in is off" in caplog.text
    monkeypatch.setenv("WARPKILN_PLUGIN", "yes")
    with pytest.raises(ValueError, match="WARPKILN_PLUGIN is 'yes', expected 0, 1 or auto"):
        register()


def test_a_part_follows_its_switch(monkeypatch):
    monkeypatch.delenv("WARPKILN_PLUGIN", raising=False)
    monkeypatch.setenv("WARPKILN_PLUGIN_PARTS", "-linear, +experts")
    assert _servers.refusal("vllm", "linear", 90) == "needs +linear in WARPKILN_PLUGIN_PARTS"
    assert _servers.refusal("vllm", "routing", 90) is None
    assert _servers.refusal("sglang", "experts", 90) is None
    assert "needs Hopper" in _servers.refusal("sglang", "experts", 100)
    for entry in ("linear", "+lineer", "-"):
        monkeypatch.setenv("WARPKILN_PLUGIN_PARTS", entry)
        with pytest.raises(ValueError, match=r"PARTS has '.*', expected \+ or - and one of linear"):
            _servers.is_on("vllm", "linear")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rows", [(0,), (2, 3)], ids=str)
def test_the_linear_function_for_sglang(device, rows, monkeypatch):
    monkeypatch.setattr(sglang, "_settings", sglang._Settings(lambda: False, True))
    problem = Gemm.random(rows, 320, 384, device, a_dtype=torch.bfloat16, bias=True)

    def linear(input, input_scale=None, **options):
        operands = (input, problem.b, [128, 128], problem.b_scale, input_scale, problem.bias)
        return sglang._linear(None, *operands, **options)

    problem.assert_result(linear(problem.a))
    problem.assert_result(linear(*wk.quantize_fp8(problem.a)))
    # SGLang's fused quantisers give flat scales in column-major order.
    a, a_scale = wk.quantize_fp8(problem.a)
    output = torch.empty(*rows, 320, device=device)
    assert linear(a, a_scale.flatten(0, -2).T.contiguous().T, output=output) is output
    problem.assert_result(output)
