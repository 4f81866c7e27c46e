"""What the native operator makes of a call, found by running its CPU kernel on tiny tensors that are alike.

They have the call's dtypes, ranks and memory order, and their sizes are equal, or less, where the call's are. So torch
itself says which calls are errors, and which dtype and layout a result has. Meta kernels are laxer than real ones, and
far slower; and calls of many sizes share one rehearsal.
"""

import warnings
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any, NamedTuple

import torch

from .dispatch import HALVES, HOST, Arguments
from .gradients import as_tuple
from .overloads import Overload
from .recipes.strides import Shape, dense_strides
from .target import Unsupported

MOST_REMEMBERED = 1024

# Where an operator may start to refuse a number: at the limits of each dtype, of a sign, or of float32's integers.
_LIMITS = (128, 256, 2**15, 65505, 2**24, 2**31, 2**63, 3.39e38, inf)
_EDGES = (*(-limit for limit in reversed(_LIMITS)), 0, 5e-324, 1, 1 + 2**-52, *_LIMITS)


class Form(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: torch.dtype


class _Miniature(NamedTuple):
    """A tensor. Its own type tells it from a list of sizes."""

    shape: Shape
    strides: Shape
    dtype: torch.dtype


_Outcome = list[Form | None] | str  # or why there are no results
_OUTCOMES: dict[Any, _Outcome] = {}


def kind_of(number: Any) -> Any:
    """What two numbers share if no operator refuses just one of them."""
    return (kind, bisect(_EDGES, number)) if (kind := type(number)) is float or kind is int else number


def remember(table: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(table) >= MOST_REMEMBERED:
        table.clear()
    table[key] = value
    return value


def rehearse(
    overload: Overload, arguments: Arguments, fill: int = 1, kept: int | None = None, on_accelerator: bool = False
) -> list[Form | None]:
    """The form of each result. Raises Unsupported if the native operator has an error or a warning for the call.

    Every element is `fill`. Along the dimension `kept`, where the operator does arithmetic on sizes, they stay.
    """
    is_size = overload.is_size
    found = sorted({size for pair in zip(arguments, is_size, strict=True) for size in _sizes_in(*pair) if size > 1})
    smaller = {size: place for place, size in enumerate(found, 2)}
    small = tuple(_shrunk(*pair, smaller, kept) for pair in zip(arguments, is_size, strict=True))
    kinds = (
        kind_of(item) if str(parameter.type) in ("Tensor", "number", "Optional[number]", "float") else item
        for item, parameter in zip(small, overload.parameters, strict=True)
    )
    key = overload.name, tuple(kinds), torch.get_default_dtype(), on_accelerator
    if (outcome := _OUTCOMES.get(key)) is None:
        outcome = _run(overload, small, fill, HOST)
        if on_accelerator:
            outcome = _with_wide_statistics(overload, small, outcome)
        remember(_OUTCOMES, key, outcome)
    if isinstance(outcome, str):
        raise Unsupported(outcome)
    larger = {place: size for size, place in smaller.items()}
    return [form and _grown(form, larger, kept) for form in outcome]


def _sizes_in(item: Any, is_size: bool) -> Iterator[int]:
    if isinstance(item, torch.Tensor):
        yield from item.shape
    elif isinstance(item, list | tuple):
        yield from (size for inner in item for size in _sizes_in(inner, is_size))
    elif is_size and item is not None:
        yield item


def _resized(shape: Sequence[int], sizes: Mapping[int, int], kept: int | None) -> Shape:
    return tuple(
        size if kept in (axis, axis - len(shape)) else sizes.get(size, size) for axis, size in enumerate(shape)
    )


def _shrunk(item: Any, is_size: bool, sizes: Mapping[int, int], kept: int | None) -> Any:
    if isinstance(item, torch.Tensor):
        shape = _resized(item.shape, sizes, kept)
        return _Miniature(shape, _strides_like(item.shape, item.stride(), shape), item.dtype)
    if isinstance(item, list | tuple):
        return _resized(item, sizes, kept) if is_size else tuple(_shrunk(inner, False, sizes, kept) for inner in item)
    if is_size and kept is None:
        return sizes.get(item, item)
    return HOST if isinstance(item, torch.device) else item


def _strides_like(shape: Shape, strides: Shape, smaller: Shape) -> Shape:
    """In the same order, and with gaps and repetitions in the same places."""
    found, step, dense = [0] * len(shape), 1, 1
    for stride in sorted(set(strides) - {0}):
        axes = [axis for axis in range(len(shape)) if strides[axis] == stride]
        longest = max(axes, key=shape.__getitem__)
        step += shape[longest] > 1 and stride != dense
        for axis in axes:
            found[axis] = step
        if shape[longest] > 1:
            step, dense = step * smaller[longest], stride * shape[longest]
    return tuple(found)


def _grown(form: Form, sizes: Mapping[int, int], kept: int | None) -> Form:
    order = sorted(range(len(form.shape)), key=lambda axis: (-form.strides[axis], form.shape[axis] == 1))
    shape = _resized(form.shape, sizes, kept)
    is_contiguous = form.strides == dense_strides(form.shape)
    return Form(shape, dense_strides(shape, None if is_contiguous else order), form.dtype)


def _made(item: Any, fill: int, device: torch.device) -> Any:
    if isinstance(item, _Miniature):
        span = 1 + sum(size * stride for size, stride in zip(item.shape, item.strides, strict=True))
        return torch.full((span,), fill, dtype=item.dtype, device=device).as_strided(item.shape, item.strides)
    return [_made(inner, fill, device) for inner in item] if isinstance(item, tuple) else item


def heard(function: Callable[[], Any]) -> Any:
    """Its result, with the warnings of C++ as Python's. `torch.ops` leaves those to the method around it."""
    results = []
    torch.empty((), device=HOST).apply_(lambda _: results.append(function()) or 0)  # type: ignore[func-returns-value]
    return results[0]


def _run(overload: Overload, small: Arguments, fill: int, device: torch.device) -> _Outcome:
    with warnings.catch_warnings(record=True) as caught, torch.autocast("cpu", enabled=False):
        warnings.simplefilter("always")
        try:
            arguments = tuple(_made(item, fill, device) for item in small)
            given = arguments if overload.wraps_numbers else overload.with_tensors(arguments)
            results = as_tuple(heard(partial(overload.call, *given)))
        except (RuntimeError, IndexError, TypeError, ValueError, ArithmeticError):
            return "torch's own CPU kernel refuses such a call"
    if caught:
        return "the native operator has a warning for such a call"
    return [None if item is None else Form(tuple(item.shape), item.stride(), item.dtype) for item in results]


def _with_wide_statistics(overload: Overload, small: Arguments, outcome: _Outcome) -> _Outcome:
    """Those that follow a norm's 16-bit result are float32 everywhere but on the CPU, and its meta kernel knows."""
    if isinstance(outcome, str) or not any(form and form.dtype in HALVES for form in outcome[1:]):
        return outcome
    others = _run(overload, small, 1, torch.device("meta"))
    if isinstance(others, str):
        return outcome
    return [form and other and form._replace(dtype=other.dtype) for form, other in zip(outcome, others, strict=True)]
