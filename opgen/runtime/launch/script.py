"""A plan as a Python function with no loop and no lookup, since its time is all that a small call costs.

def bind(size_0):                     # once for each geometry
    if not (2 <= size_0 <= 4096):
        return None
    bound_0 = (size_0, 1024)
    def run(value_0, value_1, number_0, saved=None):
        value_2 = empty(bound_0, ...)
        launch(...)
        return value_2
    return run
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple

import torch
import triton

from ..guards import Layouts
from ..overlap import repeats, require_apart
from ..programs.call import Operand
from ..programs.frame import Slot
from ..recipes.strides import reach
from .launcher import ALIGNMENT, Launch, entry_of, number_traits
from .nests import Step
from .plan import Plan
from .varying import Answers, Varying, flattened, varies

Run = Any  # a function, which may have the call's sizes in `size`
_MOST_BOUND = 64  # runs of one plan; many would set off the garbage collector


class Binder(NamedTuple):
    """Two ways to a plan's run for a call. Each gives None if the plan does not serve it."""

    by_key: Callable[[Any], Run | None]
    by_tensors: Callable[[Sequence[Any]], Run | None]  # which are known to have the layouts
    layouts: Layouts


class Script:
    def __init__(self, plan: Plan, is_backward: bool) -> None:
        self._plan, self._is_backward = plan, is_backward
        self._globals: dict[str, Any] = {}
        self._bound: dict[str, str] = {}  # the name of each expression in the sizes that vary
        self._is_fast = any(isinstance(step.run, Launch) and step.run.is_fast for step in plan.steps)
        self._absent: set[int] = {slot.index for slot in plan.frame.slots if not slot.is_wanted}
        self._addressed: set[int] = set()
        self._unallocated: dict[int, str] = {}  # the statement that gives each slot its room

    def compiled(self, key: Any, answers: Answers, tells_sizes: bool) -> Binder:
        """`key` describes the call, with the sizes that vary. It starts with the tensors."""
        plan, inputs = self._plan, len(self._plan.frame.inputs)
        parameters = ", ".join(
            [*map(_name, range(inputs)), *map(_name, range(-plan.numbers, 0)), "saved=None, into=None"]
        )
        unknowns = ", ".join(item.name for item in answers.unknowns)
        body = [*self._opening(f"bind({unknowns})({parameters.replace('=None', '')})"), *self._overlaps()]
        body += [*self._preparations(inputs), *self._launches(), *self._ending(inputs)]
        sizes = ", ".join(f"{name}={self._spelt(size)}" for name, size in vars(plan.frame.call.size).items())
        lines = [f"if not ({' and '.join(answers.tests())}):", "    return None"] if unknowns else []
        lines += [f"{name} = {text}" for text, name in self._bound.items()]
        lines += [f"def run({parameters}):", *_indented(body)]
        lines += [*[f"run.size = {self._known(SimpleNamespace)}({sizes})"] * tells_sizes, "return run"]
        lines = [f"@{self._known(lru_cache(_MOST_BOUND))}", f"def bind({unknowns}):", *_indented(lines)]
        exec(_code("\n".join([*lines, *self._lookups(key, answers)])), self._globals)  # noqa: S102
        layouts = [(_fixed(shape), _fixed(strides)) for shape, strides, *_ in filter(None, key[0])]
        return Binder(self._globals["by_key"], self._globals["by_tensors"], layouts)

    def _lookups(self, key: Any, answers: Answers) -> list[str]:
        from_key, from_tensors, tests = [], [], []
        unread = {f"({item.name})": item.name for item in answers.unknowns}
        call = f"bind({', '.join(unread.values())})"
        for tensor, part, dimension, size in _varying_in(key[0]):
            field = f"tensors[{tensor}].{'stride()' if part else 'shape'}[{dimension}]"
            if name := unread.pop(size.text, None):
                from_key.append(f"{name} = key[0][{tensor}][{part}][{dimension}]")
                from_tensors.append(f"{name} = {field}")
            else:
                tests.append(f"{field} == {size.text}")
        if from_key:
            from_key = ["try:", *_indented(from_key), "except (IndexError, TypeError):", "    return None"]
        from_key.append(f"return {call} if key == {self._spelt(key)} else None")
        from_tensors.append(f"return {call} if {' and '.join(tests) or True} else None")
        return ["def by_key(key):", *_indented(from_key), "def by_tensors(tensors):", *_indented(from_tensors)]

    def _known(self, value: Any) -> str:
        """No value stands in the text, so the plans of like calls share their compiled code."""
        self._globals[name := f"known_{len(self._globals)}"] = value
        return name

    def _spelt(self, value: Any) -> str:
        if isinstance(value, Varying):
            return value.text
        if isinstance(value, dict) and varies(tuple(value.values())):
            changing = ", ".join(f"{name!r}: {self._spelt(item)}" for name, item in value.items() if varies(item))
            return f"{{**{self._known(value)}, {changing}}}"
        return f"({''.join(f'{self._spelt(item)}, ' for item in value)})" if varies(value) else self._known(value)

    def _ready(self, value: Any) -> str:
        """A name for it, which costs a call nothing."""
        text = self._spelt(value)
        return text if text.isidentifier() else self._bound.setdefault(text, f"bound_{len(self._bound)}")

    def _opening(self, again: str) -> list[str]:
        if not self._is_fast:
            return []
        driver, device = triton.runtime.driver.active, self._plan.frame.device
        index, known = self._known(device.index), self._known
        # Torch's own compiled code allocates so, in a third of the time. A mode has to see an allocation.
        quick, usual = vars(torch._C._dynamo.guards)["_empty_strided_cuda"], partial(_empty, device)
        return [
            f"if {known(torch._C._cuda_getDevice)}() != {index}:",
            f"    with {known(torch.cuda.device)}({index}):",
            f"        return {again}",
            f"stream = {known(driver.get_current_stream)}({index})",
            f"empty = {known(usual)} if {known(torch._C._is_torch_function_mode_enabled)}() else {known(quick)}",
        ]

    def _addresses(self, indices: Sequence[int]) -> list[str]:
        lines = [f"address_{index} = {_name(index)}.data_ptr()" for index in indices if index not in self._addressed]
        self._addressed.update(indices)
        return lines

    def _overlaps(self) -> list[str]:
        """Tensors whose ranges of addresses do not meet are apart. Others need a closer look."""
        call = self._plan.frame.call
        operands = {index: item.operand for index, item in enumerate(call.arguments) if item}
        if self._is_backward or not (written := [index for index in call.written if index in operands]):
            return []
        tensors = "".join(f"{_name(index)}, " for index in range(len(call.arguments)))
        look = f"{self._known(require_apart)}(({tensors}), {self._known(call.written)})"
        if any(repeats(*operands[index][:2]) for index in written):
            return [look]
        spans = {index: (reach(*item[:2]) + 1) * item.dtype.itemsize for index, item in operands.items()}
        pairs = sorted({(min(own, other), max(own, other)) for own in written for other in operands if own != other})
        meetings = [f"{self._ready(-spans[a])} < address_{a} - address_{b} < {self._ready(spans[b])}" for a, b in pairs]
        lines = [*self._addresses(list(operands)), f"if {' or '.join(meetings)}:", f"    {look}"] if pairs else []
        self._addressed -= self._plan.frame.copies.keys()
        return lines

    def _allocation(self, room: Operand) -> str:
        layout, dtype = f"{self._ready(tuple(room.shape))}, {self._ready(room.strides)}", self._known(room.dtype)
        if self._is_fast:
            return f"empty({layout}, {dtype})"
        return f"{self._known(torch.empty_strided)}({layout}, dtype={dtype}, device={self._known(room.device)})"

    def _preparations(self, first: int) -> list[str]:
        plan, lines = self._plan, list[str]()
        kept = [slot.index for slot in plan.kept if plan.saves]
        rooms = [
            Operand(slot.sizes, slot.strides, slot.stored, plan.frame.device) if slot.is_wanted else None
            for slot in plan.temporaries
        ]
        for index, room in enumerate([*plan.frame.rooms, *rooms], first):
            if index in kept and self._is_backward:
                lines.append(f"{_name(index)} = saved[{kept.index(index)}]")
            elif room:
                keeping = f"saved[{kept.index(index)}] = " if index in kept else ""
                # An override's `out`, which lies as the one result does.
                given = " if into is None else into" if index == first and not plan.frame.finishers else ""
                self._unallocated[index] = f"{_name(index)} = {keeping}{self._allocation(room)}{given}"
            else:
                lines.append(f"{_name(index)} = None")
                self._absent.add(index)
        lines += [f"{_name(at)} = {self._known(convert)}({_name(at)})" for at, convert in plan.frame.copies.items()]
        return [*lines, *self._allocations([plan.fault]), f"{_name(plan.fault.index)}.zero_()"] if plan.fault else lines

    def _allocations(self, slots: Sequence[Slot]) -> list[str]:
        return [self._unallocated.pop(slot.index) for slot in slots if slot.index in self._unallocated]

    def _launches(self) -> list[str]:
        """A tensor has its room only from its first step on, and a temporary only until its last."""
        plan, lines = self._plan, list[str]()
        temporaries = {slot.index for slot in plan.temporaries if slot is not plan.fault}
        last = {slot.index: step for step in plan.steps for slot in step.operands if slot.index in temporaries}
        for step in plan.steps:
            lines += [*self._allocations(step.operands), *self._step(step)]
            if step is not plan.steps[-1]:
                lines += [f"del {_name(index)}" for index, user in last.items() if user is step]
        return [*lines, *self._unallocated.values()]

    def _step(self, step: Step) -> list[str]:
        indices, launch = [slot.index for slot in step.operands], step.run
        operands = "".join(f"{_name(index)}, " for index in indices)
        if not isinstance(launch, Launch):
            self._absent -= {slot.index for slot in step.gives}
            given = "".join(f"{_name(slot.index)}, " for slot in step.gives)
            call = f"{self._known(launch)}({operands}{', '.join(map(self._ready, step.sizes))})"
            return [f"{given}= {call}" if given else call]
        # A constant of the kernel has to stay the same, and so has all else that Triton compiles apart for.
        options = {
            name: int(item) if name.isupper() and varies(item) else item for name, item in launch.options.items()
        }
        for size in filter(varies, (*launch.sizes, *options.values()) if launch.is_fast else ()):
            for count in filter(varies, flattened(size)):
                _ = number_traits(count) if count is size else 1 < count < 2**31  # one in a tuple is odd
        grid, sizes = self._ready(launch.grid), self._ready(launch.sizes)
        start = f"{self._known(launch.start)}({grid}, ({operands}), {sizes}, {self._ready(options)})"
        if not launch.is_fast:
            return [start]
        tensors = [slot.index for slot in step.operands if slot.is_tensor and slot.index >= 0]
        tensors = [index for index in tensors if index not in self._absent]
        addresses = [f"address_{index}" for index in tensors]
        shifts = "".join(f"{address} % {ALIGNMENT} > 0, " for address in addresses)
        # The rest of what Triton compiles apart for. The plan has fixed the sizes and the dtypes.
        traits = [f"({' | '.join(addresses)}) % {ALIGNMENT} > 0 and ({shifts})"]
        traits += [
            f"type({_name(at)}) is float or {self._known(number_traits)}({_name(at)})" for at in indices if at < 0
        ]
        arguments = [f"address_{index}" if index in tensors else _name(index) for index in indices]
        arguments += map(self._ready, (*launch.sizes, *map(options.__getitem__, launch.named)))
        compiled = self._known({})
        return [
            *self._addresses(tensors),
            f"if kernel := {compiled}.get(traits := ({', '.join(traits)})):",
            f"    kernel[0]({', '.join(map(self._ready, launch.grid))}, stream, *kernel[1], {', '.join(arguments)})",
            "else:",
            f"    {compiled}[traits] = (kernel := {start}) and {self._known(entry_of)}(kernel)",
        ]

    def _ending(self, first: int) -> list[str]:
        plan, lines = self._plan, list[str]()
        if plan.fault:  # as ATen words it
            lines += [f"if {_name(plan.fault.index)}.item():", '    raise IndexError("index out of range in self")']
        for place, finish in plan.frame.finishers.items():
            lines.append(f"{_name(first + place)} = {self._known(finish)}({_name(first + place)})")
        for index, (source, *layout) in plan.views.items():
            lines.append(f"{_name(index)} = {_name(source)}.as_strided({', '.join(map(self._ready, layout))})")
        outputs = ", ".join(_name(plan.aliases.get(index, index)) for index in range(first, len(plan.frame.slots)))
        return [*lines, f"return [{outputs}]" if self._is_backward else f"return {outputs}"]


def _empty(device: torch.device, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def _name(index: int) -> str:
    return f"value_{index}" if index >= 0 else f"number_{-index}"


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _varying_in(described: Sequence[Any]) -> Iterator[tuple[int, int, int, Varying]]:
    """Each size that varies, after its tensor, 0 for the shape or 1 for the strides, and its dimension."""
    for tensor, fields in enumerate(described):
        for part, sizes in enumerate(fields[:2] if fields else ()):
            yield from ((tensor, part, dimension, size) for dimension, size in enumerate(sizes) if varies(size))


def _fixed(sizes: Sequence[Any]) -> list[int | None]:
    return [None if varies(size) else size for size in sizes]


@lru_cache(maxsize=256)
def _code(source: str) -> CodeType:
    return compile(source, "<plan>", "exec")
