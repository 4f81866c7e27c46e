"""Which arguments each gradient reads. The forward keeps no other for the backward."""

from collections.abc import Iterator

from opgen.frontend.formula import Formula
from opgen.ir.dtypes import Kind
from opgen.ir.program import Program, reads_of, writes_of


def gradient_reads(formula: Formula) -> dict[str, list[str]]:
    found = {name: set[str]() for name in formula.tensors}
    for variant in formula.variants:
        # A kernel may work out a gradient that nobody asked for, and must not do so from indices that have changed.
        integers = {name for name, value in variant.tensors.items() if Kind.FLOAT not in value.dtype.kind}
        indices = integers.intersection(_arguments(variant.backward))
        indices.update(_may_fail(variant.forward) - integers)
        for name in variant.reach:
            found[name].update(_arguments(_only(variant.backward, name)), indices)
    return {name: [other for other in formula.tensors if other in read] for name, read in found.items()}


def _may_fail(forward: Program) -> set[str]:
    """The arguments whose values can make it raise, since a second derivative runs it again."""
    divisions = (node for node in forward.nodes if node.operation in ("floor_divide", "remainder"))
    by_zero = any(not (node.dtype.is_floating or node.operands[1].is_host) for node in divisions)
    return set(_arguments(forward if by_zero else _only(forward)))


def _only(program: Program, gradient: str = "") -> Program:
    """Its index checks, that gradient, and what those need."""
    effects = [
        effect
        for effect in program.effects
        if all(
            item.role == "temporary" or (item.role, item.name) == ("gradient", gradient) for item in writes_of(effect)
        )
    ]
    return Program(tuple(effects), program.labels).pruned()


def _arguments(program: Program) -> Iterator[str]:
    return (buffer.name for effect in program.effects for buffer in reads_of(effect) if buffer.role == "argument")
