"""Small mistakes in Python source, found in its syntax tree. Nothing here knows one kernel from another."""

import ast
import copy
from dataclasses import dataclass

COMPARISONS = {
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
}
OPERATORS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mod,
    ast.Mod: ast.FloorDiv,
    ast.LShift: ast.RShift,
    ast.RShift: ast.LShift,
}
OPPOSITES = {"min": "max", "max": "min", "minimum": "maximum", "maximum": "minimum", "any": "all", "all": "any"}
NARROWER = {"float32": "float16", "float64": "float32", "int64": "int16", "int32": "int16"}


@dataclass(frozen=True)
class Mutant:
    kind: str
    node: ast.AST
    replacement: ast.AST

    def applied_to(self, source):
        lines = source.encode().splitlines(keepends=True)
        start = sum(map(len, lines[: self.node.lineno - 1])) + self.node.col_offset
        end = sum(map(len, lines[: self.node.end_lineno - 1])) + self.node.end_col_offset
        text = ast.unparse(self.replacement)
        text = f"({text})" if isinstance(self.node, ast.expr) else text
        return (source.encode()[:start] + text.encode() + source.encode()[end:]).decode()

    def __str__(self):
        return f"`{ast.unparse(self.node)}` -> `{ast.unparse(self.replacement)}`"


def mutants_of(source):
    """Those in the bodies of functions."""
    seen = set()
    for function in ast.walk(ast.parse(source)):
        if isinstance(function, ast.FunctionDef):
            strides = sorted({node.id for node in ast.walk(function) if _is_stride(node)})
            for node in (node for statement in function.body for node in _walk(statement) if id(node) not in seen):
                seen.add(id(node))
                yield from (Mutant(kind, node, new) for kind, new in _changes(node, strides))


def _walk(node):
    """Without what never runs, or only words a message."""
    if not isinstance(node, ast.Raise | ast.Assert | ast.JoinedStr):
        yield node
        for name, value in ast.iter_fields(node):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST) and name not in ("annotation", "returns"):
                    yield from _walk(child)


def _is_stride(node):
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id.endswith("stride")


def _with(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _name(function):
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _changes(node, strides):
    match node:
        case ast.Compare(ops=[operator]):
            yield from (("comparison", _with(node, ops=[other()])) for other in COMPARISONS.get(type(operator), ()))
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr(), left=left, right=right):
            yield from (("mask", left), ("mask", right))
        case ast.BinOp(op=operator, left=left, right=right) if type(operator) in OPERATORS:
            yield "arithmetic", _with(node, op=OPERATORS[type(operator)]())
            yield "arithmetic", left
        case ast.UnaryOp(op=ast.USub() | ast.Not() | ast.Invert(), operand=operand):
            yield "arithmetic", operand
        case ast.BoolOp(values=values):
            yield from (("comparison", value) for value in values)
        case ast.Constant(value=bool(value)):
            yield "constant", ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield from (("constant", ast.Constant(value + step)) for step in (1, -1))
        case ast.Constant(value=float(value)):
            yield "constant", ast.Constant(value * 1.01 if value else 1.0)
        case ast.Name() if _is_stride(node):
            yield "stride", ast.Constant(1)
            yield "stride", ast.Name(strides[strides.index(node.id) - 1]) if len(strides) > 1 else ast.Constant(0)
        case ast.Attribute(attr=dtype) if dtype in NARROWER:
            yield "cast", _with(node, attr=NARROWER[dtype])
        case ast.AugAssign(target=target, value=value):
            yield "loop", ast.copy_location(ast.Assign([target], value), node)
        case ast.Call():
            yield from _call_changes(node)


def _call_changes(call):
    name, arguments = _name(call.func), call.args
    for keyword in call.keywords:
        if keyword.arg in ("mask", "other"):
            yield "mask", _with(call, keywords=[other for other in call.keywords if other is not keyword])
    if name == "where" and len(arguments) == 3:
        yield "mask", arguments[1]
    elif name == "to" and isinstance(call.func, ast.Attribute):
        yield "cast", call.func.value
    elif name in OPPOSITES:
        field = "attr" if isinstance(call.func, ast.Attribute) else "id"
        yield "bound", _with(call, func=_with(call.func, **{field: OPPOSITES[name]}))
        yield from (("bound", argument) for argument in arguments if len(arguments) == 2 and name[0] == "m")
    elif name in ("cdiv", "tiles") and len(arguments) == 2:
        yield "bound", ast.BinOp(arguments[0], ast.FloorDiv(), arguments[1])
    elif name in ("range", "static_range") and arguments:
        stop = min(len(arguments) - 1, 1)
        once = ast.BinOp(arguments[0], ast.Add(), ast.Constant(1)) if stop else ast.Constant(1)
        for new in (once, *(ast.BinOp(arguments[stop], sign(), ast.Constant(1)) for sign in (ast.Sub, ast.Add))):
            yield "loop", _with(call, args=[*arguments[:stop], new, *arguments[stop + 1 :]])
    elif name in ("program_id", "num_programs"):
        yield "loop", ast.Constant(int(name == "num_programs"))
