"""No op has a gradient. Forward works on tensors that require one, and backward raises."""

import copy

import pytest
import torch
from torch.autograd import forward_ad

import warpkiln as wk
from tests.contract.ops import for_each_op
from tests.support.devices import DEVICES
from tests.support.tensors import assert_same_bits

on_each_device = pytest.mark.parametrize("device", DEVICES)


def no_gradient(op):
    return pytest.raises(NotImplementedError, match=f"warpkiln.{op} has no gradient")


@for_each_op
@on_each_device
def test_each_input_gives_each_output_a_history_that_raises(make, device):
    call, tensors = make(3, device, 0)
    expected = call(*tensors)
    for index in [i for i, tensor in enumerate(tensors) if tensor.is_floating_point()]:
        inputs = make(3, device, 0)[1]
        leaf = inputs[index].requires_grad_()
        inputs[index] = leaf.clone()
        for got, want in zip(call(*inputs), expected, strict=True):
            assert_same_bits(got.detach(), want)
            if got.is_floating_point():
                with no_gradient(make.op.name):
                    torch.autograd.grad(got.float().sum(), leaf)


@on_each_device
@pytest.mark.parametrize("compiled", [False, True])
def test_a_residual_connection_does_not_hide_the_layer(device, compiled):
    torch._dynamo.reset()
    layer = wk.nn.FP8Linear(128, 128, device=device)
    x = torch.randn(3, 128, device=device, dtype=torch.bfloat16)

    def block(x):
        return x + layer(x)

    expected = block(x)
    assert not expected.requires_grad
    if compiled:
        backend = "aot_eager" if device == "cpu" else "inductor"
        block = torch.compile(block, backend=backend, fullgraph=True, dynamic=True)
    y = block(x.requires_grad_())
    assert_same_bits(y.detach(), expected)
    with no_gradient("fp8_gemm"):
        y.sum().backward()
    with torch.no_grad():
        assert not block(x).requires_grad


@pytest.mark.parametrize("compiled", [False, True])
def test_a_state_is_updated_from_inputs_that_require_grad(compiled):
    torch._dynamo.reset()
    step = wk.causal_conv1d_update
    if compiled:
        step = torch.compile(step, backend="aot_eager", fullgraph=True)
    state, weight = torch.zeros(2, 1, 4, 3)[1], torch.nn.Parameter(torch.ones(4, 4))
    assert [step(torch.ones(1, 4), state, weight)[0, 0].item() for _ in range(3)] == [1, 2, 3]


def test_an_out_that_torch_would_not_let_us_change_is_written_all_the_same():
    a = torch.ones(2, 8, dtype=torch.float16, requires_grad=True)
    for out in (torch.zeros(2, 2, requires_grad=True), torch.zeros(4, 2).split(2)[1]):
        assert (wk.gemm(a, a, trans_b=True, out=out) == 8).all()


def test_a_quantised_parameter_is_a_weight_of_its_own():
    weight = torch.nn.Linear(128, 128).weight
    stored = (*wk.quantize_fp8(weight, (128, 128)), *wk.quantize_mx(weight, "e4m3"))
    assert not any(tensor.requires_grad for tensor in copy.deepcopy(stored))


def test_other_ways_to_differentiate_raise_too():
    a = torch.ones(8, 8, dtype=torch.float16)
    with forward_ad.dual_level():
        assert (wk.gemm(a, a) == 8).all()
        with no_gradient("gemm"):
            wk.gemm(a, forward_ad.make_dual(a.clone(), a))
    with no_gradient("gemm"):
        torch.func.grad(lambda x: (x + wk.gemm(x, a)).sum())(a)
