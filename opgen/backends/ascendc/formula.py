"""A formula as two CANN operators: the forward, and its fused backward."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opgen.backends.ascendc.code import Block, Level, allocate, declarations, statements
from opgen.backends.ascendc.emitter import Members, instructions
from opgen.backends.ascendc.functions import lowered
from opgen.backends.ascendc.interface import Attribute, CannOperator, CannTensor
from opgen.backends.ascendc.matrices import ROW, as_matrices, piece_of
from opgen.backends.ascendc.memory import SCRATCH_FLOATS, Footprint
from opgen.backends.ascendc.names import CppScope, braced, entry_name, float_literal
from opgen.frontend.formula import Formula
from opgen.ir.dtypes import BOOL, FLOAT32
from opgen.ir.node import Buffer, Node, parameter
from opgen.ir.printer import noun, show
from opgen.ir.program import Program, Store, whole
from opgen.recipes.operator import Operator
from opgen.schedule.loops import at_once, in_passes
from opgen.schedule.nests import Nest
from opgen.translation import Phrase

_HEADERS = ("op_kernel/common/tile_math.h", "op_kernel/common/formula_core.h")
_HOST_HEADERS = ("op_host/common/formula_shapes.h", "op_host/common/formula_launch.h")


@dataclass(frozen=True)
class Member:
    """A member of the kernel's class: a tensor, or one piece of it."""

    tensor: str
    position: int  # of the tensor among the operator's
    place: Node
    sums: str = ""

    @property
    def piece(self) -> int:
        return piece_of(self.place)[0]

    @property
    def pieces(self) -> int:
        return piece_of(self.place)[1]

    @property
    def member(self) -> str:
        return f"{self.tensor}Gm{self.piece if self.pieces > 1 else ''}"


@dataclass(frozen=True)
class Section:
    is_loop: bool
    lines: Sequence[str]


def operators(operator: Operator, formula: Formula) -> list[CannOperator]:
    return [_Direction(operator, formula, is_backward).build() for is_backward in (False, True)]


