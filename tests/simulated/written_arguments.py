"""Operators that change their arguments, beside torch executing the same text."""

import importlib
import random

import pytest
import torch
import torch.nn.functional as F
from standin import DEVICE, MODES, PLATFORM, assert_close, assert_equal, draw, only_on, tensor
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from opgen_runtime.overlap import require_apart
from opgen_runtime.target import Unfused


class Torchs:
    """Each reads a copy of what it goes on to change, or autograd could not follow it."""

    def store(key, value, keys, values, slots):
        used = slots >= 0
        keys[slots[used]] = key[used]
        values[:][slots[used]] = value[used]  # torch takes an older view of the same tensor for a leaf

    def add_norm_(x, residual, weight):
        residual += x
        h = residual.clone()
        x.copy_(h * torch.rsqrt((h * h).mean(-1, keepdim=True) + 1e-6) * weight)

    def descend(weight, grad, momentum=None):
        weight -= 0.5 * (grad if momentum is None else momentum.copy_(0.5 * momentum + grad))

    def scale_(x, factor):
        x.copy_(x.clone() * factor)

    def activate(x, calls):
        old = x.clone()
        x.copy_(F.silu(old))
        calls += 1
        return (old * old).sum(-1, keepdim=True)

    def own_scale(x, factor):
        Torchs.scale_(x, factor)
        return x + 1

    def track(x, average):
        average.detach().lerp_(x.detach(), 0.25)
        x.copy_(x.clone().sin())
        return x * 3


def floats(*shapes):
    return [draw(*shape, seed=seed) for seed, shape in enumerate(shapes)]


# The arguments of each call, and the positions that it writes.
CALLS = {
    "store": (lambda: [*floats((3, 2, 4), (3, 2, 4), (6, 2, 4), (6, 2, 4)), tensor([4, -1, 1])], [2, 3]),
    "add_norm_": (lambda: floats((3, 8), (3, 8), (8,)), [0, 1]),
    "descend": (lambda: floats((3, 8), (3, 8), (3, 8)), [0, 2]),
    "descend without momentum": (lambda: floats((3, 8), (3, 8)), [0]),
    "scale_": (lambda: floats((3, 8), (8,)), [0]),
    "activate": (lambda: [draw(3, 8), tensor([7])], [0, 1]),
    "own_scale": (lambda: floats((3, 8), (8,)), [0]),
    "track": (lambda: floats((3, 8), (3, 8)), [0, 1]),
}
EACH_CALL = pytest.mark.parametrize("call", CALLS)
INDUCTOR = pytest.param("inductor", marks=only_on("cpu", "cuda"))


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def ours(call):
    name = call.split()[0]
    return getattr(importlib.import_module(f"ops.{name}"), name)


def torchs(call):
    return getattr(Torchs, call.split()[0])


def left_by(function, arguments):
    result = function(*arguments)
    return [*arguments, *([] if result is None else [result])]


def assert_alike(observed, expected):
    for actual, wanted in zip(observed, expected, strict=True):
        assert (actual is None) == (wanted is None)
        if wanted is not None:
            assert actual.requires_grad == wanted.requires_grad
            assert_close(actual, wanted, rtol=1e-4, atol=1e-5)


def leaves_of(call):
    arguments = CALLS[call][0]()
    trained = arguments[:1] if call == "track" else [item for item in arguments if item.is_floating_point()]
    return arguments, [item.requires_grad_() for item in trained]


def loss_of(values):
    return sum((item * item).sum() * (place + 1) for place, item in enumerate(values) if item.requires_grad)


def trained(function, call, place=torch.clone, order=1):
    """What a call leaves in tensors that have history, and then the gradients of that order."""
    arguments, leaves = leaves_of(call)
    values = left_by(function, [place(item) for item in arguments])
    values = [item if item._base is None else item._base for item in values]
    gradients = torch.autograd.grad(loss_of(values), leaves, create_graph=order > 1)
    return [*values, *(torch.autograd.grad(loss_of(gradients), leaves) if order > 1 else gradients)]


def in_a_larger_tensor(item):
    return torch.stack([item.flip(0), item])[1]


