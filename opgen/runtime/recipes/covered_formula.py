"""A formula that overrides an aten operator: which calls it serves, and the route of each from the dispatcher to it.

A route is worked out once for each combination of shapes, strides, dtypes and settings, and then looked up.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, cast

import torch

from ..dispatch import Arguments
from ..overloads import Overload
from ..programs.call import Call
from ..rehearsal import kind_of, remember
from ..target import Target, Unfused, Unsupported
from .arrangement import Along
from .formula import Formula
from .route import Kernel, Route, Usage, frozen, holds, usage_of

_Tensor, _default_dtype = torch.Tensor, torch.get_default_dtype


class CoveredFormula(Formula):
    is_only_planned = False
    takes_numbers = True
    USUAL = usage_of()

    def __init__(
        self,
        scalars: Sequence[int] = (),
        numbers: Sequence[int] = (),
        served: Mapping[int, Sequence[Any]] | None = None,
        assumed: Mapping[int, Any] | None = None,
        along: Mapping[str, Any] | None = None,
        divided: int | None = None,
        is_elementwise: bool = False,
        indexes: bool = False,
        has_native_backward: bool = False,
        **formula: Any,
    ) -> None:
        """Arguments are given by their positions in the spec's schema.

        - `scalars` are the numbers that the formula only computes with.
        - `numbers` are the arguments for which it has variants that take Python's numbers.
        - `served` has the values that each of some others must have.
        - `assumed` has those that its text takes for granted, where a route makes any other call fit.
        - `divided` is a dimension whose sizes have to divide each other, and so stay as they are in a rehearsal.
        """
        super().__init__(**formula)
        self.scalars, self.numbers = scalars, numbers
        self.served = {
            position: [getattr(torch, value["constant"]) if isinstance(value, dict) else value for value in values]
            for position, values in (served or {}).items()
        }
        self.assumed = assumed or {}
        self.along, self.divided = Along(**along) if along else None, divided
        self.is_elementwise, self.indexes, self.has_native_backward = is_elementwise, indexes, has_native_backward
        self._routes: dict[Any, Route | str] = {}
        self._traits = cache(self._traits_of)

    def serve(self, overload: Overload, target: Target, kernel: Kernel, arguments: Arguments, *saved: Any) -> Any:
        route = self._route(overload, target, kernel, arguments)
        try:
            return route.follow(kernel, arguments, saved)
        except IndexError:
            # The CPU's error says which index it is. The chip's own kernel might not even look.
            overload.call(*map(_on_host, arguments))
            if overload.written:
                raise
            raise Unsupported("an index is out of range, which the native operator lets pass") from None

    def is_spelt_out(self, arguments: Arguments) -> bool:
        first = arguments[self.positions[0]]
        return all(holds(arguments[position], value, first) for position, value in self.assumed.items())

    def admit_backward(self, overload: Overload, target: Target, kernel: Kernel, arguments: Arguments) -> None:
        if not self._route(overload, target, kernel, arguments).is_as_written:
            raise Unfused("the call had to be rearranged, so autograd differentiates the native operator")

    def call(self, target: Target, tensors: Sequence[Any], deciding: Arguments = ()) -> Call:
        return super().call(target, [item if isinstance(item, _Tensor) else None for item in tensors], deciding)

    def _infer(self, described: tuple[Any, ...], deciding: Arguments, default: object = None) -> Call:
        """A kernel of the user's may know nothing of usages."""
        deciding = deciding if len(deciding) > len(self.deciding) else (*deciding, self.USUAL)
        call, usage = super()._infer(described, deciding), cast(Usage, deciding[-1])
        for result, dtype in zip(call.results, usage.dtypes, strict=False):
            if dtype and dtype.is_floating_point and result.dtype.is_floating_point:
                result.operand = result.operand._replace(dtype=dtype)
        return call

    def _traits_of(self, overload: Overload) -> list[Callable[[Any], Any]]:
        """For each argument, what a route depends on when it is no tensor."""
        free = {overload.sources[position] for position in (*self.scalars, *self.positions)}
        return [
            kind_of if at in free else frozen if "List" in str(item.type) else _as_it_is
            for at, item in enumerate(overload.parameters)
        ]

    def _route(self, overload: Overload, target: Target, kernel: Kernel, arguments: Arguments) -> Route:
        key = (
            overload,
            target,
            _default_dtype(),
            *[
                (item.shape, item.stride(), item.dtype, item.device) if isinstance(item, _Tensor) else trait(item)
                for item, trait in zip(arguments, self._traits(overload), strict=False)
            ],
        )
        route = self._routes.get(key)
        if route is None:
            try:
                route = Route(self, overload, target, _takes_usage(kernel), arguments)
            except Unsupported as refusal:
                route = str(refusal)
            remember(self._routes, key, route)
        if isinstance(route, str):
            raise Unsupported(route)
        return route


@cache
def _takes_usage(kernel: Kernel) -> bool:
    return "usage" in inspect.signature(kernel).parameters


def _on_host(item: Any) -> Any:
    return item.to("cpu", copy=True) if isinstance(item, torch.Tensor) else item


def _as_it_is(value: Any) -> Any:
    return value
