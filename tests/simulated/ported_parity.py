"""Each call runs natively and then through the overrides, and everything that a caller can see must be the same."""

import copy
import io
import random
import warnings
from importlib import import_module

import pytest
import torch
from catalogue import OVERRIDES, direct, registered
from standin import DEVICE, MODES, draw, tensor
from torch.autograd import forward_ad
from torch.nn import functional
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

aten = torch.ops.aten
warnings.simplefilter("ignore")


class Subclass(torch.Tensor):
    pass


def in_inference(make):
    with torch.inference_mode():
        return make()


TENSORS = {
    "dense": lambda: draw(4, 6),
    "leaf": lambda: draw(4, 6, requires_grad=True),
    "computed": lambda: (draw(6, 4, requires_grad=True) * 2).t(),
    "parameter": lambda: torch.nn.Parameter(draw(4, 6)),
    "every second row of a transposed": lambda: draw(4, 6).t()[::2],
    "offset": lambda: draw(5, 7, dtype=torch.float16)[1:, 1:],
    "expanded": lambda: draw(4, 1).expand(4, 6),
    "windows": lambda: draw(9).unfold(0, 6, 1),
    "channels last": lambda: draw(2, 3, 4, 6, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last),
    "odd unit strides": lambda: draw(24).as_strided((4, 1, 6), (1, 99, 4)),
    "scalar": lambda: draw(),
    "one element": lambda: draw(3, 3, requires_grad=True)[1:2, 2:],
    "empty": lambda: draw(6, 0, 2).transpose(0, 2),
    "integers": lambda: tensor([[259, -(2**40) - 1, 2**24 + 1, 0, 7, -1]]),
    "true": lambda: tensor([True]),
    "huge unsigned": lambda: tensor([2**64 - 1], torch.uint64),
    "special": lambda: tensor([torch.nan, torch.inf, -0.0, 1e-40, 1.00390625, 7e4]),
    "double": lambda: tensor([1 + 2**-11 + 2**-40, 1e300, 1e-300, 0.1, 2.0, 3.0], torch.float64),
    "float8": lambda: draw(4, 6).to(torch.float8_e4m3fn),
    "conjugate": lambda: torch.complex(draw(1), draw(1, seed=1)).conj(),
    "negated": lambda: draw(4, 6)._neg_view(),
    "negated element": lambda: draw(1)._neg_view(),
    "subclass": lambda: draw(6, 4).t().as_subclass(Subclass),
    "wrapper": lambda: TwoTensor(draw(6, 4).t(), draw(6, 4, seed=1).t()),
    "inference": lambda: in_inference(lambda: draw(6, 4).t() + 1),
}
FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last)
CASTS = (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.bool, torch.complex64)


def cast(x, dtype, function=torch.Tensor.type_as):
    return function(x, torch.zeros(1, dtype=dtype, device=DEVICE))


def reloaded(x):
    stream = io.BytesIO()
    torch.save(x, stream)
    return torch.load(io.BytesIO(stream.getvalue()), weights_only=False)


def squeezed(results):
    """ATen's dropout kernels disagree on the stride of a dimension of size 1."""
    return [result.squeeze() for result in results]


def blank(result):
    """Uninitialised values may differ."""
    return result.shape, result.stride(), describe_form(result), result.untyped_storage().nbytes()


