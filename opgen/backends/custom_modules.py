"""A custom kernel's file and the modules beside it that it imports, as the package holds them.

`specs/<op>/tiles.py` becomes `kernel/custom_tiles.py`, so that no name of the user's can hide one of opgen's. Imports
are respelt to match, and every statement keeps its lines.
"""

import ast
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from opgen.backends.kernel import Source
from opgen.spec.python_files import error_at, parse_python

_REFERENCE = "reference"
# `import triton` means Triton, even beside a kernel called triton.py.
_INSTALLED = {*sys.stdlib_module_names, "numpy", "torch", "triton"}

Import = ast.Import | ast.ImportFrom
Definitions = dict[str, tuple[str, ast.stmt]]  # the file and the statement, by name


def packaged_name(name: str) -> str:
    return f"custom_{name}"


def _module_of(file: str) -> str:
    return file.partition("/")[0].removesuffix(".py")


@dataclass(frozen=True)
class Modules:
    files: Mapping[str, str]  # all that is in `specs/<op>/`

    def sources(self, first: str) -> tuple[Source, ...]:
        """The file `first`, and then each module that it needs. A folder comes whole."""
        needed, found = [first], []
        for file in needed:
            imports = [node for node in ast.walk(self._tree(file)) if isinstance(node, Import)]
            own = {node: names for node in imports if (names := self._own_modules(file, node))}
            imported = {name for names in own.values() for name in names} - {_REFERENCE}
            needed += [other for other in self._python if _module_of(other) in imported and other not in needed]
            found.append(Source(f"kernel/{packaged_name(file)}", text=self._respelt(file, own), copied_from=file))
        return tuple(found)

    def definitions(self, file: str, importers: tuple[str, ...] = ()) -> Definitions:
        """The names that `file` binds at its top level, each followed to the module that defines it."""
        names: Definitions = {}
        for statement in self._tree(file).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant()):
                    names.pop(name, None)
                case ast.FunctionDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                    names[name] = (file, statement)
                case ast.ImportFrom():
                    names |= self._imported_definitions(file, statement, (*importers, file))
        return names

    def _imported_definitions(self, file: str, node: ast.ImportFrom, importers: tuple[str, ...]) -> Definitions:
        path = (node.module or "").replace(".", "/")
        others = [
            name for name in (f"{path}.py", f"{path}/__init__.py") if name in self.files and name not in importers
        ]
        theirs = self.definitions(others[0], importers) if others and self._own_modules(file, node) else {}
        if node.names[0].name == "*":
            return theirs
        return {alias.asname or alias.name: theirs.get(alias.name, (file, node)) for alias in node.names}

    @cached_property
    def _python(self) -> list[str]:
        return [file for file in self.files if file.endswith(".py")]

    def _tree(self, file: str) -> ast.Module:
        return parse_python(file, self.files[file])

    def _own_modules(self, file: str, node: Import) -> set[str]:
        """Those in `specs/<op>/` that the statement imports from."""
        level = getattr(node, "level", 0)
        if level not in (0, file.count("/") + 1):
            return set()
        module = getattr(node, "module", None)
        named = {name.partition(".")[0] for name in ([module] if module else (alias.name for alias in node.names))}
        beside = {_module_of(other) for other in self._python if other != file}
        return named & (beside if level else beside - _INSTALLED)

    def _respelt(self, file: str, imports: Mapping[Import, set[str]]) -> str:
        text = self.files[file].encode()  # `ast` counts columns in bytes
        starts = [0, 0, *accumulate(map(len, text.splitlines(keepends=True)))]
        for node in sorted(imports, key=lambda node: (node.lineno, node.col_offset), reverse=True):
            assert node.end_lineno and node.end_col_offset
            *first, (head, names) = _parts(file, node, imports[node])
            if breaks := "\n" * (node.end_lineno - node.lineno):
                names = f"({names}{breaks})" if names != "*" else f"\\\n{names}"
            statements = "; ".join(" ".join(part) for part in (*first, (head, names)))
            start, end = starts[node.lineno] + node.col_offset, starts[node.end_lineno] + node.end_col_offset
            text = text[:start] + statements.encode() + text[end:]
        return text.decode()


def _parts(file: str, node: Import, own: set[str]) -> Iterator[tuple[str, str]]:
    """The statements that stand for `node` in the package, each as its head and its names. The last is a `from`."""
    dots = "." * (file.count("/") + 1)

    def place(module: str) -> tuple[str, str]:
        return (f"{dots}.", module) if module == _REFERENCE else (dots, packaged_name(module))

    if isinstance(node, ast.ImportFrom) and node.module:
        yield f"from {''.join(place(node.module))} import", ", ".join(map(ast.unparse, node.names))
        return
    for alias in sorted(node.names, key=lambda alias: alias.name in own):
        if alias.name in own:
            package, module = place(alias.name)
            yield f"from {package} import", f"{module} as {alias.asname or alias.name}"
        elif alias.name.partition(".")[0] in own:
            folder, _, module = alias.name.rpartition(".")
            raise error_at(file, node, f"write this as `from {dots}{folder} import {module}`")
        else:
            yield "import" if isinstance(node, ast.Import) else f"from {dots} import", ast.unparse(alias)
