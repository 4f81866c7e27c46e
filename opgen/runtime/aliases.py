"""The names that FlagOS-OP's code uses. Each `*_aliases` gives the `__getattr__` of one generated module.

Those are looked up last and on first use, so they cost an import nothing and never hide a name of the module's own.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

from .backends import Backends
from .dispatch import Counter
from .loading import function_at, operator_at
from .operator import Operator
from .profiles import Profile, known_profiles, profile_named
from .registration import DEFAULT_KEY, choose_profile, latest_registration
from .target import Target

Lookup = Callable[[str], Any]


def _lookup(file: str, names: Mapping[str, Callable[[], Any]]) -> Lookup:
    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"{file} has no attribute {name!r}")
        return names[name]()

    return find


def _device_probe(platform: str) -> tuple[str, Callable[[], bool]]:
    profile = known_profiles()[platform]
    return profile.device, lambda: profile.absence() is None


def register_aliases(operator: Operator) -> Lookup:
    backends = operator.backends
    return _lookup(
        "register.py",
        {
            f"{backends.short_name}_aten": lambda: function_at(operator.folder),
            "ROUTE": lambda: operator.unregistrable or "A1",
            "_LIB": lambda: latest_registration(operator),
            "_BACKENDS": lambda: {name: listing.module for name, listing in backends.listings.items()},
            "_DEVICE_PROBE": lambda: {name: _device_probe(name) for name in backends.listings},
        },
    )


def taking_impl(operator: Operator) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Lets `register_a1` take the `impl=` of one of their injectors, and keep the signature that their tests pin."""

    def decorate(register_a1: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(register_a1)
        def register(
            dispatch_key: str = DEFAULT_KEY, counter: Counter | None = None, platform: object = None, *, impl: str = ""
        ) -> Any:
            if impl:
                _require_kernel(operator, choose_profile(operator, dispatch_key, platform), impl)
            return register_a1(dispatch_key, counter, platform)

        return register

    return decorate


def _require_kernel(operator: Operator, profile: Profile, impl: str) -> None:
    """A platform has one kernel, which `impl` may name by its kind or by the platform."""
    kind = operator.backends.load(profile).TARGET.kernel
    if kind == ("torch" if impl == "reference" else impl):
        return
    with suppress(RuntimeError):
        if profile_named(impl) is profile:
            return
    raise RuntimeError(
        f"the kernel of {operator.name} on {profile.name} is `{kind}`, and not impl={impl!r}; leave `impl` out, or "
        f"change it with `opgen add-platform {operator.name} --platform {profile.name} --kernel KIND`"
    )


def facade_aliases(backends: Backends) -> Lookup:
    return _lookup("kernel/platform.py", {backends.folder.name: lambda: function_at(backends.folder)})


def backend_aliases(file: str, target: Target, forward: Callable[..., Any]) -> Lookup:
    folder = Path(file).resolve().parents[1]

    def function(*positional: Any, **named: Any) -> Any:
        return forward(*operator_at(folder).bind(*positional, **named))

    return _lookup(file, {folder.name: lambda: function, "_DEVICE_PROBE": lambda: _device_probe(target.platform)})
