"""A formula's calls: which of them its kernels take, and what their results look like."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress, count
from types import NoneType
from typing import Any

import torch

from ..dispatch import HALVES, HOST, Arguments
from ..gradients import as_tuple, unpacked
from ..overlap import require_apart
from ..programs.call import Call, Operand, Shaped, describe
from ..sizes import known
from ..target import Target, Unfused, Unsupported
from .base import Recipe, Split
from .strides import Shape, dense_strides

Places = Sequence[int | None]


class Formula(Recipe):
    is_only_planned = True

    def __init__(
        self,
        infer: Callable[..., None],
        tensors: Mapping[str, int],
        deciding: Sequence[int] = (),
        written: Sequence[int] = (),
        reach: Mapping[str, Sequence[int]] | None = None,
        reads: Mapping[str, Sequence[str]] | None = None,
        independent: Sequence[tuple[Places, Places, bool]] = (),
        fixed_dtypes: Sequence[torch.dtype] = (),
        lowered: Sequence[int] = (),
    ) -> None:
        """Arguments are given by their positions in the schema.

        - `deciding` are the numbers and flags that a shape or a branch depends on.
        - `reach` has the outputs that each tensor's gradient comes from, unless that is all of them.
        - `reads` has the tensors whose values each gradient reads.
        - `independent` has the axes along which a call may be cut: the dimension of each tensor and of each result,
          from the end, and whether the same holds for all those before it.
        - `fixed_dtypes` are those that the formula names, and so takes whatever the spec's `dtypes` are.
        - `lowered` are the tensors that autocast rounds to its dtype.
        """
        self.infer = infer
        self.names, self.positions = list(tensors), list(tensors.values())
        self.deciding = deciding
        self.written = [self.positions.index(position) for position in written]
        self.reach = reach or {}
        self.reads = reads
        self.independent = independent
        self.fixed_dtypes = fixed_dtypes
        self.lowered = lowered
        self._checked_call = lru_cache(maxsize=1024)(self.check)
        self._constant_outputs = lru_cache(self._unreached)
        self._wanted = lru_cache(self._reached)
        self._known_call = lru_cache(maxsize=1024)(self._infer)

    def call(self, target: Target, tensors: Sequence[Any], deciding: Arguments = ()) -> Call:
        call = self._checked_call(target, describe(tensors), deciding, torch.get_default_dtype())
        if self.written:
            require_apart(tensors, self.written)
        return call

    def wanted(self, needs: Sequence[bool], incoming: Sequence[Any]) -> tuple[bool, ...]:
        return self._wanted(tuple(needs), *map(type, incoming))

    def _reached(self, needs: tuple[bool, ...], *incoming: type) -> tuple[bool, ...]:
        reached = (self.reach.get(name, range(len(incoming))) for name in self.names)
        return tuple(
            need and (not self.reach or any(incoming[at] is not NoneType for at in outputs))
            for need, outputs in zip(needs, reached, strict=True)
        )

    def constant_outputs(self, needs: tuple[bool, ...], count: int) -> Sequence[int]:
        return self._constant_outputs(needs, count)

    def _unreached(self, needs: tuple[bool, ...], count: int) -> Sequence[int]:
        reached = {at for name in compress(self.names, needs) for at in self.reach.get(name, range(count))}
        return [at for at in range(count) if at not in reached]

    def unread_for(self, needs: tuple[bool, ...]) -> Sequence[int]:
        if self.reads is None:
            return ()
        read = {other for name in compress(self.names, needs) for other in self.reads.get(name, ())}
        return [position for name, position in zip(self.names, self.positions, strict=True) if name not in read]

    def widened(self, arguments: Arguments) -> Arguments:
        return tuple(item.float() if getattr(item, "dtype", None) in HALVES else item for item in arguments)

    def _infer(self, described: tuple[Any, ...], deciding: Arguments, default: object = None) -> Call:
        """The default dtype is only part of the cache's key."""
        tensors = [
            fields and Shaped(name, Operand(*fields)) for name, fields in zip(self.names, described, strict=True)
        ]
        call = Call(tensors, self.written)
        self.infer(call, call.size, *tensors, *deciding)
        return call

    def check(self, target: Target, described: tuple[Any, ...], deciding: Arguments, default: object = None) -> Call:
        call = self._infer(described, deciding)
        for item in (*filter(None, call.arguments), *call.results):
            shape, _, dtype, device = item.operand
            if device != call.device and (shape or device.type != "cpu"):
                raise Unsupported(f"the tensors are on two devices, {call.device} and {device}")
            is_free = dtype in self.fixed_dtypes or (not shape and item not in call.results)
            if dtype.is_complex or (dtype.is_floating_point and not is_free):
                target.require_dtype(dtype)
        for item in filter(None, (call.arguments[index] for index in self.written)):
            if item.operand.device != call.device:
                raise Unfused(f"`{item.name}` is written, and is on the host")
        return call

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
            shape if shape is None else (shape, dense_strides(shape), dtype, HOST)
            for shape, dtype in zip(shapes, kinds, strict=True)
        )
        try:
            call = self._infer(described, tuple(arguments[position] for position in self.deciding))
        except Unfused:
            return []
        every, splits = [*shapes, *(item.operand.shape for item in call.results)], []
        for of_tensors, of_results, repeats in self.independent:
            for shift in count() if repeats else [0]:
                places = [place and place - shift for place in (*of_tensors, *of_results)]
                if not any(map(_has_place, places, every)):
                    break
                found = list(map(_dimension, places, every))
                if any(dimension is not None for dimension in found):
                    splits.append(Split(found[: len(shapes)], found[len(shapes) :]))
        return splits

    def compose(self, reference: Callable[..., Any], arguments: Arguments) -> Any:
        """In float32, as a kernel computes. In their own dtypes, the arguments only show those of the results."""
        if self.written:
            return self.conform(reference(*arguments), arguments)
        wide = self.widened(arguments)
        with torch.no_grad():
            forms = as_tuple(self.fake(arguments) if self.fuses(arguments) else reference(*arguments))
        results = [value.to(form.dtype) for value, form in zip(as_tuple(reference(*wide)), forms, strict=True)]
        return self.conform(unpacked(results), arguments)

    def conform(self, results: Any, arguments: Arguments) -> Any:
        if results is None:
            return None
        if not self.fuses(arguments):
            return super().conform(results, arguments)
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
        if (place := self._last_leading()) is None:
            return None
        given = [at for at in self.positions if at < len(arguments) and arguments[at] is not None]
        ranks = {at: arguments[at].dim() - batched[at] for at in given}
        # An item that lacks dimensions promotes and reduces differently from a batch of such items.
        if any(batched[at] and rank < max(-place - 1, 1) for at, rank in ranks.items()):
            return None
        aligned = list(arguments)
        for at in filter(batched.__getitem__, given):
            aligned[at] = arguments[at][(slice(None), *[None] * (max(ranks.values()) - ranks[at]))]
        return aligned

    def _last_leading(self) -> int | None:
        """The place, from the end, up to which all tensors and the one result have only independent dimensions."""
        leading = [
            {*tensors} for tensors, results, repeats in self.independent if repeats and len(results) == 1 and results[0]
        ]
        if self.written or len(leading) != 1 or len(leading[0]) != 1:
            return None
        return leading[0].pop()


def _has_place(place: int | None, shape: Shape | None) -> bool:
    return place is not None and shape is not None and len(shape) >= -place


def _dimension(place: int | None, shape: Shape | None) -> int | None:
    """From the front. None if the tensor lacks it, or broadcasts along it."""
    if place is None or shape is None or len(shape) < -place or known(shape[place] == 1):
        return None
    return len(shape) + place
