"""Formula text to a graph. The text is parsed with `ast`, and never evaluated."""

import ast
import inspect
import re
import warnings
from collections.abc import Mapping
from functools import reduce
from typing import Literal, NoReturn

from opgen.errors import TextError, unknown
from opgen.formula import graph
from opgen.formula.calls import CALLS, condition, number
from opgen.formula.graph import Level, Node
from opgen.formula.model import Formula
from opgen.formula.simplify import fold
from opgen.naming import check_argument_name

LONGEST_FORMULA = 4000
DEEPEST_NESTING = 100

ArgumentKind = Literal["tensor", "float", "int", "other"]

_TOO_DEEP = f"the formula nests deeper than the limit of {DEEPEST_NESTING} levels"
_ARITHMETIC = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "pow"}
_LOGIC = {ast.BitAnd: "both", ast.BitOr: "either"}
_COMPARISONS = {
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_ADVICE: dict[type[ast.AST], str] = {
    ast.Attribute: "a formula has no attributes or methods: write `exp(x)`, not `torch.exp(x)` or `x.exp()`",
    ast.Subscript: "a formula has no indexing: `a, b = chunk(x, 2)` splits the last dimension",
    ast.IfExp: "write `where(condition, a, b)` for a choice",
    ast.UnaryOp: "for the opposite of a condition, turn the comparison round, or write `mask == 0`",
    ast.BoolOp: "join conditions with `&` and `|`",
    ast.BinOp: "a formula's operators are `+ - * / **`, comparisons, and `&` and `|` between comparisons",
}


def parse_formula(text: str, arguments: Mapping[str, ArgumentKind] | None = None) -> Formula:
    """Without `arguments`, the free names are tensors, in order of first use."""
    if len(text) > LONGEST_FORMULA:
        raise TextError(f"the formula has {len(text)} characters; the limit is {LONGEST_FORMULA}")
    return _Parser(text, arguments).parse()


class _Parser:
    def __init__(self, text: str, arguments: Mapping[str, ArgumentKind] | None) -> None:
        self.text = text
        self.source = text.lstrip()
        self.declared = arguments is not None
        self.arguments = dict(arguments or {})
        self.values: dict[str, Node] = {}
        self.labels: dict[Node, str] = {}
        self.pieces: dict[str, int] = {}
        self.floats: set[Node] = set()

    def parse(self) -> Formula:
        *assignments, last = self._statements()
        for statement in assignments:
            self._assign(statement)
        if not isinstance(last, ast.Expr):
            self._fail("a formula ends with its result, an expression", last)
        expressions = last.value.elts if isinstance(last.value, ast.Tuple) and last.value.elts else [last.value]
        results = tuple(self._result(expression) for expression in expressions)
        used = {node.name for node in graph.walk(results)}
        for name, kind in self.arguments.items():
            if kind == "tensor" and name not in used:
                self._fail(f"the argument `{name}` does not reach the result", last)
        tensors = tuple(name for name, kind in self.arguments.items() if kind == "tensor")
        scalars = tuple(name for name in self.arguments if name in used and name not in tensors)
        return Formula(self.text.strip(), tensors, scalars, results, self.labels, self.pieces, frozenset(self.floats))

    def _statements(self) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Python's advice about code that is never run
                statements = ast.parse(self.source).body
        except SyntaxError as error:
            offset = self._line_start(error.lineno or 1) + max((error.offset or 1) - 1, 0)
            cause = _TOO_DEEP if "nested" in error.msg else f"the formula does not parse: {error.msg}"
            raise TextError(cause, offset) from None
        except (RecursionError, MemoryError):
            raise TextError(_TOO_DEEP) from None
        except ValueError as error:
            raise TextError(f"the formula does not parse: {error}") from None
        if not statements:
            raise TextError("the formula is empty")
        return statements

    def _line_start(self, line: int) -> int:
        before = self.source.split("\n")[: line - 1]
        return len(self.text) - len(self.source) + sum(len(text) + 1 for text in before)

    def _fail(self, message: str, where: ast.expr | ast.stmt) -> NoReturn:
        start = self._line_start(where.lineno)
        # `ast` counts columns in bytes.
        raise TextError(message, start + len(self.text[start:].encode()[: where.col_offset].decode()))

    def _assign(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                self._bind(name, self._expression(value, 0))
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Call(func=ast.Name(id="chunk")) as call):
                self._chunk(targets, call)
            case _:
                self._fail("only assignments, such as `h = x + y`, may come before the result", statement)

    def _bind(self, name: str, node: Node) -> None:
        self.values[name] = node
        if node.operands or node.pieces > 1:
            self.labels.setdefault(node, name)

    def _chunk(self, targets: list[ast.expr], call: ast.Call) -> None:
        match call:
            case ast.Call(args=[ast.Name() as source, ast.Constant(value=count)], keywords=[]) if count == len(targets):
                pieces = len(targets)
            case _:
                self._fail("write `a, b = chunk(x, 2)`: a tensor argument, and as many pieces as names", call)
        if source.id in self.values or self._kind(source) != "tensor":
            self._fail("`chunk` splits a tensor argument, not a computed value", source)
        self._note_pieces(source, pieces)
        for piece, target in enumerate(targets):
            if not isinstance(target, ast.Name):
                self._fail("each piece needs a plain name", target)
            self._bind(target.id, graph.tensor(source.id, piece, pieces))

    def _note_pieces(self, name: ast.Name, pieces: int) -> None:
        if self.pieces.setdefault(name.id, pieces) != pieces:
            self._fail(f"`{name.id}` is used at two widths; once it is split, use only its pieces", name)

    def _result(self, expression: ast.expr) -> Node:
        node = self._expression(expression, 0)
        if node.is_condition:
            self._fail("a result is a number: write `where(condition, 1.0, 0.0)`", expression)
        if node.level is Level.SCALAR:
            self._fail("a result must depend on a tensor", expression)
        return node

    def _expression(self, expression: ast.expr, depth: int) -> Node:
        if depth > DEEPEST_NESTING:
            self._fail(_TOO_DEEP, expression)
        try:
            node = self._build(expression, depth + 1)
            return graph.rewrite([node], fold)[node] if _may_fold(node) else node
        except TextError:
            raise
        except (ArithmeticError, ValueError) as error:
            self._fail(f"`{ast.unparse(expression)[:60]}` has no value: {error}", expression)

    def _build(self, expression: ast.expr, depth: int) -> Node:
        match expression:
            case ast.Constant(value=int() | float() as value):
                if isinstance(value, float):
                    self.floats.add(graph.constant(value))
                return graph.constant(value)
            case ast.Call(func=ast.Name(id="float"), args=[ast.Constant(value=str(text))], keywords=[]):
                return self._build(ast.Constant(float(text)), depth)
            case ast.Name():
                return self._name(expression)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                node = number(self._expression(operand, depth))
                return -node if isinstance(sign, ast.USub) else node
            case ast.BinOp(left=left, op=symbol, right=right) if type(symbol) in _ARITHMETIC:
                operands = [number(self._expression(side, depth)) for side in (left, right)]
                return graph.apply(_ARITHMETIC[type(symbol)], *operands)
            case ast.BinOp(left=left, op=symbol, right=right) if type(symbol) in _LOGIC:
                operands = [condition(self._expression(side, depth)) for side in (left, right)]
                return graph.apply(_LOGIC[type(symbol)], *operands)
            case ast.Compare(left=left, ops=symbols, comparators=others) if set(map(type, symbols)) <= {*_COMPARISONS}:
                self._refuse_bare_logic(expression)
                sides = [number(self._expression(side, depth)) for side in (left, *others)]
                pairs = zip(symbols, sides, sides[1:], strict=False)
                return reduce(Node.__and__, [graph.apply(_COMPARISONS[type(symbol)], a, b) for symbol, a, b in pairs])
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, expression, depth)
        culprit = expression.func if isinstance(expression, ast.Call) else expression
        self._fail(_ADVICE.get(type(culprit), "a formula cannot contain this kind of expression"), culprit)

    def _refuse_bare_logic(self, comparison: ast.Compare) -> None:
        """Python reads `x > -1 & x < 1` as `x > (-1 & x) < 1`."""
        for side in (comparison.left, *comparison.comparators):
            if isinstance(side, ast.BinOp) and type(side.op) in _LOGIC:
                part, whole = (ast.get_source_segment(self.source, item) or "" for item in (side, comparison))
                if not re.search(rf"\(\s*{re.escape(part)}\s*\)", whole):
                    self._fail("`&` and `|` bind tighter than a comparison: write `(a > b) & (c < d)`", side)

    def _name(self, name: ast.Name) -> Node:
        if name.id in self.values:
            return self.values[name.id]
        kind = self._kind(name)
        if kind == "tensor":
            self._note_pieces(name, 1)
            return graph.tensor(name.id)
        if kind == "other":
            self._fail(f"a formula reads `Tensor`, `float` and `int` arguments, and `{name.id}` is none of them", name)
        if kind == "float":
            self.floats.add(graph.scalar(name.id))
        return graph.scalar(name.id)

    def _kind(self, name: ast.Name) -> ArgumentKind:
        if name.id not in self.arguments:
            if self.declared and name.id in ("inf", "nan"):
                self._fail(f'unknown name `{name.id}`; write `float("{name.id}")`', name)
            if self.declared:
                self._fail(unknown("name", name.id, [*self.arguments, *self.values]), name)
            try:
                self.arguments[check_argument_name(name.id)] = "tensor"
            except ValueError as error:
                self._fail(str(error), name)
        return self.arguments[name.id]

    def _call(self, name: str, call: ast.Call, depth: int) -> Node:
        if name == "chunk":
            self._fail("`chunk` stands alone in an assignment: `a, b = chunk(x, 2)`", call)
        if name not in CALLS:
            self._fail(unknown("function", name, CALLS), call)
        signature = inspect.signature(CALLS[name])
        positional = [self._argument(argument, depth) for argument in call.args]
        named = {str(item.arg): self._argument(item.value, depth) for item in call.keywords}
        try:
            bound = signature.bind(*positional, **named)
        except TypeError:
            self._fail(f"wrong arguments; the call is `{name}({', '.join(signature.parameters)})`", call)
        for parameter, value in bound.arguments.items():
            default = signature.parameters[parameter].default
            if not isinstance(value, str if isinstance(default, str) else Node) and value is not default:
                self._fail(f"`{parameter}` of `{name}` cannot be {value!r}", call)
        return CALLS[name](*positional, **named)

    def _argument(self, argument: ast.expr, depth: int) -> Node | str | None:
        if isinstance(argument, ast.Constant) and (argument.value is None or isinstance(argument.value, str)):
            return argument.value
        return self._expression(argument, depth)


def _may_fold(node: Node) -> bool:
    """Only a value with no tensor in it, or a choice by one, is folded: the rest stays as its author wrote it."""
    return any(item.level is Level.SCALAR and item.operands for item in (node, *node.operands))
