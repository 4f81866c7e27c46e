"""A formula's kernel modules and its reference, generated and loaded in this process, with no package round them.

Importing this puts the stand-in device into the process, so only a process of its own may do that.
"""

import ast
import json
import linecache
import os
import sys
import tempfile
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from types import ModuleType

from opgen.backends import reference
from opgen.backends.definition import definition_of
from opgen.backends.kernel import Source
from opgen.backends.package import lower
from opgen.backends.signature import signature_of
from opgen.naming import DTYPES
from opgen.recipes.formula import FormulaRecipe
from opgen.recipes.operator import Operator, implied_schema
from opgen.render.shared import render_runtime
from opgen.sim.environment import SETTINGS_VARIABLE, simulated_environment
from opgen.spec.model import PlatformEntry, Spec
from opgen.workspace.workspace import Workspace

_FOLDER = tempfile.TemporaryDirectory()
_WORKSPACE = Workspace.find(Path(_FOLDER.name))


def _install():
    root = Path(_FOLDER.name)
    for name, text in render_runtime(_WORKSPACE.profiles).items():
        (path := root / "opgen_runtime" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    sys.path.insert(0, str(root))
    environment = simulated_environment(_with_every_dtype("cambricon"), root)
    os.environ.update(environment)
    from opgen.sim.device import install

    install(json.loads(environment[SETTINGS_VARIABLE]))


def _with_every_dtype(platform):
    return _WORKSPACE.profile(platform).model_copy(update={"dtypes": DTYPES})


_install()

import torch  # noqa: E402

from opgen_runtime.programs.call import Operand  # noqa: E402
from opgen_runtime.target import Target, Tiling  # noqa: E402

DIALECTS = {"torch": "cpu", "plain": "cambricon", "warps": "cuda", "unmasked": "p800-kunlunxin"}
_NUMBERS = count()


def _spoilt(operand, empty=Operand.empty):
    """So that an element which nothing writes is never right by chance."""
    tensor = empty(operand)
    return tensor.fill_(torch.nan if tensor.is_floating_point() else 77)


Operand.empty = _spoilt


class _StandInTarget(Target):
    def lacks(self, feature):
        return feature == "device_assert" or super().lacks(feature)


class Kernel:
    """With the functions of a platform's own module."""

    def __init__(self, module, target):
        self.TARGET, self.source = target, module.source
        self.forward, self.backward = partial(module.forward, target), partial(module.backward, target)


class Compiled:
    def __init__(self, formula, tensors=None, parameters=None):
        """`parameters` is the text between a schema's brackets. Raises pydantic's error for a refused formula."""
        data = {"name": "f", "formula": formula, "tensors": tensors or {}, "platforms": ["cpu"]}
        data |= {"schema": f"f({parameters}) -> Tensor"} if parameters else {}
        spec = Spec.model_validate(data, context={"profiles": _WORKSPACE.profiles})
        self.written, schema = spec.formula.written, implied_schema("f", spec.formula)
        if parameters:  # the formula shows which arguments are written, and how many results there are
            marks = {item.name: item.type.alias for item in schema.arguments}
            arguments = [
                replace(item, type=replace(item.type, alias=marks.get(item.name, "")))
                for item in spec.signature.arguments
            ]
            schema = replace(schema, arguments=tuple(arguments))
        self._operator = Operator(spec, schema, FormulaRecipe(spec, schema, {}), [], [])

    def _text(self, source):
        operator = self._operator
        context = {"operator": operator, "signature": signature_of(operator), "definition": self._definition}
        return _WORKSPACE.renderer.text(source, context)

    @cached_property
    def _definition(self):
        return definition_of(self._operator)

    @cached_property
    def reference(self):
        return _load(f"reference_{next(_NUMBERS)}", self._text(reference.source(self._operator))).f_reference

    def kernel(self, dialect, block=0):
        """With a `block`, tiles are that small, and a few programs take turns at them."""
        entry = PlatformEntry(kernel="torch" if dialect == "torch" else "triton")
        port = lower(self._operator, _with_every_dtype(DIALECTS[dialect]), entry)
        tilings = {keyword: Tiling(**settings) for keyword, settings in port.kernel.tilings.items()}
        for keyword, tiling in tilings.items() if block else ():
            warp = tiling.elements_per_warp and max(block // 2, 2)
            sizes = dict.fromkeys(("block", "capacity", "longest_sweep", "cached_row"), block)
            tilings[keyword] = replace(tiling, **sizes, programs=3 if block > 4 else 64, elements_per_warp=warp, warp=2)
        dtypes = tuple(getattr(torch, name) for name in port.platform.dtypes)
        package = f"formula_{next(_NUMBERS)}"  # its own, since a call keeps its plans
        loaded = {f"{package}.definition": _load(f"{package}.definition", self._recipe_text)}
        sys.modules.update(loaded)
        try:
            module = _load(f"{package}.kernel.own", self._text(port.kernel.sources[0]))
        finally:
            del sys.modules[f"{package}.definition"]
        return Kernel(module, _StandInTarget(port.name, port.kind, dtypes, port.kernel.rounds_once, **tilings))

    @cached_property
    def _recipe_text(self):
        """`definition.py`, less what defines the operator in torch."""
        statements = ast.parse(self._text(Source("definition.py", "package/definition.py.jinja"))).body
        end = next(place for place, item in enumerate(statements) if getattr(item, "name", "") == "bind")
        return "\n".join(ast.unparse(item) for item in statements[:end] if not getattr(item, "level", 0))


def _load(name, text):
    module = ModuleType(name)
    module.__package__, module.__file__, module.source = name.rpartition(".")[0], f"/generated/{name}.py", text
    linecache.cache[module.__file__] = len(text), None, text.splitlines(True), module.__file__  # Triton reads it
    exec(compile(text, module.__file__, "exec"), vars(module))
    return module
