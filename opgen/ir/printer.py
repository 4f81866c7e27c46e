"""Nodes as Python expressions. A value that is used once stands inside its user, and the others get names."""

import math
from collections import ChainMap, Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opgen.ir.index import Axis, Loaded, Symbol, spell
from opgen.ir.node import Labels, Node, walk
from opgen.ir.products import contraction_of
from opgen.ir.program import Effect, IndexCheck, Program, Scatter, Sort, Store, reads_of
from opgen.naming import Scope

LONGEST_INLINE = 56
_AXIS_LETTERS = "ijklmn"
COMPARISON, OR, XOR, AND, SUM, PRODUCT, UNARY, ATOM = range(8)

OPERATORS = {
    **{"add": ("+", SUM), "subtract": ("-", SUM), "multiply": ("*", PRODUCT), "divide": ("/", PRODUCT)},
    **{"less": ("<", COMPARISON), "less_equal": ("<=", COMPARISON), "equal": ("==", COMPARISON)},
    **{"greater": (">", COMPARISON), "greater_equal": (">=", COMPARISON), "not_equal": ("!=", COMPARISON)},
    **{"both": ("&", AND), "either": ("|", OR)},
    **{"bitwise_and": ("&", AND), "bitwise_or": ("|", OR), "bitwise_xor": ("^", XOR)},
}
_NOUNS = {
    **{"add": "plus", "subtract": "difference", "multiply": "product", "divide": "quotient", "negate": "negated"},
    **{"abs": "magnitude", "pow": "power", "where": "selected", "sum": "total", "prod": "product", "cumsum": "running"},
    **{"amax": "largest", "amin": "smallest", "rsqrt": "inverse_root", "sqrt": "root", "exp": "exponential"},
    **{"top": "best", "cast": "converted", "opposite": "is_not", "both": "is_both", "either": "is_either"},
    **{name: f"is_{name}" for name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")},
}


class Code(NamedTuple):
    text: str
    precedence: int = ATOM

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def infix(left: Code, symbol: str, precedence: int, right: Code) -> Code:
    first = left.within(precedence + (precedence == COMPARISON))
    return Code(f"{first} {symbol} {right.within(precedence + 1)}", precedence)


def formatted(form: str, operands: Sequence[Code]) -> Code:
    """A form is a call, or starts with a sign. An operand that it calls a method of gets brackets."""
    is_sign = form[0] in "-~"
    texts = [
        item.within(ATOM if is_sign or (not place and form.startswith("{}.")) else 0)
        for place, item in enumerate(operands)
    ]
    return Code(form.format(*texts), UNARY if is_sign else ATOM)


def literal(value: float) -> Code:
    if not math.isfinite(value):
        return Code(f'float("{value}")')
    return Code(repr(value), UNARY if repr(value).startswith("-") else ATOM)


def noun(node: Node, labels: Labels) -> str:
    """A word for a value, from what it is of where that has a name."""
    inner = node
    while inner not in labels and inner.operation in ("cast", "rounded"):
        inner = inner.operands[0]
    if inner in labels or inner.operation == "parameter" or inner.is_load:
        return labels.get(inner) or str(getattr(inner.detail, "name", inner.detail))
    if inner.operation == "limit":
        return str(inner.detail[1])
    match inner:
        case Node("rsqrt", [Node("add", [Node("divide", [Node("sum", [Node("multiply", [a, b])]), _]), _])]) if a is b:
            return "inverse_rms"
        case Node("sum", [Node("multiply", [a, b])]):
            return "sum_of_squares" if a is b else "dot"
        case Node("sum", [Node("dot") | Node("sum", [Node("dot")])]):
            return "product"
        case Node("divide", [Node("sum"), size]) if size.is_host:
            return "mean"
    return _NOUNS.get(inner.operation, inner.operation)


class Namer:
    """Remembers how each value is spelt, in a stack of blocks."""

    def __init__(self, scope: Scope, labels: Labels) -> None:
        self.scope = scope
        self.labels = labels
        self.codes: ChainMap[Node, Code] = ChainMap()
        self.names: dict[Node, str] = {}

    def word(self, node: Node) -> str:
        """A name that nothing else has."""
        return self.scope.claim(noun(node, self.labels))

    def name(self, node: Node) -> str:
        """A value that an earlier loop has computed too keeps its name."""
        if node in self.codes or node not in self.names:
            self.names[node] = self.word(node)
        self.codes[node] = Code(self.names[node])
        return self.names[node]

    def define(self, node: Node, code: Code, is_shared: bool) -> list[str]:
        """The statement that names it, if it needs one."""
        if code.text.isidentifier() or not (is_shared or node in self.labels or len(code.text) > LONGEST_INLINE):
            self.codes[node] = code
            return []
        return [f"{self.name(node)} = {code.text}"]


def shared_among(roots: Iterable[Node], nodes: Iterable[Node]) -> set[Node]:
    uses = Counter([*roots, *(operand for node in nodes for operand in node.operands)])
    positions = (operand for node in uses if node.operation == "index" for operand in node.operands)
    return {*positions, *(node for node, count in uses.items() if count > 1)}


class Sketch:
    """Spells values and effects for a reader. A terse one leaves out casts, and the positions of what is read whole."""

    def __init__(self, labels: Labels, axes: Iterable[Axis], effects: Iterable[Effect], is_terse: bool = False) -> None:
        self.is_terse = is_terse
        tensors = {buffer.name for effect in effects for buffer in reads_of(effect)}
        self._letters = [letter for letter in _AXIS_LETTERS if letter not in tensors]
        self.axes: dict[Axis, str] = {}
        self.namer = Namer(Scope(tensors if is_terse else _AXIS_LETTERS), labels)
        for axis in axes:
            self.atom(axis)

    def atom(self, item: Symbol | Axis | Loaded) -> str:
        if isinstance(item, Loaded):
            return self.namer.codes[item.node].within(ATOM)
        if isinstance(item, Symbol):
            return item.name
        count = len(self.axes)
        return self.axes.setdefault(item, self._letters[count] if count < len(self._letters) else f"i{count}")

    def ranges(self, axes: Iterable[Axis]) -> str:
        return ", ".join(f"{self.atom(axis)} < {axis.size}" for axis in axes)

    def code(self, node: Node) -> Code:
        """From what the namer calls its operands."""
        operands = [self.namer.codes[operand] for operand in node.operands]
        if node.is_constant or node.operation == "parameter":
            return literal(node.detail) if node.is_constant else Code(node.detail)
        if node.is_load:
            return Code(self._place(node))
        if node.operation == "index":
            return Code(spell(node.detail, self.atom), ATOM if node.detail.atom or not node.detail.atoms else SUM)
        if node.operation == "cast":
            return operands[0] if self.is_terse else Code(f"{operands[0].within(ATOM)}.to({node.dtype})")
        if node.operation in OPERATORS:
            return infix(operands[0], *OPERATORS[node.operation], operands[1])
        if self.is_terse and node.operation == "dot":
            return infix(operands[0], "*", PRODUCT, operands[1])
        if self.is_terse and node.bound and contraction_of(node):  # without positions, `@` would hide a transpose
            return Code(f"sum({operands[0].text}, over={node.bound.size})")
        if node.operation in ("negate", "opposite"):
            return formatted("-{}" if node.operation == "negate" else "~{}", operands)
        along = [f"over={self.atom(node.bound)}"] if node.bound and not self.is_terse else []
        return Code(f"{node.operation}({', '.join([*(operand.text for operand in operands), *along])})")

    def effect(self, effect: Effect) -> list[str]:
        codes = self.namer.codes
        if isinstance(effect, IndexCheck):
            return [f"assert {codes[effect.condition].text}"]
        if isinstance(effect, Sort):
            return [f"{effect.buffer.name} = argsort({effect.keys.name}, descending={effect.descending})"]
        if isinstance(effect, Scatter):
            return [f"{effect.buffer.word}[{effect.keys.name}] += {effect.values.name}"]
        assert isinstance(effect, Store)
        target, value = self._place(effect.place), codes[effect.value].text
        condition = "" if effect.mask.is_constant else f" if {codes[effect.mask].text}"
        symbol = "=" if effect.place.axes >= set(effect.axes) else "+="
        return [] if target == value else [f"{target} {symbol} {value}{condition}"]

    def _place(self, node: Node) -> str:
        is_whole = all(
            at.constant == 0 or getattr(at.atom, "size", None) == size
            for at, size in zip(node.positions, node.detail.sizes, strict=True)
        )
        positions = ", ".join(spell(at, self.atom) for at in node.positions)
        return node.detail.word if self.is_terse and is_whole else f"{node.detail.word}[{positions}]"


def statements(program: Program, sketch: Sketch) -> list[str]:
    namer, shared, lines = sketch.namer, shared_among(program.roots, program.nodes), list[str]()
    for effect in program.effects:
        for node in walk(effect.nodes, lambda node: () if node in namer.codes else node.operands):
            if node not in namer.codes:
                is_plain = node.operation in ("index", "constant") or (sketch.is_terse and node.is_load)
                lines += namer.define(node, sketch.code(node), node in shared and not is_plain)
        lines += sketch.effect(effect)
    return lines


def show(program: Program, is_terse: bool = False) -> list[str]:
    """A program as lines to read."""
    walked = [axis for effect in program.effects for axis in getattr(effect, "axes", ())]
    bound = [node.bound for node in program.nodes if node.bound]
    sketch = Sketch(program.labels, [*walked, *bound], program.effects, is_terse)
    lines = statements(program, sketch)
    ranges = sketch.ranges(sketch.axes)
    return lines if is_terse or not ranges else [f"for all {ranges}:", *(f"    {line}" for line in lines)]
