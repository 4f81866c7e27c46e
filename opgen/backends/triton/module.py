"""A formula's Triton module: its kernels, and for each direction the plan that launches them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from json import dumps

from opgen.backends.host import HostWriter, as_argument, branches, indented, python_tuple, size_text, wrapped
from opgen.backends.module import Direction, Module
from opgen.backends.triton.centring import with_rare_shifts
from opgen.backends.triton.dialect import Dialect, skips
from opgen.backends.triton.kernel import KernelWriter
from opgen.backends.triton.parameters import Parameters
from opgen.backends.triton.values import AVAILABLE
from opgen.frontend.formula import Formula
from opgen.frontend.variant import Variant
from opgen.ir.contraction import may_contract
from opgen.ir.dtypes import INT64
from opgen.ir.functions import FUNCTIONS
from opgen.ir.node import Buffer, Labels, Node
from opgen.ir.printer import show
from opgen.ir.program import Program, Scatter, Sort
from opgen.ir.shifts import hoist_normalisers
from opgen.ir.simplify import expand
from opgen.schedule.choice import choose
from opgen.schedule.launches import Launch, Scheduler
from opgen.schedule.loops import Tiled
from opgen.schedule.nests import Nest, is_summed
from opgen.schedule.pieces import first_as_sample, in_pieces
from opgen.schedule.saving import Saving, find_saving

_LONGEST_HEADING = 32  # lines
_PACKAGES = ("import triton", "import triton.language as tl")
_SUMMARY = """in Triton.

