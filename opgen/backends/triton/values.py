"""Single values in Triton: arithmetic, casts, and the address and mask of each access."""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import reduce
from itertools import chain

from opgen.backends.triton.parameters import Parameters, Scalars, TensorParameter
from opgen.ir.dtypes import BOOL, FLOAT32, INT32, INT64, Dtype, Kind
from opgen.ir.index import ZERO, Axis, Derived, Index, Loaded, Symbol, index, is_nonnegative, spell
from opgen.ir.node import COMPARISONS, Labels, Node, within
from opgen.ir.printer import AND, ATOM, COMPARISON, OPERATORS, PRODUCT, SUM, Code, Namer, formatted, infix, literal
from opgen.ir.program import Store

FLOAT32_LARGEST = 3.4028234663852886e38
_FLOAT32_SMALLEST_NORMAL = 2.0**-126
_NAMES = {"bool": "int1", "float8_e4m3fn": "float8e4nv", "float8_e5m2": "float8e5"}
_HELPERS = ("floor_divide", "remainder", "exact_divide", "shift_left", "shift_right")
FORMS = {
    **{
        name: f"tl.{name}({{}})"
        for name in ("abs", "exp", "log", "sqrt", "rsqrt", "sin", "cos", "erf", "floor", "ceil")
    },
    **{name: f"maths.{name}({{}}, {{}})" for name in _HELPERS},
    "exact_power": "maths.exact_power({}, {}, {})",
    "divide_rounded": "tl.div_rn({}, {})",
    "negate": "-{}",
    "opposite": "~{}",
    "where": "tl.where({}, {}, {})",
}


def _growing(value: Index) -> set[str]:
    """The sizes that start a product or join a sum of sizes. That may need more bits than any of them."""
    found = set[str]()
    for part in (
        value,
        *(side for atom in value.atoms if isinstance(atom, Derived) for side in (atom.left, atom.right)),
    ):
        terms = [([atom.name for atom in atoms if isinstance(atom, Symbol)], factor) for atoms, factor in part.terms]
        terms = [(names, factor) for names, factor in terms if names]
        found |= {names[0] for names, factor in terms if len(terms) > 1 or len(names) > 1 or abs(factor) > 1}
    return found


