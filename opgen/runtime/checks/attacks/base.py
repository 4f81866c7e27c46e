"""One of the spec's cases as a starting point, and the sizes in it that the reference lets change."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch

from ..cases import Case, Description, name_of
from ..expected import outcome
from ..layouts import is_repeating
from ..observing import Observer
from .attack import Attack, dtype_of

if TYPE_CHECKING:
    from ..subject import Subject

_LARGEST_BASE = 1 << 16  # elements
_MOST_FORMS = 8
_MULTIPLES = (2, 3, 4)
_SMALL_SIZES = (3, 2, 5, 7, 11, 13, 19, 23)


@dataclass(frozen=True)
class Axis:
    """The dimensions that have one size in a case, and what has to change with them."""

    size: int
    multiples: tuple[int, ...] = ()  # such as the width of a tensor that is cut in two
    has_scalars: bool = False  # whether an integer argument gives this size
    step: int = 1  # what each size must be a multiple of
    power: int = 1  # of the size, by which the reference's memory grows

    @property
    def sizes(self) -> list[int]:
        return [factor * self.size for factor in (1, *self.multiples)]


Sizes = Mapping[Axis, int]


@dataclass(frozen=True)
class Run:
    results: tuple[Any, ...]
    seen: Observer


class Base:
    def __init__(self, subject: "Subject", case: Case) -> None:
        self.subject = subject
        self.case = Attack.on(case)
        self._open_units()

    def run(self, case: Case) -> Run | None:
        """The reference on a small case, or None if it refuses that."""
        with torch.random.fork_rng([]), torch.no_grad():
            state = torch.get_rng_state()
            try:
                values = case.values()
                with Observer() as seen:
                    results = outcome(self.subject.operator.reference(*values), values, self.subject.operator.written)
            except Exception:  # noqa: BLE001  # a reference refuses a call with errors of every type
                return None
            has_drawn = not torch.equal(state, torch.get_rng_state())
        return None if has_drawn and not self.subject.operator.recipe.is_random else Run(results, seen)

    @cached_property
    def own_run(self) -> Run:
        return self.run(self.case) or Run((), Observer())

    @cached_property
    def leading_shape(self) -> list[int]:
        """That of the widest tensor of values. Indices may be wider, and have no rows to speak of."""
        shapes: list[list[int]] = [self.case.tensors[name]["shape"] for name in self.case.floating]
        return max(shapes, key=lambda shape: (len(shape), math.prod(shape)), default=self.case.shape)

    @cached_property
    def axes(self) -> list[Axis]:
        """Those of the leading tensor come first, from its last dimension to its first."""
        shapes = [self.leading_shape, *(tensor["shape"] for tensor in self.case.tensors.values())]
        sizes = list(dict.fromkeys(size for shape in shapes for size in reversed(shape) if size > 1))
        found = filter(None, (next(self._axes_of(size, sizes), None) for size in sizes))
        return sorted(found, key=lambda axis: min(map(sizes.index, axis.sizes)))

    @cached_property
    def specified(self) -> list[Case]:
        """The spec's cases whose widest tensor has as many dimensions as here."""
        return [case for case in self.subject.cases if len(Attack.on(case).shape) == len(self.case.shape)]

    @cached_property
    def shared_dimensions(self) -> list[bool]:
        """Those that only the widest tensors bring. A table of angles brings its own, and nothing broadcasts to it."""
        rank = len(self.case.shape)
        widest = {name: item["shape"] for name, item in self.case.tensors.items() if len(item["shape"]) == rank}

        def is_shared(position: int) -> bool:
            keys = {name: {"shape": [*shape[:position], 1, *shape[position + 1 :]]} for name, shape in widest.items()}
            run = self.run(self.case.with_keys(keys))
            return run is None or run.seen.largest < self.own_run.seen.largest

        return list(map(is_shared, range(rank)))

    def resized(self, sizes: Sizes) -> Attack:
        """Each size is rounded up to one that its axis can have."""
        rounded = {axis: -(-size // axis.step) * axis.step for axis, size in sizes.items()}
        new = {factor * axis.size: factor * size for axis, size in rounded.items() for factor in axis.multiples}
        new |= {axis.size: size for axis, size in rounded.items()}
        for tensor in self.case.tensors.values():  # distinct indices need as many places to point at
            if tensor.get("distinct"):
                room = tensor["range"][1]
                new[room] = max(new.get(room, room), 2 * math.prod(new.get(size, size) for size in tensor["shape"]) + 9)
        scalars = {axis.size for axis in sizes if axis.has_scalars}

        def tensor_of(name: str, tensor: Description) -> Description:
            low, high = tensor["range"]
            bounds = [low, high if dtype_of(tensor).is_floating_point else new.get(high, high)]
            return {**tensor, "shape": [new.get(size, size) for size in tensor["shape"]], "range": bounds}

        def scalar_of(item: Any) -> Any:
            if isinstance(item, list):
                return list(map(scalar_of, item))
            return new[item] if type(item) is int and item in scalars else item

        arguments = {name: scalar_of(item) for name, item in self.case.each_tensor(tensor_of).items()}
        return replace(self.case, arguments=arguments)

    def work(self, sizes: Sizes) -> float:
        """About the elements of the largest tensor that the reference makes."""
        case = self.resized(sizes)
        given = max(math.prod(tensor["shape"]) for tensor in case.tensors.values())
        growth = math.prod((size / axis.size) ** axis.power for axis, size in sizes.items())
        return max(given, self.own_run.seen.largest * growth)

    def shrunk(self, wanted: Sizes) -> dict[Axis, int]:
        """As many of these smaller sizes as the reference takes together."""
        sizes: dict[Axis, int] = {}
        for axis, size in wanted.items():
            if self.run(self.resized(sizes | {axis: size})):
                sizes[axis] = size
        return sizes

    @cached_property
    def compact(self) -> dict[Axis, int]:
        """Small sizes that differ from each other, for all but the last dimension."""
        return self.shrunk(dict(zip(self.axes[1:], _SMALL_SIZES, strict=False)))

    @cached_property
    def thin(self) -> dict[Axis, int]:
        """A single short row."""
        return self.shrunk(dict(zip(self.axes, [12, *[1] * len(self.axes)], strict=False)))

    def _axes_of(self, size: int, sizes: list[int]) -> Iterator[Axis]:
        """The fewest ties and the finest step come first."""
        factors = [factor for factor in _MULTIPLES if factor * size in sizes]
        ties = [(), *((factor,) for factor in factors), *([tuple(factors)] if len(factors) > 1 else [])]
        steps = [step for step in dict.fromkeys((1, 2, 3, 4, 8, 16, 32, 64, size)) if not size % step]
        for step in steps:
            for axis in (Axis(size, tie, scalars, step) for scalars in (False, True) for tie in ties):
                if all(self.run(self.resized({axis: size + count * step})) for count in (1, 3)):
                    runs = [self.run(self.resized({axis: size * factor})) for factor in (2, 4)]
                    before, after = (run.seen.largest if run else 1 for run in runs)
                    yield replace(axis, power=round(math.log2(after / before)))

    def _open_units(self) -> None:
        """A dimension that is 1 throughout, as a batch often is, would hide every fault in it."""
        rank = len(self.case.shape)
        for position in range(rank):
            shapes = {name: tensor["shape"] for name, tensor in self.case.tensors.items()}
            widest = {name: shape for name, shape in shapes.items() if len(shape) == rank}
            unused = [size for size in _SMALL_SIZES if not any(size in shape for shape in shapes.values())]
            if unused and all(shape[position] == 1 for shape in widest.values()):
                opened = {
                    name: [*shape[:position], unused[0], *shape[position + 1 :]] for name, shape in widest.items()
                }
                case = self.case.with_keys({name: {"shape": shape} for name, shape in opened.items()})
                self.case = case if self.run(case) else self.case


def bases_of(subject: "Subject") -> list[Base]:
    """The commonest form of call in each dtype, and then each other form in one."""
    forms: dict[object, dict[torch.dtype, list[Case]]] = {}
    for case in subject.cases:
        layouts = [tensor.get("layout") for tensor in case.tensors.values()]
        if layouts and 0 < case.size <= _LARGEST_BASE and not (case.draw or any(map(is_repeating, layouts))):
            forms.setdefault(_form(case), {}).setdefault(case.dtype, []).append(case)
    bases: list[Base] = []
    for index, by_dtype in enumerate(sorted(forms.values(), key=lambda item: -sum(map(len, item.values())))):
        groups = list(by_dtype.values())
        for cases in groups if not bases else [groups[index % len(groups)]] if index < _MOST_FORMS else []:
            if best := next(filter(subject.gives_work, sorted(cases, key=_awkwardness)), None):
                plain = Attack.on(best).with_keys({name: {"special": False} for name in best.tensors})
                bases.append(Base(subject, plain))
    return bases


def _form(case: Case) -> object:
    """Which arguments are given, which flags are set, and which tensors are masks."""
    masks = case.each_tensor(lambda name, tensor: "mask" if tensor["dtype"] == "bool" != name_of(case.dtype) else "")
    return tuple(item if item is None or isinstance(item, bool | str) else 0.5 for item in masks.values())


def _awkwardness(case: Case) -> tuple[int, ...]:
    """The best start is plain, and has many dimensions whose sizes tell them apart."""
    tensors = case.tensors.values()
    sizes = [{size for size in tensor["shape"] if size > 1} for tensor in tensors]
    return (
        case.is_special,
        any(tensor.get("layout") for tensor in tensors),
        sum(tensor["dtype"] != name_of(case.dtype) for tensor in tensors),
        -max(map(len, sizes)),
        -len(set().union(*sizes)),
    )