CALLS = {
    "clone": [lambda x: x.clone(), *(lambda x, f=f: x.clone(memory_format=f) for f in FORMATS)],
    "contiguous": [lambda x, f=f: aten.contiguous(x, memory_format=f) for f in FORMATS],
    "type_as": [*(lambda x, d=d: cast(x, d) for d in CASTS), lambda x: x.type_as(torch.zeros(1).half())],
    "copy_": [
        lambda x: x.copy_(draw(*x.shape, seed=3)),
        lambda x: x.copy_(draw(6, dtype=torch.float16, requires_grad=True)),
        lambda x: x.copy_(draw(1, *x.shape)),
        lambda x: x.copy_(torch.tensor(1.5)),
        lambda x: x.copy_(0.1),
        lambda x: x.copy_(x),
        lambda x: x[1:].copy_(x[:-1]) if x.is_contiguous() else None,
        lambda x: x[:1].copy_(x[-1:]),
        lambda x: draw(2, *x.shape, dtype=torch.float16).copy_(x),
        lambda x: torch.zeros(x.shape).copy_(x),
    ],
    "detach": [
        lambda x: x.detach(),
        lambda x: x.detach().zero_(),
        lambda x: torch.nn.Parameter(x, requires_grad=False),
        lambda x: copy.deepcopy(x),
        lambda x: reloaded(x),
    ],
    "empty_like": [
        *(lambda x, f=f: blank(torch.empty_like(x, memory_format=f)) for f in FORMATS),
        lambda x: blank(torch.empty_like(x, dtype=torch.int16)),
        lambda x: blank(torch.empty_like(x, device="cpu")),
        lambda x: blank(torch.empty_like(x, requires_grad=True)),
        lambda x: torch.ones_like(x),
    ],
    "empty_strided": [lambda x: blank(x.new_empty_strided(x.shape, x.stride())), lambda x: x.to(torch.float16)],
    "item": [lambda x: x.item(), lambda x: aten.item(x)],
    "_local_scalar_dense": [lambda x: aten._local_scalar_dense(x), bool, float],
    "dropout": [
        lambda x: torch.native_dropout(x, 0.5, False),
        lambda x: squeezed(torch.native_dropout(x, 0.0, True)),
        lambda x: torch.native_dropout(x, 1.0, True),
        lambda x: functional.dropout(x, 0.5, training=False),
        lambda x: functional.dropout(x, 1.5),
        lambda x: [blank(result) for result in squeezed(torch.native_dropout(x, 0.5, None))],
    ],
    "embedding": [
        lambda x: torch.embedding(x, tensor([[0, 0], [0, 0]]), 1),
        lambda x: torch.embedding(x, tensor(0)),
        lambda x: torch.embedding(x, tensor([0.0])),
        lambda x: torch.embedding(x, tensor([], torch.int32)),
    ],
}


def describe_form(value):
    flags = (value.requires_grad, value.is_leaf, value._is_view(), value.is_conj(), value.is_neg())
    version = None if value.is_inference() else value._version
    return type(value), value.dtype, value.device, value.storage_offset(), flags, version


def describe(value, source):
    if isinstance(value, TwoTensor):
        return describe(value.a, source), describe(value.b, source), describe_form(value)
    if not isinstance(value, torch.Tensor):
        return repr(value)
    values = repr(value.detach().resolve_conj().resolve_neg().cpu().tolist())
    shares = value is source, torch._C._is_alias_of(value, source)
    return values, value.shape, value.stride(), describe_form(value), shares


def observe(call, make=draw, mode=torch.enable_grad):
    """The results, the argument afterwards and its gradient, or else the error."""
    source = make()
    try:
        with mode():
            results = tree_leaves(call(source))
        seen = [describe(result, source) for result in (*results, source)]
        if source.requires_grad and getattr(results[0], "requires_grad", False):
            (gradient,) = torch.autograd.grad(results[0], source, torch.ones_like(results[0]), allow_unused=True)
            seen.append(None if gradient is None else describe(gradient, source)[:3])
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        return type(error), str(error).splitlines()[0]
    return seen


def contrast(ours, native):
    """The innermost part that differs."""
    if isinstance(ours, list | tuple) and type(ours) is type(native) and len(ours) == len(native):
        index = next(index for index in range(len(ours)) if ours[index] != native[index])
        return f"[{index}]{contrast(ours[index], native[index])}"
    return f" is {ours!s:.150}, natively {native!s:.150}"


def differences(calls, names, tensors=TENSORS, modes=MODES):
    plan = [(index, kind, mode) for index in range(len(calls)) for kind in tensors for mode in modes]
    native = [observe(calls[index], tensors[kind], mode) for index, kind, mode in plan]
    with registered(*names) as counters:
        ours = [observe(calls[index], tensors[kind], mode) for index, kind, mode in plan]
    found = [
        f"call {index} on {kind} under {mode.__name__}: {contrast(got, wanted)}"
        for (index, kind, mode), got, wanted in zip(plan, ours, native, strict=True)
        if got != wanted
    ]
    return "\n".join(found[:6]), counters


