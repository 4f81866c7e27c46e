"""The ways to compute an operator that scripts can name with `--impl`."""

import importlib.util
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..backends import Backend
from ..operator import Operator
from ..profiles import Profile, known_profiles
from ..target import Unsupported
from .subject import Subject

KERNELS = ("triton", "torch", "delegate", "ascendc", "custom")
NAMES = ("ours", "native", "reference", *KERNELS)


def implementation(subject: Subject, name: str) -> Callable[..., Any]:
    """A function of all the schema's arguments, by position. Raises Unsupported if it cannot run here."""
    operator = subject.operator
    if name in ("ours", subject.backend.TARGET.kernel):
        return subject.direct
    if name in ("native", "reference"):
        return operator.composed if name == "native" else operator.reference
    if name not in KERNELS:
        return _from_file(operator, name)
    if name == "triton" and subject.device.type == "cpu":
        raise Unsupported("Triton does not run on the CPU")
    if (backend := variant(operator, subject.profile, name)) is None:
        raise Unsupported(f"no platform of {operator.name} has a {name} kernel that loads here")
    return lambda *arguments: operator.serve(backend, arguments)


def variant(operator: Operator, profile: Profile, kernel: str) -> Backend | None:
    """The platform's own kernel if it is of that kind, else another platform's, with that platform's tiles."""
    listed = [known_profiles()[name] for name in operator.backends.listings]
    for other in sorted(listed, key=lambda item: (item.name != profile.name, item.vendor != profile.vendor)):
        with suppress(RuntimeError, ImportError):
            if kernel == (backend := operator.backends.load(other)).TARGET.kernel:
                return backend
    return None


def _from_file(operator: Operator, name: str) -> Callable[..., Any]:
    """`path:function`, with a path from here or from the operator's folder."""
    file, _, attribute = name.rpartition(":")
    if not file:
        raise RuntimeError(
            f"unknown implementation {name!r}; choose from {', '.join(NAMES)}, a platform or PATH:FUNCTION"
        )
    path = Path(file) if Path(file).exists() else operator.folder / file
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise RuntimeError(f"there is no Python file {file}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if (function := getattr(module, attribute, None)) is None:
        raise RuntimeError(f"{file} has no function `{attribute}`")

    def call(*arguments: Any) -> Any:
        positional, named = operator.split(arguments)
        return function(*positional, **named)

    return call
