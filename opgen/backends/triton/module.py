"""A formula's Triton module: its kernels, and for each direction the plan that launches them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from json import dumps
from math import prod

from opgen.backends.host import HostWriter, as_argument, branches, indented, python_tuple, size_text, wrapped
from opgen.backends.module import Direction, Module
from opgen.backends.products import equalities, opened_variant, program_of
from opgen.backends.triton.dialect import Dialect, skips
from opgen.backends.triton.kernel import KernelWriter
from opgen.backends.triton.parameters import Parameters, Scalars
from opgen.backends.triton.products.kernel import ProductWriter
from opgen.backends.triton.products.plan import description
from opgen.backends.triton.products.sweep import SweepWriter
from opgen.backends.triton.values import Values
from opgen.backends.triton.warps.accesses import WarpValues
from opgen.backends.triton.warps.centring import with_rare_shifts
from opgen.backends.triton.warps.kernel import WarpKernelWriter
from opgen.backends.triton.warps.parameters import WarpParameters
from opgen.frontend.formula import Formula
from opgen.frontend.variant import Variant
from opgen.ir.contraction import may_contract
from opgen.ir.dtypes import FLOAT32, INT64
from opgen.ir.functions import FUNCTIONS
from opgen.ir.index import ONE, Symbol, index
from opgen.ir.node import TRUE, Buffer, Labels, Node, cast, uncast
from opgen.ir.printer import show
from opgen.ir.program import Check, Product, Program, Scatter, Slab, Sort, Store, reads_of, sizes_of, writes_of
from opgen.ir.shifts import hoist_normalisers
from opgen.ir.simplify import expand
from opgen.naming import Scope
from opgen.schedule.axes import walks_as_rows, with_joined_reductions, without_sizes
from opgen.schedule.choice import Choice, choose
from opgen.schedule.launches import Launch, Scheduler
from opgen.schedule.loops import Tiled
from opgen.schedule.nests import Nest, is_summed
from opgen.schedule.pieces import first_as_sample, in_pieces
from opgen.schedule.products.extraction import with_products
from opgen.schedule.products.masks import in_positions
from opgen.schedule.products.sharing import in_parts, in_slabs
from opgen.schedule.saving import Saving, find_saving

_LONGEST_HEADING = 32  # lines
# Roughly the instructions of an operation, unless that is one.
_WORK = {"index": 0, "exp": 3, "divide": 5, "log": 20, "sqrt": 5, "tanh": 12, "erf": 15, "sin": 30, "cos": 30}
_PACKAGES = ("import triton", "import triton.language as tl")
_SUMMARY = """in Triton.

In each turn a program takes a tile of ROWS by COLUMNS, with offsets of the type INDEX. Widths and row strides count
vectors of VECTOR elements, which shows Triton how wide a load can be. A plan lists a call's launches, once for each
geometry. It gives a tensor a letter for each dimension: `c` if columns walk it, `r` if rows do, and `b` if others do.
"""
_WARP_SUMMARY = """in Triton, for a chip with warps.

In each turn a program takes a tile of ROWS by COLUMNS, with offsets of the type INDEX. A call's rows may have any
number of dimensions: `at` is a line's place along each, and `layout.offset` finds that in a tensor. A plan lists a
call's launches. The letters that it gives a tensor are those of `opgen_runtime.launch.warps.walk`.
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
def lowered(variant: Variant, is_backward: bool, dialect: Dialect, saves: bool = False) -> Program:
    """`saves` is for products, whose programs are the same whether or not a call has saved anything."""
    program = program_of(variant, is_backward, saves)
    available = (WarpValues if dialect.walks_freely else Values).available()
    program = with_rare_shifts(program) if dialect.has_warps else program
    program = in_pieces(program.rewritten(first_as_sample))
    if variant.trace.kept:
        scope, program = _names_in(variant, program), expand(program.rewritten(in_positions), available)
        program = in_slabs(with_products(program, scope, dialect.walks_freely), scope)
    if dialect.walks_freely:
        program = with_joined_reductions(program, [name for names in variant.trace.groups.values() for name in names])
    return expand(program, available).rewritten(hoist_normalisers)


def _names_in(variant: Variant, program: Program) -> Scope:
    buffers = (buffer.name for effect in program.effects for buffer in (*reads_of(effect), *writes_of(effect)))
    return Scope([*buffers, *variant.trace.known, *variant.trace.measures])


