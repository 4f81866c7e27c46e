"""A Triton kernel and all that it refers to, as files that import only Triton.

Its own module imports torch and the runtime, which a vendor's compiler cannot have beside it.
"""

import ast
import inspect
import math
import textwrap
from functools import cache
from types import ModuleType
from typing import Any

import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import KernelInterface

_HEAD = "import triton\nimport triton.language as tl\n"
_KERNELS = (KernelInterface, InterpretedFunction)  # in Triton 3.5 the second does not derive from the first


def expression(value: Any) -> str:
    """Source for a constant. Raises TypeError for what has none."""
    if isinstance(value, tl.constexpr):
        return f"tl.constexpr({expression(value.value)})"
    if isinstance(value, tl.dtype):
        return f"tl.dtype({value.name!r})"
    if isinstance(value, tuple):
        return f"({''.join(f'{expression(item)}, ' for item in value)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or isinstance(value, int | float | str):
        return repr(value)
    raise TypeError(f"a {type(value).__name__} cannot be handed to a compiler in another process")


@cache
def standalone(function: Any) -> dict[str, str]:
    """Text by module name. The first module has the kernel."""
    files = _Files()
    files.add_function(function)
    # Functions come last, since their parameters' defaults are evaluated as they are defined.
    return {
        name: "\n".join([_HEAD, *sorted(statements.values(), key=lambda text: text.startswith("@")), ""])
        for name, statements in files.modules.values()
    }


def _is_installed(module: str) -> bool:
    return module.partition(".")[0] in ("triton", "math")


class _Files:
    def __init__(self) -> None:
        # For each namespace of globals: a module's name, and its statements by the name that each binds.
        self.modules: dict[int, tuple[str, dict[str, str]]] = {}

    def _module(self, namespace: dict[str, Any]) -> tuple[str, dict[str, str]]:
        return self.modules.setdefault(id(namespace), (f"kernel_source_{len(self.modules)}", {}))

    def add_function(self, function: Any) -> str:
        module, statements = self._module(function.__globals__)
        if function.__name__ not in statements:
            text = textwrap.dedent(inspect.getsource(function))
            definition = ast.parse(text).body[0]
            assert isinstance(definition, ast.FunctionDef)
            statements[function.__name__] = "\n".join(["@triton.jit", *text.splitlines()[definition.lineno - 1 :]])
            nodes = [node for part in (definition.args, *definition.body) for node in ast.walk(part)]
            attributes = sorted({node.attr for node in nodes if isinstance(node, ast.Attribute)})
            names = {node.id for node in nodes if isinstance(node, ast.Name)} - {*function.__code__.co_varnames}
            visible = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
            for name in sorted(names & visible.keys()):
                self._add(function.__globals__, name, visible[name], attributes)
        return module

    def _add(self, namespace: dict[str, Any], name: str, value: Any, attributes: list[str]) -> None:
        module, statements = self._module(namespace)
        if name in statements:
            return
        function = value.fn if isinstance(value, _KERNELS) else value
        if isinstance(value, ModuleType) and _is_installed(value.__name__):
            statements[name] = f"import {value.__name__} as {name}"
        elif isinstance(value, ModuleType):
            statements[name] = f"import {self._module(vars(value))[0]} as {name}"
            for attribute in filter(vars(value).__contains__, attributes):
                self._add(vars(value), attribute, vars(value)[attribute], attributes)
        elif inspect.isfunction(function) and _is_installed(function.__module__):
            statements[name] = f"from {function.__module__} import {function.__name__} as {name}"
        elif isinstance(value, _KERNELS):
            home = self.add_function(function)
            if home != module:
                statements[name] = f"from {home} import {function.__name__} as {name}"
            elif name != function.__name__:
                statements[function.__name__] += f"\n{name} = {function.__name__}"
        else:
            statements[name] = f"{name} = {expression(value)}"
