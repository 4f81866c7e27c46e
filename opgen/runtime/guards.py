"""What was worked out for recent calls, found again by one test in C++ of all their tensors.

The test is that of torch.compile's guards: each tensor's dtype, device, shape, strides and need of a gradient, and the
dispatch keys that it would have in this thread, but for those of a dispatch mode. Reading all that in Python takes
longer than a small kernel's launch.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Generic, TypeVar

import torch

Value = TypeVar("Value")
Guard = Callable[[Sequence[Any], object], Any]  # from a call's arguments and context
Layouts = Sequence[tuple[Sequence[int | None], Sequence[int | None]]]  # shapes and strides, with None for any number

TENSOR_TYPES = (torch.Tensor, torch.nn.Parameter)
_TensorGuards: Any = torch._C._dynamo.guards.TensorGuards
_MOST_GUARDS = 8
_PATIENCE = 16  # misses before one more guard pushes out the oldest; more layouts than guards may be taking turns


class Guards(Generic[Value]):
    def __init__(self) -> None:
        self._guards: list[Guard] = []  # the latest to be used first
        self._misses = 0

    def find(self, arguments: Sequence[Any], context: object = None) -> Value | None:
        for guard in (guards := self._guards):
            found: Value | None = guard(arguments, context)
            if found:
                if guard is not guards[0]:
                    self._guards = guards = guards.copy()  # another thread may be going through them
                    guards.remove(guard)
                    guards.insert(0, guard)
                return found
        return None

    def add(self, arguments: Sequence[Any], context: object, value: Value | None = None, **details: Any) -> None:
        """It takes what `guard_of` does."""
        self._misses += 1
        has_room = len(self._guards) < _MOST_GUARDS or not self._misses % _PATIENCE
        if has_room and (guard := guard_of(arguments, context, value, **details)):
            self._guards = [guard, *self._guards][:_MOST_GUARDS]

    def clear(self) -> None:
        self._guards = []


def guard_of(
    arguments: Sequence[Any],
    context: object,
    value: object,
    finder: Callable[[Sequence[Any]], object] | None = None,
    layouts: Layouts = (),
) -> Guard | None:
    """For calls with an equal `context` and such arguments, it gives the value, or else what `finder` gives for them.

    Of an argument that is no tensor, only the class counts. Without `layouts`, a tensor may have any of its rank.
    """
    tensors = {place: item for place, item in enumerate(arguments) if isinstance(item, torch.Tensor)}
    if not tensors or any(type(item) not in TENSOR_TYPES for item in tensors.values()):
        return None
    layouts = layouts or [([None] * item.dim(),) * 2 for item in tensors.values()]
    # The test fails for a tensor that is given twice, so it gets each in its last place alone.
    last = {id(item): (place, layout) for (place, item), layout in zip(tensors.items(), layouts, strict=True)}
    places, layouts = zip(*sorted(last.values()), strict=True)
    sizes, strides = ([list(layout[part]) for layout in layouts] for part in range(2))
    test = _TensorGuards(*map(tensors.get, places), dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check
    twins = tuple((place, last[id(item)][0]) for place, item in tensors.items() if place not in places)
    return _maker(len(arguments), places, twins)(context, test, value, finder, *map(type, arguments))


@cache
def _maker(count: int, places: tuple[int, ...], twins: tuple[tuple[int, int], ...]) -> Callable[..., Guard]:
    """Written out for each argument, a guard takes a third of the time that a loop does."""
    names = [f"argument_{place}" for place in range(count)]
    tensors = [names[place] for place in places]
    tests = [f"type({name}) is class_of_{name}" for name in names]
    tests += [f"{names[place]} is {names[twin]}" for place, twin in twins]
    tests += [f"not {name}.is_nested" for name in tensors]  # for which the test would abort the process
    source = f"""
def make(own_context, test, value, finder, {", ".join(f"class_of_{name}" for name in names)}):
    def guard(arguments, context):
        {", ".join(names)}, = arguments
        if {" and ".join(tests)} and test({", ".join(tensors)}) and context == own_context:
            return value or finder(arguments)
    return guard
"""
    exec(compile(source, "<guard>", "exec"), scope := dict[str, Any]())  # noqa: S102
    make: Callable[..., Guard] = scope["make"]
    return make
