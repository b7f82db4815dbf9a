"""Routes an op to the binding, to the CPU reference, or to torch's tracer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _increment_version, _is_tracing, _len_torch_dispatch_stack, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from warpkiln._C import NoDataError, are_plain
from warpkiln.ops import _autograd, _tracing

_LIBRARY = torch.library.Library("warpkiln", "FRAGMENT")


def define_op(
    schema: str,
    binding: Callable[..., bool],
    on_cpu: Callable[..., None],
    *,
    converts_weights: bool = False,
) -> Callable[..., None]:
    """Register an op that returns nothing and writes the arguments marked `Tensor(a!)`.

    `binding`, `on_cpu` and the result all take the schema's arguments by position. The binding
    validates them and returns whether it ran on the GPU. If the op `converts_weights`, what it
    makes of a Parameter is a new weight, and has no history that would keep the old one alive.
    """
    name = _LIBRARY.define(schema)
    traceable = getattr(torch.ops.warpkiln, name).default
    written = [i for i, argument in enumerate(traceable._schema.arguments) if argument.is_write]
    names = [argument.name for argument in traceable._schema.arguments]
    defaults = [argument.default_value for argument in traceable._schema.arguments]
    forced = next((i for i, name in enumerate(names) if name in ("kernel", "variant")), None)

    def run(args: tuple[Any, ...]) -> None:
        if not binding(*args):
            if forced is not None and (kernel := args[forced]) is not None:
                raise ValueError(
                    f"kernel {kernel!r} cannot serve this call: "
                    f"{names[0]} is on cpu, expected a GPU"
                )
            with torch.no_grad():
                on_cpu(*args)
        for i in written:
            if args[i] is not None:
                _increment_version((args[i],))

    def completed(args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The dispatcher drops trailing arguments that equal their defaults."""
        return (*args, *defaults[len(args) :])

    def materialize(*args: Any) -> None:
        """For torch's lazy states whose values are not in memory."""
        for i in written:
            if i < len(args) and _is_lazy(args[i]):
                raise ValueError(
                    f"{names[i]} is a lazily negated view or a zero tensor, expected a tensor that"
                    " holds its own values"
                )
        traceable(*(arg.clone() if _is_lazy(arg) else arg for arg in args))

    _LIBRARY.impl(name, lambda *args: run(completed(args)), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Conjugate")  # No op takes complex.
    _LIBRARY.impl(name, materialize, "Negative")
    _LIBRARY.impl(name, materialize, "ZeroTensor")
    torch.library.register_fake(
        traceable, lambda *args: _tracing.validate(binding, completed(args)), lib=_LIBRARY
    )

    def run_plain(args: tuple[Any, ...]) -> None:
        try:
            return run(args)
        except NoDataError:  # Such as a meta tensor, or one of functorch's wrappers.
            pass
        traceable(*args)

    def call(*args: Any) -> None:
        # The dispatcher costs more than a launch, so it is used only when something may be
        # watching, such as a compiler or make_fx's mode, or when a tensor is more than its memory.
        is_watched = is_dynamo_compiling() or _len_torch_dispatch_stack() or _is_tracing()
        if not is_watched and forward_ad._current_level < 0 and are_plain(args, is_grad_enabled()):
            return run_plain(args)
        _autograd.forbid_tangents(name, args)
        if is_watched or not are_plain(args, False):
            traceable(*args)
        else:
            run_plain(args)
        if is_grad_enabled():
            sources = [arg for arg in args if isinstance(arg, Tensor) and arg.requires_grad]
            if converts_weights:
                sources = [arg for arg in sources if not isinstance(arg, torch.nn.Parameter)]
            _autograd.forbid_backward(name, [args[i] for i in written], sources)

    return call


def _is_lazy(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_neg() or value._is_zerotensor())


def require_tensor(name: str, value: object) -> None:
    """For arguments that Python must look at before the binding has validated them."""
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}, expected a torch.Tensor")


def require_float_dtype(name: str, dtype: object) -> None:
    if dtype not in (torch.bfloat16, torch.float16, torch.float32):
        raise TypeError(
            f"{name} is {dtype!r}, expected torch.bfloat16, torch.float16 or torch.float32"
        )
