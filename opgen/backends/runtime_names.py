"""A custom kernel may take anything from the runtime, which changes between releases. What it takes must be there."""

import ast
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from opgen.naming import DEFAULT_RUNTIME
from opgen.resources import RUNTIME
from opgen.spec.python_files import error_at, parse_python

_Use = tuple[ast.stmt, str]  # an import, and a dotted name that it leads to


def check_runtime_names(files: Mapping[str, str], file: str, kernel_file: str) -> None:
    """`file` is `kernel_file`, or a module that it imports."""
    for statement, name in _uses(parse_python(file, files[file])):
        if not _exists(name):
            advice = (
                f"if {kernel_file} began as another release's kernel, rename it to {kernel_file}.old, "
                "run `opgen generate` for a new start, and carry your changes over"
            )
            raise error_at(file, statement, f"this release's runtime has no `{name}`; {advice}")


def _uses(tree: ast.Module) -> Iterator[_Use]:
    """A file that catches the failure of an import is left to do so."""
    guarded = {item for node in ast.walk(tree) if isinstance(node, ast.Try) for item in node.body}
    bound: dict[str, _Use] = {}
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom) or node in guarded:
            continue
        module, level = getattr(node, "module", None), getattr(node, "level", 0)
        for alias in node.names:
            name = f"{module}.{alias.name}".removesuffix(".*") if module else alias.name
            if (level, name) == (2, "definition.RECIPE"):
                bound[alias.asname or alias.name] = node, alias.name
            elif not level and name.partition(".")[0] == DEFAULT_RUNTIME:
                bound[alias.asname or alias.name] = node, name
                yield node, name
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id=name), attr=member, ctx=ast.Load()) if name in bound:
                yield bound[name][0], f"{bound[name][1]}.{member}"


def _exists(name: str) -> bool:
    """A name is followed as far as its first part that is no module."""
    owner, *parts = name.split(".")
    if owner == "RECIPE":
        classes = [node for file in RUNTIME.glob("recipes/*.py") for node in _tree(file).body]
        return any(parts[0] in _bound(node) for node in classes if isinstance(node, ast.ClassDef))
    path = RUNTIME
    for part in parts:
        if not ((path / part).is_dir() or (path / f"{part}.py").is_file()):
            return part in _bound(_tree(path / "__init__.py" if path.is_dir() else path.with_suffix(".py")))
        path /= part
    return True


def _bound(tree: ast.AST) -> Iterator[str]:
    yield from ("__class__", "__file__", "__name__", "__path__")
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.alias(name=name, asname=other):
                yield other or name
            case ast.Attribute(attr=name, ctx=ast.Store()):
                yield name


@cache
def _tree(file: Path) -> ast.Module:
    return ast.parse(file.read_bytes())
