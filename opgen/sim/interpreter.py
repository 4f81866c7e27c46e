"""Triton's interpreter, made fit to stand for a chip: right narrow floats, checked bounds and the profile's limits.

This replaces private methods, so the `sim` extra bounds Triton's version. It also assumes that device memory is host
memory, and must never be installed beside a real chip.
"""

import math
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder, TensorHandle

from opgen.sim.accesses import Accesses
from opgen.sim.float8 import mend_float8
from opgen.sim.shortcuts import hasten

# The interpreter patches `triton.language` for the length of a launch, and has one program id for the whole process.
_ONE_LAUNCH = threading.RLock()


def install(grid_limit: int | None, dtypes: Sequence[str]) -> None:
    _mend_bfloat16()
    mend_float8()
    interpreter.ReduceOps.sum = _sum_in_pairs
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
            patched.clear()
            run(self, *arguments, **options)

    GridExecutor.__call__ = launch
    InterpreterBuilder.set_grid_dim = set_checked_grid
    # The stock interpreter copies each tensor to the host and back, which hides overruns and re-enters `copy_`.
    GridExecutor._init_args_hst = lambda self, arguments, options: (list(arguments), options)
    GridExecutor._restore_args_dev = lambda *arguments: None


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


def _is_bfloat16(handle: Any) -> bool:
    return bool(handle.dtype.scalar.name == tl.bfloat16.name)


def _widened(handle: Any) -> Any:
    if not _is_bfloat16(handle):
        return handle
    return TensorHandle((handle.data.astype(numpy.uint32) << 16).view(numpy.float32), tl.float32)


def _rounded(values: Any) -> Any:
    """To the nearest bfloat16, ties to even. In NumPy, since a call of torch could reach an override."""
    wide = numpy.array(values, dtype=numpy.float32)
    bits = wide.view(numpy.uint32)
    nearest = (bits + numpy.uint32(0x7FFF) + ((bits >> 16) & 1)) >> 16
    return TensorHandle(numpy.where(numpy.isnan(wide), 0x7FC0, nearest).astype(numpy.uint16), tl.bfloat16)


def _mend_bfloat16() -> None:
    """The stock interpreter truncates when it casts to bfloat16, and does arithmetic on its bits as integers."""
    builder = InterpreterBuilder
    cast, convert, binary, dot = builder.cast_impl, builder.create_fp_to_fp, builder.binary_op, builder.create_dot

    def cast_impl(self: Any, source: Any, dtype: Any) -> Any:
        return _rounded(_widened(source).data) if dtype.scalar == tl.bfloat16 else cast(self, _widened(source), dtype)

    def create_fp_to_fp(self: Any, source: Any, dtype: Any, rounding: Any) -> Any:
        if dtype.scalar == tl.bfloat16 and "RTZ" not in str(rounding):
            return _rounded(_widened(source).data)
        return convert(self, source, dtype, rounding)

    def binary_op(self: Any, left: Any, right: Any, operation: Callable[..., Any]) -> Any:
        result = binary(self, _widened(left), _widened(right), operation)
        # The stock result of a comparison claims its operands' dtype, and turns into it when it is broadcast.
        if result.data.dtype == numpy.bool_:
            return TensorHandle(result.data, tl.int1)
        return _rounded(result.data) if _is_bfloat16(left) else result

    builder.cast_impl = cast_impl
    builder.create_fp_to_fp = create_fp_to_fp
    builder.binary_op = binary_op
    builder.create_dot = lambda self, left, right, *rest: dot(self, _widened(left), _widened(right), *rest)
    builder.get_bf16 = lambda self, value: _rounded([value])
    if negate := getattr(builder, "create_fneg", None):
        builder.create_fneg = lambda self, x: _rounded(-_widened(x).data) if _is_bfloat16(x) else negate(self, x)
