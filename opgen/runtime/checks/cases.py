"""The cases of `goldendata/inputs_spec.yaml`, as tensors."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml

from ..dispatch import HOST, Arguments
from .layouts import place, repeated

Description = Mapping[str, Any]  # of a tensor: its shape, dtype and range, and perhaps more

_RESOLUTION = 1 << 24
_SPECIAL_VALUES = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-4, -1e-4, 22.0, -22.0)
_LOG = logging.getLogger(__name__)  # tells a supervisor which case is running


@dataclass(frozen=True)
class Case:
    id: str
    dtype: torch.dtype
    draw: int  # cases that differ only in their random values count up from 0
    arguments: Mapping[str, Any]

    @property
    def tensors(self) -> dict[str, Description]:
        """The arguments that describe a tensor. Those in a list are named as `tensors[0]` is."""
        found: dict[str, Description] = {}
        self.each_tensor(found.setdefault)
        return found

    @property
    def is_special(self) -> bool:
        return any(tensor.get("special") for tensor in self.tensors.values())

    @property
    def size(self) -> int:
        """The number of elements in its smallest and largest tensor, added up, or 0 if one is empty."""
        counts = [math.prod(tensor["shape"]) for tensor in self.tensors.values()] or [1]
        return min(counts) and min(counts) + max(counts)

    def each_tensor(self, function: Callable[[str, Description], Any]) -> dict[str, Any]:
        """The arguments, with `function` of each tensor's name and description in its place."""

        def visit(name: str, item: Any) -> Any:
            if isinstance(item, list):
                return [visit(f"{name}[{index}]", inner) for index, inner in enumerate(item)]
            return function(name, item) if isinstance(item, dict) and "shape" in item else item

        return {name: visit(name, item) for name, item in self.arguments.items()}

    def values(self) -> Arguments:
        """The arguments, with contiguous tensors on the CPU."""
        _LOG.debug(self.id)
        drawn = self.each_tensor(lambda name, tensor: repeated(self._drawn(name, tensor), tensor.get("layout")))
        return tuple(map(_constant, drawn.values()))

    def placed(self, values: Arguments, device: torch.device) -> Arguments:
        """Fresh copies of `values` on the device, each in its layout."""
        _LOG.debug(self.id)
        layouts = (tensor.get("layout") for tensor in self.tensors.values())
        moved = tuple(device if isinstance(value, torch.device) else value for value in values)
        return map_tensors(lambda value: place(value, next(layouts), device), moved)

    def _drawn(self, name: str, tensor: Description) -> torch.Tensor:
        seed, dtype = f"{self.id}/{name}", getattr(torch, tensor["dtype"])
        included = tensor.get("include", ())
        if tensor.get("distinct"):
            values = _distinct(seed, tensor["shape"], included, *tensor["range"]).to(dtype)
        else:
            values = draw(seed, tensor["shape"], dtype, *tensor["range"])
        if tensor.get("special") and values.is_floating_point() and values.numel():
            # Only the first half gets them, so that a reduction also has ordinary rows beside the others.
            places = draw(f"{seed}/special", [2 * len(_SPECIAL_VALUES)], torch.int64, 0, (values.numel() + 1) // 2)
            for index, value in zip(places.tolist(), reversed(_SPECIAL_VALUES * 2), strict=True):
                values.view(-1)[index] = value
        if included:
            # Each at least once, and together at about a quarter of the places. A lone element stays as it is drawn.
            copies = 1 if tensor.get("distinct") else max(values.numel() // (4 * len(included)), 1)
            places = torch.randperm(values.numel(), generator=generator_of(f"{seed}/include"))
            places = places[: len(included) * copies * (values.numel() > 1)]
            planted = torch.tensor(included * copies, dtype=torch.float64 if dtype.is_floating_point else torch.int64)
            values.view(-1)[places] = planted[: len(places)].to(dtype)
        return values


@dataclass(frozen=True)
class InputsSpec:
    rule: str
    relative: Mapping[str, float]
    absolute: Mapping[str, float]
    cases: list[Case]
    bench: list[Case]
    skips_masked: bool = False

    @classmethod
    def read(cls, path: Path) -> "InputsSpec":
        data = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        cases, bench = (
            [Case(**item | {"dtype": getattr(torch, item["dtype"])}) for item in data[key] or ()]
            for key in ("cases", "bench")
        )
        return cls(**data["tolerance"], cases=cases, bench=bench)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    """Those in lists too."""
    items = [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
    return [item for item in items if isinstance(item, torch.Tensor)]


def map_tensors(function: Callable[[torch.Tensor], Any], values: Iterable[Any]) -> Arguments:
    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(visit, value))
        return function(value) if isinstance(value, torch.Tensor) else value

    return tuple(map(visit, values))


def _constant(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    return HOST if "device" in item else getattr(torch, item["constant"])


def generator_of(seed: str) -> torch.Generator:
    return torch.Generator().manual_seed(int.from_bytes(hashlib.sha256(seed.encode()).digest()[:7], "big"))


def draw(seed: str, shape: Any, dtype: torch.dtype, low: float, high: float) -> torch.Tensor:
    """Uniform values from integer random bits, which unlike `torch.randn` are the same on every CPU."""
    values = torch.randint(_RESOLUTION, tuple(shape), generator=generator_of(seed))
    values = values.double() * ((high - low) / _RESOLUTION) + low
    # Through int64, so that a value out of a narrow integer's range wraps in the same way everywhere.
    return (values if dtype.is_floating_point else values.floor().long()).to(dtype)


def _distinct(seed: str, shape: Any, taken: Any, low: float, high: float) -> torch.Tensor:
    count, span = math.prod(shape), int(high) - int(low)
    stride = max(span // max(16 * count, 1 << 16), 1)  # a wide range is not shuffled whole
    values = torch.randperm(span // stride, generator=generator_of(seed)) * stride + int(low)
    is_taken = torch.isin(values, torch.tensor(taken, dtype=torch.int64))
    values = values[~is_taken]
    # Where only the elements of a row have to differ, there may be more in all than the range has.
    return values[torch.arange(count) % max(len(values), 1)].view(tuple(shape))
