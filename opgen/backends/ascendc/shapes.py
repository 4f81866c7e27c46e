"""A formula's `infer` in C++. It is Python's function, less what that says of dtypes, which the OpDef lists."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from json import dumps

from opgen.backends.host import indented
from opgen.backends.inference import infer_lines
from opgen.frontend.formula import Formula

_SYMBOLS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.And: "&&", ast.Eq: "==", ast.LtE: "<=", ast.GtE: ">="},
    **{ast.USub: "-", ast.Not: "!", ast.Or: "||"},
}
_DIVISIONS = {ast.FloorDiv: "FloorDiv", ast.Mod: "FloorMod"}


def symbols_in(formula: Formula) -> list[str]:
    """Every size that a call has."""
    tree = _tree(formula)
    found = [node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and _is_size(node)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "call.lead":
            found += ast.literal_eval(node.args[0])
    return sorted(set(found)) or ["unused"]


def infer_in_cpp(
    formula: Formula, tensors: Mapping[str, str], numbers: Mapping[str, str], sizes: Mapping[str, str]
) -> list[str]:
    """`numbers` spells each deciding argument and, as `name?`, whether an optional one is given."""
    return list(_Printer(formula, tensors, numbers, sizes).block(_tree(formula).body))


def _tree(formula: Formula) -> ast.Module:
    names = {name: f"argument_{place}" for place, name in enumerate(formula.parameters)}
    return ast.parse("\n".join(infer_lines(formula, names)))


def _is_size(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "size"


def _text(text: str) -> str:
    """A question mark could start a trigraph."""
    return dumps("".join(letter if " " <= letter <= "~" else " " for letter in text)).replace("?", "\\?")


class _Printer:
    def __init__(
        self, formula: Formula, tensors: Mapping[str, str], numbers: Mapping[str, str], sizes: Mapping[str, str]
    ) -> None:
        self._arguments = {f"argument_{place}": name for place, name in enumerate(formula.parameters)}
        self._tensors, self._numbers, self._sizes = tensors, numbers, sizes

    def block(self, statements: Sequence[ast.stmt]) -> Iterator[str]:
        for statement in statements:
            match statement:
                case ast.If(test, body, rest):
                    yield from (f"if ({self.text(test)}) {{", *indented(self.block(body)))
                    otherwise = list(self.block(rest))
                    if len(rest) == 1 and isinstance(rest[0], ast.If):
                        yield from (f"}} else {otherwise[0]}", *otherwise[1:])
                    else:
                        yield from ("} else {", *indented(otherwise), "}") if otherwise else "}"
                case ast.Assign([ast.Attribute() as target], value):
                    yield f"{self.text(target)} = {self.text(value)};"
                case ast.Expr(ast.Call(ast.Attribute(owner, method), arguments, keywords)):
                    options = {str(item.arg): item.value for item in keywords}
                    yield from self._call(owner, method, arguments, options)

    def _call(
        self, owner: ast.expr, method: str, arguments: list[ast.expr], options: dict[str, ast.expr]
    ) -> Iterator[str]:
        match method:
            case "expect" if len(arguments) > 2:
                reason = _text(f"{self.text(owner)} must be {ast.literal_eval(arguments[1])}")
                is_exact = str("is_exact" in options).lower()
                yield f"call.Expect({self.text(owner)}, {self.text(arguments[2])}, {is_exact}, {reason});"
            case "require" | "assume" | "unless_empty" if "torch.can_cast" not in ast.unparse(arguments[0]):
                yield f"call.Require({self.text(arguments[0])}, {_text(ast.literal_eval(arguments[1]))});"
            case "cover":
                rest = [self._listed(arguments), *map(self.text, options.values())]
                yield f"call.Cover({self.text(owner)}, {', '.join(rest)});"
            case "lead":
                names = ", ".join(f"&size.{self._sizes[name]}" for name in ast.literal_eval(arguments[0]))
                yield f"call.Lead({{{names}}}, {self._listed(arguments[1:], '&')});"
            case "give":
                like = [f"&{self.text(item)}" for item in getattr(options.get("leading"), "elts", [])[:1]]
                yield f"call.Give({', '.join([self._listed(arguments[1:]), *like])});"

    def _choice(self, name: str, value: ast.expr) -> str:
        """An override's constant is an attribute for each of its values."""
        return f"{self._arguments[name]} == {ast.unparse(value)}".replace("'", '"')

    def _listed(self, items: Sequence[ast.expr], prefix: str = "") -> str:
        return "{" + ", ".join(prefix + self.text(item) for item in items) + "}"

    def _inner(self, node: ast.expr) -> str:
        is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
        return f"({self.text(node)})" if is_sum or isinstance(node, ast.BoolOp) else self.text(node)

    def text(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(value):
                return str(value).lower()
            case ast.Name(name):
                return self._tensors.get(self._arguments[name]) or self._numbers[self._arguments[name]]
            case ast.Tuple(items):
                return self._listed(items)
            case ast.Attribute(_, name) if _is_size(node):
                return f"size.{self._sizes[name]}"
            case ast.Attribute(owner, name):
                return f"{self.text(owner)}.{'Rank()' if name == 'ndim' else name}"
            case ast.Compare(ast.Name(name), [test], [value]) if (key := self._choice(name, value)) in self._numbers:
                return ("!" if isinstance(test, ast.NotEq | ast.IsNot) else "") + self._numbers[key]
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as test]):
                return ("!" if isinstance(test, ast.Is) else "") + self._numbers[f"{self._arguments[name]}?"]
            case ast.Compare(left, [test], [right]):
                return f"{self.text(left)} {_SYMBOLS[type(test)]} {self.text(right)}"
            case ast.BoolOp(operation, values):
                return f" {_SYMBOLS[type(operation)]} ".join(map(self._inner, values))
            case ast.UnaryOp(operation, operand):
                return _SYMBOLS[type(operation)] + self._inner(operand)
            case ast.BinOp(left, operation, right) if type(operation) in _DIVISIONS:
                return f"{_DIVISIONS[type(operation)]}({self.text(left)}, {self.text(right)})"
            case ast.BinOp(left, operation, right):
                first = self._inner(left) if isinstance(operation, ast.Mult) else self.text(left)
                return f"{first} {_SYMBOLS[type(operation)]} {self._inner(right)}"
            case ast.Call(ast.Attribute(owner, "size"), [place]):
                return f"{self.text(owner)}.Size({self.text(place)})"
        assert isinstance(node, ast.Call), ast.unparse(node)
        listed = ", ".join(map(self.text, node.args[:2]))
        match ast.unparse(node.func):
            case "common":
                return f"call.Common({self._listed(node.args)})"
            case "count":
                return f"call.Count({self._listed(node.args, '&')})"
            case "max":
                return f"std::max<int64_t>({self._listed(node.args)})"
            case "torch.sym_min":
                return f"Least({listed})"
            case function:
                return f"call.{function.capitalize()}({listed})"