@EACH_CALL
@pytest.mark.parametrize("mode", MODES)
def test_a_call_changes_values_and_adds_one_to_each_version(call, mode):
    make, written = CALLS[call]
    arguments, expected = make(), left_by(torchs(call), make())
    before = [item._version for item in arguments]
    with mode():
        assert_alike(left_by(ours(call), arguments), expected)
    added = [item._version - version for item, version in zip(arguments, before, strict=True)]
    assert added == [position in written for position in range(len(arguments))]


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("surroundings", [torch.enable_grad, Passing])
@pytest.mark.parametrize("has_history", [False, True])
def test_a_version_rises_once_with_history_and_under_a_mode(surroundings, has_history):
    x, residual, weight = CALLS["add_norm_"][0]()
    before = x._version, residual._version
    with surroundings():
        ours("add_norm_")(x, residual, weight.requires_grad_(has_history))
    assert (x._version - before[0], residual._version - before[1]) == (1, 1)
    assert (x.requires_grad, residual.requires_grad) == (has_history, False)


@EACH_CALL
def test_inference_tensors_are_written_in_inference_mode_only(call):
    with torch.inference_mode():
        arguments = CALLS[call][0]()
    with pytest.raises(RuntimeError, match="Inplace update to inference tensor outside InferenceMode"):
        ours(call)(*arguments)
    assert_alike(arguments, CALLS[call][0]())
    with torch.inference_mode():
        assert_alike(left_by(ours(call), arguments), left_by(torchs(call), CALLS[call][0]()))


def in_no_grad_mode(function):
    with torch.no_grad():
        return function()


