"""The same operator called in other ways: on views, with broadcasting, and with other scalars."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, product
from typing import Any

import torch

from ..layouts import is_repeating
from .attack import Attack, dtype_of
from .base import Base

_LAYOUTS = (
    *("packed", "transposed", "contiguous", "offset", "expanded_rows", "spaced", "sliced"),
    *("swapped", "expanded_columns", "padded", "expanded", "channels_last"),
)
_MOST_BROADCAST_RANK = 4


def _fixed(base: Base) -> list[str]:
    """The tensors whose elements must not be repeated."""
    names = list(base.case.arguments)
    written = [names[position] for position in base.subject.operator.written]
    tensors = base.case.tensors.items()
    return [name for name, tensor in tensors if name.partition("[")[0] in written or tensor.get("distinct")]


def in_views(base: Base, attack: Attack, turn: int, alike: bool = False) -> Attack:
    """Unless `alike`, each tensor lies in another way, so that no tensor's strides can serve for another's."""
    layouts = {
        name: _LAYOUTS[(turn + index * (not alike)) % len(_LAYOUTS)] for index, name in enumerate(attack.tensors)
    }
    kept = _fixed(base)
    return attack.with_keys(
        {name: {"layout": layout} for name, layout in layouts.items() if not (is_repeating(layout) and name in kept)}
    )


def of_views(bases: Sequence[Base]) -> Iterator[Attack]:
    for turn, base in zip(range(len(_LAYOUTS)), cycle(bases)):
        # Kernels have a path of their own for widths that a vector divides.
        small = base.resized(base.compact | dict.fromkeys(base.axes[:1], 32 if turn % 2 else 18))
        yield in_views(base, small, turn).named("views")
        if len(small.tensors) > 1 and turn < len(_LAYOUTS) // 2:
            yield in_views(base, small, turn, alike=True).named("views")


def broadcasts(base: Base, attack: Attack) -> list[Attack]:
    """Each tensor in each shape that might broadcast against the others. They come in one order for all sizes."""
    whole, found = attack.shape, []
    names = [name for name in attack.tensors if _may_broadcast(base, name)]
    for name in names:
        own = _aligned(attack.tensors[name]["shape"], len(whole))
        partners = [other for other in names if other != name and len(attack.tensors[other]["shape"]) == len(whole)]
        for kept in product(*((True, False) if is_shared else (True,) for is_shared in base.shared_dimensions)):
            shape = [
                (size if size > 1 else full) if keep else 1 for size, full, keep in zip(own, whole, kept, strict=True)
            ]
            found.append(attack.with_keys({name: {"shape": shape}}))
            if partners and not kept[0]:
                found.append(attack.with_keys({name: {"shape": shape[1:]}}))
            if partners and name == names[0] and not all(kept):  # as in an outer product
                sizes = zip(attack.tensors[partners[0]]["shape"], kept, base.shared_dimensions, strict=True)
                rest = [1 if keep and is_shared else size for size, keep, is_shared in sizes]
                found.append(attack.with_keys({name: {"shape": shape}, partners[0]: {"shape": rest}}))
    return found


def _aligned(shape: list[int], rank: int) -> list[int]:
    return [1] * (rank - len(shape)) + shape


def _may_broadcast(base: Base, name: str) -> bool:
    """Indices stay as they are, and so does a weight that has fewer dimensions than the others in every case."""
    dtype, rank = dtype_of(base.case.tensors[name]), len(base.case.shape)
    is_number = (dtype.is_floating_point or dtype == torch.bool) and name not in _fixed(base)
    has_rank = any(len(case.tensors.get(name, {"shape": ()})["shape"]) >= rank for case in base.specified)
    return is_number and has_rank and 0 < rank <= _MOST_BROADCAST_RANK


def of_broadcasts(bases: Sequence[Base]) -> Iterator[tuple[Base, int]]:
    """The place among `broadcasts` of each that the reference takes, with results of the same shapes."""
    for names in dict.fromkeys(tuple(base.case.tensors) for base in bases):
        alike = [base for base in bases if tuple(base.case.tensors) == names]
        for turn, base in enumerate(alike):
            for index, attack in islice(enumerate(broadcasts(base, base.case)), turn, None, len(alike)):
                run = attack != base.case and _limits(attack) >= _limits(base.case) and base.run(attack)
                if run and _shapes(run.results) == _shapes(base.own_run.results):
                    yield base, index


def _limits(attack: Attack) -> set[int]:
    """The sizes that indices reach up to. They must stay, since not every reference refuses an index past the end."""
    tensors = attack.tensors.values()
    ends = {tensor["range"][1] for tensor in tensors if tensor["dtype"] in ("int32", "int64")}
    return ends.intersection(size for tensor in tensors for size in tensor["shape"])


def _shapes(results: Sequence[Any]) -> list[Any]:
    return [getattr(result, "shape", None) for result in results]


def of_scalars(base: Base) -> Iterator[Attack]:
    for name, value in base.case.arguments.items():
        for other in dict.fromkeys(_other_values(value)):
            attack = replace(base.case, arguments={**base.case.arguments, name: other}, is_extreme=True)
            if other != value and base.run(attack):
                yield attack.named(f"scalar_{name}")


def _other_values(value: Any) -> Sequence[Any]:
    match value:
        case bool():
            return [not value]
        case int():
            return [-value, 0, 1, value + 1]
        case float():
            return [-value, 0.0, 1.0, 0.6 * value + 0.21, -2.5, 37.0]
    return []
