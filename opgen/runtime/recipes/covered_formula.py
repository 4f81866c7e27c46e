"""Which calls of an aten operator its formula serves. The others go to the native kernel."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch

from ..dispatch import Arguments
from ..gradients import as_tuple
from ..programs.call import Operand, describe
from ..target import Unsupported
from .formula import Formula
from .strides import significant_strides

if TYPE_CHECKING:
    from ..operator import Operator

_LAST_DIMENSION = "last_dimension"
_LAST_SIZE = "last_size"


class CoveredFormula(Formula):
    def __init__(self, scalars: Sequence[int], required: Mapping[int, Any], **formula: Any) -> None:
        """`scalars` are the positions of the numbers that the formula reads, and `required` gives the other values."""
        super().__init__(**formula)
        self.scalars = scalars
        self.required = {
            position: getattr(torch, value["constant"]) if isinstance(value, dict) else value
            for position, value in required.items()
        }
        self._like_native = lru_cache(maxsize=1024)(self._compare_with_native)

    def admit(self, operator: "Operator", arguments: Arguments) -> None:
        tensors = [arguments[position] for position in self.positions]
        if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
            raise Unsupported("the formula needs a tensor where the call has none")
        if not all(type(arguments[position]) in (int, float, bool) for position in self.scalars):
            raise Unsupported("the formula needs a real number where the call has none")
        if not all(_holds(arguments[position], value, tensors[0]) for position, value in self.required.items()):
            raise Unsupported("the formula does not cover these arguments")
        others = tuple(_hashable(item) for position, item in enumerate(arguments) if position not in self.positions)
        if not self._like_native(operator, describe(tensors), others):
            raise Unsupported("the native operator refuses these tensors, or lays its result out in another way")

    def _compare_with_native(self, operator: "Operator", described: tuple[Any, ...], others: Arguments) -> bool:
        """A formula takes whatever broadcasts. The native operator's rules are found by running it without data."""
        operands = [Operand(*fields)._replace(device=torch.device("meta")) for fields in described]
        # Meta kernels are laxer about dtypes than real ones, so mixed and integer calls are never served.
        if len({operand.dtype for operand in operands if operand.dtype != torch.bool}) > 1:
            return False
        if not any(operand.dtype.is_floating_point for operand in operands):
            return False
        tensors, rest = iter(operands), iter(others)
        count = len(operands) + len(others)
        arguments = tuple(next(tensors).empty() if index in self.positions else next(rest) for index in range(count))
        try:
            native, ours = operator.composed(*arguments), self.fake(arguments)
        except (RuntimeError, IndexError, ValueError):
            return False
        return ours is not None and list(map(_form, as_tuple(native))) == list(map(_form, as_tuple(ours)))


def _holds(value: Any, required: Any, first: torch.Tensor) -> bool:
    if required == _LAST_DIMENSION:
        return first.dim() > 0 and _hashable(value) in (-1, first.dim() - 1, (-1,), (first.dim() - 1,))
    if required == _LAST_SIZE:
        return first.dim() > 0 and _hashable(value) in (first.shape[-1], (first.shape[-1],))
    return not isinstance(value, torch.Tensor) and bool(_hashable(value) == _hashable(required))


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _form(tensor: torch.Tensor) -> object:
    return tensor.shape, tensor.dtype, significant_strides(tensor.shape, tensor.stride())
