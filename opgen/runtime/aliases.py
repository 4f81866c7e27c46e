"""The module names that FlagOS-OP's code looks for, each function being the `__getattr__` of one generated module.

They are looked up last and on first use, so they cost an import nothing and never hide a name of the module's own.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .backends import Backends
from .loading import module_at, operator_at
from .operator import Operator
from .profiles import known_profiles
from .registration import latest_registration
from .target import Target

Lookup = Callable[[str], Any]


def _lookup(file: str, names: Mapping[str, Callable[[], Any]]) -> Lookup:
    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"{file} has no attribute {name!r}")
        return names[name]()

    return find


def _function(folder: Path) -> Any:
    """The package's own function, which runs the kernel of the tensors' platform."""
    return getattr(module_at(folder, "__init__"), folder.name)


def _device_probe(platform: str) -> tuple[str, Callable[[], bool]]:
    profile = known_profiles()[platform]
    return profile.device, lambda: profile.absence() is None


def register_aliases(operator: Operator) -> Lookup:
    backends = operator.backends
    return _lookup(
        "register.py",
        {
            f"{backends.short_name}_aten": lambda: _function(operator.folder),
            "ROUTE": lambda: getattr(operator, "unregistrable", "") or "A1",
            "_LIB": lambda: latest_registration(operator),
            "_BACKENDS": lambda: {name: listing.module for name, listing in backends.listings.items()},
            "_DEVICE_PROBE": lambda: {name: _device_probe(name) for name in backends.listings},
        },
    )


def facade_aliases(backends: Backends) -> Lookup:
    return _lookup("kernel/platform.py", {backends.folder.name: lambda: _function(backends.folder)})


def backend_aliases(file: str, target: Target, forward: Callable[..., Any]) -> Lookup:
    folder = Path(file).resolve().parents[1]

    def function(*positional: Any, **named: Any) -> Any:
        return forward(*operator_at(folder).bind(*positional, **named))

    return _lookup(file, {folder.name: lambda: function, "_DEVICE_PROBE": lambda: _device_probe(target.platform)})