def _saving(variant: Variant, dialect: Dialect) -> Saving | None:
    if variant.trace.kept:
        programs = (lowered(variant, is_backward, dialect, saves=True) for is_backward in (False, True))
        return Saving(saved, *programs) if (saved := opened_variant(variant, True).saved) else None
    if variant.all_written:
        return None
    return find_saving(lowered(variant, False, dialect), lowered(variant, True, dialect), dialect.walks_freely)


def _unfolded(variant: Variant, programs: Sequence[Program]) -> tuple[str, Sequence[Program]]:
    """The size that can stand for all the leading dimensions, if there is one, and the programs for that."""
    groups = list(variant.trace.groups.values())
    if len(groups) != 1 or not all(isinstance(item, Store | Check) for each in programs for item in each.effects):
        return "", programs
    names = groups[0][:-1] if len(groups[0]) > 2 else groups[0]  # the last of three or more is the columns
    fewer, launches = [without_sizes(program, names[:-1]) for program in programs], list[Launch]()
    for scheduler in (Scheduler(program, tall=True) for program in fewer):
        launches += (own := scheduler.launches())
        summing = [nest for nest in own if isinstance(nest, Nest) and nest.binders and scheduler.summable(nest)]
        launches += [part for nest in summing for part in scheduler.in_two(nest)]
    return (names[-1], fewer) if walks_as_rows(launches, index(Symbol(names[-1]))) else ("", programs)


def write_module(
    name: str, formula: Formula, arguments: Mapping[str, str], dialect: Dialect, has_backward: bool
) -> tuple[Module, list[Facts], dict[str, tuple[Tiled | Product, Labels]]]:
    """With the facts of the forward and of any backward, and the tile IR of each kernel."""
    tiled: dict[str, tuple[Tiled | Product, Labels]] = {}
    definitions, programs, bodies, facts = list[Sequence[str]](), list[str](), {}, dict[bool, Facts]()
    texts: dict[tuple[str, ...], str] = {}
    savings = [_saving(variant, dialect) if has_backward else None for variant in formula.variants]
    for is_backward in (False, True)[: 1 + has_backward]:
        directions = [Direction(formula, variant, arguments, is_backward) for variant in formula.variants]
        writers = [_PlanWriter(name, *pair, dialect, texts) for pair in zip(directions, savings, strict=True)]
        calls: list[list[str]] = []
        for writer in writers:
            definitions += writer.definitions()
            tiled |= writer.tiled
            settings = [
                f"plan_{writer.direction.name}",
                "FORMULA",
                *[f'unfolds="{writer.unfolds}"'] * bool(writer.unfolds),
            ]
            settings += ["multiplies=True"] * formula.multiplies
            calls.append(writer.call())
            settings += ["tells_sizes=True"] * ("size = run.size" in calls[-1])
            programs.append(f"{writer.constant} = Program({', '.join(settings)})")
            facts[is_backward] = facts.get(is_backward, Facts()) | writer.facts
        bodies[is_backward] = [*directions[0].narrowing, *branches(formula, arguments, calls)]
        if sum(2 ** -len(variant.choices) for variant in formula.variants) < 1:
            bodies[is_backward].append(f"return {directions[0].check}  # which refuses it")
    summary = _WARP_SUMMARY if dialect.walks_freely else _SUMMARY
    return Module(summary, bodies, [*definitions, programs], _PACKAGES, any(savings)), list(facts.values()), tiled