class Arithmetic:
    """What needs no address."""

    forms = FORMS

    @classmethod
    def available(cls) -> set[str]:
        return {*OPERATORS, *cls.forms}

    def __init__(self, parameters: Scalars, labels: Labels) -> None:
        self.parameters = parameters
        self.namer = Namer(deepcopy(parameters.scope), labels)
        self.axes: dict[Axis, str] = {}

    def axis(self, axis: Axis) -> str:
        return self.axes[axis]

    def _in_address(self, index: Node, text: str) -> str:
        return text

    def dtype(self, dtype: Dtype) -> str:
        return self.parameters.dtypes.get(dtype) or f"tl.{_NAMES.get(dtype.name, dtype.name)}"

    def typed_numbers(self) -> list[str]:
        """A kernel's first statements. Triton would type a number that it is passed by its value."""
        numbers = self.parameters.numbers.items()
        return [f"{name} = tl.full([], {name}, {self.dtype(node.dtype)})" for node, name in numbers]

    def position(self, value: Index, in_address: bool = False, as_value: bool = False) -> Code:
        """As a value, a product of sizes may be beyond any offset, and so beyond INDEX."""
        value = self.parameters.with_quotients(value)
        growing = _growing(value)
        self.parameters.widened |= set() if as_value else growing

        def atom(item: Symbol | Axis | Loaded) -> str:
            if isinstance(item, Loaded):
                text = self.tensor(item.node).within(ATOM)
                return self._in_address(item.node, f"{text}.to(INDEX)") if in_address else text
            if isinstance(item, Symbol):
                name = self.parameters.sizes.get(item.name, item.name)
                return f"tl.full([], {name}, tl.int64)" if as_value and item.name in growing else name
            return self.axis(item)

        is_atom = isinstance(value.atom, Symbol | Axis | Loaded) or (value.constant is not None and value.constant >= 0)
        return Code(
            spell(value, atom, "tl.minimum"),
            ATOM if is_atom else PRODUCT if len(value.terms) == 1 and value.terms[0][1] > 0 else SUM,
        )

    def code(self, node: Node) -> Code:
        """It may be a plain number."""
        if node in self.namer.codes:
            return self.namer.codes[node]
        if node in self.parameters.numbers:
            return Code(self.parameters.numbers[node])
        if not node.is_constant:
            return self._size(node.operands[0] if node.operation == "cast" else node, node.dtype)
        value = node.detail
        # Triton would make a constant outside float32's normal range float64, and with it everything that it meets.
        if node.dtype.is_floating and abs(value) > FLOAT32_LARGEST:
            return literal(value * math.inf)
        if node.dtype.is_floating:
            is_plain = not 0 < abs(value) < _FLOAT32_SMALLEST_NORMAL
        else:
            is_plain = abs(value) < 2**31 if node.dtype in (INT32, INT64) else 0 <= value < 128
        return literal(value) if is_plain else self._typed(node)

    def tensor(self, node: Node) -> Code:
        """For a function that takes no plain number."""
        return self._typed(node) if node.is_constant else self.code(node)

    def _typed(self, node: Node) -> Code:
        value, dtype = node.detail, self.dtype(node.dtype)
        if node.dtype.is_floating or node.dtype in (BOOL, INT64):
            value = value * math.inf if node.dtype.is_floating and abs(value) > FLOAT32_LARGEST else value
            return Code(f"tl.full([], {literal(value + 0).text}, {dtype})")
        return Code(f"tl.full([], {value}, tl.int64).to({dtype})")

    def _size(self, node: Node, dtype: Dtype) -> Code:
        code = self.position(node.detail, as_value=True)
        if not node.axes and not node.operands:
            return Code(f"tl.full([], {code.text}, {self.dtype(dtype)})")
        return Code(f"{code.within(ATOM)}.to({self.dtype(dtype)})")

    def computed(self, node: Node) -> Code:
        operation, operands = node.operation, node.operands
        if operation == "cast":
            return (
                self._size(operands[0], node.dtype)
                if operands[0].operation == "index" and operands[0] not in self.namer.codes
                else self.cast(operands[0], node.dtype)
            )
        if operation in OPERATORS:
            left, right = (self._operand(node, item, other) for item, other in (operands, operands[::-1]))
            if operation == "less" and left.text == "-1":
                return infix(right, ">=", COMPARISON, Code("0"))
            return infix(left, *OPERATORS[operation], right)
        if operation == "negate" and node.dtype.kind is not Kind.INTEGER:
            # Triton 3.0 computes `-x` as `0 - x`, which loses the sign of zero.
            minus = (
                Code("-1.0")
                if node.dtype.is_floating
                else Code(f"tl.full([], -1, tl.int64).to({self.dtype(node.dtype)})")
            )
            return infix(minus, "*", PRODUCT, self.code(operands[0]))
        if operation == "where":
            takes_number = node.dtype is FLOAT32 or not all(item.is_constant for item in operands[1:])
            spelt = self.code if takes_number and node.dtype is not BOOL else self.tensor
            return formatted(self.forms[operation], [self.code(operands[0]), *map(spelt, operands[1:])])
        return formatted(self.forms[operation], list(map(self.tensor, operands)))

    def _operand(self, node: Node, operand: Node, other: Node) -> Code:
        """Triton promotes an integer that meets a floating tensor, and compares positions in any width."""
        is_size = operand.operation == "index" or (
            operand.operation == "cast" and operand.operands[0].operation == "index"
        )
        is_alone = other.is_constant or other.operation == "index"
        if operand in self.namer.codes or not is_size:
            return self.code(operand)
        if (
            node.operation in COMPARISONS
            and operand.operation == "index"
            and (operand.axes or other.axes or not is_alone)
        ):
            return self.position(operand.detail)
        if node.operation == "divide" and operand is node.operands[1] and not other.is_host:
            return self.position(operand.operands[0].detail, as_value=True)
        return self.code(operand)

    def cast(self, operand: Node, dtype: Dtype) -> Code:
        code = self.tensor(operand)
        is_wide = dtype in (FLOAT32, INT32, INT64) or dtype.rule == "held"
        if (is_wide and not (operand.dtype.name.startswith("float8") and dtype is not FLOAT32)) or (
            Kind.FLOAT not in operand.dtype.kind | dtype.kind and dtype.name not in ("int8", "uint8")
        ):
            return Code(f"{code.within(ATOM)}.to({self.dtype(dtype)})")
        return Code(f"maths.converted({code.text}, {self.dtype(dtype)}, CASTS)")

    def bounds(self, place: Node) -> list[Code]:
        """The tests that keep an access inside its tensor."""
        tests = []
        for at, size in zip(place.positions, place.detail.sizes, strict=True):
            named = self.namer.codes.get(within([at], [size])) if isinstance(at.atom, Loaded) else None
            tests += [named] if named else self.limits(at, size)
        return tests

    def limits(self, at: Index, size: Index) -> list[Code]:
        """Less those that are sure to hold."""
        code = self.position(at)
        tests = [] if is_nonnegative(at) else [infix(code, ">=", COMPARISON, Code("0"))]
        end = self.position(size)
        below = infix(code, "<", COMPARISON, end) if at.atoms else infix(end, ">", COMPARISON, code)
        return tests if is_nonnegative(size - 1 - at) else [*tests, below]

    def wide(self, at: Index) -> Code:
        code = self.position(at, in_address=True)
        return (
            code
            if at.axes or any(isinstance(atom, Loaded) for atom in at.atoms)
            else Code(f"tl.full([], {code.text}, INDEX)")
        )

    def stored(self, store: Store, pointer: str) -> str:
        """A store itself rounds to the floating dtypes that a spec may list, and converts between integers."""
        source, target = store.value.dtype, store.buffer.dtype
        is_usual = target is FLOAT32 or (target.rule != "fixed" and store.buffer.role != "argument")
        rounds = is_usual and (source is FLOAT32 or source.rule == "held")
        is_whole = source.kind | target.kind is Kind.INTEGER and target.name not in ("int8", "uint8")
        if source is target or rounds or is_whole:
            return self.code(store.value).text if source is FLOAT32 else self.tensor(store.value).text
        return f"maths.converted({self.tensor(store.value).text}, {pointer}.dtype.element_ty, CASTS)"


