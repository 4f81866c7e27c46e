"""A call of a formula: how its tensors broadcast and promote, and the layout of its results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import torch

from ..dispatch import Arguments
from ..gradients import as_tuple
from ..sizes import assume, known, same_shape
from ..target import Target, Unfused, Unsupported
from .base import Recipe, Split
from .strides import Shape, broadcast, broadcast_strides, dense_strides, memory_order

_HALVES = (torch.float16, torch.bfloat16)
_HOST = torch.device("cpu")


class Operand(NamedTuple):
    """All that a plan depends on, so that plans can be cached by it."""

    shape: Shape
    strides: Shape
    dtype: torch.dtype
    device: torch.device
    default_dtype: torch.dtype | None = None  # torch's at the time of the call, which integers turn into

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)


def describe(tensors: Iterable[torch.Tensor]) -> tuple[Any, ...]:
    """The fields of each tensor's `Operand`. Plain tuples are quicker to make, and this runs on every call."""
    default = torch.get_default_dtype()
    return tuple([(tensor.shape, tensor.stride(), tensor.dtype, tensor.device, default) for tensor in tensors])


def _promote(
    operands: Iterable[Operand | torch.Tensor], floated: Iterable[Sequence[Operand | torch.Tensor]] = ()
) -> torch.dtype | None:
    """As in torch, integers yield to floating point, and tensors without dimensions to those with them.

    Each group in `floated` turns floating on its own, as `n` does in `x * exp(n)`.
    """
    floating = [(item.dtype, len(item.shape)) for item in operands if item.dtype.is_floating_point]
    for group in floated:
        if not any(item.dtype.is_floating_point for item in group):
            floating.append((torch.get_default_dtype(), max(len(item.shape) for item in group)))
    deciding = [dtype for dtype, rank in floating if rank] or [dtype for dtype, _ in floating]
    return reduce(torch.promote_types, deciding) if deciding else None


def result_dtype(*tensors: torch.Tensor, floated: Iterable[Sequence[torch.Tensor]] = ()) -> torch.dtype:
    return _promote(tensors, floated) or torch.get_default_dtype()


def widen(*values: Any) -> list[torch.Tensor]:
    """Tensors and scalars alike in float32, or in float64 if the result is."""
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    dtype = torch.promote_types(result_dtype(*tensors), torch.float32)
    device = _device([tensor.device for tensor in tensors])
    # `torch.full` refuses a number that the dtype cannot hold, where a kernel takes it as infinity.
    return [
        value.to(device, dtype)
        if isinstance(value, torch.Tensor)
        else torch.ones((), dtype=dtype, device=device) * value
        for value in values
    ]


def _device(devices: Sequence[torch.device]) -> torch.device:
    return next((device for device in devices if device.type != "cpu"), devices[0])


@dataclass(frozen=True)
class Call:
    """A call that one kernel can serve: every result covers all the rows of `shape`."""

    shape: Shape  # what the tensors broadcast to, with one piece's width for the last dimension
    order: Shape  # the dimensions of the results, outermost first
    device: torch.device
    operands: tuple[Operand, ...]
    pieces: tuple[int, ...]
    results: tuple[Operand, ...]

    @property
    def width(self) -> int:
        return self.shape[-1] if self.shape else 1

    def spread(self, value: torch.Tensor | float) -> torch.Tensor:
        return torch.as_tensor(value, device=self.device).expand(self.shape)

    def finish(self, *values: torch.Tensor) -> Any:
        """The float32 `values` rounded into new results."""
        pairs = zip(self.results, values, strict=True)
        with torch._C._AutoDispatchBelowADInplaceOrView():  # so their versions stay 0
            return unpacked([result.empty().copy_(value) for result, value in pairs])

    def gradients(self, needs: Sequence[bool], *values: Any) -> list[torch.Tensor | None]:
        """The float32 `values`, one for each tensor or a tuple of its pieces, summed to its shape and rounded."""
        gradients: list[torch.Tensor | None] = []
        for needed, operand, value in zip(needs, self.operands, values, strict=True):
            whole = torch.cat(list(map(self.spread, value)), -1) if isinstance(value, tuple) else self.spread(value)
            gradients.append(reduce_gradient(whole, operand, copy=True) if needed else None)
        return gradients