class _PlanWriter:
    def __init__(
        self,
        operator: str,
        direction: Direction,
        saving: Saving | None,
        dialect: Dialect,
        texts: dict[tuple[str, ...], str],
    ) -> None:
        """`texts` has the name of each kernel that the module has so far."""
        self._saving, self._texts = saving, texts
        self.direction, self.dialect, self.facts = direction, dialect, Facts()
        self.tiled: dict[str, tuple[Tiled | Product, Labels]] = {}
        self.constant = direction.scope.claim(direction.name.upper())  # an argument may have any name
        self._stem = f"{operator}_{direction.name}"
        self._program = lowered(direction.variant, direction.is_backward, dialect)
        programs: Sequence[Program] = [self._program]
        if saving and direction.variant.trace.kept:
            programs = [saving.backward if direction.is_backward else saving.forward]
        elif saving:
            programs = [self._program, saving.backward] if direction.is_backward else [saving.forward]
        self.unfolds, self._programs = (
            _unfolded(direction.variant, programs) if dialect.walks_freely else ("", programs)
        )
        self._slots = dict(direction.slots)
        self._host = HostWriter(direction.names, direction.scope, {})
        self._numbers: dict[Node, str] = {}
        self._kernels: list[Sequence[str]] = []
        # The backward repeats the forward's products.
        self._rounds_products = not may_contract(_roots(lowered(direction.variant, False, dialect)))

    def definitions(self) -> list[Sequence[str]]:
        saving, twins = self._saving, self._twins()
        for buffer in saving.buffers if saving else ():
            self._slot(buffer)
        steps = self._after_host([])
        if len(self._programs) > 1:
            known, anew = dict(self._slots), self._launches(self._programs[0])
            self._slots, self._host = known, HostWriter(self.direction.names, self.direction.scope, {})
            steps += [
                "if plan.saves:",
                *indented(self._launches(self._programs[1], "_from_saved")),
                "else:",
                *indented(anew),
            ]
        else:
            steps += self._launches(self._programs[0])
        body = [*["size = plan.size"] * any("size." in line for line in steps), *twins, *steps]
        head = wrapped(
            f"def plan_{self.direction.name}(", ["plan", *self.direction.slots.values(), *self._numbers.values()], "):"
        )
        return [*self._kernels, [*head, *indented(body or ["pass"])]]

    def _launches(self, program: Program, suffix: str = "") -> list[str]:
        self._scheduler = Scheduler(program, self.dialect.walks_freely)
        launches = self._scheduler.launches()
        self.facts |= Facts(launches=len(launches))
        suffixes = [suffix] if len(launches) == 1 else [f"{suffix}_{place + 1}" for place in range(len(launches))]
        lines = list[str]()
        for slab, group in groupby(zip(launches, suffixes, strict=True), lambda pair: getattr(pair[0], "slab", None)):
            pairs = list(group)
            lines += self._in_slabs(slab, pairs) if slab else (line for pair in pairs for line in self._launch(*pair))
        return lines

    def _in_slabs(self, slab: Slab, launches: Sequence[tuple[Launch, str]]) -> list[str]:
        others = prod((size for size in slab.buffer.sizes if size != index(slab.count)), start=ONE)
        whole, count = size_text(slab.size), size_text(index(slab.count))
        lines = self._after_host(
            [f"{count} = plan.slab({whole}, {size_text(others)})", f"slabs = plan.slabs({whole}, {count})"]
        )
        for buffer in (item for launch, _ in launches if isinstance(launch, Product) for item in writes_of(launch)):
            self._slot(buffer)
        lines += self._after_host([f"for {size_text(index(slab.first))}, {count} in slabs:"])
        return [*lines, *indented(line for pair in launches for line in self._launch(*pair))]

    def call(self) -> list[str]:
        """The lines that check a call and run it."""
        direction, nodes = self.direction, list(self._numbers)
        host = HostWriter(direction.names, direction.scope, self._program.labels)
        numbers = list(map(as_argument, nodes, host.numbers(nodes)))
        operands = ["needs", python_tuple(direction.incoming.values())] * direction.is_backward
        operands += [direction.tensors, *direction.deciding]
        operands += [f"saves={'bool(saved)' if direction.is_backward else 'saved is not None'}"] * bool(self._saving)
        method = "backward" if direction.is_backward else "forward"
        tensors = [*direction.incoming.values(), *(direction.arguments[name] for name in direction.formula.tensors)]
        last = ["saved"] * bool(self._saving) + ["into=into"] * (direction.formula.is_override and method == "forward")
        lines = [*host.lines, *wrapped("return run(", [*tensors, *numbers, *last], ")")]
        found = wrapped(f"run = {self.constant}.{method}(", ["target", *operands], ")")
        return [*found, *["size = run.size"] * any("size." in line for line in lines), *lines]

    def _twins(self) -> list[str]:
        """Only where torch has one tensor too, since two leaves can come to keep it as their `grad`."""
        origins = self.direction.variant.origins if self.direction.is_backward else {}
        stores = [
            item for item in self._program.stores if item.buffer.role == "gradient" and item.buffer.name in origins
        ]
        written = [buffer.key for effect in self._program.effects for buffer in writes_of(effect)]
        single = [store for store in stores if written.count(store.buffer.key) == 1]
        first, lines = dict[object, Store](), []
        for store in single:
            source, origin = uncast(store.value), origins[store.buffer.name]
            twin = first.setdefault((origin, store.value, store.place.operands), store)
            if isinstance(origin, int) and source.is_load and _is_copy(store, source):
                lines.append(f"plan.hand_on({self._slot(store.buffer)}, {self._slot(source.detail)})")
            if places := _repeated_places(store, source):
                lines.append(f"plan.repeat({self._slot(store.buffer)}, {self._slot(source.detail)}, {places})")
            if twin is not store:
                lines.append(f"plan.share({self._slot(store.buffer)}, {self._slot(twin.buffer)})")
        return lines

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
        return self._product(launch, suffix) if isinstance(launch, Product) else self._nest(launch, suffix, is_long)

    def _product(self, product: Product, suffix: str) -> list[str]:
        scheduler = self._scheduler
        kind, equal = SweepWriter if product.layout.is_sweep else ProductWriter, equalities(self.direction.variant)
        writer = kind(product, scheduler.labels, self.dialect, equal)
        parameters, body = writer.parameters, writer.lines()
        parameters.keep_used([body])
        name = self._define(product, parameters, body, suffix)
        self.facts |= Facts(writer.live_values)
        lines = description(
            writer, name, self._slot, self._host.dtype, self._rounds_products, not self.direction.formula.is_override
        )
        run = wrapped("plan.product(", ["kernels", *self._numbers_of(parameters)], ")")
        lines, is_whole = self._after_host(lines), product.part or self.direction.is_backward
        if not (split := None if is_whole else in_parts(product, scheduler.scope, scheduler.labels)):
            return [*lines, *run]
        known, (first, endings) = dict(self._slots), split
        assert first.part
        apart, parts = self._product(first, f"{suffix}_in_parts"), size_text(first.part.size)
        for place, launch in enumerate(scheduler.launches_of(endings)):
            apart += self._launch(launch, f"{suffix}_joined" + f"_{place + 1}" * bool(place))
        self._slots = known
        shared = "else:  # few rows, as in decoding, so several programs share each"
        return [*lines, f"{parts} = plan.parts(kernels)", f"if {parts} == 1:", *indented(run), shared, *indented(apart)]

    def _numbers_of(self, parameters: Scalars) -> list[str]:
        """The last arguments of a launch: its numbers, and its dtypes by name."""
        numbers = [self._number(node, word) for node, word in parameters.numbers.items()]
        dtypes = (f"{name}={self._host.dtype(dtype)}" for dtype, name in parameters.dtypes.items())
        return [*[f"[{', '.join(numbers)}]"] * bool(numbers), *dtypes]

    def _nest(self, nest: Nest, suffix: str, is_long: bool) -> list[str]:
        dialect, by_thread = self.dialect, self.dialect.deals_by_thread(nest)
        labels = self._scheduler.labels
        choice = choose(
            nest, by_thread, not dialect.avoids_masked_sums, is_long, self._scheduler.summable(nest), labels
        )
        schedules, writers = choice.schedules, list[KernelWriter]()
        if dialect.walks_freely:
            parameters: Parameters = (own := WarpParameters(nest, labels, choice.sums))
            writers += (WarpKernelWriter(tiled, own, labels, dialect) for tiled in schedules)
        else:
            parameters = Parameters(nest, labels, choice.sums)
            writers += (KernelWriter(tiled, parameters, labels, dialect) for tiled in schedules)
        bodies = [writer.lines() for writer in writers]
        parameters.keep_used(bodies)
        names = {
            tiled.schedule: self._define(tiled, parameters, body, suffix)
            for tiled, body in zip(schedules, bodies, strict=True)
        }
        is_wide = any(
            node.dtype is INT64 and node.operation != "index" and node.axes & set(nest.lanes) for node in nest.nodes
        )
        self.facts |= Facts(choice.live_values, 0, choice.passes, parameters.checks, is_wide)
        settings = names | _settings(choice, parameters, writers[-1], self._rounds_products)
        kind = "WarpKernels" if dialect.walks_freely else "Kernels"
        kernels = wrapped(f"kernels = {kind}(", [f"{key}={value}" for key, value in settings.items()], ")")
        sizes = [python_tuple(size_text(axis.size) for axis in axes) for axes in (nest.outer, nest.lanes)]
        walks = [
            "{" + ", ".join(f'{self._slot(item.buffer)}: "{item.walk}"' for item in side.values()) + "}"
            for side in (parameters.reads, parameters.writes)
        ]
        rest = self._numbers_of(parameters)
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

    def _define(self, tiled: Tiled | Product, parameters: Scalars, body: Sequence[str], suffix: str) -> str:
        """Variants share the kernels that they have in common."""
        body = [*parameters.opening(), *body]
        groups = [line for group in parameters.signature(body) if group for line in _lines_of(group)]
        if (text := (*groups, *body)) not in self._texts:
            ending = "_in_passes" if isinstance(tiled, Tiled) and tiled.schedule == "looped" else ""
            name = self._texts[text] = self.direction.scope.claim(self._stem + suffix + ending)
            self.tiled[name] = tiled, self._scheduler.labels
            self._kernels.append(
                ["@triton.jit", f"def {name}(", *indented(groups), "):", *indented([*self._heading(), *body])]
            )
        return self._texts[text]

    def _heading(self) -> list[str]:
        """A direction's first kernel starts with what it computes."""
        if self._kernels:
            return []
        lines = self.direction.formula.text.splitlines()
        if self.direction.is_backward:
            lines = show(expand(in_pieces(self.direction.program), FUNCTIONS), is_terse=True)
        comments = [f"# {''.join(filter(str.isprintable, line))}".rstrip() for line in lines]
        return comments if len(lines) <= _LONGEST_HEADING else []


