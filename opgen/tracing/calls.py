"""A call of an operator without its data: enough to count it, and to make it again in another process."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass_type

from opgen.runtime.dispatch import QuietMode
from opgen.runtime.overloads import find_overload
from opgen.runtime.recipes.strides import reach

_PLAIN = (bool, int, float, complex, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)
_ALLOCATIONS = ("empty", "new_empty", "resize", "_resize", "set_", "_efficientzerotensor")
_UNMARKED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
_COPIES = ("_to_copy", "copy_", "_copy_from", "_copy_from_and_resize")
_GATHERS = ("embedding", "gather", "index", "index_select")  # which read as much as they write, whatever the table


class TracedTensor(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: str

    @property
    def size(self) -> int:
        """In bytes. An expanded dimension is read once."""
        own = (size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True))
        return math.prod(own) * self.dtype.itemsize

    def filled(self) -> torch.Tensor:
        """With ones, or with zeros, which are an index into anything."""
        length = reach(self.shape, self.strides) + 1
        memory = torch.full([length], self.dtype.is_floating_point, dtype=self.dtype, device=self.device)
        return memory.as_strided(self.shape, self.strides).detach()


@dataclass(frozen=True)
class Opaque:
    """An argument that cannot be made again, such as a sparse tensor."""

    kind: str


@dataclass(frozen=True)
class TracedCall:
    name: str
    positional: tuple[Any, ...]
    named: tuple[tuple[str, Any], ...]
    results: tuple[TracedTensor, ...]

    @property
    def base_name(self) -> str:
        return self.name.partition("::")[2].partition(".")[0]

    @property
    def overload(self) -> Any:
        return find_overload(self.name)

    @property
    def tensors(self) -> list[TracedTensor]:
        return list(_leaves((self.positional, self.named), TracedTensor))

    @property
    def obstacle(self) -> str:
        return next((f"it takes {item.kind}" for item in _leaves((self.positional, self.named), Opaque)), "")

    def where(self, device: str) -> Literal["chip", "host", "transfer"]:
        on_chip = [form.device == device for form in (*self.tensors, *self.results)]
        if not any(on_chip):
            return "host"
        return "transfer" if self.base_name in _COPIES and not all(on_chip) else "chip"

    def idleness(self) -> str:
        """Nothing, if it computes."""
        if not self.name.startswith("aten::"):
            return ""
        if self.base_name.startswith(_ALLOCATIONS):
            return "an allocation"
        if self.overload.is_view or torch.Tag.inplace_view in self.overload.tags or self.base_name in _UNMARKED_VIEWS:
            return "a view"
        is_query = not self.results and torch.Tag.data_dependent_output not in self.overload.tags
        return "metadata" if self.base_name == "_local_scalar_dense" or (is_query and not self._writes) else ""

    @property
    def _writes(self) -> bool:
        return self.overload._schema.is_mutable and self.base_name != "record_stream"

    @property
    def size(self) -> int:
        """The bytes that it reads and writes, at least."""
        written, tensors = sum(form.size for form in self.results), self.tensors
        if self.base_name in _GATHERS:
            return 2 * written
        if self.base_name.startswith("new_") or self.base_name.endswith("_like"):
            return written
        if not self.results and self.positional:  # a list is changed in place
            written = sum(form.size for form in _leaves(self.positional[0], TracedTensor))
        return written + sum(form.size for form in tensors)

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        return _made(self.positional), {name: _made(value) for name, value in self.named}


def _leaves(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif type(value) is tuple:
        for item in value:
            yield from _leaves(item, kind)


def _made(value: Any) -> Any:
    if isinstance(value, TracedTensor):
        return value.filled()
    return list(map(_made, value)) if type(value) is tuple else value


def _described(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided or value.is_nested or value.is_quantized:
            return Opaque("a tensor that is not dense")
        return TracedTensor(tuple(value.shape), value.stride(), value.dtype, value.device.type)
    if isinstance(value, list | tuple):
        return tuple(map(_described, value))
    return value if isinstance(value, _PLAIN) else Opaque(f"a {type(value).__name__}")


def _likeness(value: Any) -> Any:
    """An optimiser passes new floats in every step. Only a few, such as an exponent of 0.5, decide anything."""
    if type(value) is tuple:
        return tuple(map(_likeness, value))
    if type(value) is float and not (abs(value) <= 4 and (2 * value).is_integer()):
        return float
    return type(value), value


class Recorder(QuietMode):
    """Gives `note` each call that passes below autograd: a key that like calls share, and the call."""

    supports_higher_order_operators = True

    def __init__(self, note: Callable[[Any, TracedCall], None]) -> None:
        super().__init__()
        self._note = note

    def __torch_dispatch__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if any(map(is_traceable_wrapper_subclass_type, types)):
            return NotImplemented  # a DTensor then makes the calls that reach the chip
        if not isinstance(function, torch._ops.OpOverload) or any(kind is not torch.Tensor for kind in types):
            return function(*args, **kwargs or {})
        return self.noted(function, function, args, kwargs or {})

    def noted(self, overload: Any, run: Callable[..., Any], positional: Sequence[Any], named: Mapping[str, Any]) -> Any:
        with torch._C.DisableTorchFunction():
            described = _described(positional), tuple((name, _described(value)) for name, value in named.items())
        results = run(*positional, **named)
        with torch._C.DisableTorchFunction():
            forms = tuple(_leaves(_described(results), TracedTensor))
        self._note((overload, _likeness(described)), TracedCall(overload.name(), *described, forms))
        return results


@cache
def composing_key(name: str, backend_key: str) -> torch.DispatchKey | None:
    """Where the backend has no kernel of its own, the key of the one that calls other operators."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    if has_kernel(name, backend_key):
        return None
    keys = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    return next((getattr(torch.DispatchKey, key) for key in keys if has_kernel(name, key)), None)
