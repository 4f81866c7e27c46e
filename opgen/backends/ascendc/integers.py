"""How large a program's integers get. The vector unit holds them in float32, where a call keeps them under 2**24."""

from collections.abc import Sequence
from functools import reduce

from opgen.backends.ascendc.functions import NARROW_RANGES, is_ours, is_real, may_be_mask
from opgen.ir.dtypes import BOOL, INT32, INT64
from opgen.ir.index import ONE, ZERO, Atom, Axis, Derived, Index, Loaded, index, is_nonnegative
from opgen.ir.node import Key, Node, walk
from opgen.ir.program import Scatter, Store
from opgen.schedule.nests import Launch, effects_of

LARGEST_WHOLE = 2**24
_NO_LARGER = ("where", "maximum", "minimum", "amax", "amin", "sample")


class Bounds:
    """Each bound is in terms of the call's sizes."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self._known: dict[Node, Index | None] = {}
        self._stored: dict[Key, Index | None] = {}
        for launch in launches:
            for effect in effects_of(launch):
                if isinstance(effect, Store | Scatter) and is_ours(effect.buffer):
                    found = self._of_stored(effect) if isinstance(effect, Store) else None
                    self._stored[effect.buffer.key] = _widest([found, self._stored.get(effect.buffer.key, ZERO)])

    def _of_stored(self, store: Store) -> Index | None:
        bound, summed = self.of(store.value), (axis.size for axis in store.axes if axis not in store.place.axes)
        return None if bound is None else reduce(Index.__mul__, summed, bound)

    def of(self, root: Node) -> Index | None:
        """None if nothing is known, or it is too large for float32 in any call."""
        for node in walk([root], lambda node: () if node in self._known else node.operands):
            if node not in self._known:
                found = self._bound(node, [self._known[operand] for operand in node.operands])
                is_large = found is not None and any(factor >= LARGEST_WHOLE for _, factor in found.terms)
                self._known[node] = None if is_large else found
        return self._known[root]

    def _bound(self, node: Node, operands: Sequence[Index | None]) -> Index | None:
        operation = node.operation
        if node.dtype is BOOL or is_real(node.dtype):
            return ONE if node.dtype is BOOL else None
        if node.is_constant or operation == "index":
            return index(abs(node.detail)) if node.is_constant else _largest(node.detail)
        if operation == "top" and node.bound:
            return node.bound.size * 2  # NaN ranks by a column that is moved
        if node.is_load or (operation == "cast" and is_real(node.operands[0].dtype)):
            narrow = NARROW_RANGES.get(node.dtype.name) if node.dtype.rule == "fixed" else None
            return index(narrow[1] + 1) if narrow else self._stored.get(node.detail.key) if node.is_load else None
        known = [bound for bound in (operands[1:] if operation == "where" else operands) if bound is not None]
        if len(known) < len(operands) - (operation == "where") or not known:
            return None
        if operation in _NO_LARGER or (operation == "cast" and known == [ONE] and node.operands[0].dtype is BOOL):
            return _widest(known)
        if operation == "exact_divide":
            return known[0]
        if node.dtype not in (INT32, INT64):  # it may wrap
            return None
        if operation in ("cast", "negate", "abs", "add", "subtract"):
            return sum(known, ZERO)
        if operation in ("multiply", "sum", "cumsum"):
            return reduce(Index.__mul__, known) * (node.bound.size if node.bound else 1)
        return None


def joined_masks(nodes: Sequence[Node]) -> set[str]:
    """The tensors that `&`, `|` or `^` took for bool."""
    tested = (node.operands[0] for node in nodes if node.operation == "not_equal")
    return {node.detail.name for node in tested if may_be_mask(node) and node.detail.role == "argument"}


def _widest(bounds: Sequence[Index | None]) -> Index | None:
    widest = ZERO
    for bound in bounds:
        if bound is None:
            return None
        if not is_nonnegative(widest - bound):
            widest = bound if is_nonnegative(bound - widest) else widest + bound
    return widest


def _largest(position: Index) -> Index | None:
    total = ZERO
    for monomial, factor in position.terms:
        term = index(abs(factor))
        for bound in map(_largest_of, monomial):
            if bound is None:
                return None
            term *= bound
        total += term
    return total


def _largest_of(atom: Atom) -> Index | None:
    if isinstance(atom, Derived):
        return _widest([_largest(atom.left), _largest(atom.right)])
    return None if isinstance(atom, Loaded) else _largest(atom.size) if isinstance(atom, Axis) else index(atom)
