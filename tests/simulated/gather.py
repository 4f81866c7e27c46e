"""The shipped embedding beside torch's own, which runs on the host in float64."""

import pytest
import torch
from standin import DEVICE, DTYPES, PLATFORM, assert_close, assert_equal, draw, exact, only_on, tensor
from torch.nn import functional

from ops.embedding import embedding, register_a1

INDICES = [[2, 0, 2, 6], [1, 6, 2, 0]]


def native(indices, weight, **options):
    with register_a1(platform=PLATFORM):  # replaces the test's registration, so that none is left
        pass
    return functional.embedding(indices.cpu(), weight, **options)


@pytest.fixture(autouse=True)
def counter():
    counter = {}
    with register_a1(counter=counter, platform=PLATFORM):
        yield counter
    assert "fallback" not in counter


def compare(weight, indices, counter, grad=None, **options):
    """Results are equal bit for bit, and gradients within one rounding."""
    wide = exact(weight)
    out = functional.embedding(indices, weight, **options)
    grad = draw(*out.shape, dtype=out.dtype, seed=1) if grad is None else grad
    (gradient,) = torch.autograd.grad(out, weight, grad)
    assert counter == {"n": 1}
    expected = native(indices, wide, **options)
    assert_equal(out, expected)
    assert (out.dtype, gradient.dtype, out.is_contiguous()) == (weight.dtype, weight.dtype, True)
    assert_close(gradient, *torch.autograd.grad(expected, wide, exact(grad)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("padding", [None, 0, 2, -1])
def test_padding_and_frequency(counter, dtype, scale, padding):
    weight = draw(7, 9, dtype=dtype, requires_grad=True)
    compare(weight, tensor(INDICES), counter, padding_idx=padding, scale_grad_by_freq=scale)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("padding", [None, 0, -1])
def test_few_indices_into_a_long_table(counter, monkeypatch, scale, padding):
    new_empty = torch.Tensor.new_empty  # fresh memory is often zeros by luck
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda *shape, **options: new_empty(*shape, **options).fill_(7))
    weight, indices = draw(40, 9, requires_grad=True), tensor([39, 0, 17, 39, 0, 18, 39])
    compare(weight, indices, counter, padding_idx=padding, scale_grad_by_freq=scale)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    ("table", "shape"), [((7, 9), ()), ((7, 9), (0,)), ((7, 9), (2, 0)), ((7, 0), (3,)), ((0, 9), (0,)), ((1, 1), (5,))]
)
def test_empty_and_scalar_shapes(counter, table, shape, scale):
    indices = torch.zeros(shape, dtype=torch.int64).to(DEVICE)
    compare(draw(*table, requires_grad=True), indices, counter, scale_grad_by_freq=scale)


def test_strided_table_narrow_indices_and_expanded_gradient(counter):
    weight = draw(18, 7).t()[:, ::2].requires_grad_()
    compare(weight, tensor(INDICES, torch.int32).t(), counter, grad=tensor(1.5).expand(4, 2, 9))


@pytest.mark.parametrize("scale", [False, True])
def test_nan_at_a_padding_index_reaches_no_gradient(counter, scale):
    grad = tensor([[1.0], [torch.nan], [torch.inf]])
    weight = draw(3, 1, requires_grad=True)
    compare(weight, tensor([0, 1, 1]), counter, grad, padding_idx=1, scale_grad_by_freq=scale)


def test_repeated_bfloat16_gradients_grow_past_256():
    weight = draw(2, 4, dtype=torch.bfloat16, requires_grad=True)
    functional.embedding(tensor([0] * 300), weight).sum().backward()
    assert weight.grad.tolist() == [[300.0] * 4, [0.0] * 4]


