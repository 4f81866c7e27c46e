"""A formula as two CANN operators: the forward, and its fused backward."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opgen.backends.ascendc.code import Block, allocate, declarations, statements
from opgen.backends.ascendc.emitter import Dataflow, Emitter, Store
from opgen.backends.ascendc.functions import NATIVE, lowered
from opgen.backends.ascendc.interface import Attribute, CannOperator, Tensor
from opgen.backends.ascendc.memory import SCRATCH_FLOATS, Footprint
from opgen.backends.ascendc.names import CppScope, braced, entry_name, float_literal
from opgen.backends.ascendc.values import noun
from opgen.formula import graph
from opgen.formula.graph import Level, Node, walk
from opgen.formula.schedule import schedule
from opgen.recipes.formula import FormulaRecipe
from opgen.recipes.operator import Operator
from opgen.translation import Phrase

_HEADERS = ("op_kernel/common/tile_math.h", "op_kernel/common/formula_core.h")
_HOST_HEADERS = ("op_host/common/formula_shapes.h", "op_host/common/formula_launch.h")


@dataclass(frozen=True)
class Operand:
    """A member of the kernel's class: a tensor, or one piece of it."""

    tensor: str
    position: int  # of the tensor among the operator's
    node: Node
    level: Level
    piece: int = 0
    pieces: int = 1
    sums: str = ""

    @property
    def member(self) -> str:
        return f"{self.tensor}Gm{self.piece if self.pieces > 1 else ''}"


@dataclass(frozen=True)
class Section:
    is_loop: bool
    lines: Sequence[str]


def operators(operator: Operator) -> list[CannOperator]:
    assert isinstance(operator.recipe, FormulaRecipe)
    return [_Direction(operator, operator.recipe, is_backward).build() for is_backward in (False, True)]