def _settings(choice: Choice, parameters: Parameters, last: KernelWriter, rounds_products: bool) -> dict[str, str]:
    """What the runtime's `Kernels` is told, beside the kernels. `last` has written the looped one, if there is one."""
    nest, writes = parameters.nest, [tensor.buffer for tensor in parameters.writes.values()]
    whole = last.tiled.whole_lanes if last.tiled.schedule == "looped" else ()
    settings: dict[str, object] = {
        "sizes": list(parameters.sizes),
        "vectors": list(parameters.vectors),
        "whole_lanes": list(map(nest.lanes.index, whole)),
        "gathers": any(node.operation == "index" and node.operands for node in nest.nodes),
        "skips": any(skips(place, nest.lanes) for place in (*nest.nodes, *(store.place for store in nest.stores))),
        "checks": parameters.checks,
    }
    if isinstance(last, WarpKernelWriter):
        loaded, own = [node.detail.key for node in nest.nodes if node.is_load], last.parameters
        loads = list(map(loaded.count, own.reads))
        settings |= {
            "counts": [name for name in own.sizes if name in own.counts],
            "positions": list(map(nest.outer.index, own.positions)),
            "always_summed": [writes.index(store.buffer) for store in own.sums if is_summed(store)],
            "reductions": len(nest.binders),
            "live_values": choice.live_values,
            "work": sum(_WORK.get(node.operation, 1) for node in nest.nodes if node.axes & set(nest.lanes)),
            "loads": loads if len(loaded) > len(loads) else [],
            "passes": last.may_split and last.threads.passes,
            "partials": last.may_split and last.threads.partials,
            "writes_rows": last.writes_rows,
            "rounds_products": rounds_products,
            "by_thread": last.by_thread,
            "ranks": any(node.operation == "top" for node in nest.nodes),
        }
    texts = {key: dumps(value) if isinstance(value, list) else repr(value) for key, value in settings.items() if value}
    summed = [store for store in nest.stores if store in parameters.sums or is_summed(store)]
    flags = [f"{writes.index(store.buffer)}: {dumps(parameters.flags.get(store.buffer, ''))}" for store in summed]
    return texts | ({"sums": "{" + ", ".join(flags) + "}"} if flags else {})


