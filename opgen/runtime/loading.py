"""One copy of each operator's modules, whether an entry file is imported, run as a script or loaded by path."""

import hashlib
import importlib
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .operator import Operator


@cache
def _package_name(folder: Path) -> str:
    usual = f"{folder.parent.name}.{folder.name}"
    if folder in (Path(item).resolve() for item in getattr(sys.modules.get(usual), "__path__", ())):
        return usual
    # That name may be someone else's package in this process, so the folder gets a name that cannot be.
    private = f"_opgen_{folder.name}_{hashlib.sha256(bytes(folder)).hexdigest()[:8]}"
    spec = ModuleSpec(private, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules[private] = module_from_spec(spec)
    return private


def module_at(folder: Path, name: str) -> ModuleType:
    """A module, such as `kernel.cuda`, of the operator in `folder`."""
    return importlib.import_module(f"{_package_name(folder.resolve())}.{name}")


def function_at(folder: Path) -> Callable[..., Any]:
    """The package's own function, which runs the kernel of the tensors' platform."""
    function: Callable[..., Any] = getattr(module_at(folder, "__init__"), folder.name)
    return function


def operator_at(folder: Path) -> "Operator":
    operator: Operator = module_at(folder, "definition").OPERATOR
    return operator
