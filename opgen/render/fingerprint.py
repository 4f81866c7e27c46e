"""The code that one port runs, and the hash of it that a record is bound to."""

import ast
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import PurePosixPath

from opgen.backends.package import Port
from opgen.naming import DEFAULT_RUNTIME
from opgen.render.renderer import BANNER_MARK
from opgen.render.shared import ascendc_files, runtime_profile
from opgen.resources import RUNTIME
from opgen.spec.python_files import parse_python

_PACKAGE = "package"  # stands for the operator's own folder
_PROFILES = "profiles.json"
# What only tests, shows or describes the port. The spec's cases, in goldendata/, do count.
_NOT_RUN = re.compile(r"(^|/)(tests?|script|examples|docs)/|^example\.py$|\.(md|gitignore)$")
_BANNER = re.compile(rf"^.*{BANNER_MARK}.*\n", re.MULTILINE)
_HEADING = re.compile(r'\A(#.*\n)*(""".*"""\n)?')  # the banner, a signature, and a docstring with the spec's summary


@dataclass(frozen=True)
class PortCode:
    """Texts, by their paths in the operator's package and in the runtime."""

    package: Mapping[str, str]
    runtime: Mapping[str, str]

    @classmethod
    def of(cls, port: Port, alone: Mapping[str, str], whole: Mapping[str, str]) -> "PortCode":
        """`alone` is the package as it would be with no other platform, and `whole` as it is.

        Imports are followed from there, so a change to what only other kernels use is none to this port.
        """
        known = {f"{_PACKAGE}/{name}": text for name, text in {**whole, **alone}.items()} | _runtime_files()
        reached = [f"{_PACKAGE}/{name}" for name in alone if not _NOT_RUN.search(name)]
        for path in reached:
            if path.endswith(".py"):
                reached += [name for name in _imported(path, known[path]) if name in known and name not in reached]

        def inside(folder: str) -> dict[str, str]:
            return {path.partition("/")[2]: known[path] for path in reached if path.startswith(f"{folder}/")}

        compiled = {name: text for name, text in ascendc_files().items() if not _NOT_RUN.search(name)}
        runtime = inside(DEFAULT_RUNTIME) | (compiled if port.is_ascend_c else {})
        return cls(inside(_PACKAGE), runtime | {_PROFILES: json.dumps(runtime_profile(port.profile))})

    @property
    def fingerprint(self) -> str:
        package = {
            name: (_HEADING if name.endswith(".py") else _BANNER).sub("", text) for name, text in self.package.items()
        }
        return hashlib.sha256(json.dumps([package, self.runtime], sort_keys=True).encode()).hexdigest()[:16]


@cache
def _runtime_files() -> dict[str, str]:
    paths = RUNTIME.rglob("*.py")
    return {f"{DEFAULT_RUNTIME}/{path.relative_to(RUNTIME).as_posix()}": path.read_text("utf-8") for path in paths}


@lru_cache(maxsize=256)
def _imported(path: str, text: str) -> tuple[str, ...]:
    """Each file that one of the module's imports may load, wherever in the module that is."""
    found = []
    for first, *rest in _dotted_names(PurePosixPath(path), parse_python(path, text)):
        parts = (DEFAULT_RUNTIME if first.endswith("_runtime") else first, *rest)  # also by its workspace's name
        for end in range(1, len(parts) + 1):
            found += [f"{'/'.join(parts[:end])}{ending}" for ending in (".py", "/__init__.py")]
    return tuple(dict.fromkeys(found))


def _dotted_names(path: PurePosixPath, tree: ast.Module) -> Iterator[tuple[str, ...]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.parts[: -node.level] if node.level else ()
            base = (*package, *(node.module.split(".") if node.module else ()))
            yield from ((*base, alias.name) for alias in node.names)