In each turn a program takes a tile of ROWS by COLUMNS, with offsets of the type INDEX. Widths and row strides count
vectors of VECTOR elements, which shows Triton how wide a load can be. A plan lists a call's launches, once for each
geometry. It gives a tensor a letter for each dimension: `c` if columns walk it, `r` if rows do, and `b` if others do.
"""


@dataclass(frozen=True)
class Facts:
    """What tiles are planned from, and documents tell."""

    live_values: int = 1
    launches: int = 0
    passes: int = 0  # over a long row, or 0 if nothing reads whole rows
    checks: bool = False  # of indices
    is_wide: bool = False  # whether a tile holds 64-bit values

    def __or__(self, other: "Facts") -> "Facts":
        return Facts(*map(max, vars(self).values(), vars(other).values()))


@lru_cache(maxsize=64)
def lowered(program: Program, dialect: Dialect) -> Program:
    available = AVAILABLE if dialect.has_warps else AVAILABLE - {"round"}
    program = with_rare_shifts(program) if dialect.has_warps else program
    return expand(in_pieces(program.rewritten(first_as_sample)), available).rewritten(hoist_normalisers)


def _saving(variant: Variant, dialect: Dialect) -> Saving | None:
    if variant.all_written:
        return None
    return find_saving(lowered(variant.forward, dialect), lowered(variant.backward, dialect))


def write_module(
    name: str, formula: Formula, arguments: Mapping[str, str], dialect: Dialect, has_backward: bool
) -> tuple[Module, list[Facts], dict[str, tuple[Tiled, Labels]]]:
    """With the facts of the forward and of any backward, and the tile IR of each kernel."""
    tiled: dict[str, tuple[Tiled, Labels]] = {}
    definitions, programs, bodies, facts = list[Sequence[str]](), list[str](), {}, dict[bool, Facts]()
    savings = [_saving(variant, dialect) if has_backward else None for variant in formula.variants]
    for is_backward in (False, True)[: 1 + has_backward]:
        directions = [Direction(formula, variant, arguments, is_backward) for variant in formula.variants]
        writers = [_PlanWriter(name, *pair, dialect) for pair in zip(directions, savings, strict=True)]
        for writer in writers:
            definitions += writer.definitions()
            tiled |= writer.tiled
            programs.append(f"{writer.constant} = Program(plan_{writer.direction.name})")
            facts[is_backward] = facts.get(is_backward, Facts()) | writer.facts
        bodies[is_backward] = [*directions[0].opening, *branches(formula, arguments, [item.call() for item in writers])]
    return Module(_SUMMARY, bodies, [*definitions, programs], _PACKAGES, any(savings)), list(facts.values()), tiled


class _PlanWriter:
    def __init__(self, operator: str, direction: Direction, saving: Saving | None, dialect: Dialect) -> None:
        self._saving = saving
        self.direction, self.dialect, self.facts = direction, dialect, Facts()
        self.tiled: dict[str, tuple[Tiled, Labels]] = {}
        self.constant = direction.scope.claim(direction.name.upper())  # an argument may have any name
        self._stem = f"{operator}_{direction.name}"
        self._program = lowered(direction.program, dialect)
        self._slots = dict(direction.slots)
        self._host = HostWriter(direction.names, direction.scope, {})
        self._numbers: dict[Node, str] = {}
        self._kernels: list[Sequence[str]] = []
        # The backward repeats the forward's products.
        self._rounds_products = not may_contract(lowered(direction.variant.forward, dialect).roots)

    def definitions(self) -> list[Sequence[str]]:
        saving, twins = self._saving, self._twins()
        for buffer in saving.buffers if saving else ():
            self._slot(buffer)
        steps = self._after_host([])
        if saving and self.direction.is_backward:
            known, anew = dict(self._slots), self._launches(self._program)
            self._slots, self._host = known, HostWriter(self.direction.names, self.direction.scope, {})
            steps += [
                "if plan.saves:",
                *indented(self._launches(saving.backward, "_from_saved")),
                "else:",
                *indented(anew),
            ]
        else:
            steps += self._launches(saving.forward if saving else self._program)
        body = [*["size = plan.size"] * any("size." in line for line in steps), *twins, *steps]
        head = wrapped(
            f"def plan_{self.direction.name}(", ["plan", *self.direction.slots.values(), *self._numbers.values()], "):"
        )
        return [*self._kernels, [*head, *indented(body or ["pass"])]]

    def _launches(self, program: Program, suffix: str = "") -> list[str]:
        self._scheduler = Scheduler(program)
        launches = self._scheduler.launches()
        self.facts |= Facts(launches=len(launches))
        suffixes = [suffix] if len(launches) == 1 else [f"{suffix}_{place + 1}" for place in range(len(launches))]
        return [line for pair in zip(launches, suffixes, strict=True) for line in self._launch(*pair)]

    def call(self) -> list[str]:
        """The lines that run it, once the call is checked."""
        direction, nodes = self.direction, list(self._numbers)
        host = HostWriter(direction.names, direction.scope, self._program.labels)
        texts = list(map(as_argument, nodes, host.numbers(nodes)))
        operands = ["needs", python_tuple(direction.incoming.values())] * direction.is_backward + [direction.tensors]
        lines = [*host.lines, *(wrapped("numbers = [", texts, "]") if texts else [])]
        method = "backward" if direction.is_backward else "forward"
        operands += ["numbers"] * bool(texts) + ["saved=saved"] * bool(self._saving)
        last = wrapped(f"return {self.constant}.{method}(", ["target", "call", *operands], ")")
        return [*["size = call.size"] * any("size." in line for line in lines), *lines, *last]

    def _twins(self) -> list[str]:
        stores = [store for store in self._program.stores if store.buffer.role == "gradient"]
        single = [store for store in stores if sum(other.buffer == store.buffer for other in stores) == 1]
        first = {(store.value, store.place.operands): store for store in reversed(single)}
        pairs = [(store, first[store.value, store.place.operands]) for store in single]
        return [
            f"plan.share({self._slot(own.buffer)}, {self._slot(twin.buffer)})" for own, twin in pairs if own is not twin
        ]

    def _slot(self, buffer: Buffer) -> str:
        if buffer.key not in self._slots:
            name = self._slots[buffer.key] = self.direction.scope.claim(buffer.name)
            dtype = self._host.dtype(buffer.dtype)
            self._host.lines += wrapped(f"{name} = plan.{buffer.role}(", [dtype, *map(size_text, buffer.sizes)], ")")
        return self._slots[buffer.key]

    def _number(self, node: Node, word: str) -> str:
        if node not in self._numbers:
            is_own = (
                self.direction.arguments.get(word) == word
                and word not in self._numbers.values()
                and word not in self._slots.values()
            )
            self._numbers[node] = word if is_own else self.direction.scope.claim(word)
        return self._numbers[node]

    def _after_host(self, lines: Sequence[str]) -> list[str]:
        earlier, self._host.lines = self._host.lines, []
        return [*earlier, *lines]

    def _launch(self, launch: Launch, suffix: str, is_long: bool = False) -> list[str]:
        if isinstance(launch, Sort):
            return self._after_host(
                [f"plan.sort({self._slot(launch.buffer)}, {self._slot(launch.keys)}, descending={launch.descending})"]
            )
        if isinstance(launch, Scatter):
            self.facts |= Facts(live_values=5)  # the sums, the rows, and the bounds of each row's keys
            operands = [
                *map(self._slot, (launch.buffer, launch.keys, launch.values)),
                self._number(launch.averages, "averages"),
            ]
            return self._after_host(
                wrapped("plan.scatter(", [*operands, f"rank={launch.rank}", f"accumulates={launch.accumulates}"], ")")
            )
        return self._nest(launch, suffix, is_long)

    def _nest(self, nest: Nest, suffix: str, is_long: bool) -> list[str]:
        dialect, by_thread = self.dialect, self.dialect.deals_by_thread(nest)
        choice = choose(nest, by_thread, not dialect.avoids_masked_sums, is_long)
        schedules = choice.schedules
        parameters = Parameters(nest, self._scheduler.labels, choice.sums)
        bodies = [KernelWriter(tiled, parameters, self._scheduler.labels, dialect).lines() for tiled in schedules]
        parameters.keep_used(bodies)
        names = {
            tiled.schedule: self._define(tiled, parameters, body, suffix)
            for tiled, body in zip(schedules, bodies, strict=True)
        }
        is_wide = any(
            node.dtype is INT64 and node.operation != "index" and node.axes & set(nest.lanes) for node in nest.nodes
        )
        self.facts |= Facts(choice.live_values, 0, choice.passes, parameters.checks, is_wide)
        settings = self._settings(nest, parameters, schedules, choice.live_values, by_thread)
        kernels = wrapped("kernels = Kernels(", [f"{key}={value}" for key, value in (names | settings).items()], ")")
        sizes = [python_tuple(size_text(axis.size) for axis in axes) for axes in (nest.outer, nest.lanes)]
        walks = [
            "{" + ", ".join(f'{self._slot(item.buffer)}: "{item.walk}"' for item in side.values()) + "}"
            for side in (parameters.reads, parameters.writes)
        ]
        numbers = [self._number(node, word) for node, word in parameters.numbers.items()]
        rest = [
            *[f"[{', '.join(numbers)}]"] * bool(numbers),
            *(f"{name}={self._host.dtype(dtype)}" for dtype, name in parameters.dtypes.items()),
        ]
        lines = self._after_host(kernels)
        if not choice.is_split_if_long:
            return [*lines, *wrapped("plan.launch(", ["kernels", *sizes, *walks, *rest], ")")]
        known, parts = dict(self._slots), self._scheduler.in_two(nest)
        apart = [
            line
            for place, part in enumerate(parts)
            for line in self._launch(part, suffix + _part_name(parts, place), True)
        ]
        self._slots = known
        return [
            *lines,
            *wrapped("tensors = (", [*sizes, *walks], ")"),
            "if plan.fits(kernels, *tensors):",
            *indented(wrapped("plan.launch(", ["kernels", "*tensors", *rest], ")")),
            "else:  # a long row's values are kept, so that the programs which sum can share a column instead",
            *indented(apart),
        ]

    def _settings(
        self, nest: Nest, parameters: Parameters, schedules: Sequence[Tiled], live_values: int, by_thread: bool
    ) -> dict[str, str]:
        writes, lanes = [tensor.buffer for tensor in parameters.writes.values()], nest.lanes
        loaded = [node.detail.key for node in nest.nodes if node.is_load]
        loads = list(map(loaded.count, parameters.reads))
        summed = [store for store in nest.stores if store in parameters.sums or is_summed(store)]
        settings = {
            "sizes": list(parameters.sizes),
            "vectors": list(parameters.vectors),
            "reductions": len(nest.binders),
            "live_values": live_values,
            "loads": loads if len(loaded) > len(loads) and parameters.sums else [],
            "whole_lanes": [
                lanes.index(axis) for item in schedules if item.schedule == "looped" for axis in item.whole_lanes
            ],
            "rounds_products": self._rounds_products,
            "by_thread": by_thread,
            "gathers": any(node.operation == "index" and node.operands for node in nest.nodes),
            "skips": any(skips(place, lanes) for place in (*nest.nodes, *(store.place for store in nest.stores))),
            "ranks": any(node.operation == "top" for node in nest.nodes),
            "checks": parameters.checks,
        }
        texts = {
            key: dumps(value) if isinstance(value, list) else repr(value) for key, value in settings.items() if value
        }
        flags = [f"{writes.index(store.buffer)}: {dumps(parameters.flags.get(store.buffer, ''))}" for store in summed]
        return texts | ({"sums": "{" + ", ".join(flags) + "}"} if flags else {})

    def _define(self, tiled: Tiled, parameters: Parameters, body: Sequence[str], suffix: str) -> str:
        ending = "_in_passes" if tiled.schedule == "looped" else ""
        name = self.direction.scope.claim(self._stem + suffix + ending)
        self.tiled[name] = tiled, self._scheduler.labels
        vectors = [f"{parameters.sizes[symbol]} = {count} * VECTOR" for symbol, count in parameters.vectors.items()]
        body = [*vectors, *body]
        groups = [line for group in parameters.signature(body) if group for line in _lines_of(group)]
        self._kernels.append(
            ["@triton.jit", f"def {name}(", *indented(groups), "):", *indented([*self._heading(), *body])]
        )
        return name

    def _heading(self) -> list[str]:
        """A direction's first kernel starts with what it computes."""
        if self._kernels:
            return []
        lines = self.direction.formula.text.splitlines()
        if self.direction.is_backward:
            lines = show(expand(in_pieces(self.direction.program), FUNCTIONS), is_terse=True)
        comments = [f"# {''.join(filter(str.isprintable, line))}".rstrip() for line in lines]
        return comments if len(lines) <= _LONGEST_HEADING else []


def _lines_of(group: Sequence[str]) -> list[str]:
    lines = wrapped("", group, "", width=112)
    return [f"{lines[0]},"] if len(lines) == 1 else [line.strip() for line in lines[1:-1]]


def _part_name(parts: Sequence[Launch], place: int) -> str:
    kinds = ["_rows" if isinstance(part, Nest) and part.binders else "_columns" for part in parts]
    return f"{kinds[place]}_{place + 1}" if kinds.count(kinds[place]) > 1 else kinds[place]
