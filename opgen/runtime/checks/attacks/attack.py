"""A case that is derived at check time, and not written in the spec."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..cases import Case, Description, name_of

Fill = Callable[[str, torch.Tensor], torch.Tensor]  # from a seed and ordinary values, in float64, to others


@dataclass(frozen=True)
class Attack(Case):
    fills: Mapping[str, Fill] = field(default_factory=dict)  # by the name of a tensor
    programs: int | None = None  # in the place of the plan's
    is_extreme: bool = False
    has_gradients: bool = True  # that are fixed well enough to be judged

    @classmethod
    def on(cls, case: Case) -> "Attack":
        return cls(case.id, case.dtype, 0, case.arguments)

    @property
    def shape(self) -> list[int]:
        """That of the tensor with the most dimensions, or of the largest of those."""
        shapes: list[list[int]] = [tensor["shape"] for tensor in self.tensors.values()]
        return max(shapes, key=lambda shape: (len(shape), torch.Size(shape).numel()), default=[])

    @property
    def floating(self) -> list[str]:
        return [name for name, tensor in self.tensors.items() if dtype_of(tensor).is_floating_point]

    def named(self, family: str) -> "Attack":
        """The id, and so the random values, depend on nothing but what the attack is."""
        digest = hashlib.sha256(repr((self.arguments, list(self.fills), self.programs)).encode()).hexdigest()[:6]
        return replace(self, id=f"{family}-{name_of(self.dtype)}-{'x'.join(map(str, self.shape)) or 'scalar'}-{digest}")

    def with_keys(self, keys: Mapping[str, Mapping[str, Any]]) -> "Attack":
        """`keys` holds, by the name of a tensor, what changes in its description."""
        return replace(self, arguments=self.each_tensor(lambda name, tensor: {**tensor, **keys.get(name, {})}))

    def _drawn(self, name: str, tensor: Description) -> torch.Tensor:
        values = super()._drawn(name, tensor)
        if name not in self.fills:
            return values
        filled, largest = self.fills[name](f"{self.id}/{name}/fill", values.double()), torch.finfo(values.dtype).max
        return torch.where(filled.isinf(), filled, filled.clamp(-largest, largest)).to(values.dtype)


def dtype_of(tensor: Description) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, tensor["dtype"])
    return dtype
