"""One product in several pieces: parts of the keys for programs to share, and slabs of logits that take turns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from opgen.ir.index import Axis, Index, Symbol, index
from opgen.ir.node import Buffer, Labels, Node, constant, load, reduction, uncast, walk
from opgen.ir.printer import noun
from opgen.ir.products import Role, contraction_of
from opgen.ir.program import Effect, Product, Program, Slab, Store, reads_of, sizes_of, whole, writes_of
from opgen.ir.rewriting import Substitution, rewrite, with_nodes
from opgen.naming import Scope
from opgen.schedule.products.layouts import shift_of, sides_of


def in_parts(sweep: Product, scope: Scope, labels: Labels) -> tuple[Product, list[Store]] | None:
    """A softmax's sweep in which each program takes a part of the columns, and the stores that put those together."""
    layout, totals = sweep.layout, sweep.totals
    running = {total: shift[0] for total in totals if layout.is_sweep and (shift := shift_of(total))}
    maxima = set(running.values())
    plain = [total for total in totals if total.operation == "sum" and maxima.isdisjoint(walk([total]))]
    if len(maxima) != 1 or set(totals) != {*maxima, *running, *plain}:
        return None
    (maximum,), part = maxima, Axis(index(Symbol(scope.claim("parts"))))
    stores: dict[Node, Store] = {}
    for total in totals:
        axes = (*layout.batch, *layout.rows, part, *(total.axes - {*layout.batch, *layout.rows}))
        buffer = Buffer(scope.claim(f"{noun(total, labels)}_parts"), total.dtype, sizes_of(axes))
        stores[total] = Store(whole(buffer, axes), total, axes)
    own = stores[maximum].place
    joined = {maximum: reduction("amax", own, part)}
    joined |= {total: reduction("sum", stores[total].place, part) for total in plain}
    for total in running:
        weights = uncast(sides_of(total)[0])
        decay = with_nodes([weights], {maximum: joined[maximum], maximum.operands[0]: own})[weights]
        joined[total] = reduction("sum", stores[total].place * decay, part)
    labels |= {joined[total]: noun(total, labels) for total in totals}
    found = with_nodes(sweep.roots, joined, labels)
    return Product(tuple(stores.values()), layout, part), [store.mapped(found.__getitem__) for store in sweep.stores]


def in_slabs(program: Program, scope: Scope) -> Program:
    """The gradient of logits is as large as they are, so it is made and used a few classes at a time."""
    effects, labels = list(program.effects), dict(program.labels)
    for maker in [effect for effect in effects if isinstance(effect, Product) and _classes(effect)]:
        (store,), start = maker.stores, effects.index(maker)
        users = [effect for effect in effects if store.buffer in reads_of(effect)]
        products = [item for item in users if isinstance(item, Product) and _takes_slabs(item, store.buffer)]
        if not users or products != users:
            continue
        end, made = effects.index(users[-1]) + 1, {buffer for user in users for buffer in writes_of(user)}
        if any(made.intersection(reads_of(effect)) for effect in effects[start:end]):
            continue
        others = [effect for effect in effects[start + 1 : end] if effect not in users]
        effects[start:end] = [*others, *_slabs(maker, products, scope, labels)]
    return Program(tuple(effects), labels)


def _classes(maker: Product) -> Axis | None:
    """The axis to cut a temporary along, if it is all that the launch makes of some logits."""
    store, found = maker.stores[0], filter(None, map(contraction_of, maker.totals))
    logits = next((item for item in found if item.role is Role.LOGITS), None)
    if logits is None or len(maker.stores) > 1 or store.buffer.role != "temporary" or maker.layout.is_sweep:
        return None
    return next((axis for axis in reversed(store.axes) if axis not in logits.left.axes), None)


def _places(user: Product, buffer: Buffer) -> list[Node]:
    return [node for node in walk(user.roots) if node.is_load and node.detail == buffer]


def _takes_slabs(user: Product, buffer: Buffer) -> bool:
    places = _places(user, buffer)
    is_simple = len(places) == len(user.totals) == 1 and not user.layout.is_sweep and not user.slab
    return (
        is_simple and places[0] in user.totals[0].loads and all(isinstance(at.atom, Axis) for at in places[0].positions)
    )


def _slabs(maker: Product, users: Sequence[Product], scope: Scope, labels: Labels) -> list[Effect]:
    (store,), classes, substitute = maker.stores, _classes(maker), Substitution(labels)
    assert classes
    first, count = (Symbol(scope.claim(word)) for word in ("first", "slab"))
    dimension, inner = store.axes.index(classes), Axis(index(count))
    sizes = tuple(inner.size if axis == classes else axis.size for axis in store.axes)
    slab = Slab(classes.size, first, count, replace(store.buffer, sizes=sizes))

    def moved(node: Node) -> Node:
        if not (node.is_load and node.detail == store.buffer):
            return node
        positions: list[Index] = list(node.positions)
        positions[dimension] -= first
        return load(slab.buffer, positions)

    def cut(node: Node, axis: Axis) -> Node:
        return rewrite([node := substitute(node, {axis: index(first) + inner})], moved, labels)[node]

    def along(launch: Product, axis: Axis) -> Product:
        stores = (item.mapped(partial(cut, axis=axis)) for item in launch.stores)
        renamed = (replace(item, place=moved(item.place), axes=_renamed(item.axes, axis, inner)) for item in stores)
        layout = launch.layout
        (column,) = _renamed([layout.column], axis, inner)
        batch, rows = (_renamed(axes, axis, inner) for axes in (layout.batch, layout.rows))
        return Product(tuple(renamed), replace(layout, batch=batch, rows=rows, column=column), slab=slab)

    zeros, launches, endings = list[Store](), [along(maker, classes)], list[Store]()
    for user in users:
        (place,), (total,) = _places(user, store.buffer), user.totals
        axis, product, axes = place.positions[dimension].atom, contraction_of(total), user.stores[0].axes
        assert product and isinstance(axis, Axis)
        if axis not in product.axes:
            launches.append(along(user, axis))
            continue
        term = total
        while term.operation == "sum":
            term = term.operands[0]
        share = cut(term, axis)
        for summed in reversed(_renamed(product.axes, axis, inner)):
            share = reduction("sum", share, summed)
        sums = whole(Buffer(scope.claim("sums"), total.dtype, sizes_of(axes)), axes)
        zeros.append(Store(sums, constant(0), axes))
        launches.append(Product((Store(sums, sums + share, axes),), user.layout, slab=slab))
        found = with_nodes(user.roots, {total: sums}, labels)
        endings += (item.mapped(found.__getitem__) for item in user.stores)
    return [*zeros, *launches, *endings]


def _renamed(axes: Sequence[Axis], old: Axis, new: Axis) -> tuple[Axis, ...]:
    return tuple(new if axis == old else axis for axis in axes)