@pytest.mark.parametrize("name", CALLS)
def test_an_override_alone_cannot_be_told_from_native(name):
    found, counters = differences(CALLS[name], [name])
    assert not found, found
    assert counters[name]["n"] > 0


@pytest.mark.parametrize("name", CALLS)
def test_nor_can_all_of_them_together(name):
    found, counters = differences(CALLS[name], OVERRIDES, modes=[torch.enable_grad])
    assert not found, found
    assert counters[name]["n"] > 0


DIRECT_CALLS = {
    "clone": lambda f, x: f(x),
    "contiguous": lambda f, x: f(x),
    "type_as": lambda f, x: cast(x, torch.float16, f),
    "copy_": lambda f, x: f(x, draw(6, dtype=torch.float16, requires_grad=True)),
    "detach": lambda f, x: f(x).zero_(),
    "detach_": lambda f, x: f(x),
    "item": lambda f, x: f(x),
    "_local_scalar_dense": lambda f, x: f(x),
    "empty_like": lambda f, x: blank(f(x)),
    "empty_strided": lambda f, x: blank(f(x.shape, x.stride(), dtype=x.dtype, device=x.device)),
    "empty": lambda f, x: blank(f(x.shape, dtype=x.dtype, device=x.device, memory_format=torch.contiguous_format)),
    "result_type": lambda f, x: (f(x, tensor(1.5, torch.float16)), f(tensor([1], torch.uint8), x)),
    "dropout": lambda f, x: squeezed(f(x, 0.0, True)),
}


@pytest.mark.parametrize("name", DIRECT_CALLS)
@pytest.mark.parametrize("mode", MODES)
def test_nor_can_the_package_function(name, mode):
    native = torch.result_type if name == "result_type" else getattr(aten, name.replace("dropout", "native_dropout"))
    for kind, make in TENSORS.items():
        ours, wanted = (observe(lambda x, f=f: DIRECT_CALLS[name](f, x), make, mode) for f in (direct(name), native))
        if ours != wanted:
            pytest.fail(f"on {kind}: {contrast(ours, wanted)}")


