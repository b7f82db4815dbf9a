"""Ways to make a valid call invalid.

Each gives the changed arguments and the error to expect, or None if it does not apply to the call.
"""

import torch

from warpkiln._check.description import tensors_of


def _any_tensor(draw, call, excluded=()):
    return draw.choice([item for item in tensors_of(call).items() if item[0] not in excluded])


def _zeros(shape, like):
    return like.new_zeros((*shape, like.itemsize), dtype=torch.uint8).view(like.dtype)[..., 0]


def wrong_dtype(draw, op, call):
    name, tensor = _any_tensor(draw, call)
    dtype = draw.choice([torch.float64, torch.int8, torch.bool, torch.complex64])
    if dtype == tensor.dtype:
        return None
    return {name: tensor.new_zeros(tensor.shape, dtype=dtype)}, TypeError


def wrong_size(draw, op, call):
    name, tensor = _any_tensor(draw, call, op.elastic)
    return {name: _zeros((*tensor.shape[:-1], sum(tensor.shape[-1:]) + 288), tensor)}, ValueError


def wrong_rank(draw, op, call):
    name, tensor = _any_tensor(draw, call)
    # One scale may have any rank, and so may the tensor that it is for.
    has_one_scale = any("scale" in n and t.numel() == 1 for n, t in tensors_of(call).items())
    rank = 9 if has_one_scale else draw.choice([7, 9])
    return {name: tensor[(None,) * (rank - tensor.dim())]}, ValueError


def wrong_device(draw, op, call):
    name, tensor = _any_tensor(draw, call)
    return ({name: tensor.cpu()}, ValueError) if tensor.is_cuda else None


def expanded_output(draw, op, call):
    name = draw.choice(op.written(call))
    tensor = call[name]
    if tensor.numel() < 2 or not call.get("out", tensor).numel():
        return None
    return {name: tensor.as_strided(tensor.shape, [0] * tensor.dim())}, ValueError


def output_over_an_input(draw, op, call):
    names = [op.written(call)[0], _any_tensor(draw, call, ["acc", *op.written(call)])[0]]
    tensors = [call[name] for name in names]
    if not all(tensor.numel() for tensor in tensors):
        return None
    memory = tensors[0].new_zeros(max(tensor.numel() for tensor in tensors), dtype=torch.int64)
    views = (memory.view(t.dtype)[: t.numel()].view(t.shape) for t in tensors)
    return dict(zip(names, views, strict=True)), ValueError


def unknown_kernel(draw, op, call):
    return ({"kernel": "sm90_fastest"}, ValueError) if op.plans else None


MISTAKES = [
    wrong_dtype,
    wrong_size,
    wrong_rank,
    wrong_device,
    expanded_output,
    output_over_an_input,
    unknown_kernel,
]
