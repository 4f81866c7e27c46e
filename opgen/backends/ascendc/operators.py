"""A formula as CANN operators: the forward, and its fused backward. Each is one launch, of one stage for each nest."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from opgen.backends.ascendc.functions import lowered
from opgen.backends.ascendc.interface import ARCHITECTURES, Attribute, CannOperator, CannTensor
from opgen.backends.ascendc.members import FAULT, Members, stored_as
from opgen.backends.ascendc.memory import Footprint
from opgen.backends.ascendc.names import braced, entry_name, float_literal
from opgen.backends.ascendc.obstacles import check_program
from opgen.backends.ascendc.shapes import infer_in_cpp, symbols_in
from opgen.backends.ascendc.stages import StageWriter
from opgen.backends.heading import heading_of
from opgen.backends.host import indented
from opgen.backends.programs import program_of
from opgen.frontend.formula import Formula
from opgen.frontend.variant import Variant
from opgen.ir.dtypes import BOOL, FLOAT32, INT32, INT64, Dtype, Kind, fixed
from opgen.ir.node import Buffer, Node, parameter
from opgen.ir.printer import show
from opgen.ir.program import IndexCheck, Program, Store, whole
from opgen.recipes.operator import Operator
from opgen.schedule.saving import Saving, find_saving
from opgen.translation import Phrase


def build_operators(operator: Operator, formula: Formula) -> list[CannOperator]:
    """Raises Obstacle if there can be none."""
    has_backward = operator.recipe.has_backward and any(variant.backward.stores for variant in formula.variants)
    savings = _savings(formula) if has_backward else [None] * len(formula.variants)
    directions = (False, True)[: 1 + has_backward]
    return [_OperatorBuilder(operator, formula, is_backward, savings).build() for is_backward in directions]


def _savings(formula: Formula) -> list[Saving | None]:
    """Each saved number is a tensor of both operators, so variants must agree on its dtype."""
    found = [find_saving(program_of(item, False), program_of(item, True), rows=False) for item in formula.variants]
    kinds = {(buffer.name, stored_as(buffer.dtype)) for saving in found if saving for buffer in saving.buffers}
    return found if len(kinds) == len(dict(kinds)) and not formula.written else [None] * len(found)


def _program(variant: Variant, saving: Saving | None, is_backward: bool) -> Program:
    """A backward starts with the saved numbers, for a call that does not bring them."""
    if not saving:
        return program_of(variant, is_backward)
    if not is_backward:
        return saving.forward
    stores = saving.forward.effects[-len(saving.buffers) :]
    return Program((*stores, *saving.backward.effects), saving.backward.labels)


class _OperatorBuilder:
    def __init__(
        self, operator: Operator, formula: Formula, is_backward: bool, savings: Sequence[Saving | None]
    ) -> None:
        self.operator, self.formula, self.is_backward = operator, formula, is_backward
        self.suffix = "_grad" if is_backward else ""
        self.entry = entry_name(operator) + self.suffix
        self.members = Members(self.entry, symbols_in(formula))
        self.programs = [lowered(_program(*pair, is_backward)) for pair in zip(formula.variants, savings, strict=True)]
        self.saved = {buffer.key: buffer for saving in savings if saving for buffer in saving.buffers}
        self.inputs: list[CannTensor] = []
        self.outputs: list[CannTensor] = []
        self.writer = StageWriter(
            self.entry, formula.tensors, self.members, is_backward, list(self.saved), self._own_buffers()
        )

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
        formula, members, writer = self.formula, self.members, self.writer
        for program in self.programs:
            check_program(program)
        self._list_tensors()
        deciding = {name: self._deciding(name) for name in self._decisions()}
        variants = [
            writer.write(variant, program, len(self.programs) == 1)
            for variant, program in zip(formula.variants, self.programs, strict=True)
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
            "headers": sorted({*writer.headers, "tile_traffic.h"}),
            "members": list(members.tensors.values()),
            "process": _branches(
                [f"tiling_->variant == {place}" for place in range(len(variants))], [item.calls for item in variants]
            ),
            "functions": {name: function.lines for name, function in writer.functions.items()} | writer.dealers,
        }
        several = len(variants) > 1
        host = {
            "sizes": list(members.sizes.values()),
            "tensors": members.count,
            "arguments": list(arguments.values()),
            "signature": self._signature(),
            "infer": infer_in_cpp(formula, arguments, spelt, members.sizes),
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
            footprint=max(writer.footprints, key=lambda item: item.bytes(1024, 2, 4), default=Footprint()),
            kernel=kernel,
            host=host,
            selects=any("Select(" in line for item in writer.functions.values() for line in item.lines)
            or bool(writer.headers - {"tile_sums.h", "tile_scatter.h"}),
            slowness=next(filter(None, (item.needs.slowness for item in writer.functions.values())), None),
            is_backward=self.is_backward,
            tiled=writer.tiled,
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
        if self.is_backward:
            self.inputs += self._saved(Phrase("What the forward has saved. If it is empty, it is worked out again."))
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
        if not self.is_backward:
            self.outputs += self._saved(Phrase("One number for the backward. Empty if it is not wanted."))
        if any(isinstance(effect, IndexCheck) for program in self.programs for effect in program.effects):
            meaning = Phrase(
                "One zero, which becomes 1 if an index is out of range. If it is empty, the kernel stops instead."
            )
            self.outputs.append(CannTensor(members.add(FAULT, "fault").name, meaning, INT32, is_flag=True))

    def _saved(self, meaning: str) -> Iterator[CannTensor]:
        for key, buffer in self.saved.items():
            name = self.members.add(key, f"saved_{buffer.name}").name
            yield CannTensor(name, meaning, fixed(stored_as(buffer.dtype)), is_saved=True)

    @property
    def _gradients(self) -> list[str]:
        found = {buffer.name for program in self.programs for buffer in program.written if buffer.role == "gradient"}
        return [name for name in self.formula.tensors if name in found]

    def _signature(self) -> str:
        formula, places = self.formula, self.formula.tensors.index
        listed = [braced(map(places, names)) for names in (formula.written, self._gradients)]
        checks = FAULT in self.members.tensors
        return braced([len(formula.tensors), formula.result_count, *listed, len(self.saved), self.is_backward, checks])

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
        if self.is_backward and len(self.programs) > 1:
            return []
        # A backslash or a trigraph at the end of a comment would join the next line to it.
        return [line.rstrip("\\?/ ") for line in heading_of(self.formula, self.formula.variants[0], self.is_backward)]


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
