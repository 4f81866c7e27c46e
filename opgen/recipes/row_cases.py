"""The cases of a formula of undeclared rows, whose tensors all take any one shape, and broadcast."""

import re
from collections.abc import Sequence
from functools import cached_property

from opgen.frontend.formula import Formula
from opgen.frontend.variant import Variant
from opgen.ir.dtypes import BOOL, Kind
from opgen.ir.index import ONE, Axis
from opgen.ir.node import Node, walk
from opgen.recipes.formula_cases import LONG_ROW, FormulaCases
from opgen.recipes.strictness import takes_one_dtype
from opgen.spec.cases import CaseGroup


def is_of_rows(formula: Formula) -> bool:
    asks_for_size = re.search(r"\.(shape|size)\b|\[", formula.text)  # of a tensor that may have no dimensions
    return not (
        formula.declared or formula.written or formula.multiplies or asks_for_size or takes_one_dtype(formula.text)
    ) and all(map(_is_of_rows, formula.variants))


def _is_of_rows(variant: Variant) -> bool:
    trace, tensors, nodes = variant.trace, variant.tensors.values(), variant.forward.nodes
    rows = [dimension for value in tensors for dimension in value.explicit]
    is_cut = any(not dimension.size.atom for dimension in rows)
    positions = (at for node in nodes if node.is_load for at in node.positions)
    return (
        all(len(value.explicit) < 2 and (value.dtype is BOOL or Kind.FLOAT in value.dtype.kind) for value in tensors)
        and all(dimension.size.atoms and len(dimension.size.terms) == 1 for dimension in rows)
        and not (trace.parameters or trace.index_uses)
        and len(variant.forward.effects) == len(variant.results)
        and all(item.verdict != "require" and not item.is_equality for item in trace.requirements)
        and all(item.lower == ONE or not item.lower.constant for item in trace.requirements)
        and (is_cut or all(isinstance(at.atom, Axis) for at in positions))
        and all(
            result.hidden and len(result.explicit) < 2 and (is_cut or all(at.is_optional for at in result.explicit))
            for result in variant.results
        )
    )


class RowCases(FormulaCases):
    @cached_property
    def pieces(self) -> dict[str, int]:
        return {
            name: value.explicit[-1].size.terms[0][1] if value.explicit else 1 for name, value in self.tensors.items()
        }

    def _tensor_defaults(self, name: str) -> dict[str, object]:
        return {"shape": self._shape(name, "leading", "last")}

    def _shape(self, name: str, *sizes: str) -> list[str]:
        pieces = self.pieces[name]
        return [f"{pieces}*last" if size == "last" and pieces > 1 else size for size in sizes]

    def _shapes(self) -> list[list[int]]:
        reductions = [node for node in self.variant.forward.nodes if node.bound]
        shapes = [[1], [7], [3, 1], [3, 33], [2, 5, 128], [67, 100], [2, 5000], [0, 3]]
        if not any(node.operation in ("amax", "amin") for node in reductions):
            shapes += [[0], [2, 0]]  # torch refuses the maximum of nothing
        if reductions:
            shapes.append([1, LONG_ROW])
        if all(count == 1 for count in self.pieces.values()):
            shapes.append([])
        return shapes

    def groups(self) -> Sequence[CaseGroup]:
        tensors = [name for name in self.formula.tensors if name in self.variant.tensors]
        first, *others = tensors

        def each(**settings: object) -> dict[str, object]:
            return dict.fromkeys(tensors, settings)

        groups: list[dict[str, object]] = [
            {"name": "dense", "shapes": self._shapes()},
            {"name": "draws", "shapes": [[5, 24]], "seeds": 3},
            {"name": "special", "shapes": [[12, 17]], "arguments": each(special=True)},
            {"name": "padded", "shapes": [[2, 3], [3, 5, 9]], "arguments": each(layout="padded")},
            {"name": "transposed", "shapes": [[9, 18]], "arguments": each(layout="transposed")},
            {
                "name": "strided",
                "shapes": [[2, 3, 4, 5]],
                "arguments": {
                    first: [{"layout": "transposed"}, {"layout": "sliced"}],
                    **{name: {"layout": "expanded"} for name in others[-1:]},
                },
            },
        ]
        for name in tensors:
            if options := self._broadcasts(name):
                groups.append({"name": "broadcast", "shapes": [[3, 7, 33]], "arguments": {name: options}})
        if others and len(self.spec.dtypes) > 1 and first not in self.fixed_dtypes:
            dtypes, wider = self.spec.dtypes[:1], {"dtype": self.spec.dtypes[-1]}
            if "float32" in self.spec.dtypes:
                groups.append({"name": "promoted", "shapes": [[3, 33]], "dtypes": dtypes, "arguments": {first: wider}})
        if self.unusual_scalars:
            groups.append({"name": "scalars", "shapes": [[3, 33]], "arguments": self.unusual_scalars})
        for arguments in self.other_variants():
            groups.append({"name": "variant", "shapes": [[7], [3, 33], [2, 5000]], "arguments": arguments})
        return [CaseGroup.model_validate(group) for group in groups]

    def bench_groups(self) -> Sequence[CaseGroup]:
        return [CaseGroup(name="bench", shapes=((512, 1024),))]

    def _broadcasts(self, name: str) -> list[dict[str, object]]:
        """The smaller shapes that `name` can take while the other tensors still span the whole result."""
        if any(result.arguments == {name} for result in self.variant.results):
            return []
        shapes = [self._shape(name, "last")]
        reduced = (_read_along(node) for node in self.variant.forward.nodes if node.bound)
        if self.pieces[name] == 1 and {name} not in reduced:  # a custom kernel need not reduce a narrower tensor
            shapes += [["leading", "1"], []]
        return [{"shape": shape} for shape in shapes]


def _read_along(reduction: Node) -> set[str]:
    reached = walk(reduction.operands, lambda node: node.operands if reduction.bound in node.axes else ())
    return {node.detail.name for node in reached if node.is_load and reduction.bound in node.axes}
