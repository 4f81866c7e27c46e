"""Run beside the stand-in by test_ascend_forms.py, in its workspace: the generated C++ against torch."""

import importlib

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from opgen_runtime.target import Unfused

MODEL = torch.npu.ascendc_model


def kernel(name):
    """The platform's module, so that no call can go round the C++."""
    return importlib.import_module(f"ops.{name}.kernel.ascend950")


def on_chip(*values):
    return [with_its_strides(item) if torch.is_tensor(item) else item for item in values]


def with_its_strides(tensor):
    whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
    return whole.to("npu").as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class KernelsOnly(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        assert function.overloadpacket.__name__ not in ("copy_", "clone", "_to_copy", "sum"), function
        return function(*arguments, **(keywords or {}))


def check(name, reference, *values, atol=1e-5, rtol=2e-5):
    wide = [item.double().requires_grad_() if item.is_floating_point() else item for item in values]
    expected, ours = reference(*wide), on_chip(*values)
    expected = expected if isinstance(expected, tuple) else (expected,)
    incoming = [(torch.rand(item.shape) - 0.5).to(values[0].dtype) for item in expected]
    needs, given = tuple(item.requires_grad for item in wide), on_chip(*incoming)
    wanted = torch.autograd.grad(expected, [item for item in wide if item.requires_grad], incoming)
    with KernelsOnly():
        results = kernel(name).forward(*ours)
        gradients = [item for item in kernel(name).backward(needs, *given, *ours) if item is not None]
    results = results if isinstance(results, tuple) else (results,)
    for actual, exact in zip([*results, *gradients], [*expected, *wanted], strict=True):
        torch.testing.assert_close(actual.cpu().double(), exact.detach(), rtol=rtol, atol=atol)


@pytest.fixture(autouse=True)
def same_draws_and_chip():
    torch.manual_seed(0)
    cores, ub_size = MODEL.cores, MODEL.ub_size
    yield
    MODEL.cores, MODEL.ub_size = cores, ub_size


def test_a_product_with_a_vector_needs_no_matrix_unit():
    check("vector", lambda u, x: torch.tanh(u @ x), torch.randn(9) / 3, torch.randn(9, 21))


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


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize(("rows", "width", "step"), [(70, 9, 2), (70, 9, 40), (3, 1300, 3), (2, 9001, 17)])
def test_a_strided_last_dimension_needs_no_copy(rows, width, step, dtype):
    def reference(x, weight):
        return F.rms_norm(x, (width,), eps=0.01) * weight.exp(), x.softmax(-1) / width

    x, weight = torch.randn(rows, width * step).to(dtype)[:, ::step], torch.rand(width, step).to(dtype)[:, -1]
    error = 2e-3 if dtype == torch.float16 else 2e-5
    check("spelt", reference, x, weight, atol=error, rtol=error)
    check("product", torch.mul, x.contiguous(), x.t().contiguous().t(), atol=error, rtol=error)


@pytest.mark.parametrize(
    ("shape", "other"),
    [
        ((3, 70, 33), (3, 1, 33)),
        ((3, 70, 33), (70, 1)),
        ((3, 70, 33), ()),
        ((2, 3, 9001), (2, 3, 1)),
        ((2, 3, 9001), (2, 1, 9001)),
        ((2, 3, 4, 5), (2, 1, 4, 1)),
        ((2, 3, 4, 5, 6), (2, 1, 4, 1, 6)),
        ((2, 0, 5), (2, 1, 5)),
    ],
    ids=str,
)
def test_a_kernel_sums_the_gradient_of_any_broadcast(shape, other):
    check("product", torch.mul, torch.randn(shape), torch.randn(other), atol=1e-4)


def test_broadcasts_that_part_the_leading_dimensions_need_no_copy():
    def reference(x, y, first, second):
        (a, b), (c, d) = x.chunk(2, -1), y.chunk(2, -1)
        return torch.where(first & second, a * d, b + c)

    masks = torch.rand(2, 1, 3, 1, 9) > 0.3
    check("halves", reference, torch.randn(2, 5, 3, 18).transpose(1, 2), torch.randn(2, 1, 5, 18), *masks)


@pytest.mark.parametrize(("rows", "count", "cores"), [(3, 2500, 48), (70001, 1100, 3), (900, 900, 7), (5, 0, 2)])
def test_keys_reach_the_cores_that_own_their_rows(rows, count, cores):
    MODEL.cores, MODEL.ub_size = cores, 40 << 10  # so that chains go on in the workspace
    ids = torch.randint(-rows, rows, (count,))
    check("lookup", lambda table, ids: table[ids], torch.randn(rows, 3), ids, atol=1e-4)


def test_rows_are_added_whatever_the_strides_and_rounded_once():
    table, rows = torch.randn(4, 7, 5).bfloat16().permute(2, 0, 1), torch.randn(40, 4, 14).bfloat16()[..., ::2]
    ours = on_chip(table, ids := torch.randint(0, 4, (40,)), rows)
    with KernelsOnly():
        kernel("add_rows").forward(*ours)
    assert torch.equal(ours[0].cpu(), table.double().index_add(0, ids, rows.double()).bfloat16())


@pytest.mark.parametrize("half", [4, 2100])
def test_a_tables_gradient_shares_the_pass_over_the_heads(half):
    def reference(x, table, at):
        (cos, sin), (a, b) = table[at].unsqueeze(1).chunk(2, -1), x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    values = torch.randn(6, 3, 2 * half), torch.randn(7, 2 * half), torch.tensor([5, 0, -2, 3, 5, 1])
    check("rope_cached", reference, *values)
    x, table, at = on_chip(*values)
    with MODEL.costing() as costs:
        both, alone = (kernel("rope_cached").backward((True, flag, False), x, x, table, at) for flag in (True, False))
    assert torch.equal(both[0].cpu(), alone[0].cpu()) and costs[1].bytes < costs[0].bytes - x.nbytes


@pytest.mark.parametrize("shape", [(70, 16), (2, 20011)], ids=str)
def test_a_rankings_gradient_stays_in_ub(shape):
    x, grad = torch.randn(shape, dtype=torch.float64, requires_grad=True), torch.randn(shape[0], 3)
    weights = x.softmax(-1).topk(3).values
    [exact] = torch.autograd.grad(weights / weights.sum(-1, keepdim=True), x, grad)
    [actual] = kernel("moe_gate").backward((True,), grad.to("npu"), None, x.detach().float().to("npu"), 3)
    torch.testing.assert_close(actual.cpu().double(), exact, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("shape", [(3000, 5), (3, 20011)], ids=str)
def test_a_backward_takes_the_saved_count_or_counts_again(shape):
    logits, target = torch.randn(shape, requires_grad=True), torch.randint(0, 5, shape[:1])
    target[1::3] = -100
    (loss := F.cross_entropy(logits, target)).backward()
    ours, one, saved = on_chip(logits.detach(), target, -100), torch.ones((), device="npu"), {}
    for last in ([], [saved]):
        torch.testing.assert_close(kernel("cross_entropy").forward(*ours, *last).cpu(), loss.detach())
        torch.testing.assert_close(
            kernel("cross_entropy").backward((True, False), one, *ours, *last)[0].cpu(), logits.grad
        )
    assert [item.item() for item in saved.values()] == [(target >= 0).sum()]


@pytest.mark.parametrize("folder", ["numbers/ascendc", "numbers/ascendc_grad", "cross_entropy/ascendc_grad"])
def test_the_generated_unit_tests_pass(folder, request):
    outcomes = dict(torch.npu.ascendc_model.unit_tests(request.config.invocation_params.dir / "generated/ops" / folder))
    assert len(outcomes) >= 4 and not any(outcomes.values()), outcomes


def test_none_of_the_best_of_a_long_row():
    weights, experts = kernel("moe_gate").forward(torch.randn(2, 20000).to("npu"), 0)
    assert weights.shape == experts.shape == (2, 0)


def test_variants_that_share_their_shapes():
    x = torch.randn(3, 9)
    expected = {(True, True): x * 2, (True, False): x.sum(-1), (False, True): x.amax(-1), (False, False): x + 1}
    for flags, wanted in expected.items():
        torch.testing.assert_close(kernel("flags").forward(*on_chip(x), *flags).cpu(), wanted)
