"""What the installed torch's own files say of its aten operators. They are read, and torch is not imported."""

import ast
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from opgen.errors import InputError
from opgen.spec.schema import Schema, parse_schema

_FUNCTIONS = "packaged/ATen/native/native_functions.yaml"
_DECOMPOSITIONS = "_decomp/decompositions.py"
_NOTHING_FOR_REALS = ("conj", "conj_physical")


class Declared(NamedTuple):
    schema: Schema
    is_composite: bool  # whether it only calls other operators, above autograd


def _text(package: str, file: str) -> str:
    found = find_spec(package)
    if found is None or found.origin is None:
        raise InputError("--aten reads the schema from torch, which is not installed; install it, or give --schema")
    return (Path(found.origin).parent / file).read_text("utf-8")


@cache
def _entries() -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    for entry in re.split(r"(?m)^- func: ", _text("torchgen", _FUNCTIONS))[1:]:
        entries.setdefault(re.split(r"[.(]", entry, maxsplit=1)[0], []).append(re.sub(r"\s+#.*", "", entry))
    return entries


def operator_names() -> list[str]:
    return list(_entries())


@cache
def overloads_of(name: str) -> dict[str, Declared]:
    """By their names, of which one may be `default`."""
    found = {}
    for entry in _entries().get(name, ()):
        schema = parse_schema(f"aten::{entry.splitlines()[0]}")
        has_kernels = re.search(r"(?m)^  (dispatch|structured_delegate|ufunc_inner_loop):", entry)
        is_composite = not has_kernels or bool(re.search(r"CompositeImplicitAutograd:", entry))
        found[schema.overload or "default"] = Declared(schema, is_composite)
    return found


@cache
def _decompositions() -> dict[str, ast.FunctionDef]:
    """By what they are registered for, such as `silu_backward` or `mv.default`."""
    functions = (item for item in ast.parse(_text("torch", _DECOMPOSITIONS)).body if isinstance(item, ast.FunctionDef))
    return {
        name: function
        for function in functions
        for decorator in map(ast.unparse, function.decorator_list)
        if decorator.startswith("register_decomposition(")
        for name in re.findall(r"aten\.([\w.]+)", decorator)
    }


def decomposition(schema: Schema) -> str | None:
    """The body of torch's Python version of the operator, in the schema's names. It may be no formula."""
    known = _decompositions()
    function = known.get(f"{schema.name}.{schema.overload or 'default'}") or known.get(schema.name)
    if function is None:
        return None
    parameters = [item.arg for item in (*function.args.args, *function.args.kwonlyargs)]
    if len(parameters) != len(schema.arguments):
        return None
    names = {own: argument.name for own, argument in zip(parameters, schema.arguments, strict=True)}
    body = function.body[bool(ast.get_docstring(function)) :]
    tree = ast.parse("\n".join(map(ast.unparse, body)))
    locals_ = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - names.keys()
    if locals_ & set(names.values()):
        return None
    tree = _AsFormula(names).visit(tree)
    if isinstance(last := tree.body[-1], ast.Return) and last.value:
        tree.body[-1] = ast.Expr(last.value)
    return ast.unparse(tree)


class _AsFormula(ast.NodeTransformer):
    def __init__(self, names: dict[str, str]) -> None:
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(self.names.get(node.id, node.id), node.ctx)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        is_idle = isinstance(node.func, ast.Attribute) and node.func.attr in _NOTHING_FOR_REALS and not node.args
        return node.func.value if is_idle and isinstance(node.func, ast.Attribute) else node