def test_max_norm_changes_the_table_between_two_calls():
    def run(weight, indices):
        first = functional.embedding(indices[0], weight, max_norm=1.0)
        second = functional.embedding(indices[1], weight, max_norm=0.5)
        return first, second, weight, *torch.autograd.grad((first * second).sum(), weight)

    weight = draw(7, 9, requires_grad=True)
    wide = exact(weight)
    results = run(weight, tensor(INDICES))
    register_a1(platform=PLATFORM).close()
    for actual, expected in zip(results, run(wide, torch.tensor(INDICES)), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("function", [embedding, torch.embedding])
@pytest.mark.parametrize("index", [3, -1, 2**32, -(2**32)])
def test_an_index_outside_the_table_is_an_error(function, index):
    with pytest.raises(IndexError):
        function(draw(3, 5), tensor([0, 1, 2, index]))


def test_a_table_without_rows_has_no_valid_index():
    with pytest.raises(RuntimeError, match="dim should be positive"):
        embedding(draw(0, 5), tensor([0]))


@pytest.mark.parametrize(
    ("table", "indices", "message"),
    [((3,), [0], "must be 2-D"), ((3, 2, 2), [0], "must be 2-D"), ((3, 2), [0.0], "Long, Int")],
)
def test_other_bad_calls_get_the_native_error(table, indices, message):
    with pytest.raises(RuntimeError, match=message):
        embedding(draw(*table), tensor(indices))


def test_a_direct_call_is_not_counted(counter):
    weight = draw(7, 9)
    assert_equal(embedding(weight, indices=tensor(INDICES)), weight.cpu()[torch.tensor(INDICES)])
    assert counter == {}


@only_on("cpu")
def test_sparse_gradient_is_sparse():
    weight = draw(7, 9, requires_grad=True)
    wide = exact(weight)
    functional.embedding(tensor(INDICES), weight, padding_idx=2, sparse=True).square().sum().backward()
    native(tensor(INDICES), wide, padding_idx=2).square().sum().backward()
    assert weight.grad.is_sparse
    assert_close(weight.grad.to_dense(), wide.grad)


@only_on("p800-kunlunxin", "cambricon", "ascend910b")
@pytest.mark.parametrize("create_graph", [False, True])
def test_sparse_works_forward_and_is_refused_backward(create_graph):
    weight = draw(7, 9, requires_grad=True)
    out = functional.embedding(tensor(INDICES), weight, sparse=True)
    assert_equal(out, weight.cpu()[torch.tensor(INDICES)])
    with pytest.raises(NotImplementedError, match="sparse=False"):
        torch.autograd.grad(out.sum(), weight, create_graph=create_graph)


@pytest.mark.parametrize("scale", [False, True])
def test_a_gradient_keeps_its_history(scale):
    def derivatives(weight, indices):
        out = functional.embedding(indices, weight, padding_idx=6, scale_grad_by_freq=scale)
        (first,) = torch.autograd.grad(out.pow(3).sum(), weight, create_graph=True)
        return first, *torch.autograd.grad(first.sum(), weight)

    weight = draw(7, 9, requires_grad=True)
    first, second = derivatives(weight, tensor(INDICES))
    register_a1(platform=PLATFORM).close()
    expected = derivatives(exact(weight), torch.tensor(INDICES))
    assert_close(first, expected[0])
    if not scale:  # torch's own second derivative leaves the scale out
        assert_close(second, expected[1])


@only_on("p800-kunlunxin")
def test_the_stand_in_refuses_native_frequency_scaling_as_the_chip_does():
    register_a1(platform=PLATFORM).close()
    out = functional.embedding(tensor(INDICES), draw(7, 9, requires_grad=True), scale_grad_by_freq=True)
    with pytest.raises(RuntimeError, match="does not support scale_grad_by_freq"):
        out.sum().backward()


@only_on("p800-kunlunxin", "cuda")
@pytest.mark.parametrize("key", ["CUDA", "AutogradCUDA"])
def test_the_chips_own_keys_work_on_its_stand_in(key):
    with register_a1(key, counter := {}):
        functional.embedding(tensor(INDICES), draw(7, 9))
    assert counter == {"n": 1}
