"""Fused multiply-adds in Triton's interpreter. The stock one rounds each product before a sum sees it."""

from collections.abc import Callable
from typing import Any

import numpy
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle


class FusedSums:
    """While it `contracts`, a float32 sum takes its first product unrounded, as a GPU's compiler has it."""

    def __init__(self) -> None:
        self.contracts = False

    def install(self) -> None:
        builder, multiply = InterpreterBuilder, InterpreterBuilder.create_fmul

        def create_fmul(own: Any, left: Any, right: Any) -> Any:
            product = multiply(own, left, right)
            if self.contracts and product.data.dtype == numpy.float32:
                product.attr["factors"] = left, right
            return product

        builder.create_fmul = create_fmul
        builder.create_fadd = _contracting(builder.create_fadd, numpy.add)
        builder.create_fsub = _contracting(builder.create_fsub, numpy.subtract)
        builder.create_fma = lambda _, left, right, addend: _rounded(_unrounded(left, right) + addend.data, addend)


def _contracting(plain: Callable[..., Any], combine: Callable[..., Any]) -> Callable[..., Any]:
    def create(own: Any, left: Any, right: Any) -> Any:
        if factors := left.attr.get("factors"):
            return _rounded(combine(_unrounded(*factors), right.data), right)
        if factors := right.attr.get("factors"):
            return _rounded(combine(left.data, _unrounded(*factors)), left)
        return plain(own, left, right)

    return create


def _unrounded(left: Any, right: Any) -> Any:
    return left.data.astype("float64") * right.data


def _rounded(values: Any, like: Any) -> Any:
    return TensorHandle(values.astype(like.data.dtype), like.dtype.scalar)
