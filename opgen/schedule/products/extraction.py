"""A program's products as launches of their own, which take the formulas before and after them where that pays."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from opgen.ir.dtypes import Kind
from opgen.ir.index import Axis, fresh_axis, index
from opgen.ir.node import Buffer, Node, outermost_binders, pointwise, reduction, uncast, walk
from opgen.ir.printer import noun
from opgen.ir.products import contraction_of, factors_of, is_product
from opgen.ir.program import (
    Effect,
    Fusable,
    Layout,
    Product,
    Program,
    Store,
    memory_order,
    reads_of,
    sizes_of,
    whole,
    writes_of,
)
from opgen.ir.rewriting import Substitution, rebuild, with_nodes
from opgen.naming import Scope
from opgen.schedule.products.layouts import is_accumulated, is_tiled, layout_of, scores_in, shift_of, sides_of


def with_products(program: Program, scope: Scope, packs: bool) -> Program:
    extraction = _Extraction(program, scope, packs)
    for effect in program.effects:
        extraction.add(effect)
    return Program(tuple(extraction.effects), extraction.labels)


class _Extraction:
    def __init__(self, program: Program, scope: Scope, packs: bool) -> None:
        self.effects: list[Effect] = []
        self.labels = dict(program.labels)
        self._scope, self._packs = scope, packs
        self._loads: dict[Node, Node] = {}
        self._versions = {buffer.key: buffer.version for buffer in program.written}

    def add(self, effect: Effect) -> None:
        if not isinstance(effect, Fusable):
            self.effects.append(effect)
            return
        reached = outermost_binders(effect.nodes)
        for node in self._heavy(node for node in reached if not self._layout(node)):
            self._stored(node)
        if not (isinstance(effect, Store) and self._fused(effect, reached)):
            loads = {node: self._stored(node) for node in self._heavy(effect.nodes)}
            self.effects.append(effect.mapped(with_nodes(effect.nodes, loads, self.labels).__getitem__))

    def _layout(self, node: Node) -> Layout | None:
        return layout_of(node, memory_order(node.axes, [node]), self._packs) if node.bound else None

    def _heavy(self, roots: Iterable[Node]) -> list[Node]:
        """The outermost values that only a matrix unit should compute."""
        return list(filter(self._layout, walk(roots, lambda node: () if self._layout(node) else node.operands)))

    def _stored(self, node: Node) -> Node:
        if node not in self._loads:
            axes = _order(node)
            place = whole(Buffer(self._scope.claim(noun(node, self.labels)), node.dtype, sizes_of(axes)), axes)
            self.add(Store(place, node, axes))
            self._loads[node] = place
        return self._loads[node]

    def _fused(self, store: Store, reached: Sequence[Node]) -> bool:
        """Whether it has become what a product's launch ends with."""
        is_direct = store.place.axes == set(store.axes) and not any(at.operands for at in store.place.operands)
        if store.buffer.role == "argument" or store.overwrites or not is_direct:
            return False
        layouts = {node: layout_of(node, store.axes, self._packs) for node in reached if node.axes == set(store.axes)}
        fresh = (found for node, found in layouts.items() if found and node not in self._loads)
        if not (layout := next(fresh, None)) or (layout.is_sweep and {layout.column, *layout.serial} & set(store.axes)):
            return False
        own = {
            node: self._swept(node, layout) if layout.is_sweep else self._multiplied(node)
            for node in reached
            if (layout.is_sweep or node not in self._loads) and is_accumulated(node, layout, store.axes)
        }
        if own:
            self._join(Product((store.mapped(self._resolved(store.nodes, own).__getitem__),), layout))
        return bool(own)

    def _resolved(self, roots: Sequence[Node], own: dict[Node, Node]) -> dict[Node, Node]:
        """All else that reduces comes from memory, as does an argument that a later launch may have changed."""

        def is_foreign(node: Node) -> bool:
            return bool(node.bound) or (node.is_load and node.detail.version < self._versions.get(node.detail.key, 0))

        reached = walk(roots, lambda node: () if is_foreign(node) else node.operands)
        loads = {node: own.get(node) or self._stored(node) for node in reached if is_foreign(node)}
        return with_nodes(roots, loads, self.labels)

    def _multiplied(self, product: Node, once: Layout | None = None) -> Node:
        """With factors that a tile can load. The rows of a sweep of scores are loaded `once`."""
        if product.operation != "dot":
            return self._labelled(product, rebuild(product, [self._multiplied(product.operands[0], once)]))
        free = [once is not None and once.column not in factor.axes for factor in product.operands]
        return rebuild(product, list(map(self._factor, product.operands, free)))

    def _factor(self, node: Node, is_loaded_once: bool = False) -> Node:
        """A tile computes its factors again for each tile beside it, which pays only if that spares it wide loads."""
        reached = pointwise([node])
        is_packed = any(
            item.is_load and item.axes == node.axes and (item.dtype.kind is Kind.INTEGER or "float8" in item.dtype.name)
            for item in reached
        )
        if uncast(node).is_load or ((is_packed or is_loaded_once) and not self._heavy([node])):
            return self._resolved([node], {})[node]
        return self._stored(node)

    def _swept(self, total: Node, layout: Layout) -> Node:
        weights, values = sides_of(total)
        once = layout if layout.holds_heads else None
        own = {
            node: self._apart(self._multiplied(node, once), layout)
            for node in pointwise([weights])
            if (inner := contraction_of(node)) and len(inner.axes) == 1 and is_tiled(node, layout)
        }
        if running := shift_of(total):
            own[running[0]] = self._swept(running[0], layout)
        found = self._resolved([weights], own)[weights]
        if values is None:
            return self._labelled(total, rebuild(total, [found]))
        return with_nodes([total], {weights: found, values: self._factor(values)}, self.labels)[total]

    def _apart(self, scores: Node, layout: Layout) -> Node:
        """A kernel has one position for each axis, so scores cannot be summed along one that the launch walks."""
        walked = {*layout.batch, *layout.rows, *layout.serial}
        if scores.detail not in walked:
            return scores
        axis = fresh_axis(scores.detail.size, walked | scores.axes)
        terms = Substitution(self.labels)(scores.operands[0], {scores.detail: index(axis)})
        return self._labelled(scores, reduction("sum", terms, axis))

    def _labelled(self, old: Node, new: Node) -> Node:
        self.labels |= {new: self.labels[old]} if old in self.labels else {}
        return new

    def _join(self, new: Product) -> None:
        """Launches that would compute the same product become one, in the place of either."""
        for place, earlier in enumerate(self.effects):
            if not (isinstance(earlier, Product) and _shares(earlier, new)):
                continue
            joined, between = replace(earlier, stores=(*earlier.stores, *new.stores)), self.effects[place + 1 :]
            may_rise = not any(_clash(effect, new) for effect in between)
            if not any(_clash(earlier, effect) for effect in between) and (
                not may_rise or any(_shares(effect, new) for effect in between)
            ):
                del self.effects[place]
                self._join(joined)
                return
            if may_rise:
                self.effects[place] = joined
                return
        self.effects.append(new)


def _order(node: Node) -> tuple[Axis, ...]:
    """For a temporary. What is made of a product lies as that would, so that one launch can store both."""
    products = [*scores_in(node), *map(factors_of, filter(is_product, pointwise([node])))]
    order = memory_order(node.axes, [node])
    return tuple(sorted(order, key=lambda axis: axis not in products[0].left.axes)) if products else order


def _shares(earlier: Effect, new: Product) -> bool:
    """Whether one launch could compute a product for both."""
    if not (isinstance(earlier, Product) and earlier.layout.is_like(new.layout)):
        return False
    return not _products(earlier).isdisjoint(_products(new)) and not _clash(earlier, new)


def _products(launch: Product) -> set[Node]:
    return {node for node in walk(launch.roots) if node.operation == "dot"}


def _clash(first: Effect, second: Effect) -> bool:
    """Whether the second has to wait for the first."""
    written = {buffer.key for buffer in writes_of(first)}
    is_later = isinstance(second, Store) and second.overwrites
    return any(buffer.key in written for buffer in (*reads_of(second), *writes_of(second) * is_later))
