"""One call of a formula. The operator's generated `infer` fills it in, from the arguments' shapes and dtypes alone."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from ..recipes.strides import Shape, broadcast, broadcast_strides, dense_strides, memory_order
from ..sizes import assume, known
from ..target import Unfused, Unsupported
from .dtypes import promote

_KINDS = {
    "float": lambda dtype: dtype.is_floating_point,
    "int": lambda dtype: not dtype.is_floating_point and dtype != torch.bool,
    "int or bool": lambda dtype: not dtype.is_floating_point,
    "int32 or int64": lambda dtype: dtype in (torch.int32, torch.int64),
}


class Operand(NamedTuple):
    """All that a plan depends on, so that plans can be cached by it."""

    shape: Shape
    strides: Shape
    dtype: torch.dtype
    device: torch.device

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)


def describe(tensors: Iterable[torch.Tensor | None]) -> tuple[Any, ...]:
    """The fields of each tensor's `Operand`. Plain tuples are quicker to make, and this runs on every call."""
    return tuple([None if item is None else (item.shape, item.stride(), item.dtype, item.device) for item in tensors])


@dataclass(eq=False)
class Group:
    """Leading dimensions that broadcast together. A launch folds them into as many as there are `names`."""

    names: Sequence[str]
    shape: Shape
    order: Shape  # outermost first


@dataclass(eq=False)
class Shaped:
    """A tensor of the call: what it is, and the sizes that kernels stretch it to."""

    name: str
    operand: Operand
    group: Group | None = None
    sizes: Shape = ()  # after the group's
    declaration: str = ""

    @property
    def dtype(self) -> torch.dtype:
        return self.operand.dtype

    @property
    def ndim(self) -> int:
        return len(self.operand.shape)

    @property
    def leading(self) -> Shape:
        return tuple(self.operand.shape[: max(self.ndim - len(self.sizes), 0)])

    @property
    def full_shape(self) -> Shape:
        return (*(self.group.shape if self.group else ()), *self.sizes)

    @property
    def full_order(self) -> Shape:
        order = self.group.order if self.group else ()
        return (*order, *range(len(order), len(self.full_shape)))

    @property
    def dense_strides(self) -> Shape:
        """With no gaps, in the order of its group."""
        lacking = len(self.full_shape) - self.ndim
        return dense_strides(self.operand.shape, [axis - lacking for axis in self.full_order if axis >= lacking])

    @property
    def is_stretched(self) -> bool:
        return (1,) * (len(self.full_shape) - self.ndim) + tuple(self.operand.shape) != self.full_shape

    def size(self, place: int) -> int:
        """Counted from the end. A dimension that it lacks is 1."""
        return self.operand.shape[place] if self.ndim >= -place else 1

    def expect(self, kind: str | torch.dtype | None, declaration: str, rank: int = 0, is_exact: bool = False) -> None:
        self.declaration = declaration
        fits = kind is None or (_KINDS[kind](self.dtype) if isinstance(kind, str) else self.dtype == kind)
        if not fits or self.ndim < rank or (is_exact and self.ndim > rank):
            found = f"{str(self.dtype).removeprefix('torch.')}{list(self.operand.shape)}"
            raise Unsupported(f"`{self.name}` must be {declaration}, and is {found}")

    def cover(self, *sizes: int, stretching: int = 0) -> None:
        """Its last dimensions have these sizes. The first few may be 1 instead."""
        self.sizes = sizes
        for place, size in enumerate(sizes, -len(sizes)):
            own, stretches = self.size(place), place + len(sizes) < stretching
            if not (stretches and known(own == 1)) and not assume(own == size):
                message = f"dimension {place} of `{self.name}` is {own}, and the other arguments make it {size}"
                declared = "" if stretches else f" in {self.declaration}"
                raise (Unfused if stretches and known(size == 1) else Unsupported)(message + declared)


def common(*sizes: int) -> int:
    return _shared_shape((size,) for size in sizes)[0]


