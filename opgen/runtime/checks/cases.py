"""The cases of `goldendata/inputs_spec.yaml`, as tensors."""

import hashlib
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml

from ..dispatch import Arguments
from ..recipes.strides import dense_strides, reach

HOST = torch.device("cpu")

_RESOLUTION = 1 << 24
_SPECIAL_VALUES = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-4, -1e-4, 22.0, -22.0)
_PADDING = 3
_LOG = logging.getLogger(__name__)  # tells a supervisor which case is running


@dataclass(frozen=True)
class Case:
    id: str
    dtype: torch.dtype
    draw: int  # cases that differ only in their random values count up from 0
    arguments: Mapping[str, Any]

    @property
    def tensors(self) -> dict[str, Any]:
        """The arguments that describe a tensor."""
        return {name: item for name, item in self.arguments.items() if _is_tensor(item)}

    @property
    def is_special(self) -> bool:
        return any(tensor.get("special") for tensor in self.tensors.values())

    @property
    def size(self) -> int:
        """The number of elements in its smallest and largest tensor, added up, or 0 if one is empty."""
        counts = [math.prod(tensor["shape"]) for tensor in self.tensors.values()] or [1]
        return min(counts) and min(counts) + max(counts)

    def values(self) -> Arguments:
        """The arguments, with contiguous tensors on the CPU."""
        _LOG.debug(self.id)
        return tuple(_value(f"{self.id}/{name}", item) for name, item in self.arguments.items())

    def placed(self, values: Arguments, device: torch.device) -> Arguments:
        """Fresh copies of `values` on the device, each in its layout."""
        _LOG.debug(self.id)
        moved: list[Any] = [device if isinstance(value, torch.device) else value for value in values]
        return tuple(
            place(value, item.get("layout"), device) if _is_tensor(item) else value
            for value, item in zip(moved, self.arguments.values(), strict=True)
        )


@dataclass(frozen=True)
class InputsSpec:
    rule: str
    relative: Mapping[str, float]
    absolute: Mapping[str, float]
    cases: list[Case]
    bench: list[Case]

    @classmethod
    def read(cls, path: Path) -> "InputsSpec":
        data = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        cases, bench = (
            [Case(**item | {"dtype": getattr(torch, item["dtype"])}) for item in data[key] or ()]
            for key in ("cases", "bench")
        )
        return cls(**data["tolerance"], cases=cases, bench=bench)


def _is_tensor(item: object) -> bool:
    return isinstance(item, dict) and "shape" in item


def _value(seed: str, item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    if not _is_tensor(item):
        return HOST if "device" in item else getattr(torch, item["constant"])
    values = draw(seed, item["shape"], getattr(torch, item["dtype"]), *item["range"])
    if item.get("special") and values.is_floating_point() and values.numel():
        # Only the first half gets them, so that a reduction also has ordinary rows beside the others.
        places = draw(f"{seed}/special", [2 * len(_SPECIAL_VALUES)], torch.int64, 0, (values.numel() + 1) // 2)
        for place, value in zip(places.tolist(), reversed(_SPECIAL_VALUES * 2), strict=True):
            values.view(-1)[place] = value
    return repeated(values) if item.get("layout") == "expanded" else values


def draw(seed: str, shape: Any, dtype: torch.dtype, low: float, high: float) -> torch.Tensor:
    """Uniform values from integer random bits, which unlike `torch.randn` are the same on every CPU."""
    generator = torch.Generator().manual_seed(int.from_bytes(hashlib.sha256(seed.encode()).digest()[:7], "big"))
    values = torch.randint(_RESOLUTION, tuple(shape), generator=generator).double() * ((high - low) / _RESOLUTION) + low
    # Through int64, so that a value out of a narrow integer's range wraps in the same way everywhere.
    return (values if dtype.is_floating_point else values.floor().long()).to(dtype)


def repeated(values: torch.Tensor) -> torch.Tensor:
    """What the `expanded` layout can hold: the first slice, over and over."""
    return values[:1].expand_as(values).contiguous() if values.dim() else values


def place(values: torch.Tensor, layout: str | None, device: torch.device) -> torch.Tensor:
    """A copy on the device. Gaps between its elements hold NaN, which shows if a kernel reads them."""
    shape, offset = tuple(values.shape), 0
    strides = dense_strides(shape)
    if not shape or not values.numel():
        return values.to(device, copy=True)
    if layout == "transposed":
        strides = dense_strides(shape, tuple(reversed(range(len(shape)))))
    elif layout == "channels_last" and len(shape) > 2:
        strides = dense_strides(shape, (0, *range(2, len(shape)), 1))
    elif layout == "sliced":
        strides, offset = tuple(2 * stride for stride in strides), 1
    elif layout == "padded":
        strides = dense_strides((*shape[:-1], shape[-1] + _PADDING))
    elif layout == "expanded":
        strides, values = (0, *strides[1:]), values[:1]
    length = offset + reach(shape, strides) + 1 + (_PADDING if layout == "padded" else 0)
    storage = torch.full((length,), math.nan if values.is_floating_point() else 1, dtype=values.dtype)
    storage.as_strided(values.shape, strides, offset).copy_(values)
    return storage.to(device).as_strided(shape, strides, offset).detach()