REFUSED = {
    "a leaf": lambda: draw(3, 8, requires_grad=True),
    "a view of a leaf": lambda: draw(4, 8, requires_grad=True)[1:],
    "one of several views": lambda: (draw(6, 8, requires_grad=True) * 1).chunk(2)[0],
    "a view from no_grad": lambda: in_no_grad_mode(lambda: draw(4, 8)[1:]),
    "an expanded tensor": lambda: draw(8).expand(3, 8),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_what_torch_refuses_is_refused_before_any_write(kind):
    x, weight = draw(3, 8, seed=1, requires_grad=True) * 1, draw(8)
    with pytest.raises(RuntimeError) as theirs:
        Torchs.add_norm_(x, REFUSED[kind](), weight)
    residual = REFUSED[kind]()
    with pytest.raises(RuntimeError) as error:
        ours("add_norm_")(x, residual, weight)
    assert str(error.value)[:60] == str(theirs.value)[:60]
    assert_equal(residual, REFUSED[kind]())
    assert_equal(x, draw(3, 8, seed=1))


def test_an_optimiser_steps_parameters_under_no_grad_and_spoils_a_graph_that_saved_them():
    weight, expected = torch.nn.Parameter(draw(3, 8)), draw(3, 8) - 0.5
    loss = weight.square().sum()
    with torch.no_grad():
        ours("descend")(weight, torch.ones_like(weight))
    assert weight.is_leaf and weight.requires_grad
    assert_close(weight, expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_backward_minds_changes_to_what_it_reads_and_no_others():
    x, factor = draw(3, 8, requires_grad=True) * 1, draw(8)
    ours("scale_")(x, factor)
    x.add_(1).sum().backward(retain_graph=True)
    factor.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.sum().backward()


@EACH_CALL
@pytest.mark.parametrize("place", [torch.clone, in_a_larger_tensor])
def test_gradients_flow_through_what_is_written(call, place):
    assert_alike(trained(ours(call), call, place), trained(torchs(call), call, place))


@EACH_CALL
def test_second_derivatives(call):
    assert_alike(trained(ours(call), call, order=2), trained(torchs(call), call, order=2))


def two_steps(store, key, value, cache, slots):
    """Both caches are views of one tensor, and the second step overwrites a slot of the first."""
    store(key, value, cache[0], cache[1], slots)
    store(key.sin(), value, cache[0], cache[1], slots.flip(0).clamp(max=2))
    return cache.square().sum()


@pytest.mark.parametrize("backend", [None, "aot_eager", pytest.param("inductor", marks=only_on("cuda"))])
def test_a_cache_gains_history_from_its_keys(backend):
    def outcome(function, store):
        key, value, keys, values, slots = CALLS["store"][0]()
        cache = torch.stack([keys, values])
        loss = function(store, key.requires_grad_(), value, cache, slots)
        return [loss, cache, *torch.autograd.grad(loss + cache.sum(), key)]

    function = torch.compile(two_steps, backend=backend, fullgraph=True) if backend else two_steps
    assert_alike(outcome(function, ours("store")), outcome(two_steps, Torchs.store))


def largest_allocation(function, *arguments):
    """In bytes. A warm-up comes first."""
    function(*arguments)
    if PLATFORM == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function(*arguments)
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(profile_memory=True) as profile:
        function(*arguments)
    return max(event.cpu_memory_usage for event in profile.events())


@only_on("cpu", "cuda")
@pytest.mark.parametrize("way", ["eager", "with history", "compiled", "compiled with dynamic sizes"])
@pytest.mark.parametrize("is_joined", [False, True])
def test_a_cache_is_never_copied(way, is_joined):
    def step(store, key, value, cache, slots):
        store(key, value, cache[0], cache[1], slots)

    def arguments():
        key, value, keys, values = floats((3, 2, 4), (3, 2, 4), (9000, 2, 4), (9000, 2, 4))
        cache = torch.stack([keys, values]) if is_joined else [keys, values]
        return key.requires_grad_(way == "with history"), value, cache, tensor([4, -1, 8999])

    function = torch.compile(step, fullgraph=True, dynamic="dynamic" in way) if "compiled" in way else step
    observed, expected = arguments(), arguments()
    assert largest_allocation(function, ours("store"), *observed) < observed[2][0].nbytes / 10
    step(Torchs.store, *expected)
    for actual, wanted in zip(observed[2], expected[2], strict=True):
        assert_equal(actual, wanted)


@only_on("cpu", "cuda")
def test_an_old_value_is_kept_only_for_a_gradient_that_reads_it():
    x, factor = draw(9000, 8, requires_grad=True) * 1, draw(8)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda item: saved.append(item.shape), lambda item: item):
        ours("scale_")(x, factor)
        assert saved == [factor.shape]
        ours("scale_")(x, factor.requires_grad_())
        assert saved[1:] == [x.shape, factor.shape]


SHARED = {
    "the same tensor": (lambda buffer: (buffer, buffer), True),
    "shifted rows": (lambda buffer: (buffer[:2], buffer[2:]), False),
    "columns that overlap": (lambda buffer: (buffer[:, :4], buffer[:, 2:6]), True),
    "columns side by side": (lambda buffer: (buffer[:, :4], buffer[:, 4:]), False),
    "alternate columns": (lambda buffer: (buffer[:, ::2], buffer[:, 1::2]), False),
}


@pytest.mark.parametrize("kind", SHARED)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_arguments_that_share_memory_give_torchs_result(kind, is_compiled):
    cut, falls_back = SHARED[kind]

    def step(descend, buffer):
        weight, momentum = cut(buffer)
        descend(weight, torch.ones_like(weight), momentum)

    observed, expected, counter = draw(4, 8), draw(4, 8), {}
    with importlib.import_module("ops.descend").register_a1(counter=counter, platform=PLATFORM):
        function = torch.compile(step, backend="aot_eager", fullgraph=True) if is_compiled else step
        function(ours("descend"), observed)
    step(Torchs.descend, expected)
    assert_close(observed, expected)
    assert counter.get("n", 0) == (not falls_back)


def test_views_that_are_taken_to_lie_apart_share_no_byte():
    choices, memory, apart = random.Random(0), torch.zeros(3, 4, 16, dtype=torch.uint8), 0

    def view():
        whole = memory.view(choices.choice([torch.uint8, torch.int16]))
        cuts = [slice(*sorted(choices.sample(range(size + 1), 2)), choices.randint(1, 2)) for size in whole.shape]
        return whole[tuple(cuts)].permute(choices.sample(range(3), 3))

    for _ in range(3000):
        first, second = view(), view()
        try:
            require_apart([first, second], written=[0])
        except Unfused:
            continue
        memory.zero_()
        first.fill_(-1 if first.dtype.is_signed else 255)
        assert not second.any()
        apart += 1
    assert apart > 1000


def test_a_call_that_no_kernel_takes_runs_the_reference_and_counts_once():
    """The six dimensions do not merge, and a written tensor is never copied to make them."""
    observed, expected = (draw(3, 3, 3, 3, 3, 3)[::2, ::2, ::2, ::2, ::2, ::2] for _ in range(2))
    factor, before, counter = draw(2), observed._version, {}
    with importlib.import_module("ops.scale_").register_a1(counter=counter, platform=PLATFORM):
        ours("scale_")(observed, factor)
    Torchs.scale_(expected, factor)
    assert_close(observed._base, expected._base)
    assert observed._version == before + 1
    assert counter.get("n" if PLATFORM == "cuda" else "fallback") == 1  # a chip with warps walks any strides


def test_a_custom_kernel_is_spared_arguments_that_overlap():
    x = draw(3, 8)
    assert_close(ours("own_scale")(x, x), draw(3, 8) ** 2 + 1)


@EACH_CALL
def test_fake_and_meta_tensors(call):
    expected = [(item.shape, item.dtype) for item in left_by(torchs(call), CALLS[call][0]())]
    on_meta = [item.to("meta") for item in CALLS[call][0]()]
    assert [(item.shape, item.dtype) for item in left_by(ours(call), on_meta)] == expected
    arguments = CALLS[call][0]()
    with FakeTensorMode() as mode:
        fakes = [mode.from_tensor(item) for item in arguments]
        assert [(item.shape, item.dtype) for item in left_by(ours(call), fakes)] == expected


@only_on("cpu", "cuda")
@EACH_CALL
def test_opcheck(call):
    arguments, written = CALLS[call][0](), CALLS[call][1]
    for position, item in enumerate(arguments):
        item.requires_grad_(item.is_floating_point() and position not in written)
    torch.library.opcheck(getattr(torch.ops.opgen, ours(call).__name__), arguments)


@EACH_CALL
@pytest.mark.parametrize("backend", ["aot_eager", INDUCTOR])
def test_compiled_calls_and_gradients(call, backend):
    if backend == "inductor" and PLATFORM == "cpu" and call not in ("scale_", "track"):
        pytest.skip("Inductor's C++ takes seconds to build")
    operator = ours(call)
    function = torch.compile(lambda *arguments: operator(*arguments), backend=backend, fullgraph=True)
    assert_alike(left_by(function, CALLS[call][0]()), left_by(torchs(call), CALLS[call][0]()))
    assert_alike(trained(function, call), trained(torchs(call), call))


@only_on("cpu", "cuda")
def test_inductor_writes_to_a_copy_of_a_view_and_to_a_row_that_an_integer_picks():
    def step(scale_, table, factor, row):
        copied = table[1].clone()
        scale_(copied, factor)
        scale_(table[row : row + 1], factor)
        return copied

    function = torch.compile(step, fullgraph=True, dynamic=True)
    for row in (2, 3):
        observed, expected = floats((5, 8), (8,)), floats((5, 8), (8,))
        assert_close(function(ours("scale_"), *observed, row), step(Torchs.scale_, *expected, row))
        assert_alike(observed, expected)


@EACH_CALL
def test_forward_mode_and_func_grad(call):
    def tangents(function):
        with forward_ad.dual_level():
            arguments = CALLS[call][0]()
            arguments[0] = forward_ad.make_dual(arguments[0], torch.ones_like(arguments[0]))
            return [forward_ad.unpack_dual(item).tangent for item in left_by(function, arguments)]

    def gradient(function):
        def loss(*arguments):
            return loss_of(left_by(function, [item.clone() for item in arguments]))

        return [torch.func.grad(loss)(*CALLS[call][0]())]

    assert_alike(tangents(ours(call)), tangents(torchs(call)))
    if call not in ("activate", "track"):  # torch cannot differentiate a text that changes what it has saved
        assert_alike(gradient(ours(call)), gradient(torchs(call)))


@EACH_CALL
def test_vmap_writes_each_item(call):
    def batch():
        return [torch.stack([item, item.flip(0)], -1) for item in CALLS[call][0]()]

    observed, expected, operator = batch(), batch(), ours(call)
    results = torch.vmap(lambda *items: left_by(operator, items)[-1], in_dims=-1)(*observed)
    wanted = [left_by(torchs(call), [item[..., index] for item in expected])[-1] for index in range(2)]
    assert_alike([*observed, results], [*expected, torch.stack(wanted)])


def test_vmap_refuses_to_write_a_batch_into_one_tensor():
    x = draw(3, 8)
    with pytest.raises(RuntimeError, match="`x` for each item"):
        torch.vmap(lambda factor: ours("scale_")(x, factor) or factor)(torch.ones(2, 8, device=DEVICE))
    assert_equal(x, draw(3, 8))
