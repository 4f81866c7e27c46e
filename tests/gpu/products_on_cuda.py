"""The table of products as operators on a GPU, in a workspace that `test_gpu_workspaces.py` makes."""

import importlib
from dataclasses import replace

import pytest
import torch
from oracle import execute
from product_forms import SIZES, TABLE, arguments_of
from torch.utils.checkpoint import checkpoint

# Large enough for descriptors and whole tiles, and with a tail along every side.
LARGE = {"rows": 2100, "depth": 1048, "columns": 2200, "half": 1104, "tokens": 1500, "queries": 1300, "keys": 1500}
LARGE |= {"width": 128, "value_width": 80}
_ON_THE_CPU = ("int32 sums", "wide integers")  # CUDA has no product of such integers


def operator(name):
    own = f"form_{list(TABLE).index(name)}"
    return getattr(importlib.import_module(f"ops.{own}"), own)


def on(device, form, dtype):
    return {key: item.to(device) if torch.is_tensor(item) else item for key, item in arguments_of(form, dtype).items()}


def outcome(function, arguments, dtype):
    """The results, any written arguments, and the gradients."""
    leaves = {key: item.requires_grad_() for key, item in arguments.items() if getattr(item, "dtype", None) == dtype}
    given = arguments | {key: item.clone() for key, item in leaves.items()}
    results = function(**given)
    outputs = (
        [given["x"], given["y"]] if results is None else list(results) if isinstance(results, tuple) else [results]
    )
    waves = [(item, torch.arange(item.numel(), device=item.device).view(item.shape) % 7 - 3) for item in outputs]
    loss = sum((item * wave).sum() for item, wave in waves if item.requires_grad)
    return [*outputs, *(torch.autograd.grad(loss, list(leaves.values())) if leaves else ())]


def check(name, form, dtype, tolerance):
    arguments, sizes = on("cuda", form, dtype), SIZES | form.sizes
    wide = on("cpu" if name in _ON_THE_CPU else "cuda", form, dtype)
    wide |= {key: item.float() for key, item in wide.items() if getattr(item, "dtype", None) == dtype}
    with torch.device(next(iter(wide.values())).device):
        expected = outcome(lambda **given: execute(form.text, given, sizes), wide, torch.float32)
    found = outcome(operator(name), arguments, dtype)
    for actual, again, wanted in zip(found, outcome(operator(name), arguments, dtype), expected, strict=True):
        assert torch.equal(actual, again)
        difference = actual.to(wanted.device).double() - wanted.double()
        assert difference.norm() <= tolerance * wanted.double().norm()


@pytest.mark.parametrize("name", TABLE)
def test_small_and_odd_in_float32(name):
    check(name, TABLE[name], torch.float32, 1e-4)


# A gate's choice or a kink can fall either way in sums this long.
@pytest.mark.parametrize(
    "name", [name for name in TABLE if name not in ("a router", "wide integers", "one size throughout")]
)
def test_large_in_bfloat16(name):
    sizes = LARGE | ({"queries": 1} if name == "decoding" else {"keys": 2} if name == "rows that see nothing" else {})
    sizes |= {"rows": 70, "columns": 90} if name in _ON_THE_CPU else {}
    check(name, replace(TABLE[name], sizes=sizes), torch.bfloat16, 2e-2)


# Programs share the first's sums. The second's tiles would just spill into another wave, so the vendor makes those.
@pytest.mark.parametrize("sizes", [(5, 12000, 300), (1700, 6000, 2600)])
@pytest.mark.parametrize("name", ["bias and gelu", "gated", "int8"])
def test_long_sums_in_two_passes(name, sizes):
    sizes = dict(zip(("rows", "depth", "columns"), sizes, strict=True)) | {"batch": 1}
    check(name, replace(TABLE[name], sizes=sizes), torch.bfloat16, 2e-2)


@pytest.mark.parametrize("name", ["bias and gelu", "a capped window", "a loss"])
def test_a_graph_replays_what_a_call_gives(name):
    arguments = on("cuda", replace(TABLE[name], sizes=LARGE), torch.bfloat16)
    operator(name)(**arguments)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = operator(name)(**arguments)
    next(iter(arguments.values())).mul_(0.5)
    graph.replay()
    assert torch.equal(replayed, operator(name)(**arguments))


@pytest.mark.parametrize("turned", ["w", "u"])
@pytest.mark.parametrize(
    "sizes", [{"depth": 33, "columns": 5}, {"depth": 100, "columns": 20}, {"depth": 21, "columns": 70}]
)
def test_a_pair_of_unaligned_weights_that_lie_in_two_ways(sizes, turned):
    arguments = on("cuda", replace(TABLE["gated"], sizes=sizes | {"rows": 49}), torch.float16)
    expected = execute(TABLE["gated"].text, {key: item.float() for key, item in arguments.items()}, SIZES)
    arguments[turned] = arguments[turned].T.contiguous().T
    assert (operator("gated")(**arguments) - expected).norm() < 2e-3 * expected.norm()


def test_a_certain_target_has_no_loss():
    arguments = on("cuda", replace(TABLE["a loss"], sizes={"rows": 2, "depth": 33001, "columns": 19}), torch.float16)
    x, w, target = list(arguments.values())[:3]
    w[3], target[:] = x[0] + x[1], 3
    assert operator("a loss")(**arguments) == 0


def test_float32_is_exact_unless_tf32_is_allowed():
    arguments = on("cuda", replace(TABLE["gated"], sizes={"depth": 512}), torch.float32)
    exact = execute(TABLE["gated"].text, {key: item.double() for key, item in arguments.items()}, SIZES)
    errors = []
    for setting in ("high", "highest"):
        torch.set_float32_matmul_precision(setting)
        errors.append(float((operator("gated")(**arguments) - exact).norm() / exact.norm()))
    assert errors[1] < 1e-5 < errors[0] < 1e-2


def test_a_checkpoint_drops_the_products_that_a_forward_keeps():
    arguments = on("cuda", replace(TABLE["gated"], sizes=LARGE), torch.bfloat16)
    before = torch.cuda.memory_allocated()
    result = checkpoint(operator("gated"), *(item.requires_grad_() for item in arguments.values()), use_reentrant=False)
    assert torch.cuda.memory_allocated() - before < 1.5 * result.nbytes
    result.sum().backward()
    assert all(item.grad.isfinite().all() for item in arguments.values())
