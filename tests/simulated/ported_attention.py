"""Both attention operators beside the native ones."""

import pytest
import torch
from catalogue import direct, registered
from standin import DEVICE, PLATFORM, assert_close, draw

sdpa = torch.nn.functional.scaled_dot_product_attention
sdpa_math = torch.ops.aten._scaled_dot_product_attention_math
OPERATORS = {"sdpa": sdpa, "sdpa_math": sdpa_math}


def inputs(query, key=None, value=None, dtype=torch.float32):
    shapes = (query, key or query, value or key or query)
    return [draw(*shape, dtype=dtype, seed=seed, requires_grad=True) for seed, shape in enumerate(shapes)]


def rows(count):
    return (torch.arange(8) < count).expand(8, 8).t().to(DEVICE)


SERVED = {
    "odd tails": lambda: (inputs((1, 2, 65, 72)), {}),
    "causal from the top left": lambda: (inputs((1, 1, 1, 8), (1, 1, 8, 8)), {"is_causal": True}),
    "causal over tiles": lambda: (inputs((1, 1, 130, 8), (1, 1, 100, 8)), {"is_causal": True}),
    "blind rows": lambda: (inputs((1, 1, 8, 8)), {"attn_mask": rows(4)}),
    "blind rows by addition": lambda: (inputs((1, 1, 8, 8)), {"attn_mask": rows(4).float().log()}),
    "learnt bias": lambda: (inputs((2, 2, 8, 8)), {"attn_mask": draw(2, 1, 8, 8, requires_grad=True)}),
    "groups": lambda: (inputs((2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 24)), {"enable_gqa": True, "scale": -0.3}),
    "one key head": lambda: (inputs((4, 5, 8), (1, 7, 8)), {}),
    "more heads than programs": lambda: (inputs((7, 8, 2, 4)), {}),
}
OTHERS = {
    "dropout": lambda: (inputs((1, 2, 8, 8)), {"dropout_p": 0.5}),
    "total dropout": lambda: (inputs((1, 2, 8, 8)), {"dropout_p": 1.0}),
    "broadcast batch": lambda: (inputs((2, 2, 8, 8), (1, 1, 8, 8)), {}),
    "five dimensions": lambda: (inputs((2, 1, 2, 4, 8)), {}),
    "no keys": lambda: (inputs((1, 2, 8, 8), (1, 2, 0, 8)), {}),
    "double": lambda: (inputs((1, 2, 8, 8), dtype=torch.float64), {}),
    "mixed dtypes": lambda: ([*inputs((1, 2, 8, 8))[:2], draw(1, 2, 8, 8, dtype=torch.float16)], {}),
    "mask and causal": lambda: (inputs((1, 1, 8, 8)), {"attn_mask": rows(8), "is_causal": True}),
    "integer mask": lambda: (inputs((1, 1, 8, 8)), {"attn_mask": rows(8).int()}),
    "mask too large": lambda: (inputs((1, 1, 8, 8)), {"attn_mask": draw(3, 1, 8, 8)}),
    "widths differ": lambda: (inputs((1, 1, 8, 8), (1, 1, 8, 4)), {}),
    "heads do not divide": lambda: (inputs((1, 3, 8, 8), (1, 2, 8, 8)), {"enable_gqa": True}),
    "groups unasked": lambda: (inputs((1, 4, 8, 8), (1, 2, 8, 8)), {}),
    "fewer value heads": lambda: (inputs((2, 4, 5, 8), (2, 2, 7, 8), (2, 1, 7, 24)), {"enable_gqa": True}),
    "one query head": lambda: (inputs((1, 1, 8, 8), (1, 2, 8, 8)), {}),
    "matrices": lambda: (inputs((5, 8)), {}),
    "vectors": lambda: (inputs((8,)), {}),
}


def observe(function, make):
    """The results and the gradients, or the error."""
    tensors, options = make()
    torch.manual_seed(0)
    try:
        results = function(*tensors, **options)
        results = results if isinstance(results, tuple) else (results,)
        leaves = [item for item in (*tensors, *options.values()) if getattr(item, "requires_grad", False)]
        loss = sum((result * draw(*result.shape, seed=7)).sum() for result in results)
        return [*results, *torch.autograd.grad(loss, leaves)]
    except (RuntimeError, IndexError) as error:
        return type(error), str(error)


def assert_same(ours, native):
    if isinstance(native, tuple):
        assert ours == native
        return
    assert ours[0].stride() == native[0].stride()  # the keys' gradient is transposed only in torch's composite
    for actual, expected in zip(ours, native, strict=True):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", {**SERVED, **OTHERS})
@pytest.mark.parametrize("name", OPERATORS)
def test_results_gradients_and_errors_are_native(name, case):
    make = {**SERVED, **OTHERS}[case]
    native = observe(OPERATORS[name], make)
    with registered(name) as counters:
        assert_same(observe(OPERATORS[name], make), native)
    assert case in OTHERS or counters[name] == {"n": 1}
    assert_same(observe(direct(name), make), native)


@pytest.mark.parametrize("position", range(3))
def test_nan_spreads_as_it_does_natively(position):
    tensors = [item.detach() for item in inputs((1, 2, 8, 8))]
    tensors[position][0, 0, 5, 3] = torch.nan
    native = sdpa(*tensors, attn_mask=rows(8).tril())
    with registered("sdpa") as counters:
        assert_close(sdpa(*tensors, attn_mask=rows(8).tril()), native, rtol=1e-4, atol=1e-5)
    assert counters["sdpa"] == {"n": 1}


@pytest.mark.skipif(PLATFORM != "ascend910b", reason="is about the Triton kernel")
def test_the_triton_kernel_leaves_dropout_to_native():
    with registered("sdpa") as counters:
        sdpa(*inputs((1, 1, 8, 8)), dropout_p=0.1)
    assert counters["sdpa"] == {"fallback": 1}


@pytest.mark.parametrize("name", OPERATORS)
def test_autocast_gives_the_native_dtypes_and_gradients(name):
    def lowered(function):
        return torch.autocast(DEVICE, torch.bfloat16)(lambda *tensors: function(*tensors))

    native = observe(lowered(OPERATORS[name]), SERVED["one key head"])
    assert name != "sdpa" or native[0].dtype == torch.bfloat16
    with registered(name) as counters:
        through_dispatcher = observe(lowered(OPERATORS[name]), SERVED["one key head"])
    assert counters[name] == {"n": 1}
    for ours in (through_dispatcher, observe(lowered(direct(name)), SERVED["one key head"])):
        if isinstance(native, tuple):  # the native backward may refuse autocast's mix of dtypes
            assert ours == native
            continue
        for actual, expected in zip(ours, native, strict=True):
            torch.testing.assert_close(actual.cpu(), expected.cpu(), rtol=2e-2, atol=2e-2)
