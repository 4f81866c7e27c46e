"""A formula as CANN operators: the forward, and its fused backward. Each is one launch, of one stage for each nest."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from opgen.backends.ascendc.frame import Access
from opgen.backends.ascendc.functions import lowered
from opgen.backends.ascendc.integers import Bounds, joined_masks
from opgen.backends.ascendc.interface import ARCHITECTURES, Attribute, CannOperator, CannTensor, Demands
from opgen.backends.ascendc.kernel import Function, write_function
from opgen.backends.ascendc.members import FAULT, Member, Members, dtype_literal, stored_as
from opgen.backends.ascendc.memory import Footprint
from opgen.backends.ascendc.names import braced, entry_name, float_literal
from opgen.backends.ascendc.obstacles import check_program, floating_sets
from opgen.backends.ascendc.shapes import infer_in_cpp, symbols_in
from opgen.backends.host import indented
from opgen.frontend.formula import Formula
from opgen.frontend.variant import Variant
from opgen.ir.dtypes import BOOL, FLOAT32, INT32, INT64, Dtype, Kind
from opgen.ir.functions import FUNCTIONS
from opgen.ir.node import Buffer, Labels, Node, parameter
from opgen.ir.printer import show
from opgen.ir.program import Check, Program, Scatter, Store, reads_of, whole
from opgen.ir.simplify import expand
from opgen.recipes.operator import Operator
from opgen.schedule.launches import Scheduler
from opgen.schedule.loops import Tiled, at_once, in_passes
from opgen.schedule.nests import Nest, is_summed
from opgen.schedule.pieces import in_pieces
from opgen.translation import Phrase

_LONGEST_HEADING = 32  # lines
_POOLS = ("Elements", "ElementMask", "Rows")


@dataclass
class _Stages:
    """Of one variant."""

    demands: Demands
    calls: list[str] = field(default_factory=list)  # the kernel's statement for each
    plan: list[str] = field(default_factory=list)  # the host's statements that describe them


def build_operators(operator: Operator, formula: Formula) -> list[CannOperator]:
    """Raises Obstacle if there can be none."""
    has_backward = operator.recipe.has_backward and any(variant.backward.stores for variant in formula.variants)
    return [_Builder(operator, formula, is_backward).build() for is_backward in (False, True)[: 1 + has_backward]]


class _Builder:
    def __init__(self, operator: Operator, formula: Formula, is_backward: bool) -> None:
        self.operator, self.formula, self.is_backward = operator, formula, is_backward
        self.suffix = "_grad" if is_backward else ""
        self.entry = entry_name(operator) + self.suffix
        self.members = Members(self.entry, symbols_in(formula))
        self.programs = [lowered(item.backward if is_backward else item.forward) for item in formula.variants]
        self.inputs: list[CannTensor] = []
        self.outputs: list[CannTensor] = []
        self.functions: dict[str, Function] = {}
        self.tiled: dict[str, tuple[Tiled, Labels]] = {}
        self.footprints: list[Footprint] = []
        self.headers: set[str] = set()
        self.room = self._own_buffers()

    def _own_buffers(self) -> Counter[str]:
        """A user's own kernel may have started from a larger plan than today's."""
        folder, stem = f"ascendc{self.suffix}/op_kernel", self.operator.name + self.suffix
        bodies = [
            self.operator.recipe.files.get(f"{folder}/{arch.folder}{stem}.h", "") for arch in ARCHITECTURES.values()
        ]
        room: Counter[str] = Counter()
        for pool, number in re.findall(r"\.(Elements|ElementMask|Rows|RowMask)\((\d+)\)", "".join(bodies)):
            room |= Counter({pool.replace("RowMask", "Rows"): int(number) + 1})
        return room

    def build(self) -> CannOperator:
        formula, members = self.formula, self.members
        for program in self.programs:
            check_program(program)
        self._list_tensors()
        deciding = {name: self._deciding(name) for name in self._decisions()}
        variants = [
            self._variant(variant, program) for variant, program in zip(formula.variants, self.programs, strict=True)
        ]
        for item in variants:
            item.demands.numbers.update(dict.fromkeys(deciding.values()))
        attributes = self._attributes()
        integers = [item.number for item in attributes if item.is_integer]
        spelt = {name: f"integers[{integers.index(node)}]" for name, node in deciding.items()}
        tests = [
            " && ".join("!" * (not holds) + spelt[name] for name, holds in item.choices.items())
            for item in formula.variants
        ]
        arguments = {name: members.tensors[name, "argument"].name for name in formula.tensors}
        kernel = {
            "heading": self._heading(),
            "headers": sorted(self.headers) or ["tile_core.h"],
            "members": list(members.tensors.values()),
            "process": _branches(
                [f"tiling_->variant == {place}" for place in range(len(variants))], [item.calls for item in variants]
            ),
            "functions": {name: function.lines for name, function in self.functions.items()},
        }
        several = len(variants) > 1
        host = {
            "sizes": list(members.sizes.values()),
            "tensors": members.count,
            "arguments": list(arguments.values()),
            "signature": self._signature(),
            "infer": infer_in_cpp(formula, arguments, spelt, members.sizes),
            "may_sum": _branches(tests, [[f"return {self._is_among(item.demands.sums)};"] for item in variants]),
            "describe": _branches(
                tests, [[f"plan.variant = {place};"] * several + item.plan for place, item in enumerate(variants)]
            ),
        }
        return CannOperator(
            folder=f"ascendc{self.suffix}",
            stem=self.operator.name + self.suffix,
            entry=self.entry,
            inputs=self.inputs,
            outputs=self.outputs,
            attributes=attributes,
            sizes=list(members.sizes),
            demands=[item.demands for item in variants],
            stages=max(1, *(sum(line.startswith("if") for line in item.calls) for item in variants)),
            footprint=max(self.footprints, key=lambda item: item.bytes(1024, 2, 4), default=Footprint()),
            kernel=kernel,
            host=host,
            selects=any("Select(" in line for item in self.functions.values() for line in item.lines)
            or bool(self.headers - {"tile_sums.h"}),
            slowness=next(filter(None, (item.needs.slowness for item in self.functions.values())), None),
            is_backward=self.is_backward,
            tiled=self.tiled,
        )

    def _argument_dtype(self, name: str) -> Dtype:
        return next((item.tensors[name].dtype for item in self.formula.variants if name in item.tensors), FLOAT32)

    def _list_tensors(self) -> None:
        formula, variant, members = self.formula, self.formula.variants[0], self.members
        incoming = [*(value.dtype for value in variant.results), *map(self._argument_dtype, formula.written)]
        for name, dtype in zip(variant.incoming_names, incoming, strict=True) if self.is_backward else ():
            meaning = Phrase("The gradient of a result, in its shape.")
            self.inputs.append(CannTensor(members.add((name, "incoming"), name).name, meaning, dtype))
        for name in formula.tensors:
            meaning, member = Phrase("The formula's `{name}`.", name=name), members.add((name, "argument"), name)
            self.inputs.append(CannTensor(member.name, meaning, self._argument_dtype(name)))
        for name in self._gradients:
            meaning = Phrase("The gradient of `{name}`. Empty if it is not wanted.", name=name)
            member = members.add((name, "gradient"), f"grad_{name}")
            self.outputs.append(CannTensor(member.name, meaning, self._argument_dtype(name), gradient_of=name))
        for name, value in zip(variant.result_names, variant.results, strict=True) if not self.is_backward else ():
            meaning = Phrase("A result, with all the leading dimensions that the inputs broadcast to.")
            self.outputs.append(CannTensor(members.add((name, "result"), name).name, meaning, value.dtype))
        for name in formula.written if not self.is_backward else ():
            own, meaning = members.tensors[name, "argument"].name, Phrase("The same tensor, which is changed in place.")
            self.outputs.append(CannTensor(own, meaning, self._argument_dtype(name), is_ref=True))
            members.count += 1
        if any(isinstance(effect, Check) for program in self.programs for effect in program.effects):
            meaning = Phrase(
                "One zero, which becomes 1 if an index is out of range. If it is empty, the kernel stops instead."
            )
            self.outputs.append(CannTensor(members.add(FAULT, "fault").name, meaning, INT32, is_flag=True))

    @property
    def _gradients(self) -> list[str]:
        written = (getattr(effect, "buffer", None) for program in self.programs for effect in program.effects)
        found = {buffer.name for buffer in written if buffer and buffer.role == "gradient"}
        return [name for name in self.formula.tensors if name in found]

    def _signature(self) -> str:
        formula, places = self.formula, self.formula.tensors.index
        listed = [braced(map(places, names)) for names in (formula.written, self._gradients)]
        return braced(
            [len(formula.tensors), formula.result_count, *listed, self.is_backward, FAULT in self.members.tensors]
        )

    def _decisions(self) -> list[str]:
        variants = self.formula.variants
        return list(dict.fromkeys(name for item in variants for name in (*item.size_parameters, *item.choices)))

    def _deciding(self, name: str) -> Node:
        is_size = any(name in variant.size_parameters for variant in self.formula.variants)
        node = parameter(name, INT64 if is_size else BOOL)
        word = f"has_{name[:-1]}" if name.endswith("?") else "_".join(re.findall(r"\w+", name.replace("==", "is")))
        self.members.numbers[node] = self.members.scope.claim(word)
        return node

    def _attributes(self) -> list[Attribute]:
        """The formula's numbers in the schema's order, and then what the host works out."""
        order = list(self.formula.parameters)

        def place(node: Node) -> int:
            return order.index(node.detail) if node.operation == "parameter" and node.detail in order else len(order)

        return [self._attribute(node, self.members.numbers[node]) for node in sorted(self.members.numbers, key=place)]

    def _attribute(self, number: Node, name: str) -> Attribute:
        is_integer = Kind.FLOAT not in number.dtype.kind
        if number.operation == "dtype":
            return Attribute(
                name,
                number,
                None,
                Phrase("A dtype that the formula converts to, as `Dtype` in `tile_layout.h` counts."),
            )
        if number.operation != "parameter":
            return Attribute(name, number, None, _worked_out(number))
        if number.detail.endswith("?"):
            return Attribute(name, number, None, Phrase("0 if that tensor is not given. It is then empty."))
        if " == " in number.detail:
            return Attribute(name, number, None, Phrase("1 if `{test}`, and else 0.", test=number.detail))
        if number.detail not in self.formula.parameters:
            return Attribute(name, number, "1", Phrase("0 if that result is unused. Its gradient is then zeros."))
        argument = self.operator.schema.argument(number.detail)
        text = {"True": "1", "False": "0"}.get(given := (argument and argument.default) or "", given)
        try:
            return Attribute(name, number, str(int(text)) if is_integer else float_literal(float(text)))
        except ValueError:
            return Attribute(name, number, None)

    def _heading(self) -> list[str]:
        lines = self.formula.text.splitlines()
        if self.is_backward:
            lines = show(expand(in_pieces(self.formula.variants[0].backward), FUNCTIONS), is_terse=True)
        # A backslash or a trigraph at the end of a comment would join the next line to it.
        plain = ["".join(filter(str.isprintable, line)).rstrip("\\?/ ") for line in lines]
        return plain if len(lines) <= _LONGEST_HEADING and not (self.is_backward and len(self.programs) > 1) else []

    def _variant(self, variant: Variant, program: Program) -> _Stages:
        scheduler, self.members.read = Scheduler(program, strides=False), {}
        launches, tensors = scheduler.launches(), self.formula.tensors
        floating = [sorted(map(tensors.index, names)) for names in floating_sets(program)]
        stages = _Stages(Demands(floating, sorted(map(tensors.index, joined_masks(program.nodes)))))
        effects = [
            effect for launch in launches for effect in (launch.effects if isinstance(launch, Nest) else [launch])
        ]
        written = [effect.buffer for effect in effects if not isinstance(effect, Check)]
        for buffer in {item.key: item for item in written if item.role == "temporary"}.values():
            member = self.members.tensors.get(buffer.key) or self.members.add(buffer.key, buffer.name)
            sizes = braced(map(self.members.size, buffer.sizes))
            stages.plan.append(f"plan.Temporary({member.constant}, {dtype_literal(stored_as(buffer.dtype))}, {sizes});")
        bounds = Bounds(launches)
        is_alone = len(launches) == len(self.programs) == 1
        for launch in launches:
            if isinstance(launch, Scatter):
                self._scatter(launch, stages, scheduler.labels)
            elif isinstance(launch, Nest):
                sums = scheduler.summable(launch)
                self._nest(launch, sums, stages, bounds, scheduler.labels, "" if is_alone else str(self._next_number()))
        stages.plan[:0] = [f"plan.RequireExact({self.members.size(bound)});" for bound in stages.demands.exact]
        stages.demands.numbers.update(self.members.read)
        return stages

    def _next_number(self) -> int:
        return sum(name.startswith("Sweep") for name in self.functions) + 1

    def _helper(self, buffer: Buffer, word: str) -> Member:
        return self.members.add((f"{self.members.count}", word), f"{self.members.tensors[buffer.key].name}_{word}")

    def _scatter(self, scatter: Scatter, stages: _Stages, labels: Labels) -> None:
        buffers = scatter.buffer, scatter.keys, scatter.values
        tensors = [*(self.members.tensors[buffer.key] for buffer in buffers), self._helper(scatter.buffer, "chains")]
        node = scatter.averages
        averages = str(node.detail).lower() if node.is_constant else self.members.number(node, labels)
        operands = [*(item.variable for item in tensors), str(scatter.rank), str(scatter.accumulates).lower(), averages]
        stages.calls.append(f"if (stages.Next()) {{ ScatterRows(*stages, {', '.join(operands)}); }}")
        stages.plan.append(f"plan.Scatter({', '.join(item.constant for item in tensors)}, {scatter.rank});")
        stages.demands.dense += [self.members.tensors[item.key].position for item in buffers if not item.is_dense]
        self.headers.add("tile_sums.h")
        self.footprints.append(Footprint(1, 1, 2))

    def _nest(
        self, nest: Nest, sums: Sequence[Store], stages: _Stages, bounds: Bounds, labels: Labels, number: str
    ) -> None:
        members, parts = self.members, {store: self._helper(store.buffer, "parts") for store in sums}
        schedules = {"Sweep": at_once(nest)} | ({"Passes": in_passes(nest)} if nest.binders else {})
        reads = dict.fromkeys(members.tensors[buffer.key] for effect in nest.effects for buffer in reads_of(effect))
        writes = dict.fromkeys([*(members.tensors[store.buffer.key] for store in nest.stores), *parts.values()])
        sizes = [braced(members.size(axis.size) for axis in axes) for axes in (nest.outer, nest.lanes)]
        flags = [schedules["Sweep"].schedule != "pointwise", any(isinstance(effect, Check) for effect in nest.effects)]
        tensors = [braced(item.constant for item in side) for side in (reads, writes)]
        lines = [f"Nest nest{braced([*sizes, *tensors, *flags])};"]
        for name, tiled in schedules.items():
            self.functions[name + number] = function = write_function(tiled, members, bounds, labels, parts)
            self.tiled[f"{self.entry}::{name}{number}"] = tiled, labels
            self.headers |= function.needs.headers
            stages.demands.exact |= function.needs.exact
            lines += self._needs(name.lower(), function, len(sums))
        if whole_lanes := (schedules["Passes"].whole_lanes if nest.binders else ()):
            lines.append(f"nest.wholeLanes = {braced(map(nest.lanes.index, whole_lanes))};")
            stages.demands.places += [axis.size for axis in whole_lanes]
        choice = f"stages.InPasses() ? Passes{number}(*stages) : " * bool(nest.binders)
        stages.calls.append(f"if (stages.Next()) {{ {choice}Sweep{number}(*stages); }}")
        for store, member in parts.items():
            total = members.tensors[store.buffer.key]
            fields = [total.constant, member.constant, nest.lanes.index(store.axes[-1]), is_summed(store)]
            lines.append(f"nest.sums.push_back({braced(fields)});")
            stages.calls.append(f"if (stages.Next()) {{ AddParts(*stages, {total.variable}, {member.variable}); }}")
            stages.demands.sums += [] if is_summed(store) else [total.position]
        stages.plan += ["{", *indented([*lines, "plan.Add(nest);"]), "}"] if number else [*lines, "plan.Add(nest);"]

    def _needs(self, name: str, function: Function, sums: int) -> Iterator[str]:
        needs, buffers = function.needs, function.buffers | self.room
        inputs = list(needs.inputs.values())
        yield f"nest.{name} = {braced([*(buffers[pool] for pool in _POOLS), needs.spares])};"
        yield from [f"nest.{name}.inputs = {braced(map(_listed, inputs))};"] * bool(inputs)
        yield from [f"nest.{name}.fetches = {braced(map(braced, needs.fetches))};"] * bool(inputs)
        yield from [f"nest.{name}.sends = {braced(braced(map(_listed, group)) for group in needs.sends)};"] * bool(
            needs.sends
        )
        fetched = max((sum(inputs[place].step for place in group) for group in needs.fetches), default=0)
        sent = max((sum(item.step for item in group) for group in needs.sends), default=0)
        values = buffers["Elements"] + needs.spares
        self.footprints.append(
            Footprint(fetched, sent, values, buffers["ElementMask"], buffers["Rows"], sums * (name == "sweep"))
        )

    def _is_among(self, positions: Sequence[int]) -> str:
        constants = {member.position: member.constant for member in self.members.tensors.values()}
        return " || ".join(f"tensor == {constants[position]}" for position in positions) or "false"


def _listed(access: Access) -> str:
    return braced(
        [
            access.tensor.constant,
            access.step,
            *([access.lane, bin(access.down), bin(access.across)] if access.lane >= 0 else []),
        ]
    )


def _branches(tests: Sequence[str], bodies: Sequence[Sequence[str]]) -> list[str]:
    """The last body is for whatever is left."""
    if all(body == bodies[0] for body in bodies):
        return list(bodies[0])
    heads = [f"{'} else ' * bool(place)}if ({test}) {{" for place, test in enumerate(tests[:-1])]
    return [
        *(line for head, body in zip([*heads, "} else {"], bodies, strict=True) for line in (head, *indented(body))),
        "}",
    ]


def _worked_out(number: Node) -> Phrase:
    place = whole(Buffer("value", number.dtype, ()), [])
    text = "; ".join(show(Program((Store(place, number, ()),), {}), is_terse=True)).removeprefix("value = ")
    return (
        Phrase("`{text}`, in double. `rounded` is to the dtype of the tensor that it is compared with.", text=text)
        if "rounded(" in text
        else Phrase("`{text}`, in double.", text=text)
    )
