"""What a reference shows of itself as it runs."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..dispatch import Arguments, QuietMode
from .cases import Case, Description, tensors_in

ORDERING = ("topk", "sort")

_EQUALITIES = ("eq", "ne")
_ORDERS = ("lt", "le", "gt", "ge")
_NUMERIC = ("_to_copy", "copy", "cat", "sum", "mm", "bmm")  # besides pointwise operators and views
_MARKERS = ("ignore_index", "padding_idx")


def name_of_operator(function: Any) -> str:
    """`add` for `aten::add_.Tensor`."""
    name: str = function.overloadpacket.__name__
    return name.rstrip("_")


def is_product(name: str) -> bool:
    return name.endswith("mm") or "attention" in name


class Observer(QuietMode):
    def __init__(self) -> None:
        super().__init__()
        self.constants: dict[float, None] = {}  # that meet floating-point values, in the order of their use
        self.markers: dict[int, None] = {}  # values that mean something of their own in a tensor of integers
        self.has_indices = False  # whether integers serve as more than numbers
        self.has_products = False  # of matrices
        self.has_order = False  # whether it ranks values, which leaves the order of equal ones open
        self.largest = 1  # the elements of any tensor on the way

    def __torch_dispatch__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of_operator(function)
        schema = function._schema.arguments
        named = {item.name: item.default_value for item in schema} | kwargs
        named |= {item.name: value for item, value in zip(schema, args, strict=False)}
        tensors = [item for item in tree_leaves(named) if isinstance(item, torch.Tensor)]
        numbers = [
            _number(named[item.name]) for item in schema if str(item.type) not in ("int", "bool", "Optional[int]")
        ]
        finite = [number for number in numbers if number is not None and math.isfinite(number)]
        if any(tensor.is_floating_point() for tensor in tensors):
            self.constants |= dict.fromkeys(finite)
        if any(not tensor.is_floating_point() and tensor.dtype != torch.bool for tensor in tensors):
            self._note_integers(function, name, finite)
            self.markers |= dict.fromkeys(named[key] for key in _MARKERS if key in named)
        self.has_products |= is_product(name)
        self.has_order |= name in ORDERING
        results = function(*args, **kwargs)
        sizes = [item.numel() for item in (*tensors, *tree_leaves(results)) if isinstance(item, torch.Tensor)]
        self.largest = max([self.largest, *sizes])
        return results

    def _note_integers(self, function: Any, name: str, numbers: list[float]) -> None:
        if name in (*_EQUALITIES, *_ORDERS):
            # Two steps, since a kernel may take `slot < 0` for `slot == -1`.
            steps = (0,) if name in _EQUALITIES else range(-2, 3)
            self.markers |= dict.fromkeys(int(number) + step for number in numbers for step in steps)
            self.has_indices = True
        elif not (function.is_view or torch.Tag.pointwise in function.tags or name in _NUMERIC):
            self.has_indices = True


def work_of(reference: Callable[..., Any], case: Case, small: Case) -> int:
    """The elements of the largest tensor that the reference takes or makes. `small` is a case that is cheap to run."""

    def blank(name: str, tensor: Description) -> torch.Tensor:
        return torch.empty(tensor["shape"], dtype=getattr(torch, tensor["dtype"]), device="meta")

    def largest(arguments: Arguments) -> int:
        return max((tensor.numel() for tensor in tensors_in(arguments)), default=1)

    arguments, values = replace(case, arguments=case.each_tensor(blank)).values(), small.values()
    with Observer() as seen:
        reference(*values)
    if seen.has_products or seen.largest > largest(values):  # the first run without data takes a second
        with Observer() as seen, suppress(Exception):
            reference(*arguments)
        return max(seen.largest, largest(arguments))
    return largest(arguments)


def _number(value: Any) -> float | None:
    if isinstance(value, torch.Tensor) and not value.dim() and not value.is_complex() and not value.is_meta:
        value = value.item()
    return value if type(value) in (int, float) else None