def _roots(program: Program) -> list[Node]:
    return [
        *program.roots,
        *(node for effect in program.effects if isinstance(effect, Product) for node in effect.roots),
    ]


def _is_copy(store: Store, source: Node) -> bool:
    is_whole = source.operands == store.place.operands and source.detail.sizes == store.buffer.sizes
    return is_whole and store.mask is TRUE and store.value is cast(source, FLOAT32)


def _repeated_places(store: Store, source: Node) -> list[int | None]:
    """If the store only repeats an incoming gradient along some axes: the dimension of that for each of its own."""
    if not (source.is_load and source.detail.role == "incoming" and store.value is cast(source, FLOAT32)):
        return []
    own, given = list(store.place.positions), list(source.positions)
    is_whole = [at.atom for at in own] == list(store.axes) and sizes_of(store.axes) == store.buffer.sizes
    is_plain = all(at.constant == 0 or (at in own and given.count(at) == 1) for at in given)
    places = [given.index(at) if at in given else None for at in own]
    return places if is_whole and is_plain and store.mask is TRUE and None in places else []


def _lines_of(group: Sequence[str]) -> list[str]:
    lines = wrapped("", group, "", width=112)
    return [f"{lines[0]},"] if len(lines) == 1 else [line.strip() for line in lines[1:-1]]


def _part_name(parts: Sequence[Launch], place: int) -> str:
    kinds = ["_rows" if isinstance(part, Nest) and part.binders else "_columns" for part in parts]
    return f"{kinds[place]}_{place + 1}" if kinds.count(kinds[place]) > 1 else kinds[place]
