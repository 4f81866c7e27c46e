"""Run beside the stand-in by test_ascend_forms.py, in its workspace: the generated C++ against torch."""

import importlib

import pytest
import torch
import torch.nn.functional as F

from opgen_runtime.target import Unfused


def kernel(name):
    """The platform's module, so that no call can go round the C++."""
    return importlib.import_module(f"ops.{name}.kernel.ascend950")


def on_chip(*values):
    return [item.to("npu") if torch.is_tensor(item) else item for item in values]


def check(name, reference, *values, atol=1e-5):
    wide = [item.double().requires_grad_() if item.is_floating_point() else item for item in values]
    expected, results = reference(*wide), kernel(name).forward(*on_chip(*values))
    expected, results = (item if isinstance(item, tuple) else (item,) for item in (expected, results))
    incoming = [torch.rand(item.shape) - 0.5 for item in expected]
    needs = tuple(item.requires_grad for item in wide)
    wanted = torch.autograd.grad(expected, [item for item in wide if item.requires_grad], incoming)
    gradients = [item for item in kernel(name).backward(needs, *on_chip(*incoming, *values)) if item is not None]
    for actual, exact in zip([*results, *gradients], [*expected, *wanted], strict=True):
        torch.testing.assert_close(actual.cpu().double(), exact.detach(), rtol=2e-5, atol=atol)


@pytest.fixture(autouse=True)
def same_draws():
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", [(1, 1), (70, 33), (2, 20011)], ids=str)
def test_a_declared_weight_is_summed_over_the_rows(shape):
    def reference(x, weight):
        return F.rms_norm(x, shape[-1:], eps=0.01) * weight.exp(), x.softmax(-1) / shape[-1]

    check("spelt", reference, torch.randn(shape), torch.randn(shape[-1]))


@pytest.mark.parametrize("columns", [100, 20011])
def test_layer_norm_is_stable_at_a_large_offset(columns):
    def reference(x, weight, bias):
        return F.layer_norm(x, (columns,), weight, bias)

    module = kernel("layer_norm")
    x, weight, bias = torch.randn(3, columns) + 1e6, torch.randn(columns), torch.randn(columns)
    wide = [item.double().requires_grad_() for item in (x, weight, bias)]
    exact, grad = reference(*wide), torch.randn(3, columns)
    actual = [module.forward(*on_chip(x, weight, bias, 1e-5))]
    actual += module.backward((True,) * 3, *on_chip(grad, x, weight, bias, 1e-5))
    for ours, theirs in zip(actual, [exact, *torch.autograd.grad(exact, wide, grad)], strict=True):
        torch.testing.assert_close(ours.cpu().double(), theirs.detach(), rtol=2e-5, atol=2e-5)


def test_two_chunked_tensors_and_joined_masks():
    def reference(x, y, first, second):
        (a, b), (c, d) = x.chunk(2, -1), y.chunk(2, -1)
        return torch.where(first & second, a * d, b + c)

    x, y, first, second = torch.randn(5, 18), torch.randn(18), torch.rand(5, 9) > 0.3, torch.rand(5, 1) > 0.3
    check("halves", reference, x, y, first, second)
    for call in ([x, y, first.int() * 2, second.int()], [x.int(), y.int(), first, second]):
        with pytest.raises(Unfused, match="integers"):
            kernel("halves").forward(*on_chip(*call))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_numbers_and_conditions_are_torchs(dtype):
    x = torch.tensor([[0.3, 0.31, -1, 900] * 700], dtype=dtype)
    scaled, chosen, _, count, is_positive = (item.cpu() for item in kernel("numbers").forward(x.to("npu"), 0.99999))
    torch.testing.assert_close(scaled, (x.double() * (1 - 0.99999)).to(dtype), rtol=2e-7, atol=0)
    for actual, exact in [(chosen, x.where(x > 0.3, 0)), (count, (x > 0).sum(-1, keepdim=True)), (is_positive, x > 0)]:
        torch.testing.assert_close(actual, exact, rtol=0, atol=0)


def test_an_unused_result_adds_no_nan():
    x, grad = on_chip(torch.tensor([-1.0, 0.0, 4.0]), torch.ones(3))
    [alone] = kernel("numbers").backward((True,), grad, None, None, None, None, x, 0.5)
    [both] = kernel("numbers").backward((True,), grad, None, grad, None, None, x, 0.5)
    assert alone.tolist() == [0.5] * 3 and both.tolist()[1:] == [torch.inf, 0.75]
    importlib.import_module("ops.numbers").numbers(x.requires_grad_(), 0.5)[0].backward(grad)
    assert x.grad.tolist() == [0.5] * 3


def test_a_formula_that_only_picks_rows_is_the_gather():
    table = torch.randn(7, 9)
    check("lookup", lambda table, ids: table[ids], table, torch.tensor([[0, -1, 3], [3, -7, 6]]))
    for index in (7, -8):
        with pytest.raises(IndexError):
            kernel("lookup").forward(*on_chip(table, torch.tensor([index])))


@pytest.mark.parametrize("folder", ["numbers/ascendc", "numbers/ascendc_grad"])
def test_the_generated_unit_tests_pass(folder, request):
    outcomes = dict(torch.npu.ascendc_model.unit_tests(request.config.invocation_params.dir / "generated/ops" / folder))
    assert len(outcomes) >= 4 and not any(outcomes.values()), outcomes
