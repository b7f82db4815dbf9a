"""What the two servers' tests share."""

import torch

from tests.support.fp8 import Gemm
from tests.support.tensors import assert_same_bits

N, K = 320, 384
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
_NAMES = [argument.name for argument in torch.ops.warpkiln.fp8_gemm.default._schema.arguments]


def load(layer):
    """Fill a linear layer as the server's model loader would, and return its problem."""
    problem = Gemm.random((2, 3), N, K, "cpu", a_dtype=torch.bfloat16, bias=True)
    tensors = {"weight": problem.b, "weight_scale_inv": problem.b_scale, "bias": problem.bias}
    for name, tensor in tensors.items():
        parameter = getattr(layer, name)
        parameter.weight_loader(parameter, tensor)
    layer.quant_method.process_weights_after_loading(layer)
    return problem


def assert_computes_on_us(layer, problem, batch_invariant=False, constant_weights=True):
    """Eagerly, and in a compiled graph, which shows the call."""
    calls = []

    def backend(graph, inputs):
        nodes = [node for node in graph.graph.nodes if "warpkiln.fp8_gemm" in str(node.target)]
        calls.extend(dict(zip(_NAMES, node.args, strict=True)) for node in nodes)
        return graph

    torch._dynamo.reset()
    expected = problem.run(batch_invariant=batch_invariant)
    for function in (layer, torch.compile(layer, backend=backend, fullgraph=True)):
        assert_same_bits(function(problem.a)[0], expected)
    flags = [(call["batch_invariant"], call["constant_weights"]) for call in calls]
    assert flags == [(batch_invariant, constant_weights)]