def _shared_shape(shapes: Iterable[Shape]) -> Shape:
    try:
        return broadcast(shapes)
    except Unsupported as error:
        raise Unfused(str(error)) from None  # these may never meet directly; the reference will tell


def split(size: int, pieces: int, name: str) -> int:
    if not assume(size % pieces == 0):
        raise Unsupported(f"a dimension of {size} in `{name}` does not split into {pieces} equal pieces")
    return size // pieces


def count(*tensors: Shaped) -> int:
    """The elements that their leading dimensions broadcast to."""
    return math.prod(broadcast(tensor.leading for tensor in tensors))


def copies(whole: int, own: int) -> int:
    return whole // own if not known(own == 0) else 1


class Call:
    def __init__(self, arguments: Sequence[Shaped | None], written: Sequence[int]) -> None:
        self.arguments = arguments
        self.written = written  # among them
        self.results: list[Shaped] = []
        self.groups: list[Group] = []
        self.size = SimpleNamespace()
        self.plans: dict[Any, Any] = {}  # for kernels to keep what they have worked out
        devices = [item.operand.device for item in arguments if item]
        self.device = next((device for device in devices if device.type != "cpu"), devices[0])
        self._unless_empty: list[str] = []

    def lead(self, names: Sequence[str], *tensors: Shaped, in_any_order: bool = False) -> None:
        """With `in_any_order`, results lie in memory as their operands do, as for torch's pointwise operators."""
        shape = _shared_shape(tensor.leading for tensor in tensors)
        order = tuple(range(len(shape)))
        if in_any_order:
            order = memory_order(shape, [broadcast_strides(*item.operand[:2], len(shape)) for item in tensors])
        self.groups.append(group := Group(names, shape, order))
        for tensor in tensors:
            tensor.group = group
        vars(self.size).update(dict.fromkeys(names, 1) | {names[-1]: math.prod(shape)})

    def require(self, condition: bool, message: str) -> None:
        if not assume(condition):
            raise Unsupported(message + self._sizes())

    def assume(self, condition: bool, message: str) -> None:
        if not assume(condition):
            raise Unfused(f"a kernel for {message}{self._sizes()}")

    def meet(self, *tensors: Shaped) -> None:
        """A kernel computes in the wider of two integers. Torch may not, and then values wrap in other places."""
        whole = [item for item in tensors if _KINDS["int"](item.dtype)]
        for first, second in combinations(whole, 2):
            promoted = promote(first.dtype, second.dtype, first.ndim, second.ndim)
            is_wider = promoted.itemsize == max(first.dtype.itemsize, second.dtype.itemsize)
            if not is_wider or {first.dtype, second.dtype} == {torch.int8, torch.uint8}:
                pair = f"`{first.name}` and `{second.name}`"
                raise Unfused(f"a kernel needs these integer dtypes of {pair} to be declared under `tensors`")

    def unless_empty(self, condition: bool, message: str) -> None:
        self._unless_empty += [] if assume(condition) else [message]

    def _sizes(self) -> str:
        folded = {name for group in self.groups for name in group.names}
        found = ", ".join(f"{name} = {size}" for name, size in vars(self.size).items() if name not in folded)
        return found and f", and the arguments give {found}"

    def give(
        self,
        dtype: torch.dtype,
        *sizes: int,
        leading: Sequence[Shaped] = (),
        own: Shape | None = None,
        optional: int = 0,
    ) -> None:
        """A result. Torch would give it the sizes `own`, less the first `optional` if its tensors lack dimensions."""
        shape = (*broadcast(tensor.leading for tensor in leading), *(sizes if own is None else own))
        shape = shape[max(min([optional, *(len(tensor.sizes) - tensor.ndim for tensor in leading)]), 0) :]
        result = Shaped("result", Operand(shape, (), dtype, self.device), leading[0].group if leading else None, sizes)
        result.operand = result.operand._replace(strides=result.dense_strides)
        if not known(math.prod(shape) == 0):
            self.assume(
                not known(math.prod(result.full_shape) == 0), "a result needs the other tensors to have elements"
            )
            for message in self._unless_empty:
                self.assume(False, message)
        self.results.append(result)