class Recorder(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(str(function))
        return function(*args, **(kwargs or {}))


def layers(x):
    buffer = torch.empty_like(x).copy_(x.t().contiguous().t())
    return (cast(buffer.clone(), torch.float16).float() * x * x.detach()).sum()


def forward_mode(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(layers(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


def second_derivative(x):
    return torch.autograd.grad(layers(x), x, create_graph=True)[0].square().sum()


def recorded(x):
    recorder = Recorder()
    recorder.names = []
    with recorder:
        result = layers(x)
    return result, recorder.names


@pytest.mark.parametrize(
    "call",
    [
        forward_mode,
        second_derivative,
        recorded,
        torch.func.grad(layers),
        lambda x: torch.vmap(layers)(x.expand(2, 4, 6)),
        lambda x: torch.func.functionalize(layers)(x.detach()),
        lambda x: checkpoint(layers, x, use_reentrant=True),
        lambda x: Subclass([1.0, 2.0]),
    ],
)
def test_transforms_see_no_difference(call):

    found, _ = differences([call], OVERRIDES, {"leaf": TENSORS["leaf"]}, [torch.enable_grad])
    assert not found, found


def test_torch_compile_traces_the_operators_and_never_our_kernels():
    def broken(x):
        return clone(x) * layers(x).item()

    graphs, x, clone = [], draw(4, 6), direct("clone")
    compiled = torch.compile(broken, backend=lambda graph, _: graphs.append(graph) or graph)
    with registered(*OVERRIDES) as counters:
        assert torch.equal(compiled(x), broken(x))
    assert counters["item"]["n"] >= 2  # on a GPU the compiler makes a call of its own
    traced = [reference() for reference in torch._dynamo.convert_frame.input_codes.seen]
    assert [code for code in traced if code and "generated" in code.co_filename] == []
    assert "aten.clone" in graphs[0].code


@pytest.mark.skipif(DEVICE not in ("cpu", "cuda"), reason="the stand-in has only dense tensors")
def test_other_layouts_never_reach_a_kernel():
    def others(x):
        sparse = torch.nn.Parameter(x.to_sparse().clone().detach())
        nested = torch.nested.as_nested_tensor([x, x[:2]]).clone().contiguous()
        quantized = torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).t().contiguous().clone()
        return sparse.to_dense(), torch.empty_like(sparse).layout, nested.unbind(), quantized.dequantize()

    found, _ = differences([others], OVERRIDES, {"dense": TENSORS["dense"]})
    assert not found, found


def test_factories_refuse_what_native_refuses():
    pairs = [((2, 3), (1,)), ((2, -1), (1, 1)), ((2, 3), (-1, 1)), ((2**40, 2**40), (2**40, 1)), ((0, 3), (9, 4))]
    calls = [lambda _, pair=pair: blank(torch.empty_strided(*pair, device=DEVICE)) for pair in pairs]
    found, counters = differences(calls, ["empty_strided"], {"any": lambda: torch.zeros(1)})
    assert not found, found
    assert counters["empty_strided"] == {"n": 3, "fallback": 12}


def random_view(generator, shape, dtype):
    order = generator.sample(range(len(shape)), len(shape))
    steps = [generator.choice((1, 1, 2)) for _ in shape]
    base = draw(*(shape[axis] * steps[axis] for axis in order), dtype=dtype, seed=generator.randrange(99))
    view = base.permute([order.index(axis) for axis in range(len(shape))])
    return base, view[tuple(slice(step - 1, None, step) for step in steps)]


@pytest.mark.parametrize("rank", range(1, 9))
def test_the_kernel_copies_between_random_layouts_of_any_rank(rank):
    generator = random.Random(rank)
    for _ in range(6):
        shape = [generator.choice((2, 3, 37, 70) if rank < 3 else (1, 2, 2, 2, 3)) for _ in range(rank)]
        base, destination = random_view(generator, shape, torch.float16)
        _, source = random_view(generator, [generator.choice((size, size, size, 1)) for size in shape], torch.float32)
        wanted = base.to("cpu", copy=True)
        wanted.as_strided(shape, destination.stride(), destination.storage_offset()).copy_(source.cpu())
        with registered("copy_") as counters:
            destination.copy_(source)
        assert counters["copy_"] == {"n": 1}
        assert torch.equal(base.cpu(), wanted)


def test_an_unsupported_call_reaches_the_native_kernel_once():
    value = torch.complex(draw(3), draw(3))
    with registered(*OVERRIDES) as counters:
        value.clone()
    assert {name: counter for name, counter in counters.items() if counter} == {"clone": {"fallback": 1}}


def test_a_cast_keeps_no_tensor_alive_for_its_backward():
    leaf = draw(4, 6, requires_grad=True)
    with registered("type_as") as counters:
        middle = leaf + 1
        memory = torch.multiprocessing.reductions.StorageWeakRef(middle.untyped_storage())
        result = cast(middle, torch.float16)
        del middle
    assert memory.expired() and counters["type_as"] == {"n": 1}
    result.sum().backward()
    assert leaf.grad.dtype == torch.float32 and (leaf.grad == 1).all()


@pytest.mark.parametrize("name", ["empty", "detach_", "result_type"])
def test_an_unregistrable_operator_checks_its_arguments_before_it_says_why(name):
    with pytest.raises(RuntimeError, match="unknown platform"):
        import_module(f"ops.{name}").register_a1(platform="mlu5900x")
    with pytest.raises(NotImplementedError, match=r"cannot be registered\. \w+"), registered(name):
        pass


def test_closing_detach_restores_make_subclass():
    with registered("detach"):
        torch.nn.Parameter(draw(2))
        assert not torch._C._meta_in_tls_dispatch_include()
        assert "_make_subclass" in vars(torch.Tensor)
    assert "_make_subclass" not in vars(torch.Tensor)
