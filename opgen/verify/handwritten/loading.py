"""Loading a package as its users do, and watching what it gives the dispatcher."""

import importlib
import inspect
import sys
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

_INJECTED_MODULES = ("kernel", "kernel.torch_level", "kernel.triton_level")


class NotJudged(Exception):
    """No verdict can be had here, for a reason that is no fault of the package."""


@dataclass(frozen=True)
class Placement:
    """A package, and the chip or stand-in that it is checked on."""

    path: str
    device: str
    dispatch_key: str
    chip_keys: Sequence[str]  # the chip's own, which the stand-in may not have
    platforms: Sequence[str]  # the names that its `register_a1` may know the platform by
    vendor_module: str | None
    dtypes: Sequence[str]
    simulated: bool
    renamed: bool  # the stand-in cannot have the chip's device type and keys

    @property
    def folder(self) -> Path:
        return Path(self.path)

    def start(self) -> None:
        if self.vendor_module:
            importlib.import_module(self.vendor_module)
        if self.simulated:
            # Their kernels take the device guard from FlagGems, which only starts beside a real chip.
            runtime = _module("flag_gems.runtime", [])
            vars(runtime).update(torch_device_fn=getattr(torch, torch.device(self.device).type))
            vars(_module("flag_gems", [])).update(runtime=runtime)

    def explain(self, error: BaseException) -> str:
        """An exception, with the last line of the package that it passed through."""
        if isinstance(error, ImportError) and self.simulated and (error.name or "").startswith("flag_gems"):
            raise NotJudged(f"it needs more of FlagGems than the stand-in has ({error}); verify it on the chip")
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(self.path)]
        place = f" at {Path(frames[-1].filename).relative_to(self.path)}:{frames[-1].lineno}" if frames else ""
        return f"{type(error).__name__}{place}: {' '.join(str(error).split())[:300]}"


def _module(name: str, path: Sequence[Path]) -> ModuleType:
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = list(map(str, path))
    sys.modules[name] = module_from_spec(spec)
    return sys.modules[name]


def _execute(name: str, path: Path) -> ModuleType:
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def as_package(folder: Path) -> ModuleType:
    """`from ops.<op> import register_a1`, whatever the folder above is called and whatever else is called `ops`."""
    if folder.parent.name == "ops" and (folder.parent / "__init__.py").is_file():
        _execute("ops", folder.parent / "__init__.py")
    else:
        _module("ops", [folder.parent])
    return importlib.import_module(f"ops.{folder.name}")


def as_script(folder: Path) -> ModuleType:
    sys.path.insert(0, str(folder))
    return importlib.import_module("register")


def by_path(folder: Path) -> ModuleType:
    """As FlagOS-OP's vLLM injector does: the folder is on the path only while `register.py` and the kernels load."""
    sys.path.insert(0, str(folder))
    module = _execute(f"_a1reg_{folder.name}", folder / "register.py")
    for name in _INJECTED_MODULES:
        with suppress(Exception):
            importlib.import_module(name)
    sys.path.remove(str(folder))
    return module


LOADERS = {"as a package": as_package, "as a script": as_script, "by path": by_path}


class Watch:
    """Sees every kernel that is registered from now on, and counts its calls, without keeping its Library alive."""

    def __init__(self) -> None:
        self.keys: dict[str, list[str]] = {}  # by operator
        self.hits: Counter[str] = Counter()
        self._libraries: weakref.WeakSet[torch.library.Library] = weakref.WeakSet()
        original = torch.library.Library.impl

        def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
            # Torch registers kernels of its own as its modules are first imported.
            if not str(getattr(fn, "__module__", "")).startswith("torch."):
                name = op_name if isinstance(op_name, str) else op_name.name()
                name = name if "::" in name else f"{library.ns}::{name}"
                self.keys.setdefault(name, []).append(dispatch_key or library.dispatch_key)
                self._libraries.add(library)
                fn = self._counted(name, fn)
            return original(library, op_name, fn, dispatch_key, **options)

        torch.library.Library.impl = impl  # type: ignore[method-assign, assignment]

    def _counted(self, name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(kernel)
        def counted(*positional: Any, **named: Any) -> Any:
            self.hits[name] += 1
            return kernel(*positional, **named)

        return counted

    def unregister(self) -> None:
        for library in list(self._libraries):
            library._destroy()


def register(placement: Placement, register_a1: Callable[..., Any], counter: dict[str, int]) -> Any:
    """Call `register_a1` with as much of the contract as it takes, and each name of the platform until one is known."""
    parameters = inspect.signature(register_a1).parameters.values()
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    names = {parameter.name for parameter in parameters}
    key = [placement.dispatch_key] if parameters else []
    errors = []
    for platform in placement.platforms:
        offered = {"counter": counter, "platform": platform}
        try:
            return register_a1(*key, **{name: item for name, item in offered.items() if takes_all or name in names})
        except NotImplementedError as error:
            raise NotJudged(f"register_a1 says that the operator cannot be registered: {error}") from None
        except Exception as error:
            errors.append(placement.explain(error))
    if placement.renamed:
        raise NotJudged(f"register_a1 refuses the stand-in, which cannot have the chip's keys ({errors[0]})")
    call = f"register_a1({placement.dispatch_key!r}, platform={placement.platforms[0]!r})"
    raise AssertionError(f"{call} raises {errors[0]}; make it accept that platform, or verify one that it has")


def overload_named(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    operator, _, overload = rest.partition(".")
    packet = getattr(getattr(torch.ops, namespace), operator, None)
    overloads = packet.overloads() if packet else []
    if (overload or "default") not in overloads:
        choices = ", ".join(f"`{operator}.{item}`".replace(".default", "") for item in overloads)
        cure = f"register one of {choices}" if choices else "correct the name"
        raise AssertionError(f"torch has no {name}, and accepts a kernel for it that is never called; {cure}")
    return getattr(packet, overload or "default")
