"""A formula's calls: which of them its kernels take, and what their results look like."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count
from typing import Any

import torch

from ..dispatch import Arguments
from ..gradients import as_tuple
from ..programs.call import Call, Operand, Shaped, describe
from ..sizes import known
from ..target import Target, Unfused, Unsupported
from .base import Recipe, Split
from .strides import Shape, dense_strides, reach

_HALVES = (torch.float16, torch.bfloat16)
_HOST = torch.device("cpu")

Places = Sequence[int | None]


class Formula(Recipe):
    def __init__(
        self,
        infer: Callable[..., None],
        tensors: Mapping[str, int],
        deciding: Sequence[int] = (),
        written: Sequence[int] = (),
        reach: Mapping[str, Sequence[int]] | None = None,
        independent: Sequence[tuple[Places, Places, bool]] = (),
        fixed_dtypes: Sequence[torch.dtype] = (),
    ) -> None:
        """Arguments are given by their positions in the schema.

        - `deciding` are the numbers and flags that a shape or a branch depends on.
        - `reach` has the outputs that each tensor's gradient comes from, unless that is all of them.
        - `independent` has the axes along which a call may be cut: the dimension of each tensor and of each result,
          from the end, and whether the same holds for all those before it.
        - `fixed_dtypes` are those that the formula names, and so takes whatever the spec's `dtypes` are.
        """
        self.infer = infer
        self.names, self.positions = list(tensors), list(tensors.values())
        self.deciding = deciding
        self.written = [self.positions.index(position) for position in written]
        self.reach = reach or {}
        self.independent = independent
        self.fixed_dtypes = fixed_dtypes
        self._checked_call = lru_cache(maxsize=1024)(self._check)
        self._known_call = lru_cache(maxsize=1024)(self._infer)

    def call(self, target: Target, tensors: Sequence[Any], deciding: Arguments = ()) -> Call:
        call = self._checked_call(target, describe(tensors), deciding, torch.get_default_dtype())
        if self.written:
            self._require_apart(call, tensors)
        return call

    def wanted(self, needs: Sequence[bool], incoming: Sequence[Any]) -> tuple[bool, ...]:
        """The gradients that are needed, and that some incoming one reaches."""
        if not self.reach:
            return tuple(needs)
        reached = (self.reach.get(name, range(len(incoming))) for name in self.names)
        return tuple(
            need and any(incoming[at] is not None for at in outputs)
            for need, outputs in zip(needs, reached, strict=True)
        )

    def _infer(self, described: tuple[Any, ...], deciding: Arguments, default: object = None) -> Call:
        """The default dtype is only part of the cache's key."""
        tensors = [
            fields and Shaped(name, Operand(*fields)) for name, fields in zip(self.names, described, strict=True)
        ]
        call = Call(tensors, self.written)
        self.infer(call, call.size, *tensors, *deciding)
        return call

    def _check(self, target: Target, described: tuple[Any, ...], deciding: Arguments, default: object) -> Call:
        call = self._infer(described, deciding)
        for item in (*filter(None, call.arguments), *call.results):
            shape, _, dtype, device = item.operand
            if device != call.device and (shape or device.type != "cpu"):
                raise Unsupported(f"the tensors are on two devices, {call.device} and {device}")
            is_free = dtype in self.fixed_dtypes or (not shape and item not in call.results)
            if dtype.is_complex or (dtype.is_floating_point and not is_free):
                target.require_dtype(dtype)
        for item in filter(None, (call.arguments[index] for index in self.written)):
            if item.operand.device != call.device or _overlaps_itself(item.operand):
                raise Unfused(f"`{item.name}` is written, and is on the host or has elements that share memory")
        return call

    def _require_apart(self, call: Call, tensors: Sequence[Any]) -> None:
        """As torch does, this looks only for the overlap that is easy to see. Slices of one buffer may interleave."""
        if "spans" not in call.plans:
            call.plans["spans"] = [item and _dense_bytes(item.operand) for item in call.arguments]
        spans, starts = call.plans["spans"], [item is not None and item.numel() and item.data_ptr() for item in tensors]
        for index in self.written:
            for other, start in enumerate(starts):
                if other != index and start and starts[index]:
                    ahead = start - starts[index]
                    if not ahead or (spans[index] and spans[other] and -spans[other] < ahead < spans[index]):
                        raise Unfused(f"`{self.names[index]}` is written, and shares memory with `{self.names[other]}`")

    def _call_of(self, arguments: Sequence[Any], infer: Callable[..., Call]) -> Call:
        described = describe(arguments[position] for position in self.positions)
        return infer(described, tuple(arguments[position] for position in self.deciding), torch.get_default_dtype())

    def fake(self, arguments: Arguments) -> Any:
        try:
            return unpacked([result.operand.empty() for result in self._call_of(arguments, self._infer).results])
        except Unfused:
            return None

    def fuses(self, arguments: Arguments) -> bool:
        with suppress(Unfused):
            return bool(self._call_of(arguments, self._infer))
        return False

    def splits(self, arguments: Sequence[Any]) -> Sequence[Split]:
        shapes = [getattr(arguments[position], "shape", None) for position in self.positions]
        kinds = [getattr(arguments[position], "dtype", None) for position in self.positions]
        described = tuple(
            shape if shape is None else (shape, dense_strides(shape), dtype, _HOST)
            for shape, dtype in zip(shapes, kinds, strict=True)
        )
        try:
            call = self._infer(described, tuple(arguments[position] for position in self.deciding))
        except Unfused:
            return []
        results, splits = [item.operand.shape for item in call.results], []
        for of_tensors, of_results, repeats in self.independent:
            for shift in count() if repeats else [0]:
                places = [place and place - shift for place in (*of_tensors, *of_results)]
                if all(
                    place is None or len(shape or ()) < -place
                    for place, shape in zip(places, [*shapes, *results], strict=True)
                ):
                    break
                found = list(map(_dimension, places, [*shapes, *results]))
                if any(dimension is not None for dimension in found):
                    splits.append(Split(found[: len(shapes)], found[len(shapes) :]))
        return splits

    def compose(self, reference: Callable[..., Any], arguments: Arguments) -> Any:
        """In float32, as a kernel computes. In their own dtypes, the arguments only show those of the results."""
        if self.written:
            return self.conform(reference(*arguments), arguments)
        wide = [item.float() if getattr(item, "dtype", None) in _HALVES else item for item in arguments]
        with torch.no_grad():
            forms = as_tuple(self.fake(arguments) if self.fuses(arguments) else reference(*arguments))
        results = [value.to(form.dtype) for value, form in zip(as_tuple(reference(*wide)), forms, strict=True)]
        return self.conform(unpacked(results), arguments)

    def conform(self, results: Any, arguments: Arguments) -> Any:
        if results is None or not self.fuses(arguments):
            return results if results is None else super().conform(results, arguments)
        fresh = []
        for value, result in zip(as_tuple(results), self._call_of(arguments, self._infer).results, strict=True):
            order = sorted(range(result.ndim), key=lambda axis: -result.operand.strides[axis])
            back = sorted(range(result.ndim), key=order.__getitem__)
            fresh.append(value.permute(order).contiguous().permute(back).to(result.dtype, copy=True))
        return unpacked(fresh)

    def result_strides(self, arguments: Arguments) -> Mapping[Shape, Shape]:
        try:
            results = self._call_of(arguments, self._known_call).results
        except Unsupported:  # a custom kernel may take more than the formula does
            return {}
        return {result.operand.shape: result.operand.strides for result in results}

    def batch(self, arguments: Sequence[Any], batched: Sequence[bool]) -> Sequence[Any] | None:
        leading = [
            {*tensors} for tensors, results, repeats in self.independent if repeats and len(results) == 1 and results[0]
        ]
        if self.written or len(leading) != 1 or None in leading[0] or len(leading[0]) > 1:
            return None
        ranks = {position: arguments[position].dim() - batched[position] for position in self.positions}
        # An item that lacks dimensions promotes and reduces differently from a batch of such items.
        if any(batched[position] and rank < max(-min(leading[0]) - 1, 1) for position, rank in ranks.items()):  # type: ignore[type-var, operator]
            return None
        return [
            argument[(slice(None), *[None] * (max(ranks.values()) - ranks[position]))]
            if batched[position]
            else argument
            for position, argument in enumerate(arguments)
        ]


def unpacked(results: Sequence[torch.Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def _dimension(place: int | None, shape: Shape | None) -> int | None:
    return (
        None
        if place is None or shape is None or len(shape) < -place or known(shape[place] == 1)
        else len(shape) + place
    )


def _overlaps_itself(operand: Operand) -> bool:
    return any(size > 1 and not stride for size, stride in zip(operand.shape, operand.strides, strict=True))


def _dense_bytes(operand: Operand) -> int:
    """0 if it has gaps."""
    span = reach(operand.shape, operand.strides) + 1
    return span * operand.dtype.itemsize if span == torch.Size(operand.shape).numel() else 0
