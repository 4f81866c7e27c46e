"""What the host works out for a formula, as Python: its sizes, its dtypes, and its arithmetic on numbers."""

from collections.abc import Iterable, Mapping, Sequence

from opgen.ir.dtypes import BOOL, Dtype, Rank
from opgen.ir.index import Index, Symbol, spell
from opgen.ir.node import Node, walk
from opgen.ir.printer import ATOM, OPERATORS, PRODUCT, SUM, Code, Namer, formatted, infix, literal, shared_among
from opgen.naming import Scope

_LONGEST_RULE = 72
_OPERATORS = OPERATORS | {"floor_divide": ("//", PRODUCT), "remainder": ("%", PRODUCT)}
_FORMS = {
    **{name: f"math.{name}({{}})" for name in ("sqrt", "exp", "log", "log1p", "sin", "cos", "tanh", "erf")},
    **dict.fromkeys(("maximum", "clamp_min"), "max({}, {})"),
    **dict.fromkeys(("minimum", "clamp_max"), "min({}, {})"),
    **{"abs": "abs({})", "negate": "-{}", "opposite": "(not {})", "clamp": "min(max({}, {}), {})"},
    **{"where": "({1} if {0} else {2})", "shift_left": "(({}) << ({}))", "shift_right": "(({}) >> ({}))"},
    **{"rsqrt": "(1 / math.sqrt({}))", "reciprocal": "(1 / ({}))"},
}


def python_tuple(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({listed[0]},)" if len(listed) == 1 else f"({', '.join(listed)})"


def size_text(size: Index) -> str:
    """In a function that has the call's sizes in `size`."""
    return spell(size, lambda atom: f"size.{atom.name}" if isinstance(atom, Symbol) else "", "torch.sym_min")


def sizes_from(owner: str, lines: Iterable[str]) -> list[str]:
    """The statement that puts the call's sizes in `size`, if these lines read any."""
    return [f"size = {owner}.size"] if any("size." in line for line in lines) else []


class HostWriter:
    """Collects the statements that the expressions which it gives need before them."""

    def __init__(self, names: Mapping[str, str], scope: Scope, labels: Mapping[Node, str], wide: str = "") -> None:
        """`names` spells each argument. `wide` is the dtype that floating values are held in, if not float32."""
        self.lines: list[str] = []
        self._names = names
        self._namer = Namer(scope, dict(labels))
        self._wide = wide
        self._named: dict[str, str] = {}
        self._rules: dict[Dtype, str] = {}

    def nested(self) -> "HostWriter":
        """For a block inside this one's, whose variables are unknown outside it."""
        inner = HostWriter(self._names, self._namer.scope, self._namer.labels, self._wide)
        inner._named, inner._rules = dict(self._named), dict(self._rules)
        return inner

    def dtype(self, root: Dtype) -> str:
        waiting = [root]
        while waiting:
            dtype = waiting[-1]
            missing = [operand for operand in dtype.operands if operand not in self._rules]
            waiting += missing
            if not missing and waiting.pop() not in self._rules:
                self._rules[dtype] = text = self._rule(dtype)
                if len(text) > _LONGEST_RULE:
                    self._rules[dtype] = self._namer.scope.claim("dtype")
                    self.lines.append(f"{self._rules[dtype]} = {text}")
        return self._rules[root]

    def named(self, text: str, word: str) -> str:
        """A variable that holds it."""
        if not text.isidentifier() and text not in self._named:
            self._named[text] = self._namer.scope.claim(word)
            self.lines.append(f"{self._named[text]} = {text}")
        return self._named.get(text, text)

    def _rule(self, dtype: Dtype) -> str:
        if dtype.rule in ("fixed", "argument"):
            return f"torch.{dtype.name}" if dtype.rule == "fixed" else f"{self._names[dtype.name]}.dtype"
        operands = [self._rules[operand] for operand in dtype.operands]
        operands += map(self.rank, dtype.ranks if set(dtype.ranks) != {True} else ())
        operands += [self._wide] if dtype.rule == "held" and self._wide else []
        return f"dtypes.{dtype.rule}({', '.join(operands)})"

    def rank(self, rank: Rank) -> str:
        if isinstance(rank, bool):
            return str(int(rank))
        terms = [
            f"{self._names[name]}.ndim" + (f" {'+-'[more < 0]} {abs(more)}" if more else "")
            for name, more in sorted(rank)
        ]
        return terms[0] if len(terms) == 1 else f"max({', '.join(terms)})"

    def numbers(self, roots: Sequence[Node]) -> list[str]:
        codes = self._namer.codes
        nodes = walk(roots, lambda node: () if node in codes else node.operands)
        shared = shared_among(roots, nodes)
        for node in (node for node in nodes if node not in codes):
            code = self._number(node, [codes[operand] for operand in node.operands])
            if node.operation in ("constant", "index") or (node.operation == "cast" and node in roots):
                codes[node] = code
            else:
                self.lines += self._namer.define(node, code, node in shared)
        return [codes[root].text for root in roots]

    def _number(self, node: Node, operands: Sequence[Code]) -> Code:
        match node.operation:
            case "constant":
                return literal(node.detail)
            case "parameter":
                return Code(text := self._names[node.detail], ATOM if text.isidentifier() else 0)
            case "index":
                return Code(size_text(node.detail), ATOM if isinstance(node.detail.atom, Symbol) else SUM - 1)
            case "cast":
                kind = "float" if node.dtype.is_floating else "" if node.dtype.is_either else "int"
                is_same = not kind or (kind == "int" and node.operands[0].dtype.kind is node.dtype.kind)
                return operands[0] if is_same else Code(f"{kind}({operands[0].text})")
            case "rounded":
                return Code(f"dtypes.rounded({operands[0].text}, {self.dtype(node.detail)})")
            case "limit":
                return Code(f'dtypes.limit({self.dtype(node.detail[0])}, "{node.detail[1]}")')
            case "pow":
                # `math.pow` has other errors than `**`, which in turn may give a complex number.
                return formatted("float(pow({}, {}))" if node.dtype.is_floating else "pow({}, {})", operands)
            case operation if operation in _OPERATORS:
                symbol, precedence = _OPERATORS[operation]
                return infix(operands[0], symbol, precedence, operands[1])
            case operation if operation in _FORMS:
                return formatted(_FORMS[operation], operands)
        return Code(f'dtypes.on_number("{node.operation}", {operands[0].text})')


def as_argument(node: Node, text: str) -> str:
    """Triton takes a truth value as 1 or 0, and compiles apart for 1."""
    return f"int({text})" if node.dtype is BOOL else text


def indented(lines: Iterable[str], depth: int = 1) -> list[str]:
    return ["    " * depth + line if line else "" for line in lines]


def wrapped(head: str, items: Sequence[str], tail: str, width: int = 108) -> list[str]:
    """A call on one line, or else with as many items on each as fit."""
    if len(line := f"{head}{', '.join(items)}{tail}") <= width:
        return [line]
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) + 5 > width:
            lines.append("")
        lines[-1] = f"{lines[-1]} {item},".lstrip()
    return [head, *indented(lines), tail]
