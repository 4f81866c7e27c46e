"""Each library's call for one case, checked against float32."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
from kernel_cases import DROPPED, LIBRARIES, Case, Function

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "generated"))

Call = Callable[[], Any]

_COPY_BLOCK = 1024  # one load of 16 bytes for each of 256 threads, which is the fastest copy found


def as_list(results: Any) -> list[torch.Tensor]:
    return list(results) if isinstance(results, tuple | list) else [results]


def prepare(case: Case, function: Function, dtype: torch.dtype | None = None) -> Call:
    """The call to time, on its own copy of the same inputs, since some libraries write into theirs."""
    torch.manual_seed(0)
    inputs = case.inputs()
    narrow = inputs[0].dtype
    inputs = [item.to(dtype) if dtype and item.is_floating_point() else item for item in inputs]
    if not case.backward:
        return lambda: function(*inputs)
    leaves = [item.requires_grad_() for item in inputs[: case.leaves] if item.is_floating_point()]
    results = [result for result in as_list(function(*inputs)) if result.requires_grad]
    torch.manual_seed(1)
    incoming = [torch.randn_like(result, dtype=narrow).to(result.dtype) for result in results]
    return lambda: torch.autograd.grad(results, leaves, incoming, retain_graph=True)


def check(case: Case, results: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> None:
    if case.operator == "dropout":
        torch.manual_seed(0)
        mask = results[1]
        assert abs(mask.float().mean() - (1 - DROPPED)) < 1e-3, "the share of kept elements is off"
        expected = [case.inputs()[0].float() * mask / (1 - DROPPED), mask.float()]
    for result, wanted in zip(results, expected, strict=True):
        error = float((result.detach().float() - wanted).norm() / wanted.float().norm())
        assert error < 1e-2, f"the relative error is {error:.2g}"


def least_bytes(case: Case) -> int:
    """Each input read once and each result written once. A lookup reads only the rows that it names."""
    torch.manual_seed(0)
    inputs = case.inputs()
    read = sum(item.nbytes for item in inputs)
    written = sum(item.nbytes for item in as_list(LIBRARIES[case.operator]["eager"](*inputs)))
    if case.operator == "embedding":
        table, ids = inputs
        return written + ids.nbytes + (table.nbytes if case.backward else len(ids.unique()) * table[0].nbytes)
    if case.operator == "kv_cache_write":
        return 2 * (inputs[0].nbytes + inputs[1].nbytes)
    if case.operator == "rope_cached":  # whose backward does not read x
        return written + read
    return written + read * (2 if case.backward else 1)


def functions(case: Case) -> dict[str, Function]:
    # Tuning results from the warm-up, when processes share the GPU, would be unfair to Inductor.
    import_module("torch._inductor.config").autotune_local_cache = False
    import_module("torch._functorch.config").donated_buffer = False  # the backward runs many times
    torch.compiler.reset()
    listed = LIBRARIES[case.operator]
    return {**listed, "Inductor": torch.compile(listed["eager"], dynamic=False)}


def checked_calls(case: Case) -> tuple[dict[str, Call], dict[str, str]]:
    """The call of each library whose result is right, and why each other one fails."""
    expected = as_list(prepare(case, LIBRARIES[case.operator]["eager"], torch.float32)())
    calls, failed = {}, {}
    for library, function in functions(case).items():
        try:
            call = prepare(case, function)
            check(case, as_list(call()), expected)
            calls[library] = call
        except Exception as error:  # a peer may be missing, wrong, or unable to take the shape
            failed[library] = f"{type(error).__name__}: {error}"[:200]
    return calls, failed


@triton.jit
def plain_copy(source_pointer, out_pointer, BLOCK: tl.constexpr):
    offset = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_pointer + offset, tl.load(source_pointer + offset))


def copy_of(size: int) -> Call:
    """A kernel that only moves `size` bytes, half of them each way. Unlike the floor, it has to start and to end."""
    source = torch.randn(size // (2 * 4 * _COPY_BLOCK), _COPY_BLOCK, device="cuda")
    out = torch.empty_like(source)
    return lambda: plain_copy[(len(source),)](source, out, _COPY_BLOCK, num_warps=8)
