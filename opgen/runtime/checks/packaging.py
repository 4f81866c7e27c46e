"""That an operator loads in each of the three ways that its users load it, with no device."""

import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType

from ..loading import operator_at
from ..profiles import profile_named
from .cases import InputsSpec
from .compare import ensure
from .subject import Subject

_PARAMETERS = {"dispatch_key": "AutogradPrivateUse1", "counter": None, "platform": None}
_ENTRY_FILES = ("example.py", "reference.py", "kernel/platform.py", "test/*_level.py", "script/*.py")


def load_as_package(folder: Path) -> ModuleType:
    sys.path.insert(0, str(folder.parents[1]))
    try:
        return importlib.import_module(f"{folder.parent.name}.{folder.name}")
    finally:
        sys.path.remove(str(folder.parents[1]))


def load_as_script(folder: Path) -> ModuleType:
    """`from register import ...`, with the operator's folder on the path."""
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module("register")
    finally:
        sys.path.remove(str(folder))
        sys.modules.pop("register", None)


def load_by_path(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("loaded_by_path", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def check_packaging(folder: Path) -> str:
    before = set(sys.modules)
    modules = {
        "package": load_as_package(folder),
        "script": load_as_script(folder),
        "path": load_by_path(folder / "register.py"),
    }
    for path in (path for pattern in _ENTRY_FILES for path in folder.glob(pattern)):
        load_by_path(path)
    extras = {"triton", "opgen"} & (set(sys.modules) - before)
    ensure(not extras, f"importing {folder.name} also imports {', '.join(extras)}")
    for mode, module in modules.items():
        found = {name: item.default for name, item in inspect.signature(module.register_a1).parameters.items()}
        ensure(list(found.items()) == list(_PARAMETERS.items()), f"as a {mode}, register_a1 takes {found}")
    ensure(callable(getattr(modules["package"], folder.name, None)), f"the package does not export {folder.name}")
    if "cpu" not in operator_at(folder).backends.listings:
        _call_reference(folder)
        return "loads as a package, as a script and by path; its reference runs"
    for mode, module in modules.items():
        _call_registered(folder, mode, module)
    return "loads and runs as a package, as a script and by path"


def _call_registered(folder: Path, mode: str, module: ModuleType) -> None:
    subject = Subject.at(folder, profile_named("cpu"), "cpu")
    case, counter = subject.ordinary_cases[0], dict[str, int]()
    values = case.values()
    arguments, expected = case.placed(values, subject.device), subject.expected(case, values)
    try:
        with module.register_a1("CPU", counter, platform="cpu"):
            results = subject.operator.dispatch(*arguments)
        ensure(counter.get("n"), f"loaded as a {mode}, the registration is never reached")
    except NotImplementedError:
        if subject.is_registrable:
            raise
        results = module.OPERATOR.direct(*arguments)
    subject.check_results(f"{case.id}, loaded as a {mode}", results, expected, arguments=arguments)


def _call_reference(folder: Path) -> None:
    operator_at(folder).reference(*InputsSpec.read(folder / "goldendata" / "inputs_spec.yaml").cases[0].values())
