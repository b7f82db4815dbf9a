"""A tensor that is more than its memory gives a plain one's result, or an error that names it."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only

import warpkiln as wk
from tests.contract.ops import for_each_op
from tests.support.devices import DEVICES
from tests.support.fp8 import Gemm
from tests.support.tensors import assert_same_bits
from warpkiln._check.description import tensors_of

on_each_device = pytest.mark.parametrize("device", DEVICES)


class Wrapper(torch.Tensor):
    """Has no storage, like DTensor or the result of an asynchronous collective."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        self = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), 4, dtype=held.dtype, device=held.device
        )
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda wrapper: wrapper.held, (args, kwargs or {}))
        return func(*args, **kwargs)


def negated(tensor):
    """The same values, as `z.conj().imag` has them: the opposite ones and a flag."""
    return (-tensor)._neg_view()


def zero(tensor):
    """Zeros with no memory, as autograd makes them. An offset keeps the address from being null."""
    size = (2, *tensor.shape)
    return torch._efficientzerotensor(size, dtype=tensor.dtype, device=tensor.device)[1]


def freed(tensor):
    """As FSDP leaves a parameter between two uses."""
    view = tensor.new_empty(2, *tensor.shape)[1]
    view.untyped_storage().resize_(0)
    return view


def in_each_position(make, device, change):
    """Yields an argument's name, and the arguments with that one changed."""
    for name in tensors_of(make.arguments(3, device, 0)):
        arguments = make.arguments(3, device, 0)
        yield name, arguments | {name: change(arguments[name])}


def results(make, arguments):
    result = getattr(wk, make.op.name)(**arguments)
    states = (arguments[name] for name in make.op.written(arguments))
    outputs = (*(result if isinstance(result, tuple) else [result]), *states)
    return [getattr(tensor, "held", tensor) for tensor in outputs]


def assert_same_results(make, got, expected):
    for pair in zip(results(make, got), results(make, expected), strict=True):
        assert_same_bits(*pair)


@for_each_op
@on_each_device
def test_a_wrapper_subclass_works_in_any_position(make, device):
    for _, arguments in in_each_position(make, device, Wrapper):
        assert_same_results(make, arguments, make.arguments(3, device, 0))


@for_each_op
@on_each_device
@pytest.mark.parametrize("lazy", [negated, zero])
def test_lazy_values_are_read_but_not_written(make, device, lazy):
    for name, plain in in_each_position(
        make, device, torch.zeros_like if lazy is zero else lambda t: t
    ):
        # torch cannot negate one byte, and sequences that all use slot 0 would race.
        if plain[name].itemsize == 1 or (lazy is zero and not plain[name].is_floating_point()):
            continue
        arguments = make.arguments(3, device, 0) | {name: lazy(plain[name])}
        if name in make.op.states:
            with pytest.raises(ValueError, match=f"^{name} is a lazily negated view or a zero"):
                results(make, arguments)
        else:
            assert_same_results(make, arguments, plain)


@for_each_op
@on_each_device
@pytest.mark.parametrize(
    ("change", "message"),
    [(freed, "has no storage"), (lambda t: t.to("meta"), "is a torch.strided Tensor on meta")],
    ids=["freed", "meta"],
)
def test_a_tensor_with_no_data_is_refused(make, device, change, message):
    for name, arguments in in_each_position(make, device, change):
        if change is freed or len(tensors_of(arguments)) > 1:
            # torch itself refuses to make a view of freed memory.
            with pytest.raises((ValueError, RuntimeError), match=f"^{name} {message}|of size 0$"):
                results(make, arguments)


