"""Float8 in Triton's interpreter. The stock one is wrong about rounding and NaN."""

from typing import Any

import numpy
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

_NAN, _SIGN = 0x7F, 0x80


class _Format:
    """Its tables come from torch once. After that it uses NumPy, since a call of torch could reach an override."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.values = torch.arange(256, dtype=torch.uint8).view(dtype).float().numpy()
        sizes = self.values[:_SIGN][numpy.isfinite(self.values[:_SIGN])]
        self._midpoints = (sizes[:-1] + sizes[1:]) / 2

    def codes(self, values: Any) -> Any:
        """To the nearest, and at a tie to the even one. What is too large saturates, as on NVIDIA's chips."""
        below, above = (numpy.searchsorted(self._midpoints, numpy.abs(values), side) for side in ("left", "right"))
        nearest = numpy.where(below % 2, above, below)
        return (numpy.where(numpy.isnan(values), _NAN, nearest) | _SIGN * numpy.signbit(values)).astype(numpy.uint8)


def mend_float8() -> None:
    formats = {tl.float8e4nv.name: _Format(torch.float8_e4m3fn), tl.float8e5.name: _Format(torch.float8_e5m2)}
    convert = InterpreterBuilder.create_fp_to_fp

    def create_fp_to_fp(self: Any, source: Any, dtype: Any, rounding: Any) -> Any:
        if own := formats.get(source.dtype.scalar.name):
            source = TensorHandle(own.values[source.data], tl.float32)
        if (wanted := formats.get(dtype.scalar.name)) and "RTZ" not in str(rounding):
            return TensorHandle(wanted.codes(self.cast_impl(source, tl.float32).data), dtype.scalar)
        return self.cast_impl(source, dtype) if own and not wanted else convert(self, source, dtype, rounding)

    InterpreterBuilder.create_fp_to_fp = create_fp_to_fp
