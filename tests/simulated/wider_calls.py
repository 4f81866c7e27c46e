"""Unused and integer results, optional tensors and arguments that decide shapes, beside torch."""

import pytest
import torch
from standin import assert_close, draw, only_on, tensor
from torch._dynamo.testing import CompileCounterWithBackend

from ops.affine import affine
from ops.best import best
from ops.own_pair import own_pair
from ops.roots import roots
from ops.rotate import rotate

WAYS = pytest.mark.parametrize(
    "prepare", [lambda function: function, torch.compile(backend="aot_eager", fullgraph=True)]
)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def torch_roots(x, y):
    return x * 2, x.sqrt() * y, x.argmax(-1), y > 0, x.round()


def torch_affine(x, bias=None, negates=False):
    return (x * x + (0 if bias is None else bias)) * (-1 if negates else 1)


def torch_rotate(x, table, at):
    (cos, sin), (first, second) = table[at].unsqueeze(1).chunk(2, -1), x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def outcome(function, *arguments, order=1):
    """The result, and the gradient of each floating-point tensor."""
    arguments = [
        item.detach().requires_grad_(item.is_floating_point()) if torch.is_tensor(item) else item for item in arguments
    ]
    leaves = [item for item in arguments if getattr(item, "requires_grad", False)]
    result = function(*arguments)
    gradients = torch.autograd.grad(result.square().sum(), leaves, allow_unused=True, create_graph=order > 1)
    if order > 1:
        gradients = torch.autograd.grad(gradients[0].square().sum(), leaves, allow_unused=True)
    return [result, *gradients]


def assert_alike(observed, expected):
    assert [item is None for item in observed] == [item is None for item in expected]
    for actual, wanted in zip(observed, expected, strict=True):
        if wanted is not None:
            assert_close(actual, wanted, rtol=1e-4, atol=1e-5)


@WAYS
@pytest.mark.parametrize("used", [0, 1, 4])
def test_an_unused_result_adds_nothing_to_a_gradient(prepare, used):
    """The slope of the root is infinite at 0."""
    x, y = tensor([[0.0, 1.0, 4.4]]) + (used == 1), draw(1, 3)
    observed = outcome(prepare(lambda x, y: roots(x, y)[used]), x, y)
    assert_alike(observed, outcome(lambda x, y: torch_roots(x, y)[used], x, y))


@pytest.mark.parametrize("trained", [0, 1])
def test_a_result_has_history_only_if_torchs_has(trained):
    arguments = [draw(2, 3).abs(), draw(2, 3)]
    arguments[trained].requires_grad_()
    assert [item.requires_grad for item in roots(*arguments)] == [
        item.requires_grad for item in torch_roots(*arguments)
    ]


def test_a_gradient_that_is_none_stays_none_through_an_earlier_call():
    x, y = draw(2, 3, requires_grad=True), draw(2, 3, requires_grad=True)
    roots(x, affine(y))[0].sum().backward()
    assert y.grad is None


@WAYS
@pytest.mark.parametrize("used", [0, 1])
def test_a_custom_backward_gets_zeros_for_an_unused_result(prepare, used):
    x, y = draw(2, 3), draw(2, 3, seed=1)
    observed = outcome(prepare(lambda x, y: own_pair(x, y)[used]), x, y)
    assert_alike(observed, outcome(lambda x, y: (x * 2, x * y)[used], x, y))


@WAYS
@pytest.mark.parametrize("rest", [(), (None, True), (True,), (True, True)])
def test_optional_tensors_and_flags(prepare, rest):
    arguments = [draw(2, 3), *(draw(3, seed=1) if at == 0 and item else item for at, item in enumerate(rest))]
    assert_alike(outcome(prepare(lambda *items: affine(*items)), *arguments), outcome(torch_affine, *arguments))


CALLS = {
    "no bias": (affine, torch_affine, lambda size: [draw(size, 3)]),
    "a bias": (affine, torch_affine, lambda size: [draw(size, size + 1), draw(size + 1), True]),
    "top": (
        lambda x, k: best(x, k)[0],
        lambda x, k: x.softmax(-1).topk(k)[0],
        lambda size: [draw(size, 2 * size), size + 1],
    ),
    "declared": (
        rotate,
        torch_rotate,
        lambda size: [draw(size, size + 1, 2 * size + 4), draw(11, 2 * size + 4), tensor([3, 0, 3, 10, 1][:size])],
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_one_graph_serves_all_sizes(name):
    ours, torchs, make = CALLS[name]
    backend = CompileCounterWithBackend("aot_eager")
    function = torch.compile(lambda *items: ours(*items), backend=backend, fullgraph=True, dynamic=True)
    for size in (4, 5, 2):
        assert_alike(outcome(function, *make(size)), outcome(torchs, *make(size)))
    assert backend.frame_count == 1


@pytest.mark.parametrize("name", CALLS)
def test_transforms_and_second_derivatives(name):
    def transformed(function):
        x, *rest = CALLS[name][2](3)
        of_x = lambda x: function(x, *rest)  # noqa: E731
        found = torch.func.jvp(of_x, (x,), (x.cos(),))[1], torch.vmap(of_x)(torch.stack([x, 2 * x]))
        return [*found, torch.func.grad(lambda x: of_x(x).square().sum())(x), *outcome(function, x, *rest, order=2)]

    assert_alike(transformed(CALLS[name][0]), transformed(CALLS[name][1]))


def test_forward_mode_gives_integer_results_their_dtypes():
    x, y = draw(2, 3, dtype=torch.bfloat16).abs(), draw(2, 3, dtype=torch.bfloat16)
    with torch.autograd.forward_ad.dual_level():
        composed = roots(torch.autograd.forward_ad.make_dual(x, y), y)
    for actual, wanted in zip(composed, roots(x, y), strict=True):
        assert actual.dtype == wanted.dtype
        assert_close(actual, wanted)


@only_on("cpu", "cuda")
def test_opcheck():
    x = draw(2, 5, requires_grad=True)
    torch.library.opcheck(torch.ops.opgen.affine, (x, None, True))
    torch.library.opcheck(torch.ops.opgen.best, (x, 3))
