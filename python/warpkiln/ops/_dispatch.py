"""Routes an op to the binding, to the CPU reference, or to torch's tracer."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import _get_tracing_state, _increment_version, _len_torch_dispatch_stack
from torch.compiler import is_compiling

_LIBRARY = torch.library.Library("warpkiln", "FRAGMENT")


def define_op(
    schema: str, binding: Callable[..., bool], on_cpu: Callable[..., None]
) -> Callable[..., None]:
    """Register an op that returns nothing and writes the arguments marked `Tensor(a!)`.

    `binding`, `on_cpu` and the result all take the schema's arguments by position. The binding
    validates them and returns whether it ran on the GPU.
    """
    name = _LIBRARY.define(schema)
    traceable = getattr(torch.ops.warpkiln, name).default
    written = [i for i, argument in enumerate(traceable._schema.arguments) if argument.is_write]
    names = [argument.name for argument in traceable._schema.arguments]

    def run(args: tuple[Any, ...]) -> None:
        if not binding(*args):
            if "kernel" in names and (kernel := args[names.index("kernel")]) is not None:
                raise ValueError(
                    f"kernel {kernel!r} cannot serve this call: "
                    f"{names[0]} is on cpu, expected a GPU"
                )
            with torch.no_grad():
                on_cpu(*args)
        for i in written:
            if args[i] is not None:
                _increment_version((args[i],))

    defaults = [argument.default_value for argument in traceable._schema.arguments]
    # The dispatcher drops trailing arguments that equal their defaults.
    _LIBRARY.impl(
        name, lambda *args: run((*args, *defaults[len(args) :])), "CompositeExplicitAutograd"
    )
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(traceable, lambda *args: None, lib=_LIBRARY)

    def call(*args: Any) -> None:
        # The dispatcher costs more than a launch, so it is used only when something may be
        # watching: a compiler, a mode such as make_fx's, or a tensor with no data.
        first = args[0]
        if (
            is_compiling()
            or _len_torch_dispatch_stack()
            or type(first) is not torch.Tensor
            or first.is_meta
            or _get_tracing_state()
        ):
            traceable(*args)
        else:
            run(args)

    return call


def require_tensor(name: str, value: object) -> None:
    """For arguments that Python must look at before the binding has validated them."""
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}, expected a torch.Tensor")


def require_float_dtype(name: str, dtype: object) -> None:
    if dtype not in (torch.bfloat16, torch.float16, torch.float32):
        raise TypeError(
            f"{name} is {dtype!r}, expected torch.bfloat16, torch.float16 or torch.float32"
        )