class _Direction:
    def __init__(self, operator: Operator, recipe: FormulaRecipe, is_backward: bool) -> None:
        self.operator, self.recipe, self.formula, self.is_backward = operator, recipe, recipe.formula, is_backward
        self.suffix = "_grad" if is_backward else ""
        self.entry = entry_name(operator) + self.suffix
        self.parameters = CppScope(self.entry)
        self.names = {name: self.parameters.claim(name) for name in (*self.formula.tensors, *self.formula.scalars)}
        self.has_sums = is_backward and len(self.formula.tensors) > 1
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.loads: list[Operand] = []
        self.stores: list[Operand] = []

    def build(self) -> CannOperator:
        self._list_inputs()
        if self.is_backward:
            self._list_gradients()
        else:
            self._list_results()
        flow = self._dataflow()
        bodies = {"Sweep": Emitter(flow)}
        bodies["Sweep"].sweep()
        if self.formula.reductions:
            bodies["Passes"] = Emitter(flow)
            bodies["Passes"].passes()
        buffers: Counter[str] = Counter()
        for emitter in bodies.values():
            buffers |= allocate(emitter.blocks)
        loads = [load for load in self.loads if load.node in flow.loads]
        counts = buffers["Elements"], buffers["ElementMask"], buffers["Rows"]
        footprint = Footprint(max(len(loads), 1), len(self.stores), *counts, SCRATCH_FLOATS, self.has_sums)
        operations = {node.operation for node in walk(flow.schedule.results)}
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
                "loads": loads,
                "stores": self.stores,
                "functions": {name: _sections(emitter.blocks) for name, emitter in bodies.items()},
                "wraps": bool(angles),
                "selects": bool(operations & {"where", "wrap"}),
            },
            attributes=[self._attribute(name) for name in self.formula.scalars],
            facts=self._facts(),
            fields=self._fields(),
            headers=(*_HEADERS, *angles, *_HOST_HEADERS),
            is_backward=self.is_backward,
        )

    def _numbered(self, stem: str, index: int) -> str:
        return self.parameters.claim(stem if len(self.formula.results) == 1 else f"{stem}_{index}")

    def _list_inputs(self) -> None:
        for index, result in enumerate(self.formula.results if self.is_backward else ()):
            name = self._numbered("grad", index)
            self.loads.append(Operand(name, index, graph.gradient(index, result.level), result.level))
            self.inputs.append(Tensor(name, Phrase("The gradient of a result, in its shape.")))
        for tensor in self.formula.tensors:
            name, position = self.names[tensor], len(self.inputs)
            leaves = self.formula.leaves(tensor)
            self.loads += [Operand(name, position, leaf, leaf.level, leaf.index, leaf.pieces) for leaf in leaves]
            self.inputs.append(Tensor(name, Phrase("The formula's `{name}`.", name=tensor)))

    def _list_results(self) -> None:
        for index, result in enumerate(self.formula.results):
            name = self._numbered("out", index)
            self.stores.append(Operand(name, len(self.inputs) + index, result, result.level))
            per_row = Phrase("A result, in the broadcast shape with a last dimension of 1.")
            meaning = per_row if result.level is Level.ROW else Phrase("A result, in the broadcast shape.")
            self.outputs.append(Tensor(name, meaning))

    def _list_gradients(self) -> None:
        stacks = []
        for position, tensor in enumerate(self.formula.tensors, len(self.inputs)):
            name = self.parameters.claim(f"grad_{self.names[tensor]}")
            sums = self.parameters.claim(f"{name}_sums") if self.has_sums else ""
            for leaf in self.formula.leaves(tensor):
                gradient = self.recipe.gradients[leaf]
                self.stores.append(Operand(name, position, gradient, Level.ELEMENT, leaf.index, leaf.pieces, sums))
            meaning = Phrase("The gradient of `{name}`. Empty if it is broadcast or not wanted.", name=tensor)
            self.outputs.append(Tensor(name, meaning))
            meaning = Phrase("If `{name}` is broadcast, rows of zeros that get partial sums. Else empty.", name=tensor)
            stacks += [Tensor(sums, meaning, ("float32",))] if sums else []
        self.outputs += stacks

    def _dataflow(self) -> Dataflow:
        low = lowered([store.node for store in self.stores])
        roots = [low[store.node] for store in self.stores]
        used = set(walk(roots))
        scalars = {graph.scalar(name): index for index, name in enumerate(self.formula.scalars)}
        # What `sigmoid(x)` expands into is still called `sigmoid`.
        labels = {low[node]: noun(node) for node in low if node.operands and node.operation not in NATIVE}
        labels |= {low[store.node]: store.tensor for store in self.stores}
        labels |= {load.node: load.tensor for load in self.loads} | {node: node.name for node in scalars}
        labels |= {low[node]: label for node, label in self.formula.labels.items() if node in low and label.isascii()}
        return Dataflow(
            schedule(roots),
            loads={load.node: load.member for load in self.loads if load.node in used},
            attributes={node: f"tiling_->scalars[{index}]" for node, index in scalars.items()},
            stores=[Store(store.member, root, store.level) for store, root in zip(self.stores, roots, strict=True)],
            labels=labels,
            scope=CppScope(self.entry),
        )

    def _attribute(self, name: str) -> Attribute:
        argument = self.operator.schema.argument(name)
        assert argument
        is_integer, text = argument.type.base in ("int", "SymInt"), argument.default or ""
        try:
            default = str(int(text)) if is_integer else float_literal(float(text))
        except ValueError:
            default = None
        return Attribute(self.names[name], is_integer, default)

    def _facts(self) -> Mapping[str, str]:
        formula = self.formula
        chunked = [(name,) for name in formula.tensors if formula.pieces[name] > 1]
        sets = dict.fromkeys([*self.recipe.spanning, *chunked])
        return {
            "pieces": braced([formula.pieces[name] for name in formula.tensors]),
            "perRow": braced([result.level is Level.ROW for result in formula.results]),
            "spanning": braced([braced([formula.tensors.index(name) for name in names]) for names in sets]),
            "reduces": str(bool(formula.reductions)).lower(),
            "isBackward": str(self.is_backward).lower(),
        }

    def _fields(self) -> list[str]:
        layouts = len(self.inputs) + len(self.formula.tensors if self.is_backward else self.outputs)
        fields = [f"uint32_t layouts[{layouts}];  // which of rows and columns each input, and then each result, has"]
        if self.formula.scalars:
            fields.append(f"float scalars[{len(self.formula.scalars)}];")
        return fields


def _sections(blocks: Sequence[Block]) -> list[Section]:
    """The values of the row are declared once, and those of the elements in the loop that computes them."""
    sections = [Section(False, declarations(blocks, Level.ROW))]
    return sections + [
        Section(block.is_loop, [*declarations([block], Level.ELEMENT), *statements(block)]) for block in blocks
    ]