class Values(Arithmetic):
    parameters: Parameters

    def __init__(self, parameters: Parameters, labels: Labels) -> None:
        super().__init__(parameters, labels)
        self.axes = {axis: lane.column for axis, lane in parameters.lanes.items()} | parameters.rows
        self.moving: Axis | None = None  # the lane whose positions are `start + lane`
        self.row_indices: set[Node] = set()  # the loaded positions of rows, where a tile of one row needs a scalar
        self._row_pointers: dict[str, str] = {}

    def _in_address(self, index: Node, text: str) -> str:
        return f"maths.scalar_if_single({text})" if index in self.row_indices else text

    def axis(self, axis: Axis) -> str:
        return f"(start + {self.parameters.lanes[axis].lane})" if axis == self.moving else self.axes[axis]

    def row_pointer(self, place: Node, inner: frozenset[Axis]) -> list[str]:
        """Names the part of an address that all of a row shares, unless it has a name."""
        if not all(node in self.namer.codes or node.is_host for at in place.operands for node in at.operands):
            return []  # a position in it is yet to be loaded
        tensor = self.parameters.tensors[place.detail.key]
        start, rest = self._parts(tensor, place.positions, inner)
        may_be_none = tensor.buffer.role in ("gradient", "saved")
        if start == tensor.pointer or not rest or start in self._row_pointers or may_be_none:
            return []
        self._row_pointers[start] = self.namer.scope.claim(f"{tensor.stem}_row")
        return [f"{self._row_pointers[start]} = {start}"]

    def row_start(self, place: Node, inner: frozenset[Axis]) -> str:
        start, _ = self._parts(self.parameters.tensors[place.detail.key], place.positions, inner)
        return self._row_pointers.get(start, start)

    def address(self, place: Node, inner: frozenset[Axis]) -> str:
        _, rest = self._parts(self.parameters.tensors[place.detail.key], place.positions, inner)
        return " + ".join([self.row_start(place, inner), *rest])

    def _parts(
        self, tensor: TensorParameter, positions: Sequence[Index], inner: frozenset[Axis]
    ) -> tuple[str, list[str]]:
        """The pointer with the dimensions that no inner axis walks, and the terms of the others."""
        cut = next((place for place, at in enumerate(positions) if at.axes & inner), len(positions))
        if tensor.buffer.is_dense:
            sizes = tensor.buffer.sizes
            before = self.offset([*positions[:cut], *[ZERO] * (len(sizes) - cut)], sizes)
            if cut == len(sizes) - 1:
                return " + ".join([tensor.pointer, *before]), self._along(positions[-1], "")
            return " + ".join([tensor.pointer, *before]), self.offset(positions[cut:], sizes[cut:])
        # The strides before this place count vectors.
        scaled = len(positions) - 1 if tensor.walk.endswith("c") and self.parameters.vectors else 0

        def terms(places: range) -> list[str]:
            outer = [at for at in places if at < scaled and positions[at] != ZERO]
            steps = " + ".join(self.scaled(self.wide(positions[at]), tensor.strides[at]) for at in outer)
            counted = [f"({steps}) * VECTOR" if len(outer) > 1 else f"{steps} * VECTOR"] if outer else []
            rest = (self._along(positions[at], tensor.strides[at]) for at in places if at >= scaled)
            return [*counted, *chain.from_iterable(rest)]

        return " + ".join([tensor.pointer, *terms(range(cut))]), terms(range(cut, len(positions)))

    def offset(self, positions: Sequence[Index], sizes: Sequence[Index]) -> list[str]:
        """Into a dense tensor. It is empty for 0."""
        total: Code | None = None
        for at, size in zip(positions, sizes, strict=True):
            if total and size.constant != 1:
                total = infix(total, "*", PRODUCT, self.position(size))
            if at != ZERO:
                total = infix(total, "+", SUM, self.wide(at)) if total else self.wide(at)
        return [total.within(SUM + (" + " in total.text and total.precedence == SUM))] if total else []

    def scaled(self, position: Code, stride: str) -> str:
        return f"{position.within(PRODUCT)} * {stride}" if stride else position.within(SUM)

    def lane_parts(self, at: Index) -> list[Code]:
        """The terms of a position. Added last, the lane is a constant of the load's instruction."""
        if self.moving and self.moving not in (rest := at - self.moving).axes:
            start = Code("start")
            start = start if rest == ZERO else infix(self.position(rest, in_address=True), "+", SUM, start)
            return [start, Code(self.parameters.lanes[self.moving].lane)]
        return [] if at == ZERO else [self.wide(at)]

    def _along(self, at: Index, stride: str) -> list[str]:
        parts = self.lane_parts(at)
        starts = [self.scaled(start, stride) if stride else start.within(PRODUCT) for start in parts[:-1]]
        return [*starts, *(self.scaled(last, stride) for last in parts[-1:])]

    def place_along(self, axes: Sequence[Axis]) -> str:
        """The offset of each position along these axes, if they all lay densely."""
        return " + ".join(self.offset(list(map(index, axes)), [axis.size for axis in axes]))


def conjunction(tests: Sequence[Code]) -> Code:
    return reduce(lambda left, right: infix(left, "&", AND, right), tests)
