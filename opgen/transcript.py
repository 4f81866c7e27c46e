"""A formula's text as plain torch, for its reference.

The reference judges the kernels, so it shares nothing with the compiler: this only respells the text, and torch decides
every value, dtype and shape. What is respelt is where the language is more lenient than torch.
"""

import ast
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from enum import IntEnum

from opgen.naming import Scope, words

_FUNCTIONAL = words("""
    cross_entropy elu embedding gelu glu hardsigmoid hardswish hardtanh layer_norm leaky_relu linear logsigmoid mish
    normalize one_hot pad relu6 rms_norm scaled_dot_product_attention silu softplus softsign
""")
_SHORT_REDUCTIONS = words("sum mean amax amin")
_FACTORIES = words("arange full ones zeros")
_PREDICATES = words("eq ge gt isfinite isinf isnan le logical_and logical_not logical_or logical_xor lt ne signbit")
_CLAMPS = words("clamp clip")
_ONLY_TENSORS = words("maximum minimum")
_BUILT_IN = words("bool float int")
_DTYPES = words("""
    bfloat16 bool float float16 float32 float8_e4m3fn float8_e5m2 half int int16 int32 int64 int8 long short uint8
""")
_CASTS = words("bfloat16 byte float half int long short to type type_as")
_NEW_TENSORS = words("argmax argmin argsort full_like ones_like zeros_like") | _FACTORIES | _CASTS
_KEEP_CONDITIONS = words("""
    cat chunk clone contiguous expand expand_as flatten flip gather permute repeat repeat_interleave reshape split
    squeeze stack transpose tril triu unflatten unsqueeze view
""")
_ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
}
_LONG_INDICES = {
    "cross_entropy": 1,
    "index_copy": 2,
    "index_copy_": 2,
    "one_hot": 0,
    "take_along_dim": 1,
}  # their places
_LARGEST_HALF = 65504
HELPERS = ("_as_source", "_meet", "_on_numbers", "_topk")


class TermSort(IntEnum):
    """What the text alone shows of a value."""

    NUMBER = 0  # or anything else that is no tensor
    CONDITION = 1
    BARE = 2  # made of conditions and numbers, so it never widens a tensor
    TENSOR = 3


@dataclass(frozen=True)
class _Term:
    code: ast.expr
    sort: TermSort = TermSort.NUMBER
    sources: frozenset[str] = frozenset()  # the tensor arguments that it depends on


@dataclass
class Transcript:
    lines: list[str] = field(default_factory=list)
    helpers: set[str] = field(default_factory=set)  # of `HELPERS`, which the template defines


def transcribe(
    text: str, names: Mapping[str, str], tensors: Sequence[str], sizes: Mapping[str, str], has_results: bool
) -> Transcript:
    """`names` respells the arguments, and `sizes` has the source of each declared size. The text must be a formula."""
    writer = _Transcriber(names, tensors)
    tree = ast.parse(text.lstrip())
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    writer.scope = Scope({"torch", "math", *HELPERS, *names.values(), *used})
    body = [*ast.parse("\n".join(f"{name} = {sizes[name]}" for name in sizes if name in used)).body, *tree.body]
    statements = writer.block(body, is_last=has_results)
    writer.transcript.lines = ast.unparse(ast.fix_missing_locations(ast.Module(statements, []))).splitlines()
    return writer.transcript