class _Direction:
    def __init__(self, operator: Operator, formula: Formula, is_backward: bool) -> None:
        self.operator, self.formula, self.is_backward = operator, formula, is_backward
        self.matrices = as_matrices(formula)
        self.program = lowered(self.matrices.backward if is_backward else self.matrices.forward)
        self.suffix = "_grad" if is_backward else ""
        self.entry = entry_name(operator) + self.suffix
        self.parameters = CppScope(self.entry)
        self.names = {name: self.parameters.claim(name) for name in (*self.formula.tensors, *self.formula.scalars)}
        self.has_sums = is_backward and len(self.formula.tensors) > 1
        self.inputs: list[CannTensor] = []
        self.outputs: list[CannTensor] = []
        self.loads: list[Member] = []
        self.stores: list[Member] = []

    def build(self) -> CannOperator:
        self._list_inputs()
        if self.is_backward:
            self._list_gradients()
        else:
            self._list_results()
        attributes = {node.operands[0].detail: self._attribute(number) for node, number in self._numbers.items()}
        nest, members = Nest((ROW,), list(self.program.stores)), self._members(attributes)
        tiled = {"Sweep": at_once(nest)} | (
            {"Passes": in_passes(nest, rescales=False)} if self.matrices.reduces else {}
        )
        bodies = {name: instructions(item, members) for name, item in tiled.items()}
        buffers: Counter[str] = Counter()
        for blocks in bodies.values():
            buffers |= allocate(blocks)
        counts = buffers["Elements"], buffers["ElementMask"], buffers["Rows"]
        footprint = Footprint(max(len(self.loads), 1), len(self.stores), *counts, SCRATCH_FLOATS, self.has_sums)
        operations = {node.operation for node in self.program.nodes}
        angles = ["op_kernel/common/tile_angles.h"] if "wrap" in operations else []
        return CannOperator(
            folder=f"ascendc{self.suffix}",
            stem=self.operator.name + self.suffix,
            entry=self.entry,
            recipe="formula",
            inputs=self.inputs,
            outputs=self.outputs,
            footprint=footprint,
            kernel={
                "loads": self.loads,
                "stores": self.stores,
                "functions": {name: _sections(blocks) for name, blocks in bodies.items()},
                "wraps": bool(angles),
                "selects": bool(angles)
                or any(
                    "Select(" in step.text for blocks in bodies.values() for block in blocks for step in block.steps
                ),
            },
            attributes=list(attributes.values()),
            facts=self._facts(),
            fields=self._fields(),
            headers=(*_HEADERS, *angles, *_HOST_HEADERS),
            is_backward=self.is_backward,
            tiled={f"{self.entry}::{name}": (item, members.labels) for name, item in tiled.items()},
        )

    @property
    def _numbers(self) -> dict[Node, Node]:
        return self.matrices.numbers[self.is_backward]

    def _numbered(self, stem: str, index: int) -> str:
        return self.parameters.claim(stem if self.formula.result_count == 1 else f"{stem}_{index}")

    def _add_input(self, tensor: CannTensor, source: tuple[str, str]) -> None:
        loads = [node for node in self.program.nodes if node.is_load and node.detail.key == source]
        self.loads += [Member(tensor.name, len(self.inputs), node) for node in sorted(loads, key=piece_of)]
        self.inputs.append(tensor)

    def _list_inputs(self) -> None:
        for index, name in enumerate(self.formula.variants[0].incoming_names if self.is_backward else ()):
            meaning = Phrase("The gradient of a result, in its shape.")
            self._add_input(CannTensor(self._numbered("grad", index), meaning), (name, "incoming"))
        for name in self.formula.tensors:
            self._add_input(
                CannTensor(self.names[name], Phrase("The formula's `{name}`.", name=name)), (name, "argument")
            )

    def _list_results(self) -> None:
        for index, (store, is_per_row) in enumerate(zip(self.program.stores, self.matrices.per_row, strict=True)):
            name = self._numbered("out", index)
            self.stores.append(Member(name, len(self.inputs) + index, store.place))
            per_row = Phrase("A result, in the broadcast shape with a last dimension of 1.")
            self.outputs.append(
                CannTensor(name, per_row if is_per_row else Phrase("A result, in the broadcast shape."))
            )

    def _list_gradients(self) -> None:
        stacks = []
        for position, tensor in enumerate(self.formula.tensors, len(self.inputs)):
            name = self.parameters.claim(f"grad_{self.names[tensor]}")
            sums = self.parameters.claim(f"{name}_sums") if self.has_sums else ""
            places = [store.place for store in self.program.stores if store.buffer.name == tensor]
            self.stores += [Member(name, position, place, sums) for place in places]
            meaning = Phrase("The gradient of `{name}`. Empty if it is broadcast or not wanted.", name=tensor)
            self.outputs.append(CannTensor(name, meaning))
            meaning = Phrase("If `{name}` is broadcast, rows of zeros that get partial sums. Else empty.", name=tensor)
            stacks += [CannTensor(sums, meaning, ("float32",))] if sums else []
        self.outputs += stacks

    def _members(self, attributes: Mapping[str, Attribute]) -> Members:
        labels = {store.value: item.tensor for store, item in zip(self.program.stores, self.stores, strict=True)}
        labels |= {item.place: item.tensor for item in self.loads}
        labels |= {node: label for node, label in self.program.labels.items() if label.isascii()}
        labels |= {parameter(name, FLOAT32): attribute.name for name, attribute in attributes.items()}
        return Members(
            operands={item.place: item.member for item in (*self.loads, *self.stores)},
            attributes={name: f"tiling_->scalars[{index}]" for index, name in enumerate(attributes)},
            labels=labels,
            scope=CppScope(self.entry),
        )

    def _attribute(self, number: Node) -> Attribute:
        argument = self.operator.schema.argument(number.detail) if number.operation == "parameter" else None
        if argument is None:
            name = self.parameters.claim(noun(number, self.formula.variants[0].forward.labels))
            if number.operation == "parameter":
                return Attribute(name, True, "1", Phrase("0 if that result is unused. Its gradient is then zeros."))
            return Attribute(name, number.dtype is BOOL, None, _worked_out(number))
        is_integer, text = argument.type.base in ("int", "SymInt", "bool"), argument.default or ""
        try:
            default = str(int(text)) if is_integer else float_literal(float(text))
        except ValueError:
            default = None
        return Attribute(self.names[argument.name], is_integer, default)

    def _facts(self) -> Mapping[str, str]:
        tensors, matrices = self.formula.tensors, self.matrices
        return {
            "pieces": braced([matrices.pieces[name] for name in tensors]),
            "perRow": braced(matrices.per_row),
            "spanning": braced([braced(map(tensors.index, names)) for names in matrices.spanning]),
            "reduces": str(matrices.reduces).lower(),
            "isBackward": str(self.is_backward).lower(),
        }

    def _fields(self) -> list[str]:
        layouts = len(self.inputs) + len(self.formula.tensors if self.is_backward else self.outputs)
        fields = [f"uint32_t layouts[{layouts}];  // which of rows and columns each input, and then each result, has"]
        if self._numbers:
            fields.append(f"float scalars[{len(self._numbers)}];")
        return fields


def _worked_out(number: Node) -> Phrase:
    place = whole(Buffer("value", number.dtype, ()), [])
    text = "; ".join(show(Program((Store(place, number, ()),), {}), is_terse=True)).removeprefix("value = ")
    return (
        Phrase("`{text}`, in double. `rounded` is to the dtype of the tensor that it is compared with.", text=text)
        if "rounded(" in text
        else Phrase("`{text}`, in double.", text=text)
    )


def _sections(blocks: Sequence[Block]) -> list[Section]:
    """The values of the row are declared once, and those of the elements in the loop that computes them."""
    sections = [Section(False, declarations(blocks, Level.ROW))]
    return sections + [
        Section(block.is_loop, [*declarations([block], Level.ELEMENT), *statements(block)]) for block in blocks
    ]
