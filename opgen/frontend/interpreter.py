"""Walks a formula's syntax tree with symbolic values. Nothing of the text is ever run."""

import ast
import inspect
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any

from opgen.errors import unknown
from opgen.frontend import indexing, library, pointwise, products, slices, writes
from opgen.frontend.numbers import lift, tensor
from opgen.frontend.objects import DTYPE_WORDS, Namespace, attribute_of, item_of, standing_alone, unpacked
from opgen.frontend.pointwise import operate
from opgen.frontend.prelude import PRELUDE
from opgen.frontend.source import DEEPEST_NESTING, TOO_DEEP, Text
from opgen.frontend.trace import current
from opgen.frontend.value import FormulaError, Strength, Value
from opgen.ir.dtypes import fixed
from opgen.ir.node import Node

MOST_STEPS = 50_000  # local functions that call each other could take any number

Names = MutableMapping[str, Any]

_ARITHMETIC = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "pow"}
_ARITHMETIC |= {ast.FloorDiv: "floor_divide", ast.Mod: "remainder"}
_BITWISE = {ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor"}
_BITWISE |= {ast.LShift: "shift_left", ast.RShift: "shift_right"}
_COMPARISONS = {ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"}
_COMPARISONS |= {ast.Eq: "equal", ast.NotEq: "not_equal"}
_MODULES = ("torch", "nn", "F", "math")
_MATH = ("ceil", "cos", "erf", "exp", "floor", "log", "log1p", "log2", "log10", "pow", "sin", "sqrt", "tanh")
_ADVICE: dict[type[ast.AST], str] = {
    ast.Assert: "a formula asserts nothing; declare its tensors under `tensors`, and each call is checked",
    ast.For: "a formula has no loops; write the steps out, or reduce over a dimension",
    ast.While: "a formula has no loops; write the steps out, or reduce over a dimension",
    ast.ListComp: "a formula has no loops; write the items out",
    ast.Import: "a formula needs no imports: `torch`, `F` and `math` are there",
    ast.ImportFrom: "a formula needs no imports: `torch`, `F` and `math` are there",
    ast.Lambda: "a formula cannot contain a `lambda`; write a `def`",
}


@dataclass(frozen=True)
class _Local:
    definition: ast.FunctionDef
    names: Names
    signature: inspect.Signature | None = None  # of a user's, whose defaults are those at its `def`

    @property
    def is_users(self) -> bool:
        return self.signature is not None


@dataclass
class _Return(Exception):
    value: object


_UNASSIGNED = object()


def _assigned(definition: ast.FunctionDef) -> list[str]:
    """The names that Python makes local to it."""
    statements = (item for item in definition.body if not isinstance(item, ast.FunctionDef))
    names = (node for item in statements for node in ast.walk(item) if isinstance(node, ast.Name))
    return [node.id for node in names if isinstance(node.ctx, ast.Store)]


@cache
def _prelude() -> dict[str, _Local]:
    definitions = [item for item in ast.parse(PRELUDE).body if isinstance(item, ast.FunctionDef)]
    return {item.name: _Local(item, {}) for item in definitions}


@cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


class Interpreter:
    def __init__(
        self, text: Text, argument: Callable[[str], object], decide: Callable[[Value], bool], is_trusted: bool = False
    ) -> None:
        """`argument` gives a free name's value, and `decide` that of a `bool` argument which the text branches on."""
        self._text = text
        self._argument = argument
        self._decide = decide
        self._is_trusted = is_trusted  # whether it may call the private functions
        self._in_prelude = False
        self._depth = self._steps = 0
        self.names: Names = ChainMap()
        self.last: ast.expr | ast.stmt = text.statements[-1]

    def run(self) -> Sequence[tuple[object, ast.expr | ast.stmt]]:
        """Each result, and where it is written."""
        try:
            self._block(self._text.statements, is_last=True)
        except _Return as end:
            items = end.value if isinstance(end.value, tuple) else (end.value,)
            places = self.last.elts if isinstance(self.last, ast.Tuple) else []
            return list(zip(items, places if len(places) == len(items) else [self.last] * len(items), strict=True))
        return []

    @contextmanager
    def _at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """An error inside the prelude is reported at the call that led there."""
        trace, self._depth, self._steps = current(), self._depth + 1, self._steps + 1
        outer = trace.place
        try:
            if not self._in_prelude:
                trace.place = node
            if self._depth > DEEPEST_NESTING or self._steps > MOST_STEPS:
                raise FormulaError(TOO_DEEP if self._steps <= MOST_STEPS else f"the limit is {MOST_STEPS} steps")
            yield
        except FormulaError as error:
            if self._in_prelude:
                raise
            raise self._text.error(str(error), node) from None
        finally:
            trace.place, self._depth = outer, self._depth - 1

    def _block(self, statements: Sequence[ast.stmt], is_last: bool = False) -> None:
        for statement in statements:
            with self._at(statement):
                self._statement(statement, is_last and statement is statements[-1])

    def _statement(self, statement: ast.stmt, is_last: bool) -> None:
        gives_result = is_last or isinstance(statement, ast.Return)
        match statement:
            case ast.Assign(targets=targets, value=source):
                value = self._evaluate(source)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as source):
                self._assign(target, self._evaluate(source))
            case ast.AugAssign(target=target, op=symbol, value=source):
                self._update(target, symbol, source)
            case ast.If(test=test, body=body, orelse=otherwise):
                self._block(body if self._truth(test) else otherwise, is_last)
            case ast.FunctionDef(name=name, decorator_list=[], args=ast.arguments(kwarg=None, posonlyargs=[])):
                self.names[name] = _Local(statement, self.names, self._parameters(statement.args, False))
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr=name)) as call) if name.endswith("_"):
                value = self._evaluate(call)
                if is_last and not (isinstance(value, Value) and value.storage.argument):
                    self.last = call
                    raise _Return(value)
            case ast.Return(value=None):
                raise _Return(())
            case ast.Return(value=ast.expr() as source) | ast.Expr(value=source) if gives_result:
                value = self._evaluate(source)
                self.last = source
                raise _Return(value)
            case ast.Expr(value=ast.Constant(value=str())) | ast.Pass():
                pass
            case ast.Expr():
                raise FormulaError("only assignments and writes in place, such as `h = x + y`, come before the result")
            case _:
                raise FormulaError(_ADVICE.get(type(statement), "a formula cannot contain this kind of statement"))

    def _assign(self, target: ast.expr, value: object) -> None:
        with self._at(target):
            match target:
                case ast.Name(id=name):
                    self.names[name] = value
                    if isinstance(value, Value) and name.isascii() and not value.node.is_constant:
                        self._label(value.node, name)
                case ast.Subscript(value=owner, slice=key):
                    writes.write(indexing.subscript(tensor(self._evaluate(owner)), self._evaluate(key)), value)
                case ast.Tuple(elts=targets) | ast.List(elts=targets):
                    for each, item in zip(targets, unpacked(value, targets), strict=True):
                        self._assign(each.value if isinstance(each, ast.Starred) else each, item)
                case _:
                    raise FormulaError("only names and indexed tensors can be assigned to")

    def _label(self, node: Node, name: str) -> None:
        """The author's names win over the prelude's, and else the first one stays."""
        trace = current()
        if self._in_prelude and node not in trace.labels:
            trace.labels[node] = name
            trace.inner.add(node)
        elif not self._in_prelude and (node not in trace.labels or node in trace.inner):
            trace.labels[node] = name
            trace.inner.discard(node)

    def _update(self, target: ast.expr, symbol: ast.operator, source: ast.expr) -> None:
        old, other = self._evaluate(target), self._evaluate(source)
        new = self._operator(symbol, old, other)
        if isinstance(target, ast.Name) and not (isinstance(old, Value) and old.strength is Strength.TENSOR):
            self._assign(target, new)
        elif isinstance(target, ast.Subscript):
            writes.update(indexing.subscript(tensor(self._evaluate(target.value)), self._evaluate(target.slice)), new)
        else:
            writes.update(tensor(old), new)

    def _truth(self, test: ast.expr) -> bool:
        value = self._evaluate(test)
        with self._at(test):
            return self._decide(value) if isinstance(value, Value) else bool(value)

    def _evaluate(self, node: ast.expr) -> Any:
        with self._at(node):
            return self._expression(node)

    def _expression(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=value) if not isinstance(value, complex | bytes):
                return value
            case ast.Name(id=name):
                return standing_alone(self._name(name))
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(self._items(items))
            case ast.Slice():
                return slice(*(part and self._evaluate(part) for part in (node.lower, node.upper, node.step)))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return not self._truth(operand)
            case ast.UnaryOp(op=symbol, operand=operand):
                value = self._evaluate(operand)
                if isinstance(symbol, ast.Invert):
                    return pointwise.inverted(value)
                return operate("negate", value) if isinstance(symbol, ast.USub) else _number_or_tensor(value)
            case ast.BinOp(left=left, op=symbol, right=right):
                return self._operator(symbol, self._evaluate(left), self._evaluate(right))
            case ast.BoolOp(op=symbol, values=[*earlier, last]):
                ending = (item for item in earlier if self._truth(item) == isinstance(symbol, ast.Or))
                return self._evaluate(next(ending, last))
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return self._evaluate(body if self._truth(test) else otherwise)
            case ast.Compare():
                return self._comparison(node)
            case ast.Subscript(value=owner, slice=key):
                return item_of(self._evaluate(owner), self._evaluate(key))
            case ast.Attribute(value=owner, attr=name):
                return attribute_of(self._owner(owner), name)
            case ast.Call():
                return self._call(node)
        raise FormulaError(_ADVICE.get(type(node), "a formula cannot contain this kind of expression"))

    def _items(self, items: Sequence[ast.expr]) -> Iterator[object]:
        for item in items:
            if not isinstance(item, ast.Starred):
                yield self._evaluate(item)
            elif isinstance(spliced := self._evaluate(item.value), tuple):
                yield from spliced
            else:
                raise FormulaError("`*` takes a tuple or a shape")

    def _name(self, name: str) -> object:
        if self.names.get(name) is _UNASSIGNED:
            raise FormulaError(f"this `def` assigns to `{name}`, so it cannot read the outer one; use another name")
        return self.names[name] if name in self.names else self._argument(name)

    def _owner(self, node: ast.expr) -> object:
        is_module = isinstance(node, ast.Name) and node.id in _MODULES and not self._is_known(node.id)
        return Namespace(node.id) if is_module and isinstance(node, ast.Name) else self._evaluate(node)

    def _is_known(self, name: str) -> bool:
        return name in self.names or name in current().known

    def _operator(self, symbol: ast.operator, left: object, right: object) -> object:
        if isinstance(left, tuple) and isinstance(right, tuple) and isinstance(symbol, ast.Add):
            return left + right
        if isinstance(left, tuple) and isinstance(right, int) and isinstance(symbol, ast.Mult):
            if len(left) * right > MOST_STEPS:
                raise FormulaError(f"the limit is {MOST_STEPS} items")
            return left * right
        if type(symbol) in _BITWISE:
            return pointwise.bitwise(_BITWISE[type(symbol)], left, right)
        if isinstance(symbol, ast.MatMult):
            return products.matmul(left, right)
        return operate(_ARITHMETIC[type(symbol)], left, right)

    def _comparison(self, node: ast.Compare) -> object:
        written = [node.left, *node.comparators]
        for side in written:
            is_joined = isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr)
            if is_joined and not self._in_prelude and not self._text.is_bracketed(side):
                message = "`&` and `|` bind tighter than a comparison: write `(a > b) & (c < d)`, or `(a & b) == c`"
                raise self._text.error(message, side)
        sides = list(map(self._evaluate, written))
        match node.ops, sides:
            case ([ast.Is() | ast.IsNot() as symbol], [value, None]):
                return (value is None) == isinstance(symbol, ast.Is)
            case ([ast.Eq() | ast.NotEq() as symbol], [str() | None as left, right]):
                return (left == right) == isinstance(symbol, ast.Eq)
        if not set(map(type, node.ops)) <= set(_COMPARISONS):
            raise FormulaError("the comparisons are `< <= > >= == !=` and `is None`")
        return pointwise.comparison([_COMPARISONS[type(symbol)] for symbol in node.ops], sides)

    def _call(self, call: ast.Call) -> object:
        function, name, positional = self._callee(call)
        takes_dtype = name in ("to", "type", "finfo", "iinfo")
        positional += self._items(call.args) if not takes_dtype else map(self._dtype, call.args)
        named = {
            str(item.arg): self._dtype(item.value) if item.arg == "dtype" else self._evaluate(item.value)
            for item in call.keywords
        }
        if name.endswith("_") and name not in library.METHODS and function is not self.names.get(name):
            return writes.update(tensor(positional[0]), self._invoke(function, name, positional, named))
        return self._invoke(function, name, positional, named)

    def _dtype(self, node: ast.expr) -> object:
        if isinstance(node, ast.Name) and node.id in DTYPE_WORDS and not self._is_known(node.id):
            return fixed(DTYPE_WORDS[node.id])
        return self._evaluate(node)

    def _callee(self, call: ast.Call) -> tuple[object, str, list[object]]:
        """The function, its name, and the tensor that it is a method of."""
        functions: dict[str, object] = {**library.FUNCTIONS, **_prelude()}
        if not (self._in_prelude or self._is_trusted):
            functions = {name: item for name, item in functions.items() if name[0] != "_" or name in library.FUNCTIONS}
        else:
            functions |= library.PRIVATE
        owners: list[object] = []
        match call.func:
            case ast.Name(id=name) if isinstance(self.names.get(name), _Local):
                return self.names[name], name, []
            case ast.Name(id=name):
                count = len(call.args) + len(call.keywords)
                if count == 1 and name in library.SHORT_FORMS:
                    return library.SHORT_FORMS[name], name, []
                if count == 2 and name == "chunk":
                    return lambda input, chunks: slices.chunk(input, chunks, -1), name, []
                known = {**_without(functions, library.ONLY_METHODS), **library.BUILT_IN}
            case ast.Attribute(value=source, attr=name):
                owner = self._owner(source)
                if isinstance(owner, Namespace):
                    known = _without(functions, library.ONLY_METHODS)
                    known = {key: _on_numbers(key, known[key]) for key in _MATH} if owner.name == "math" else known
                else:
                    owners, known = [tensor(owner)], {**_without(functions, library.NO_METHODS), **library.METHODS}
                    known |= {f"{item}_": functions[item] for item in library.IN_PLACE}
            case _:
                raise FormulaError("only a function's name can be called")
        if name not in known:
            kind = "method" if owners else "function"
            instead = library.INSTEAD.get(name) or (name in library.METHODS and f"write it as `x.{name}(...)`")
            if not (instead or get_close_matches(name.lower(), known)):
                raise FormulaError(f"unknown {kind} `{name}`; write it with those in opgen's docs/formulas.md")
            raise FormulaError(f"a formula has no `{name}`: {instead}" if instead else unknown(kind, name, known))
        return known[name], name, owners

    def _invoke(self, function: Any, name: str, positional: Sequence[object], named: Mapping[str, object]) -> object:
        if isinstance(function, _Local):
            signature = function.signature or self._parameters(function.definition.args, True)
        else:
            signature = _signature(function)
        try:
            bound = signature.bind(*positional, **named)
        except TypeError:
            raise FormulaError(f"wrong arguments; the call is `{name}({', '.join(signature.parameters)})`") from None
        if not isinstance(function, _Local):
            return function(*positional, **named)
        bound.apply_defaults()
        own: dict[str, Any] = dict.fromkeys(_assigned(function.definition), _UNASSIGNED) | bound.arguments
        outer, self.names = self.names, ChainMap(own, function.names)
        was_in_prelude, self._in_prelude = self._in_prelude, not function.is_users
        try:
            self._block(function.definition.body)
        except _Return as end:
            return end.value
        finally:
            self.names, self._in_prelude = outer, was_in_prelude
        return None

    def _parameters(self, given: ast.arguments, in_prelude: bool) -> inspect.Signature:
        kinds = inspect.Parameter
        defaults = [*[None] * (len(given.args) - len(given.defaults)), *given.defaults]
        listed = [
            *((item, kinds.POSITIONAL_OR_KEYWORD, default) for item, default in zip(given.args, defaults, strict=True)),
            *([(given.vararg, kinds.VAR_POSITIONAL, None)] if given.vararg else []),
            *(
                (item, kinds.KEYWORD_ONLY, default)
                for item, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)
            ),
        ]
        was_in_prelude, self._in_prelude = self._in_prelude, in_prelude
        try:
            return inspect.Signature(
                [
                    kinds(item.arg, kind, default=self._evaluate(value) if value else kinds.empty)
                    for item, kind, value in listed
                ]
            )
        except ValueError as error:
            raise FormulaError(str(error)) from None
        finally:
            self._in_prelude = was_in_prelude


def _without(functions: Mapping[str, object], names: frozenset[str]) -> dict[str, object]:
    return {name: item for name, item in functions.items() if name not in names}


def _on_numbers(name: str, function: Any) -> object:
    if name not in ("floor", "ceil"):
        return function
    return lambda x: library.BUILT_IN["int"](function(x))


def _number_or_tensor(value: object) -> object:
    return value if isinstance(value, int | float) else lift(value)
