"""Bfloat16 in Triton's interpreter. The stock one truncates in a cast, and does arithmetic on the bits as integers."""

from collections.abc import Callable
from typing import Any

import numpy
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, TensorHandle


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


def mend_bfloat16() -> None:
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

    def add_up(self: Any, values: Any) -> Any:
        if not _is_bfloat16(values.handle):
            return total(self, values)
        wide = total(self, self.to_tensor(_widened(values.handle).data, tl.float32))
        return self.to_tensor(_rounded(wide.handle.data).data.reshape(wide.shape), tl.bfloat16)

    total, ReduceOps.sum = ReduceOps.sum, add_up
    builder.cast_impl = cast_impl
    builder.create_fp_to_fp = create_fp_to_fp
    builder.binary_op = binary_op
    builder.create_dot = lambda self, left, right, *rest: dot(self, _widened(left), _widened(right), *rest)
    builder.get_bf16 = lambda self, value: _rounded([value])
    if negate := getattr(builder, "create_fneg", None):
        builder.create_fneg = lambda self, x: _rounded(-_widened(x).data) if _is_bfloat16(x) else negate(self, x)
