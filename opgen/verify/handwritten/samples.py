"""Calls of an aten operator, on the CPU: those of PyTorch's OpInfo for it, and larger ones made from its schema."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

_MOST_FROM_OPINFO = 12  # for each dtype
# Beyond a block, and no multiple of one. OpInfo's tensors fit in a single tile.
_FORMS = (((3, 33), "dense"), ((70001,), "dense"), ((67, 67), "transposed"), ((5, 7, 37), "sliced"), ((0, 4), "dense"))
_PLAIN_VALUES = {"int": 0, "float": 0.25, "bool": True, "number": 1.5}


@dataclass(frozen=True)
class Sample:
    positional: tuple[Any, ...]
    named: dict[str, Any]

    def map(self, function: Callable[[Any], Any]) -> "Sample":
        return Sample(*tree_map(function, (self.positional, self.named)))

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [item for item in tree_leaves((self.positional, self.named)) if isinstance(item, torch.Tensor)]

    def __str__(self) -> str:
        positional, named = tree_map_only(torch.Tensor, _described, (self.positional, self.named))
        return ", ".join([*map(str, positional), *(f"{name}={item}" for name, item in named.items())])


def _described(tensor: torch.Tensor) -> str:
    strides = "" if tensor.is_contiguous() else f" with strides {list(tensor.stride())}"
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}{strides}"


def schema_samples(overload: Any, dtypes: Sequence[torch.dtype]) -> list[Sample]:
    """Not all of them are valid: the native operator is the judge of that."""
    torch.manual_seed(0)
    return [sample for dtype in dtypes for sample in _from_schema(overload._schema, dtype, dtypes)]


def opinfo_samples(overload: Any, dtypes: Sequence[torch.dtype]) -> list[Sample]:
    return [sample for dtype in dtypes for sample in _from_opinfo(overload, dtype)]


def _from_schema(schema: Any, dtype: torch.dtype, dtypes: Sequence[torch.dtype]) -> Iterator[Sample]:
    variants = [(shape, layout, dtype) for shape, layout in _FORMS]
    if sum(str(argument.type) == "Tensor" for argument in schema.arguments) > 1:
        variants.append((*_FORMS[0], dtypes[dtypes.index(dtype) - 1]))
    for shape, layout, other_dtype in [*variants, ((), "dense", dtype)]:
        positional, named = list[Any](), dict[str, Any]()
        for argument in schema.arguments:
            if argument.name == "device":
                named["device"] = torch.device("cpu")
            elif not argument.has_default_value():
                value = _value(argument, shape, layout, other_dtype if positional else dtype)
                if argument.kwarg_only:
                    named[argument.name] = value
                else:
                    positional.append(value)
        yield Sample(tuple(positional), named)


def _value(argument: Any, shape: tuple[int, ...], layout: str, dtype: torch.dtype) -> Any:
    kind = str(argument.type)
    if kind == "Tensor" and argument.name in ("index", "indices"):
        return torch.randint(max(min(shape, default=1), 1), shape[-1:])
    if kind == "Tensor" and argument.name in ("mask", "condition"):
        return torch.rand(shape) < 0.5
    if kind == "Tensor":
        return _tensor(shape, layout, dtype)
    if kind == "List[Tensor]":
        return [_tensor(shape, layout, dtype) for _ in range(2)]
    if kind == "List[int]":
        return list(shape if argument.name == "size" else shape[-1:])
    return _PLAIN_VALUES.get(kind)


def _tensor(shape: tuple[int, ...], layout: str, dtype: torch.dtype) -> torch.Tensor:
    if layout == "sliced":
        return torch.randn(*shape, 2, dtype=dtype)[..., 1]
    return torch.randn(shape, dtype=dtype).mT if layout == "transposed" else torch.randn(shape, dtype=dtype)


def _from_opinfo(overload: Any, dtype: torch.dtype) -> list[Sample]:
    from torch.testing._internal.common_methods_invocations import op_db

    name = overload._schema.name.partition("::")[2]
    samples = []
    for entry in op_db:
        names = {entry.name.removeprefix("nn.functional."), entry.aten_name}
        function = entry.inplace_variant if name.endswith("_") else entry.op
        if names & {name, name.strip("_")} and function is not None and entry.supports_dtype(dtype, "cpu"):
            inputs = list(entry.sample_inputs("cpu", dtype))
            for item in inputs[:3]:
                with suppress(Exception):  # not every input has a strided form
                    inputs.append(item.noncontiguous())
            samples += _as_dispatched(overload, function, inputs)
    step = max(len(samples) / _MOST_FROM_OPINFO, 1)
    return [samples[int(index * step)] for index in range(min(len(samples), _MOST_FROM_OPINFO))]


def _as_dispatched(overload: Any, function: Callable[..., Any], inputs: Sequence[Any]) -> list[Sample]:
    """OpInfo calls a public function, so a kernel of ours sees what that passes to the operator itself."""
    seen = []

    def spy(*positional: Any, **named: Any) -> None:
        seen.append(Sample(positional, named))
        raise InterruptedError

    with torch.library._scoped_library("aten", "IMPL") as library:
        for key in ("AutogradCPU", "CPU"):
            library.impl(overload, spy, key)
        for item in inputs:
            with suppress(Exception):
                function(item.input, *item.args, **item.kwargs)
    return [sample for sample in seen if all(tensor.layout == torch.strided for tensor in sample.tensors)]
