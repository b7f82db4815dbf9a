"""Makes a backward pass through an op raise, where it would otherwise lose a gradient."""

from typing import Any

import torch
from torch import Tensor
from torch._C._autograd import CreationMeta, _get_creation_meta
from torch.autograd import forward_ad

_LIBRARY = torch.library.Library("warpkiln", "FRAGMENT")


def _refuse(op: str) -> NotImplementedError:
    return NotImplementedError(f"warpkiln.{op} has no gradient: it is for inference only")


def _gradient(op: str, upstream: Tensor) -> Tensor:
    raise _refuse(op)


# An op of its own, since torch.compile traces the backward pass even if it is never to run.
_LIBRARY.define("_gradient(str op, Tensor upstream) -> Tensor")
_LIBRARY.impl("_gradient", _gradient, "CompositeExplicitAutograd")
torch.library.register_fake(
    "warpkiln::_gradient", lambda op, upstream: upstream.new_empty(()), lib=_LIBRARY
)


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(op: str, written: Tensor, *sources: Tensor) -> Tensor:
        return written

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.op, ctx.forms = inputs[0], [(tensor.shape, tensor.dtype) for tensor in inputs[1:]]
        ctx.mark_dirty(output)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        scalar = torch.ops.warpkiln._gradient(ctx.op, upstream)
        return None, *(scalar.to(dtype).expand(shape) for shape, dtype in ctx.forms)


def _may_have_history(tensor: Tensor) -> bool:
    """torch refuses some tensors a new history, such as a leaf or a piece from `split`."""
    if tensor._base is None:
        return not tensor.is_inference() and not (tensor.is_leaf and tensor.requires_grad)
    return _may_have_history(tensor._base) and _get_creation_meta(tensor) == CreationMeta.DEFAULT


def _record(op: str, written: Tensor, sources: list[Tensor]) -> None:
    if _may_have_history(written):
        _NoGradient.apply(op, written, *sources)


# Dynamo cannot follow `mark_dirty`, and does not look inside an op.
_LIBRARY.define("_record(str op, Tensor(a!) written, Tensor[] sources) -> ()")
_LIBRARY.impl("_record", _record, "CompositeImplicitAutograd")


def forbid_backward(op: str, written: list[Tensor | None], sources: list[Tensor]) -> None:
    """After `op` has written tensors from `sources`, which require grad."""
    record = torch.ops.warpkiln._record if torch.compiler.is_compiling() else _record
    for tensor in written:
        if sources and tensor is not None and tensor.is_floating_point():
            record(op, tensor, sources)


def forbid_tangents(op: str, args: tuple[Any, ...]) -> None:
    """The same for forward-mode differentiation, which cannot wait."""
    if forward_ad._current_level >= 0:
        for tensor in (arg for arg in args if isinstance(arg, Tensor)):
            if forward_ad.unpack_dual(tensor).tangent is not None:
                raise _refuse(op)