def unpacked(results: Sequence[torch.Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def reduce_gradient(gradient: torch.Tensor, operand: Operand, copy: bool = False) -> torch.Tensor:
    return gradient.sum_to_size(operand.shape).to(operand.device, operand.dtype, copy=copy)


@dataclass(frozen=True)
class _Result:
    per_row: bool
    floating: bool  # even when every tensor is an integer
    sources: tuple[str, ...]
    dtype_sources: tuple[str, ...]
    floated: tuple[tuple[str, ...], ...]


class Formula(Recipe):
    def __init__(
        self,
        tensors: Mapping[str, int],
        positions: Sequence[int],
        results: Sequence[Mapping[str, Any]],
        reduces: bool,
        spanning: Sequence[Sequence[str]],
    ) -> None:
        """`tensors` gives each one's number of pieces. Each set in `spanning` must cover all the columns."""
        self.pieces = dict(tensors)
        self.positions = positions
        self.results = [_Result(**result) for result in results]
        self.reduces = reduces
        self.spanning = spanning
        self.is_row_wise = reduces or any(count > 1 for count in tensors.values())
        self.plan = lru_cache(maxsize=1024)(self._plan)
        self._known_call = lru_cache(maxsize=1024)(self._call)

    def call(self, target: Target, *tensors: torch.Tensor) -> Call:
        return self.plan(target, describe(tensors))

    def fake(self, arguments: Arguments) -> Any:
        try:
            call = self._call(describe(arguments[position] for position in self.positions))
        except Unfused:
            return None
        return unpacked([result.empty() for result in call.results])

    def fuses(self, arguments: Arguments) -> bool:
        try:
            self._call(describe(arguments[position] for position in self.positions))
        except Unfused:
            return False
        return True

    def splits(self, shapes: Sequence[Any]) -> Sequence[Split]:
        try:
            call = self._call(tuple((shape, dense_strides(shape), torch.float32, _HOST) for shape in shapes))
        except Unfused:
            return []

        def along(shape: Shape, axis: int) -> int | None:
            return None if len(shape) < -axis or known(shape[axis] == 1) else len(shape) + axis

        return [
            Split([along(shape, axis) for shape in shapes], [along(result.shape, axis) for result in call.results])
            for axis in range(-len(call.shape), -1 if self.is_row_wise else 0)
            if not known(call.shape[axis] == 1)
        ]

    def compose(self, reference: Callable[..., Any], arguments: Arguments) -> Any:
        """In float32, as a kernel computes. In their own dtypes, the arguments only show those of the results."""
        wide = [item.float() if getattr(item, "dtype", None) in _HALVES else item for item in arguments]
        with torch.no_grad():
            forms = as_tuple(self.fake(arguments) if self.fuses(arguments) else reference(*arguments))
        results = [value.to(form.dtype) for value, form in zip(as_tuple(reference(*wide)), forms, strict=True)]
        return self.conform(unpacked(results), arguments)

    def conform(self, results: Any, arguments: Arguments) -> Any:
        try:
            call = self._call(describe(arguments[position] for position in self.positions))
        except Unfused:
            return super().conform(results, arguments)
        values = as_tuple(results)
        laid_out = [value.permute(call.order).contiguous() for value in values]
        back = sorted(range(len(call.order)), key=call.order.__getitem__)
        fresh = [
            value.permute(back).to(result.dtype, copy=True)
            for value, result in zip(laid_out, call.results, strict=True)
        ]
        return unpacked(fresh)

    def result_strides(self, arguments: Arguments) -> Mapping[Shape, Shape]:
        try:
            call = self._known_call(describe(arguments[position] for position in self.positions))
        except Unsupported:  # a custom kernel may take more than the formula does
            return {}
        return {result.shape: result.strides for result in call.results}

    def batch(self, arguments: Sequence[Any], batched: Sequence[bool]) -> Sequence[Any] | None:
        ranks = {position: arguments[position].dim() - batched[position] for position in self.positions}
        # An item without dimensions promotes and reduces differently from a batch of such items.
        if len(self.results) > 1 or any(batched[position] and not rank for position, rank in ranks.items()):
            return None
        return [
            argument[(slice(None), *[None] * (max(ranks.values()) - ranks[position]))]
            if batched[position]
            else argument
            for position, argument in enumerate(arguments)
        ]

    def _plan(self, target: Target, described: tuple[Any, ...]) -> Call:
        operands = dict(zip(self.pieces, (Operand(*fields) for fields in described), strict=True))
        device = _device([operand.device for operand in operands.values()])
        for operand in operands.values():
            if operand.device != device and (operand.shape or operand.device.type != "cpu"):
                raise Unsupported(f"the tensors are on two devices, {device} and {operand.device}")
            if operand.dtype.is_complex or (operand.shape and operand.dtype.is_floating_point):
                target.require_dtype(operand.dtype)
        for result in self.results:
            target.require_dtype(self._dtype(result, operands))
        return self._call(described)

    def _dtype(self, result: _Result, operands: Mapping[str, Operand]) -> torch.dtype:
        floated = [[operands[name] for name in names] for names in result.floated]
        dtype = _promote([operands[name] for name in result.dtype_sources], floated)
        if dtype is None and not result.floating:
            raise Unsupported("the result would be an integer, and a formula computes in floating point")
        return dtype or torch.get_default_dtype()

    def _call(self, described: tuple[Any, ...]) -> Call:
        operands = dict(zip(self.pieces, (Operand(*fields) for fields in described), strict=True))
        shapes = {name: self._piece_shape(name, operand.shape) for name, operand in operands.items()}
        try:
            shape = broadcast(shapes.values())
        except Unsupported:
            if self.reduces or len(self.results) > 1:  # these tensors may never meet; the reference will tell
                raise Unfused("the tensors have no common shape") from None
            raise
        covered = [broadcast(shapes[name] for name in result.sources) for result in self.results]
        widths = [broadcast(shapes[name][-1:] for name in names) or (1,) for names in self.spanning]
        if any(len(part) != len(shape) or not same_shape(part[:-1], shape[:-1]) for part in covered):
            raise Unfused("the results differ in shape")
        widths += [shapes[name][-1:] for name, count in self.pieces.items() if count > 1]
        if not all(same_shape(width, shape[-1:] or (1,)) for width in widths):
            raise Unfused("a reduction or a result is narrower than the other tensors")
        if shape and known(shape[-1] == 0) and any(result.per_row for result in self.results):
            raise Unfused("the rows are empty")
        strides = [broadcast_strides(operand.shape, operand.strides, len(shape)) for operand in operands.values()]
        order = tuple(range(len(shape))) if self.is_row_wise else memory_order(shape, strides)
        device = _device([operand.device for operand in operands.values()])
        results = []
        for result in self.results:
            sizes = (*shape[:-1], 1) if result.per_row and shape else shape
            results.append(Operand(sizes, dense_strides(sizes, order), self._dtype(result, operands), device))
        return Call(shape, order, device, tuple(operands.values()), tuple(self.pieces.values()), tuple(results))

    def _piece_shape(self, name: str, shape: Shape) -> Shape:
        pieces = self.pieces[name]
        if pieces == 1:
            return tuple(shape)
        if not shape or not assume(shape[-1] % pieces == 0):
            raise Unsupported(f"`{name}` of shape {tuple(shape)} does not split into {pieces} equal pieces")
        return (*shape[:-1], shape[-1] // pieces)
