"""Work that Triton's interpreter does again for every step of a kernel, done once or not at all."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy
import triton.language as tl
from triton.runtime import interpreter

from opgen.sim.lowering import lower_once


def hasten() -> set[int]:
    """The result is to be cleared before and after each launch."""
    # It works out whether each integer sum overflows, for an assertion that is switched off.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)
    _remember_types()
    _reduce_whole_slices()
    patch, patched = interpreter._patch_lang, set[int]()

    def patch_once(function: Any) -> Any:
        """It patches all of `triton.language` again for each call of a helper, such as `tl.cdiv`."""
        if id(function.__globals__) not in patched:
            patched.add(id(function.__globals__))
            return patch(function)

    interpreter._patch_lang = patch_once
    lower_once(patched)
    return patched


def _remember_types() -> None:
    def block_key(element: Any, shape: Any) -> Hashable:
        return element.name, *(getattr(size, "value", size) for size in shape)

    make_block, make_tensor = _remembered(tl.block_type.__init__), _remembered(tl.tensor.__init__)
    numpy_dtype, numpy_dtypes = interpreter._get_np_dtype, dict[str, Any]()

    def block_type(self: Any, element_ty: Any, shape: Any) -> None:
        make_block(self, block_key(element_ty, shape), element_ty, shape)

    def tensor(self: Any, handle: Any, type: Any) -> None:
        make_tensor(self, type.name, None, type)
        self.handle = handle

    def known_numpy_dtype(dtype: Any) -> Any:
        if dtype.name not in numpy_dtypes:
            numpy_dtypes[dtype.name] = numpy_dtype(dtype)
        return numpy_dtypes[dtype.name]

    tl.block_type.__init__, tl.tensor.__init__, interpreter._get_np_dtype = block_type, tensor, known_numpy_dtype


def _reduce_whole_slices() -> None:
    """It calls a kernel's own combining function once for each element. Like a chip, this folds a tile in halves."""
    by_element = interpreter.ReduceOps.generic_reduce

    def in_halves(self: Any, tiles: Any) -> Any:
        if len(tiles) > 1 or self.axis is None or self.keep_dims or len(tiles[0].shape) < 2:
            return by_element(self, tiles)
        values, dtype = tiles[0].handle.data, tiles[0].dtype
        while values.shape[self.axis] > 1:
            halves = (self.to_tensor(half, dtype) for half in numpy.split(values, 2, self.axis))
            values = self.combine_fn.fn(*halves).handle.data
        return self.to_tensor(values.squeeze(self.axis), dtype)

    interpreter.ReduceOps.generic_reduce = in_halves


def _remembered(initialise: Callable[..., None]) -> Callable[..., None]:
    """An `__init__` that runs once for each key, and from then on copies the attributes that it set."""
    known: dict[Hashable, dict[str, Any]] = {}

    def remembered(self: Any, key: Hashable, *arguments: Any) -> None:
        if key in known:
            vars(self).update(known[key])
        else:
            initialise(self, *arguments)
            known[key] = dict(vars(self))

    return remembered
