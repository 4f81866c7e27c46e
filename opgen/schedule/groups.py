"""Sizes that every call makes a multiple of another, as `unflatten(-1, (8, -1))` does."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from opgen.ir.index import Axis, Derived, Index, fresh_axis, index
from opgen.ir.node import walk
from opgen.ir.program import Program, Store
from opgen.ir.rewriting import Substitution

Equalities = Mapping[Index, Index]  # for a size, another that every call makes it


def in_groups(program: Program, equal: Equalities) -> Program:
    """A store walks the multiple, such as `8 * (width // 8)`, which a schedule can cut into its groups."""
    labels = dict(program.labels)
    substitute = Substitution(labels)

    def regrouped(store: Store) -> Store:
        for place, axis in enumerate(store.axes):
            if not (size := equal.get(axis.size)):
                continue
            positions = (node.detail for node in walk(store.nodes) if node.operation == "index")
            if any(cuts(atom, store, axis, size) for atom in quotients(positions)):
                new = fresh_axis(size, store.axes)
                store = store.mapped(partial(substitute, positions={axis: index(new)}))
                store = replace(store, axes=(*store.axes[:place], new, *store.axes[place + 1 :]))
        return store

    return Program(tuple(regrouped(item) if isinstance(item, Store) else item for item in program.effects), labels)


def quotients(positions: Iterable[Index]) -> Iterator[Derived]:
    atoms = (atom for at in positions for atom in at.atoms)
    return (atom for atom in atoms if isinstance(atom, Derived) and atom.operation == "//" and atom.left.axes)


def cuts(quotient: Derived, store: Store, axis: Axis, size: Index) -> bool:
    """Whether the store's axis, if it has this size, can become one over the quotient and one over the rest."""
    is_whole = quotient.left.atom == axis and size // quotient.right * quotient.right == size
    return is_whole and all(node.order != axis for node in walk(store.nodes))