def _code(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _call(function: str, *arguments: ast.expr, **options: ast.expr) -> ast.Call:
    return ast.Call(_code(function), list(arguments), [ast.keyword(name, value) for name, value in options.items()])


def _joined(code: ast.expr, parts: Sequence[_Term], sort: TermSort | None = None) -> _Term:
    widest = max((part.sort for part in parts), default=TermSort.NUMBER)
    return _Term(code, widest if sort is None else sort, frozenset().union(*(part.sources for part in parts)))


def _arithmetic_sort(parts: Sequence[_Term]) -> TermSort:
    widest = max((part.sort for part in parts), default=TermSort.NUMBER)
    return TermSort.BARE if widest is TermSort.CONDITION else widest


class _Transcriber:
    def __init__(self, names: Mapping[str, str], tensors: Sequence[str]) -> None:
        self.transcript = Transcript()
        self.scope = Scope()
        self.tensors = [names[name] for name in tensors]
        self.known = {name: _Term(_code(spelt)) for name, spelt in names.items()}
        self.known |= {name: _Term(_code(names[name]), TermSort.TENSOR, frozenset([names[name]])) for name in tensors}
        self.spellings = dict(names)
        self.functions: dict[str, tuple[ast.FunctionDef, ast.FunctionDef]] = {}  # as written, and as printed
        self.returned: dict[str, _Term] = {}
        self.results: list[_Term] = []
        self.depth = 0  # of local functions

    def block(self, statements: Sequence[ast.stmt], is_last: bool = False) -> list[ast.stmt]:
        last = len(statements) - 1
        return [self._statement(item, is_last and index == last) for index, item in enumerate(statements)]

    def _statement(self, statement: ast.stmt, is_last: bool) -> ast.stmt:
        match statement:
            case ast.Assign(targets=targets, value=value):
                term = self._term(value)
                items = list(map(self._term, value.elts)) if isinstance(value, ast.Tuple) else []
                return ast.Assign([self._target(target, term, items) for target in targets], term.code)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                return self._statement(ast.Assign([target], value), is_last)
            case ast.AugAssign(target=target, op=symbol, value=value):
                old, new = self._term(target), self._term(value)
                if isinstance(target, ast.Name) and old.sort is not TermSort.TENSOR:
                    return self._statement(ast.Assign([target], ast.BinOp(target, symbol, value)), is_last)
                return ast.AugAssign(old.code, symbol, new.code)  # type: ignore[arg-type]
            case ast.If(test=test, body=body, orelse=otherwise):
                return ast.If(self._term(test).code, self.block(body, is_last), self.block(otherwise, is_last))
            case ast.FunctionDef(name=name):
                printed = deepcopy(statement)
                printed.name, printed.returns = self._spelling(name), None
                self.functions[name] = statement, printed
                return printed
            case ast.Expr(value=value) if not is_last:
                return ast.Expr(self._term(value).code)
            case ast.Return(value=ast.expr() as value) | ast.Expr(value=value):
                return ast.Return(self._result(value))
        return statement

    def _result(self, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.Tuple):
            return ast.Tuple([self._result(item) for item in value.elts])
        self.results.append(term := self._term(value))
        if term.sort is not TermSort.BARE or self.depth:
            return term.code
        return self._helper("_as_source", term.code, *map(_code, sorted(term.sources)))

    def _spelling(self, name: str) -> str:
        clashes = name in ("torch", "math", *HELPERS) or name in self.spellings.values()
        if name not in self.spellings:
            self.spellings[name] = self.scope.claim(name) if clashes else name
        return self.spellings[name]

    def _target(self, target: ast.expr, term: _Term, items: Sequence[_Term] = ()) -> ast.expr:
        match target:
            case ast.Name(id=name):
                self.known[name] = _Term(_code(self._spelling(name)), term.sort, term.sources)
                return self.known[name].code
            case ast.Starred(value=value):
                return ast.Starred(self._target(value, term))
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                each = items if len(items) == len(targets) else [term] * len(targets)
                return ast.Tuple(list(map(self._target, targets, each)))
        return self._term(target).code

    def _helper(self, name: str, *arguments: ast.expr) -> ast.Call:
        self.transcript.helpers.add(name)
        return _call(name, *arguments)

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Name(id=name):
                return self.known.get(name) or _Term(_code(f"torch.{name}") if name in _DTYPES else node)
            case ast.Attribute(value=value, attr="shape" | "dtype" | "device" | "ndim" as name):
                return _Term(ast.Attribute(self._term(value).code, name))
            case ast.BinOp(left=left, op=symbol, right=right):
                return self._binary(symbol, self._term(left), self._term(right))
            case ast.UnaryOp(op=ast.USub() as symbol, operand=operand):
                number = self._number(self._term(operand))
                return _joined(ast.UnaryOp(symbol, number.code), [number])
            case ast.Compare(left=left, ops=symbols, comparators=others):
                return self._comparison(symbols, [self._term(side) for side in (left, *others)])
            case ast.Call():
                return self._function(node)
        parts: list[_Term] = []
        copy = type(node)(**dict(ast.iter_fields(node)))
        for name, child in ast.iter_fields(node):
            children = [self._term(item) for item in (child if isinstance(child, list) else [child]) if _is_code(item)]
            if children:
                setattr(copy, name, [item.code for item in children] if isinstance(child, list) else children[0].code)
                parts += children
        return _joined(copy, parts, parts[0].sort if isinstance(node, ast.Subscript) else None)

    def _number(self, term: _Term) -> _Term:
        """A condition is 1 or 0 in arithmetic."""
        if term.sort is TermSort.NUMBER and (isinstance(term.code, ast.Compare) or _is_truth(term.code)):
            return _Term(_call("int", term.code))
        if term.sort is not TermSort.CONDITION:
            return term
        return _Term(ast.Call(ast.Attribute(term.code, "long"), [], []), TermSort.BARE, term.sources)

    def _condition(self, term: _Term) -> ast.expr:
        if term.sort is TermSort.NUMBER:
            return _call("torch.tensor", _call("bool", term.code), device=_code(f"{self.tensors[0]}.device"))
        return term.code if term.sort is TermSort.CONDITION else ast.Call(ast.Attribute(term.code, "bool"), [], [])

    def _operands(self, sides: Sequence[_Term], as_tensors: bool = False) -> list[ast.expr]:
        left, right = sides
        lower, higher = sorted([left.sort, right.sort])
        if lower is higher or not (as_tensors if lower is TermSort.NUMBER else higher is TermSort.TENSOR):
            return [left.code, right.code]
        return [ast.Starred(self._helper("_meet", left.code, right.code, ast.Constant(int(right.sort is lower))))]

    def _binary(self, symbol: ast.operator, left: _Term, right: _Term) -> _Term:
        if type(symbol) in _ARITHMETIC:
            left, right = (self._number(side) if side.sort is TermSort.NUMBER else side for side in (left, right))
        sides = [left, right]
        if type(symbol) not in _ARITHMETIC:
            is_logic = TermSort.CONDITION in (left.sort, right.sort) and isinstance(symbol, ast.BitAnd | ast.BitOr)
            first, second = (self._condition(side) if is_logic else side.code for side in sides)
            return _joined(ast.BinOp(first, symbol, second), sides, TermSort.CONDITION if is_logic else None)
        if isinstance(symbol, ast.Mult) and TermSort.BARE not in (left.sort, right.sort):
            operands = [left.code, right.code]
        elif TermSort.TENSOR in (left.sort, right.sort):
            operands = self._operands(sides)
        else:
            operands = [self._number(side).code for side in sides]
        if isinstance(symbol, ast.FloorDiv) and TermSort.TENSOR in (left.sort, right.sort):
            # `//` has the same values, but no derivative.
            return _joined(_call("torch.div", *operands, rounding_mode=ast.Constant("floor")), sides)
        if len(operands) == 1:
            return _joined(_call(f"torch.{_ARITHMETIC[type(symbol)]}", *operands), sides)
        return _joined(ast.BinOp(operands[0], symbol, operands[1]), sides, _arithmetic_sort(sides))

    def _comparison(self, symbols: Sequence[ast.cmpop], sides: Sequence[_Term]) -> _Term:
        if all(side.sort is TermSort.NUMBER for side in sides) or isinstance(symbols[0], ast.Is | ast.IsNot):
            return _Term(ast.Compare(sides[0].code, list(symbols), [side.code for side in sides[1:]]))
        code: ast.expr = ast.Compare(sides[0].code, [symbols[0]], [sides[1].code])
        for symbol, left, right in zip(symbols[1:], sides[1:], sides[2:], strict=False):
            code = ast.BinOp(code, ast.BitAnd(), ast.Compare(left.code, [symbol], [right.code]))
        return _joined(code, sides, TermSort.CONDITION)

    def _function(self, call: ast.Call) -> _Term:
        arguments = [self._term(item) for item in call.args]
        options = {str(item.arg): self._term(item.value) for item in call.keywords}
        match call.func:
            case ast.Name(id=name) if name in self.functions:
                return self._local(name, arguments, options)
            case ast.Name(id=name):
                return self._library(name, arguments, options, is_bare=True)
            case ast.Attribute(value=owner, attr=name) if self._module(owner) == "math":
                return _Term(_call(f"math.{name}", *(item.code for item in arguments)))
            case ast.Attribute(value=owner, attr=name) if self._module(owner):
                return self._library(name, arguments, options, is_bare=False)
            case ast.Attribute(value=owner, attr=name):
                return self._method(self._term(owner), name, arguments, options)
        raise AssertionError(ast.unparse(call))

    def _module(self, owner: ast.expr) -> str:
        while isinstance(owner, ast.Attribute):
            owner = owner.value
        return owner.id if isinstance(owner, ast.Name) and owner.id not in self.known else ""

    def _local(self, name: str, arguments: Sequence[_Term], options: Mapping[str, _Term]) -> _Term:
        """The body is respelt for the sorts of its first call."""
        written, printed = self.functions[name]
        parts = [*arguments, *options.values()]
        if name not in self.returned:
            outer, results = dict(self.known), self.results
            parameters = [*printed.args.args, *printed.args.kwonlyargs]
            given = dict(zip((item.arg for item in parameters), arguments, strict=False)) | dict(options)
            printed.args.defaults = [self._term(item).code for item in written.args.defaults]
            for parameter in parameters:
                self._target(ast.Name(parameter.arg), given.get(parameter.arg) or _Term(ast.Constant(None)))
                parameter.arg, parameter.annotation = self._spelling(parameter.arg), None
            self.results, self.depth = [], self.depth + 1
            printed.body = self.block(written.body)
            self.returned[name] = _joined(ast.Constant(None), self.results)
            self.known, self.results, self.depth = outer, results, self.depth - 1
        keywords = {self._spelling(key): item.code for key, item in options.items()}
        code = _call(printed.name, *(item.code for item in arguments), **keywords)
        return _joined(code, [*parts, self.returned[name]], self.returned[name].sort)

    def _method(self, owner: _Term, name: str, arguments: Sequence[_Term], options: Mapping[str, _Term]) -> _Term:
        owner, *arguments = _with_long_index(name, [owner, *arguments])
        given = [*arguments, *options.values()]
        if name == "masked_fill" and len(arguments) == 2 and _is_large(arguments[1]):
            return self._library("where", [*arguments, owner], options, is_bare=False)
        if name in ("topk", "sort", "argsort", "where", "floor_divide") or _is_lenient_clamp(name, [owner, *given]):
            ordered = [arguments[0], owner, *arguments[1:]] if name == "where" else [owner, *arguments]
            return self._library(name, ordered, options, is_bare=False)
        keywords = [ast.keyword(key, item.code) for key, item in options.items()]
        code = ast.Call(ast.Attribute(owner.code, name), [item.code for item in arguments], keywords)
        if name in ("size", "dim", "numel"):
            return _Term(code)
        return _joined(code, [owner, *given], _result_sort(name, [owner, *arguments]))

    def _library(self, name: str, arguments: Sequence[_Term], options: Mapping[str, _Term], is_bare: bool) -> _Term:
        arguments = _with_long_index(name, arguments)
        if "input" in options and not arguments:
            arguments, options = [options["input"]], {key: item for key, item in options.items() if key != "input"}
        if name in (*_ONLY_TENSORS, "pow", *_CLAMPS):
            arguments = list(map(self._number, arguments))
            options = {key: self._number(item) for key, item in options.items()}
        parts = [*arguments, *options.values()]
        codes, keywords = [item.code for item in arguments], {key: item.code for key, item in options.items()}
        function = f"torch.nn.functional.{name}" if name in _FUNCTIONAL else f"torch.{name}"
        sort = _result_sort(name, parts)
        if name in ("len", "numel"):
            return _Term(_call("len" if name == "len" else function, *codes, **keywords))
        if name in _FACTORIES:
            keywords["device"] = _code(f"{self.tensors[0]}.device")
        elif all(part.sort is TermSort.NUMBER for part in parts):
            return _Term(self._on_numbers(name, function, codes, keywords, is_bare))
        elif is_bare and name in _SHORT_REDUCTIONS and len(parts) == 1:
            values = self._number(parts[0]).code if name != "mean" else self._floating(parts[0])
            codes, keywords = [values, _code("-1")], {"keepdim": ast.Constant(True)}
        elif is_bare and name == "chunk" and len(parts) == 2:
            keywords["dim"] = _code("-1")
        elif name == "where" and len(arguments) == 3:
            choices = self._operands(arguments[1:], as_tensors=any(map(_is_large, arguments)))
            codes, sort = [self._condition(arguments[0]), *choices], _choice_sort(arguments[1:])
        elif name in (*_ONLY_TENSORS, "pow") and len(arguments) == 2:
            codes = self._operands(arguments, as_tensors=name in _ONLY_TENSORS)
        elif _is_lenient_clamp(name, parts):
            return self._clamp(arguments, options)
        elif name in ("sort", "argsort"):
            keywords |= dict(zip(("dim", "descending"), codes[1:], strict=False)) | {"stable": ast.Constant(True)}
            codes = codes[:1]
        elif name == "floor_divide" and len(arguments) == 2:
            return self._binary(ast.FloorDiv(), *arguments)
        elif name == "topk":
            self.transcript.helpers.add(function := "_topk")
        elif parts[0].sort is TermSort.CONDITION and name in ("abs", "relu", *_FUNCTIONAL):
            codes[:1] = [self._floating(parts[0])]
        return _joined(_call(function, *codes, **keywords), parts, sort)

    def _floating(self, term: _Term) -> ast.expr:
        return term.code if term.sort is TermSort.TENSOR else ast.BinOp(term.code, ast.Mult(), ast.Constant(1.0))

    def _clamp(self, arguments: Sequence[_Term], options: Mapping[str, _Term]) -> _Term:
        """Torch's takes numbers or tensors as its bounds, and not one of each."""
        given = dict(zip(("input", "min", "max"), arguments, strict=False)) | dict(options)
        value = given.pop("input")
        for side, bound in given.items():
            if not (isinstance(bound.code, ast.Constant) and bound.code.value is None):
                operands = self._operands([value, bound], as_tensors=value.sort is TermSort.NUMBER or _is_large(bound))
                on_numbers = value.sort is bound.sort is TermSort.NUMBER
                function = {"min": "max", "max": "min"}[side] if on_numbers else f"torch.clamp_{side}"
                value = _joined(_call(function, *operands), [value, bound])
        return value

    def _on_numbers(
        self, name: str, function: str, codes: Sequence[ast.expr], keywords: Mapping[str, ast.expr], is_bare: bool
    ) -> ast.expr:
        if is_bare and name in (*_BUILT_IN, "min", "max", "abs"):
            return _call(name, *codes, **keywords)
        if name in ("finfo", "iinfo"):
            return _call(function, *codes)
        if name == "where":
            return ast.IfExp(*codes)
        call = self._helper("_on_numbers", _code(function), *codes)
        call.keywords = [ast.keyword(key, value) for key, value in keywords.items()]
        return call


def _with_long_index(name: str, arguments: Sequence[_Term]) -> list[_Term]:
    """A formula takes int32 indices everywhere."""
    return [
        _joined(ast.Call(ast.Attribute(item.code, "long"), [], []), [item]) if at == _LONG_INDICES.get(name) else item
        for at, item in enumerate(arguments)
    ]


def _is_code(item: object) -> bool:
    return isinstance(item, ast.expr)


def _is_truth(code: ast.expr) -> bool:
    return isinstance(code, ast.Constant) and isinstance(code.value, bool)


def _is_lenient_clamp(name: str, parts: Sequence[_Term]) -> bool:
    """Whether it has a number beside a tensor as a bound, or a number that torch may refuse."""
    has_number = any(part.sort is TermSort.NUMBER for part in parts)
    is_mixed = has_number and any(part.sort is not TermSort.NUMBER for part in parts[1:])
    return name in _CLAMPS and (is_mixed or any(map(_is_large, parts)))


def _is_large(term: _Term) -> bool:
    """Torch refuses to choose a number that the dtype cannot hold, where a formula holds it in float32."""
    numbers = (node.value for node in ast.walk(term.code) if isinstance(node, ast.Constant))
    return term.sort is TermSort.NUMBER and any(
        isinstance(item, int | float) and item > _LARGEST_HALF for item in numbers
    )


def _choice_sort(choices: Sequence[_Term]) -> TermSort:
    sorts = {choice.sort for choice in choices}
    return sorts.pop() if sorts == {TermSort.CONDITION} else max(TermSort.BARE, *sorts)


def _result_sort(name: str, parts: Sequence[_Term]) -> TermSort:
    if name in _PREDICATES or name in ("all", "any", "bool"):
        return TermSort.CONDITION
    if name in _NEW_TENSORS:
        return TermSort.TENSOR
    return parts[0].sort if name in _KEEP_CONDITIONS else _arithmetic_sort(parts)
