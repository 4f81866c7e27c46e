"""What a backend may rely on in the tile IR."""

from collections import Counter
from collections.abc import Sequence

from opgen.ir.index import Axis
from opgen.ir.node import Node, walk
from opgen.ir.program import Product
from opgen.schedule.loops import Accumulate, Loop, Step, Tiled, Write, flattened, inputs_of


def verify(tiled: Tiled | Product) -> None:
    """Raises AssertionError unless each value is computed before it is read, inside loops that give its axes."""
    if isinstance(tiled, Product):
        _verify_product(tiled)
        return
    known = _verify(tiled.prologue, frozenset(), set(), None)
    _verify(tiled.body, frozenset([*tiled.nest.outer, *tiled.whole_lanes]), known, None)
    written = Counter(step.effect for step in flattened(tiled.body) if isinstance(step, Write))
    assert written == Counter({*tiled.nest.effects}), "an effect is not written exactly once"


def _verify_product(product: Product) -> None:
    """A kernel has one position for each axis, so none may mean two things."""
    layout = product.layout
    walked = {*layout.batch, *layout.rows, *([] if layout.is_sweep else [layout.column])}
    for store in product.stores:
        assert walked <= set(store.axes), "a store does not walk the launch's axes"
        assert all(node.axes <= set(store.axes) for node in store.nodes), "a store does not walk all its axes"
    for node in walk(product.roots):
        assert node.bound not in walked, f"{node} runs along an axis that the launch walks"


def _verify(steps: Sequence[Step], axes: frozenset[Axis], before: set[Node], loop: Loop | None) -> set[Node]:
    """Gives the values that exist after the steps."""
    known = set(before)
    for step in steps:
        if isinstance(step, Loop):
            _verify(step.body, axes | {step.axis}, known, step)
            known.update(step.accumulated)
            continue
        for node in inputs_of(step):
            is_spelt_out = node.is_host or node.operation == "index"
            assert is_spelt_out or node in known, f"{node} is read before it is computed"
        if isinstance(step, Write):
            assert axes.issuperset(step.effect.axes), "an effect stands outside the loops of its axes"
            continue
        node = step.node
        assert axes.issuperset(node.axes), f"{node} stands outside the loops of its axes"
        if isinstance(step, Accumulate):
            assert loop and loop.axis == node.bound, f"{node} is accumulated in no loop along its axis"
            known.update({node} & set(loop.running.values()))  # only a running maximum is of use before the loop ends
        else:
            is_chunked = loop is not None and loop.axis == node.bound and node.operation != "cumsum"
            assert not node.bound or (node.bound in axes and not is_chunked), f"{node} does not see its whole axis"
            known.add(node)
    return known
