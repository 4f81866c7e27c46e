"""Triton's interpreter, made fit to stand for a chip: right narrow floats, checked bounds and the profile's limits.

This replaces private methods, so the `sim` extra bounds Triton's version. It also assumes that device memory is host
memory, and must never be installed beside a real chip.
"""

import math
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

from opgen.sim.accesses import Accesses
from opgen.sim.bfloat16 import mend_bfloat16
from opgen.sim.float8 import mend_float8
from opgen.sim.fused_sums import FusedSums
from opgen.sim.shortcuts import hasten

# The interpreter patches `triton.language` for the length of a launch, and has one program id for the whole process.
_ONE_LAUNCH = threading.RLock()
_TERMS_AT_ONCE = 16


def install(grid_limit: int | None, dtypes: Sequence[str], contracts: bool) -> None:
    interpreter.ReduceOps.sum = _sum_in_pairs  # these first, since the next one wraps them
    _mend_dot()
    mend_bfloat16()
    mend_float8()
    _mend_loop_bounds()
    sums = FusedSums()
    sums.install()
    warnings.filterwarnings("ignore", "All-NaN slice", RuntimeWarning, interpreter.__name__)
    patched = hasten()
    accesses = Accesses()
    accesses.install()
    getattr(torch, torch._C._get_privateuse1_backend_name()).triton_accesses = accesses
    run, set_grid = GridExecutor.__call__, InterpreterBuilder.set_grid_dim

    def set_checked_grid(self: Any, *grid: int) -> None:
        if accesses.count_programs(math.prod(grid)):
            _check_grid(grid, grid_limit)
        set_grid(self, *grid)

    def launch(self: Any, *arguments: Any, **options: Any) -> None:
        named = [*zip(self.arg_names, arguments, strict=False), *options.items()]
        tensors = [(name, tensor) for name, argument in named for tensor in _tensors(argument)]
        for _, tensor in tensors:
            _check_tensor(tensor, dtypes)
        # A chip makes NaN and infinity in silence.
        with _ONE_LAUNCH, numpy.errstate(all="ignore"), accesses.launching(self.fn.__name__, tensors):
            sums.contracts = contracts and options.get("enable_fp_fusion", True)
            patched.clear()
            try:
                run(self, *arguments, **options)
            finally:
                patched.clear()

    GridExecutor.__call__ = launch
    InterpreterBuilder.set_grid_dim = set_checked_grid
    # The stock interpreter copies each tensor to the host and back, which hides overruns and re-enters `copy_`.
    GridExecutor._init_args_hst = lambda self, arguments, options: (list(arguments), options)
    GridExecutor._restore_args_dev = lambda *arguments: None


def _mend_loop_bounds() -> None:
    """Triton 3.5 and 3.6 call `int` on an array of one element, which NumPy 2.4 refuses."""
    patch = interpreter._patch_lang_tensor

    def patch_tensor(tensor: Any, *scope: Any) -> None:
        patch(tensor, *scope)
        tensor.__index__ = lambda self: int(self.handle.data.squeeze())

    interpreter._patch_lang_tensor = patch_tensor


def _mend_dot() -> None:
    """A matrix unit adds a few terms at a time in their order, so a sum has the same bits in any tile or transposed.

    NumPy's order depends on the layout, and a score that is computed again would not equal its row's maximum.
    """
    dot = InterpreterBuilder.create_dot

    def create_dot(self: Any, left: Any, right: Any, total: Any, *rest: Any) -> Any:
        if left.data.dtype.kind != "f" or total.data.dtype != numpy.float32:
            return dot(self, left, right, total, *rest)
        rows, columns, sums = left.data.astype("float64"), right.data.astype("float64"), total.data.copy()
        for start in range(0, rows.shape[-1], _TERMS_AT_ONCE):
            terms = slice(start, start + _TERMS_AT_ONCE)
            sums += (rows[..., terms] @ columns[..., terms, :]).astype("float32")
        return interpreter.TensorHandle(sums, total.dtype.scalar)

    InterpreterBuilder.create_dot = create_dot


def _sum_in_pairs(self: Any, tile: Any) -> Any:
    """NumPy does that only along memory. Down a tall tile it adds one by one, and errs far more than a chip."""
    values = tile.handle.data
    along = values if self.axis is None else numpy.moveaxis(numpy.moveaxis(values, self.axis, -1).copy(), -1, self.axis)
    return self.to_tensor(numpy.sum(along, axis=self.axis, keepdims=self.keep_dims), tile.dtype)


def _tensors(argument: Any) -> list[torch.Tensor]:
    """An argument may be a tuple, or wrap a tensor as a descriptor does."""
    if isinstance(argument, tuple):
        return [tensor for item in argument for tensor in _tensors(item)]
    inner = getattr(argument, "base", argument)
    return [inner] if isinstance(inner, torch.Tensor) else []


def _check_grid(grid: Sequence[int], limit: int | None) -> None:
    if not math.prod(grid):
        raise RuntimeError(f"the grid {tuple(grid)} is empty, which kills the process on some chips")
    if limit and math.prod(grid) > limit:
        raise RuntimeError(f"the grid {tuple(grid)} has more programs than this platform's limit of {limit}")


def _check_tensor(tensor: torch.Tensor, dtypes: Sequence[str]) -> None:
    if tensor.is_cpu:
        raise ValueError("a kernel was given a CPU tensor, which the chip cannot read")
    if str(tensor.dtype).removeprefix("torch.") not in dtypes:
        raise TypeError(f"a kernel was given a {tensor.dtype} tensor, and this platform has no such dtype")
