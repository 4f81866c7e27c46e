"""One overload of an aten operator, and how its arguments line up with those of the one that a spec defines."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch

from .dispatch import Arguments

# As `2.5` in `x.copy_(2.5)`: C++ wraps it in a tensor, which reaches Python as a number again.
NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def find_overload(name: str) -> Any:
    """Of a name such as `aten::mul.Tensor`. None if this torch lacks it."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    with suppress(AttributeError):
        return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    return None


def tensor_positions(schema: torch.FunctionSchema) -> list[int]:
    return [at for at, item in enumerate(schema.arguments) if str(item.type) in ("Tensor", "Optional[Tensor]")]


def written_positions(schema: torch.FunctionSchema) -> list[int]:
    return [at for at, item in enumerate(schema.arguments) if item.alias_info and item.alias_info.is_write]


class Overload:
    def __init__(self, function: Any, defined: torch.FunctionSchema, bind: Callable[..., Arguments] | None = None):
        """`defined` is the spec's schema."""
        self.function, self.defined = function, defined
        self.name: str = function.name()
        self.parameters: Sequence[Any] = function._schema.arguments
        self.tensor_positions = tensor_positions(function._schema)
        self.written = written_positions(function._schema)
        self.outs = [at for at, item in enumerate(self.parameters) if item.is_out]
        self.wraps_numbers = torch._C._should_allow_numbers_as_tensors(function._schema.name.partition("::")[2])
        self._defaults = tuple(item.default_value for item in self.parameters if not item.kwarg_only)
        self._keywords = {item.name: item.default_value for item in self.parameters if item.kwarg_only}
        self._keyword_defaults = tuple(self._keywords.values())
        self.bind = bind or self._bind

    def _bind(self, /, *positional: Any, **named: Any) -> Arguments:
        """The dispatcher leaves out trailing defaults."""
        keywords = tuple((self._keywords | named).values()) if named else self._keyword_defaults
        return positional + self._defaults[len(positional) :] + keywords

    def split(self, arguments: Sequence[Any]) -> tuple[Arguments, Mapping[str, Any]]:
        cut = len(self._defaults)
        return tuple(arguments[:cut]), dict(zip(self._keywords, arguments[cut:], strict=True))

    def call(self, *arguments: Any) -> Any:
        """Through the dispatcher, with every argument by position."""
        positional, named = self.split(arguments)
        return self.function(*positional, **named)

    @cached_property
    def sources(self) -> list[int | None]:
        """For each argument of the spec's schema, its position here. None stands for its default."""
        own = {item.name: at for at, item in enumerate(self.parameters) if not item.is_out}
        wanted = [item.name for item in self.defined.arguments]
        if len(own) == len(wanted) or self.function._schema == self.defined:
            return list(range(len(wanted)))
        if not own.keys() <= set(wanted):
            raise RuntimeError(f"{self.function._schema} does not take the arguments of {self.defined}")
        return [own.get(name) for name in wanted]

    @cached_property
    def is_size(self) -> list[bool]:
        """Whether each argument is a `SymInt`, or holds them."""
        kinds = ([item.real_type, *item.real_type.containedTypes()] for item in self.parameters)
        return [any(kind.kind() == "SymIntType" for kind in found) for found in kinds]

    def as_defined(self, arguments: Arguments) -> list[Any]:
        pairs = zip(self.sources, self.defined.arguments, strict=True)
        return [item.default_value if at is None else arguments[at] for at, item in pairs]

    @cached_property
    def native_keys(self) -> frozenset[str]:
        """The dispatch keys that had a kernel before we registered any."""
        return frozenset(re.findall(r"(?m)^(\w+)(?:\[alias\])?: ", torch._C._dispatch_dump(self.name)))

    @property
    def is_composite(self) -> bool:
        return "CompositeImplicitAutograd" in self.native_keys

    def with_tensors(self, arguments: Sequence[Any]) -> Arguments:
        """With a tensor on the host for each number that stands for one, which promotes as the number does."""
        positions = [at for at in self.tensor_positions if at < len(arguments)]
        other = next((arguments[at] for at in positions if isinstance(arguments[at], torch.Tensor)), None)

        def wrapped(number: Any) -> torch.Tensor:
            exact = torch.tensor(number, dtype=NUMBERS[type(number)], device="cpu")
            if other is None or (other.dim() and other.is_floating_point()):
                return exact
            return exact.to(torch.result_type(other, number))

        return tuple(
            wrapped(item) if at in positions and type(item) in NUMBERS else item for at, item in enumerate(arguments)
        )
