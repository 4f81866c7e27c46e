"""One run of the interpreter over a formula: what it assumes of the arguments, and what it has found.

The text shows only bit by bit how many dimensions of an undeclared tensor matter, and which of them meet. So a run
starts from the least, and each time that it learns something, it starts again.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import prod
from typing import NoReturn

from opgen.frontend.declarations import HIGHEST_RANK, Declaration
from opgen.frontend.source import Text
from opgen.frontend.value import UNIT, Dimension, FormulaError, Source, Storage, Value
from opgen.ir import dtypes
from opgen.ir.dtypes import FLOAT32, Dtype, Kind, Rank
from opgen.ir.index import ONE, Atom, Axis, Index, Symbol, fresh_axis, index, is_nonnegative
from opgen.ir.node import Buffer, Labels, Node
from opgen.ir.products import Kept
from opgen.ir.program import Effect, Store, memory_order, sizes_of, whole
from opgen.ir.rewriting import LONGEST_INDEX, Substitution
from opgen.naming import Scope

TRACE: ContextVar[Trace] = ContextVar("trace")


class Restart(Exception):
    """The assumptions have grown."""


@dataclass
class IsMatrix(Exception):
    """The text treats this undeclared tensor as one."""

    name: str


@dataclass
class Assumptions:
    # Of each `bool` that the text branches on and, as `name?`, whether each optional argument is given. An override
    # also has `name#` for a number in a tensor's place, `#` for whole numbers, and `name == value` for a constant.
    choices: dict[str, bool]
    kinds: dict[str, Kind] = field(default_factory=dict)  # of each tensor so far
    floats: set[Dtype] = field(default_factory=set)  # that torch would refuse if they were integers
    depths: dict[str, int] = field(default_factory=dict)  # how many of its leading dimensions are told apart
    classes: dict[Source, frozenset[Source]] = field(default_factory=dict)  # the dimensions that meet each one
    divisors: dict[frozenset[Source], int] = field(default_factory=dict)
    bound: dict[str, Index] = field(default_factory=dict)  # sizes that stretch to meet another


@dataclass(frozen=True)
class Measure:
    """How a call finds a size: from what some undeclared dimensions broadcast to."""

    sources: frozenset[Source]
    divisor: int = 1
    whole: Index | None = None  # if given, the size is how many times they fit into this
    is_own: bool = False  # whether it is torch's size of dimensions that a kernel stretches to another


@dataclass(frozen=True)
class Requirement:
    lower: Index
    upper: Index
    is_equality: bool
    subject: str  # the text that needs it
    verdict: str  # on a call that fails it: `require` refuses, `assume` leaves it to torch, `unless_empty` too


@dataclass(frozen=True)
class IndexUse:
    size: Index
    is_distinct: bool = False


class Trace:
    def __init__(
        self,
        assumptions: Assumptions,
        declared: Mapping[str, Declaration],
        text: Text,
        known: Iterable[str],
        folds: int,
    ) -> None:
        """`folds` is the number of dimensions that stand for all those of tensors that are only used element-wise."""
        self.assumptions = assumptions
        self.declared = declared
        self.is_functional = False  # whether writes leave the arguments as they are
        self.place: ast.expr | ast.stmt = text.statements[-1]  # that the interpreter is at
        self.known = {*known, *assumptions.kinds}  # the names of the arguments and of the declared sizes
        self.labels: Labels = {}
        self.inner: set[Node] = set()  # whose labels are the prelude's
        self.effects: list[Effect] = []
        self.requirements: list[Requirement] = []
        self.ranks: dict[tuple[Rank, int], tuple[str, str]] = {}  # for each least rank, a subject and a verdict
        self.casts: dict[tuple[Dtype, Dtype], str] = {}  # that must not lower a kind, and the error if one does
        self.detached: list[Node] = []
        self.kept: dict[Buffer, Kept] = {}
        self.residuals: dict[Buffer, tuple[Buffer, Index]] = {}  # what attention's row term lacks, and its keys
        self.attends = False  # whether a softmax over a product goes into another
        self.softmaxes: dict[Value, Value] = {}  # of products, with their scores
        self.biases = Counter[str]()  # how often `linear` or `addmm` adds each argument
        self.measures: dict[str, Measure] = {}
        self.groups: dict[frozenset[Source], tuple[str, ...]] = {}
        self.parameters: list[str] = []  # the whole-number arguments that are sizes
        self.index_uses: dict[str, IndexUse] = {}
        self.substitute = Substitution(self.labels, self.spill)
        self._folds = folds
        self._scope = Scope(self.known | text.names)
        self._text = text
        self._symbols: dict[Measure, str] = {}
        self._spilt: dict[Node, Node] = {}
        for name in assumptions.kinds:  # each size has its name before any is looked up
            self._dimensions(name, resolves=False)
        self.tensors = {name: self._argument(name) for name in assumptions.kinds}

    @property
    def subject(self) -> str:
        return self._text.quote(self.place)

    def add_tensor(self, name: str) -> Value:
        self.known.add(name)
        self.assumptions.kinds[name] = Kind.ANY
        return self.tensors.setdefault(name, self._argument(name))

    def _declared_dtype(self, name: str) -> Dtype | None:
        declaration = self.declared.get(name)
        return declaration.dtype_of(name) if declaration and declaration.dtype else None

    def _argument(self, name: str) -> Value:
        dtype = self._declared_dtype(name) or dtypes.of_argument(name, self.assumptions.kinds[name])
        dtype = dtypes.BOOL if dtype.kind is Kind.BOOL else dtype
        dimensions = self._dimensions(name)
        stretches = any(self.is_stretched(dimension) for dimension in dimensions)
        buffer = Buffer(name, dtype, tuple(item.size for item in dimensions), "argument", stretches)
        node = whole(buffer, [dimension.axis for dimension in dimensions])
        is_leaf = Kind.FLOAT in dtype.kind
        return Value(node, dimensions, dtype, arguments=frozenset([name]), is_leaf=is_leaf, storage=Storage(name))

    def _dimensions(self, name: str, resolves: bool = True) -> tuple[Dimension, ...]:
        declaration, dimensions = self.declared.get(name), list[Dimension]()
        sizes = declaration.sizes if declaration else ()

        def add(size: Index, source: Source | None) -> None:
            axis = None if size == ONE and not source else fresh_axis(size, (item.axis for item in dimensions))
            dimensions.append(Dimension(size, axis, frozenset([source] if source else []), source is not None))

        if declaration is None or declaration.has_leading:
            for symbol in self._group(self.class_of((name, None))):
                add(index(Symbol(symbol)), (name, None))
            for place in range(-self.depth(name), -len(sizes)):
                members = self.class_of((name, place))
                divisor = self.assumptions.divisors.get(members, 1)
                size = self._measured(Measure(members, divisor), "columns") * divisor
                add(self._resolved(size) if resolves else size, (name, place))
        for size in sizes:
            add(size, None)
        return tuple(dimensions)

    def _resolved(self, size: Index) -> Index:
        def replacement(atom: Atom) -> Index | None:
            bound = self.assumptions.bound.get(atom.name) if isinstance(atom, Symbol) else None
            return bound and self._resolved(bound)

        return size.replace(replacement)

    def _group(self, members: frozenset[Source]) -> tuple[str, ...]:
        if members not in self.groups:
            is_whole = not any(map(self.depth, self.assumptions.kinds))
            words = ["batches"] * (self._folds - 2) + ["rows", "columns"] if is_whole else ["batches", "rows"]
            self.groups[members] = tuple(map(self._scope.claim, words))
        return self.groups[members]

    def _measured(self, measure: Measure, word: str) -> Index:
        if measure not in self._symbols:
            self._symbols[measure] = self._scope.claim(word)
            self.measures[self._symbols[measure]] = measure
        return index(Symbol(self._symbols[measure]))

    def depth(self, name: str) -> int:
        """How many of a tensor's last dimensions the formula tells apart."""
        return self.assumptions.depths.get(name, 0) + (len(self.declared[name].sizes) if name in self.declared else 0)

    def class_of(self, source: Source) -> frozenset[Source]:
        return self.assumptions.classes.get(source) or frozenset([source])

    def rank(self, value: Value) -> Rank:
        if not value.hidden or not all(dimension.is_optional for dimension in value.explicit):
            return bool(value.dimensions)
        return self._open_rank(value)

    def _open_rank(self, value: Value) -> Rank:
        return frozenset((name, len(value.explicit) - self.depth(name)) for name in value.leading)

    def require_rank(self, value: Value, count: int, verdict: str = "require") -> None:
        """A dimension that a tensor lacks would otherwise count as one of size 1."""
        if value.hidden and count > 0 and all(item.is_optional for item in value.dimensions[: -count + 1 or None]):
            self.ranks.setdefault((self._open_rank(value), count), (self.subject, verdict))

    def held(self, dtype: Dtype) -> Dtype:
        return FLOAT32 if dtype in self.assumptions.floats else dtypes.held(dtype)

    def _reshaped(self) -> NoReturn:
        self.assumptions.bound.clear()  # the names of sizes may change
        raise Restart

    def deepen(self, value: Value, count: int) -> None:
        """See to it that the value has `count` dimensions after its leading ones, if it has any of those."""
        if value.hidden and len(value.explicit) < count:
            for name in value.leading:
                self.assumptions.depths[name] = self.assumptions.depths.get(name, 0) + count - len(value.explicit)
                if self.depth(name) > HIGHEST_RANK:
                    raise FormulaError(f"this depends on the rank of `{name}`; {advice(name)}")
            self._reshaped()

    def merge(self, sources: Iterable[Source]) -> None:
        classes = set(map(self.class_of, sources))
        if len(classes) > 1:
            members = frozenset[Source]().union(*classes)
            self.assumptions.classes |= dict.fromkeys(members, members)
            self._reshaped()

    def bind(self, dimension: Dimension, size: Index) -> None:
        """An undeclared dimension stretches to a size that it meets, unless the text needs its own."""
        symbol = dimension.size.atom
        if isinstance(symbol, Symbol) and symbol.name in self.measures and symbol not in size.atoms:
            self.assumptions.bound[symbol.name] = size
            raise Restart

    def expect_multiple(self, size: Index, divisor: int) -> None:
        """An undeclared dimension that the text cuts into equal pieces is measured in those."""
        if size // divisor * divisor != size and len(size.terms) == 1:
            for atom in reversed(size.terms[0][0]):
                measure = self.measures.get(atom.name) if isinstance(atom, Symbol) else None
                if measure and not (measure.whole or measure.is_own) and all(place for _, place in measure.sources):
                    self.assumptions.divisors[measure.sources] = measure.divisor * divisor
                    self._reshaped()

    def divide(self, size: Index, divisor: Index) -> Index:
        """The quotient, in calls that leave no remainder."""
        if divisor.constant and len(size.terms) == 1 and len(size.terms[0][0]) == 1:
            self.expect_multiple(size, divisor.constant)
        self.require(size // divisor * divisor, size, is_equality=True)
        return size // divisor

    def narrow(self, value: Value, kind: Kind) -> None:
        """The undeclared tensors that decide the value's dtype are of this kind."""
        names = [name for name in value.dtype.arguments if not self._declared_dtype(name)]
        narrowed = {name: self.assumptions.kinds[name] & kind for name in names}
        if changed := {name: new for name, new in narrowed.items() if new and new != self.assumptions.kinds[name]}:
            self.assumptions.kinds |= changed
            raise Restart

    def hold_as_float(self, dtype: Dtype) -> None:
        if dtype.is_either and dtype not in self.assumptions.floats:
            self.assumptions.floats.add(dtype)
            raise Restart

    def require(
        self, lower: Index, upper: Index, is_equality: bool = False, verdict: str = "require", cure: str = ""
    ) -> None:
        """Every call must have `lower <= upper`, or have them equal."""
        if is_nonnegative(lower - upper - 1) or (is_equality and is_nonnegative(upper - lower - 1)):
            raise FormulaError(f"this needs the size {lower} to be {'' if is_equality else 'at most '}{upper}{cure}")
        if lower != upper and (is_equality or not is_nonnegative(upper - lower)):
            self.requirements.append(Requirement(lower, upper, is_equality, self.subject, verdict))

    def is_stretched(self, dimension: Dimension) -> bool:
        """Whether torch's size may be 1 where ours is more."""
        if not dimension.sources:
            return False
        members = self.class_of(next(iter(dimension.sources)))
        if dimension.is_leading or members != dimension.sources:
            return members != dimension.sources
        measure = Measure(members, self.assumptions.divisors.get(members, 1))
        return self._symbols[measure] in self.assumptions.bound

    def own_size(self, dimension: Dimension) -> Index:
        """Torch's size. For a leading dimension, it is the number of elements of them all."""
        if not self.is_stretched(dimension):
            return self.full_size(dimension)
        return self._measured(Measure(dimension.sources, is_own=True), "own_size")

    def count(self, dimensions: Iterable[Dimension]) -> Index:
        """Of the elements along these, as torch counts them."""
        once = {item.sources if item.is_leading else item.axis: item for item in dimensions}
        return prod(map(self.own_size, once.values()), start=ONE)

    def full_size(self, dimension: Dimension) -> Index:
        if not dimension.is_leading:
            return dimension.size
        return prod(
            (index(Symbol(name)) for name in self.groups[self.class_of(next(iter(dimension.sources)))]), start=ONE
        )

    def copies(self, dimension: Dimension) -> Index:
        return self._measured(Measure(dimension.sources, whole=self.full_size(dimension)), "copies")

    def pin(self, *dimensions: Dimension) -> None:
        """The text counts or addresses these, so a kernel serves only the calls that do not stretch them."""
        for dimension in filter(self.is_stretched, dimensions):
            self.require(self.own_size(dimension), self.full_size(dimension), is_equality=True, verdict="assume")

    def match(self, dimensions: Iterable[Dimension], common: Iterable[Dimension]) -> None:
        """Here torch does not broadcast, so each must have the size that it shares with the others."""
        for own, shared in zip(dimensions, common, strict=True):
            if own.axis and own.sources != shared.sources:
                self.require(self.own_size(own), self.own_size(shared), is_equality=True, verdict="assume")

    def temporary(self, word: str, dtype: Dtype, sizes: Sequence[Index]) -> Buffer:
        return Buffer(self._scope.claim(word), dtype, tuple(sizes))

    def stored(self, node: Node, axes: Sequence[Axis], word: str) -> Node:
        """A load of the values, from a buffer that is laid out along `axes`."""
        place = whole(self.temporary(word, node.dtype, sizes_of(axes)), axes)
        self.effects.append(Store(place, node, tuple(axes)))
        return place

    def spill(self, node: Node) -> Node:
        if node not in self._spilt:
            self._spilt[node] = self.stored(node, memory_order(node.axes, [node]), self.labels.get(node, "scanned"))
        return self._spilt[node]


def current() -> Trace:
    return TRACE.get()


def advice(name: str) -> str:
    return f"declare it under `tensors`, as in `{name}: float[tokens, width]`"


def new_dimensions(sizes: Iterable[Index | Dimension]) -> tuple[Dimension, ...]:
    """Dimensions stay as they are, and each size gets an axis that none of the others has."""
    items = list(sizes)
    taken = [item.axis for item in items if isinstance(item, Dimension)]
    dimensions = []
    for item in items:
        if isinstance(item, Index):
            if item.length > LONGEST_INDEX // 2:
                raise FormulaError(
                    "this size is past the limit of nested cuts; declare it as a multiple, as in `8*part`"
                )
            item = UNIT if item == ONE else Dimension(item, fresh_axis(item, taken))
            taken.append(item.axis)
        dimensions.append(item)
    return tuple(dimensions)