@on_each_device
def test_other_kinds_of_tensor(device):
    a, b = (torch.randn(8, 8, device=device, dtype=torch.float16) for _ in "ab")
    expected = wk.gemm(a, b)
    with pytest.raises(ValueError, match=r"^b is a torch\.sparse_coo Tensor"):
        wk.gemm(a, b.to_sparse(), trans_b=True)
    with pytest.raises(TypeError, match=r"^acc has dtype"):
        wk.gemm(a, b, acc=torch.ones(8, 8, dtype=torch.complex64, device=device).conj())

    # Two tensors share a copy-on-write storage until one of them is written.
    original = torch.zeros_like(a)
    assert_same_bits(wk.gemm(a, b, out=original._lazy_clone()), expected)
    assert not original.any()

    # These transforms wrap a tensor without changing its class, and have no rule for our ops.
    for transform in (torch.func.vmap, torch.func.functionalize):
        with pytest.raises(RuntimeError, match="warpkiln::gemm"):
            transform(lambda b: wk.gemm(a, b[-8:, -8:], out=torch.empty_like(a)))(
                b.repeat(2, 1, 1) if transform is torch.func.vmap else b.repeat(2, 1)
            )


@on_each_device
def test_an_asynchronous_collective_is_awaited(device):
    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    problem = Gemm.random(3, 8, 128, device)
    pending = AsyncCollectiveTensor(problem.b_scale)
    assert_same_bits(wk.fp8_gemm(problem.a, problem.b, problem.a_scale, pending), problem.run())
    assert pending.completed


MISTAKES = {
    "dtype": lambda tensor: torch.zeros_like(tensor, dtype=torch.float64),
    "rank": lambda tensor: tensor[(None,) * (7 - tensor.dim())],
}


@for_each_op
@pytest.mark.parametrize("mistake", MISTAKES)
def test_tracing_raises_what_eager_does(make, mistake):
    def outcome(arguments):
        try:
            return [(tensor.shape, tensor.dtype) for tensor in results(make, arguments)]
        except (TypeError, ValueError) as error:
            return repr(error)

    for _, arguments in in_each_position(make, "cpu", MISTAKES[mistake]):
        eager, tensors = outcome(arguments), tensors_of(arguments)
        assert mistake == "rank" or eager.startswith("TypeError")
        assert outcome(arguments | {n: t.to("meta") for n, t in tensors.items()}) == eager
        with FakeTensorMode() as mode:
            fakes = {name: mode.from_tensor(tensor) for name, tensor in tensors.items()}
            assert outcome(arguments | fakes) == eager


def test_tracing_checks_devices_and_overlaps():
    with FakeTensorMode():
        a, b = (torch.empty(8, 8, dtype=torch.float16, device=d) for d in ("cuda:0", "cpu"))
        assert wk.gemm(a, a).device == a.device
        with pytest.raises(ValueError, match=r"^b is on cpu, expected (cuda|rocm):0 like a"):
            wk.gemm(a, b)
        with pytest.raises(ValueError, match=r"^out overlaps b"):
            wk.gemm(b.clone(), b, out=b)


@on_each_device
@pytest.mark.parametrize("kind", [wk.nn.FP8Linear, wk.nn.MXLinear])
def test_compiling_a_layer_that_was_left_on_the_meta_device(device, kind):
    torch._dynamo.reset()
    layer, x = kind(128, 32, device="meta"), torch.ones(2, 128, dtype=torch.bfloat16, device=device)
    for function in (layer, torch.compile(layer, backend="aot_eager", fullgraph=True)):
        with pytest.raises(
            (ValueError, RuntimeError), match=r"b is a torch\.strided Tensor on meta"
        ):
            function(x)


def test_a_size_that_depends_on_data_is_checked_when_it_is_known():
    torch._dynamo.reset()

    @torch.compile(backend="aot_eager", fullgraph=True)
    def product(a, b, count):
        return wk.gemm(a.new_ones(2, count.item()), b)

    b = torch.ones(8, 4, dtype=torch.float16)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        assert (product(b, b, torch.tensor(8)) == 8).all()
        with pytest.raises(ValueError, match=r"^b has shape"):
            product(b, b, torch.tensor(9))
