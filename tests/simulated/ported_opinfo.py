"""PyTorch's own reference inputs and error inputs, natively and then through the override."""

import copy
from functools import partial

import pytest
import torch
from catalogue import direct, registered
from standin import DEVICE
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

ENTRIES = {entry.name: entry for entry in op_db if not entry.variant_test_name}
SDPA = "nn.functional.scaled_dot_product_attention"
PAIRS = [
    ("clone", "clone"),
    ("contiguous", "contiguous"),
    ("embedding", "nn.functional.embedding"),
    ("dropout", "nn.functional.dropout"),
    ("empty_like", "empty_like"),
    ("empty_strided", "empty_strided"),
    ("item", "item"),
    ("_local_scalar_dense", "item"),
    ("sdpa", SDPA),
    ("sdpa_math", SDPA),  # which it reaches when the fused kernels are switched off
]


def twin(tensor):
    """Some samples are changed by the call, and `clone` would lose their strides."""
    return copy.deepcopy(tensor.detach()).requires_grad_(tensor.requires_grad)


def run(function, sample):
    """The result, then the gradients."""
    first, rest, options = tree_map_only(torch.Tensor, twin, (sample.input, sample.args, sample.kwargs))
    torch.manual_seed(0)
    result = function(first, *rest, **options)
    leaves = [item for item in tree_leaves((first, rest, options)) if getattr(item, "requires_grad", False)]
    if not getattr(result, "requires_grad", False) or not leaves or options.get("sparse"):
        return [result]
    return [result, *torch.autograd.grad(result, leaves, torch.ones_like(result), allow_unused=True)]


def assert_like_native(name, sample, ours, native):
    assert len(ours) == len(native)
    if torch.is_tensor(native[0]):
        forms = [(item.shape, item.stride(), item.dtype, item.device) for item in (ours[0], native[0])]
        assert forms[0] == forms[1], sample
    if name == "dropout" and 0 < (p := sample.kwargs.get("p", 0.5)) < 1 and sample.kwargs.get("training", True):
        scaled = (ours[0] != 0) / (1 - p)  # the bits differ, so the mask is read off the result
        native = [(sample.input * scaled).to(ours[0].dtype), scaled.to(ours[0].dtype)][: len(ours)]
    if not name.startswith("empty"):
        exact = {} if name in ("dropout", "embedding", "sdpa", "sdpa_math") else {"rtol": 0, "atol": 0}
        loose = {"rtol": 2e-2, "atol": 2e-2} if name == "sdpa" and ours[0].dtype != torch.float32 else {}
        torch.testing.assert_close(ours, native, equal_nan=True, **exact, **loose, msg=lambda text: f"{sample}\n{text}")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("name", "entry"), PAIRS)
def test_reference_inputs(name, entry, dtype):
    info = ENTRIES[entry]
    # Some samples are given only where no gradient is asked for.
    flags = {False, info.supports_autograd}
    samples = [sample for flag in flags for sample in info.reference_inputs(DEVICE, dtype, requires_grad=flag)]
    function = info.op
    if name == "sdpa_math":
        function = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)(function)
    if name == "empty_strided":
        function = partial(function, device=DEVICE)
    native = [run(function, sample) for sample in samples]
    with registered(name) as counters:
        ours = [run(function, sample) for sample in samples]
    for sample, actual, expected in zip(samples, ours, native, strict=True):
        assert_like_native(name, sample, actual, expected)
    assert counters[name].get("n", 0) >= 4, counters


def test_reference_inputs_of_empty_which_is_called_directly():
    for sample in ENTRIES["empty"].reference_inputs(DEVICE, torch.float32):
        options = {"device": torch.device(DEVICE), "dtype": torch.float32}
        ours, native = (function(sample.input, **options) for function in (direct("empty"), torch.empty))
        assert_like_native("empty", sample, [ours], [native])


@pytest.mark.parametrize(("name", "entry"), [pair for pair in PAIRS if ENTRIES[pair[1]].error_inputs_func])
def test_error_inputs(name, entry):
    errors = list(ENTRIES[entry].error_inputs(DEVICE))
    with registered(name) as counters:
        for error in errors:
            with pytest.raises(error.error_type, match=error.error_regex):
                run(ENTRIES[entry].op, error.sample_input)
    # `item` refuses before it gets as far as `_local_scalar_dense`.
    assert errors and (counters[name].get("fallback") or name == "_local_scalar_dense")
