"""The bound after an activation holds for float32 arithmetic, and tells the activations apart."""

import pytest
import torch

from warpkiln._check.activation_bounds import error_after
from warpkiln._check.descriptions import OPS
from warpkiln.reference._product import activate

ACTIVATIONS = ["silu", "gelu_tanh", "gpt_oss", "relu2"]


def in_float32(y, activation):
    """With the kernels' steps: an exponential in base 2, and a division."""
    if activation == "relu2":
        return y.relu().square()
    gate, up = (y[:, 0::2], y[:, 1::2]) if activation == "gpt_oss" else y.chunk(2, 1)
    if activation == "gpt_oss":
        gate, up = gate.clamp(max=7), up.clamp(-7, 7) + 1
    slope = {"silu": 1, "gpt_oss": 1.702, "gelu_tanh": 1.5957691216 * (1 + 0.044715 * gate * gate)}
    return gate / (1 + (gate * (slope[activation] * -1.4426950409)).exp2()) * up


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("error", [0, 1e-4, 0.5, 20])
def test_it_holds_wherever_the_sums_lie_within_their_bound(activation, error):
    torch.manual_seed(0)
    computed = torch.randn(20_000, 2) * torch.randn(20_000, 1).mul(2).exp2()
    sums = computed.double() + error * torch.randn(20_000, 2).double().clamp(-1, 1)
    bound = error_after(activation, sums, torch.full_like(sums, error))
    off = (in_float32(computed, activation) - activate(sums, activation)).abs()
    assert (off <= bound + 2**-150).all()
    assert (off / bound).nan_to_num(0, 0).max() > (0.9 if error else 0.1), "the bound is loose"


@pytest.mark.parametrize("name", ["fp8_gemm", "fp8_grouped_gemm", "mx_gemm", "gemm"])
def test_an_example_tells_silu_from_gelu(name):
    op = OPS[name]
    index = next(i for i, pins in enumerate(op.examples) if pins.get("activation") == "silu")
    call = op.example(index)
    verify = op.expect(call)
    op.run(call | {"activation": "gelu_tanh"})
    with pytest.raises(AssertionError, match="elements are wrong"):
        verify(call)
