"""A formula's reference as the language defines it: values are held wide, and rounded only where the text says so.

Plain torch on float64 arguments would not do. There `.to(x.dtype)` rounds nothing, `.float()` and `.half()` make all
later steps round, and `finfo(x.dtype)` has float64's limits.
"""

# mypy: disable-error-code="no-untyped-call"

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ..dispatch import Arguments
from ..operator import Operator
from ..recipes.base import shares_memory
from ..recipes.formula import Formula
from .cases import map_tensors, tensors_in

FUNCTION_ERROR = 2e-5  # what float32 arithmetic and its functions may be off by
NOISE = 2e-6  # as a share of the values that went in. It matters where the right answer cancels to about nothing

_NAMED_CASTS = {"float": torch.float32, "half": torch.float16, "bfloat16": torch.bfloat16}
_CASTS = ("to", "type", "type_as", *_NAMED_CASTS, "byte", "short", "int", "long")
_STEPS = ("round", "floor", "ceil", "trunc")
_RANKINGS = ("sort", "argsort", "max", "min", "argmax", "argmin")
_SATURATING = ("exp", "exp2", "softmax", "sigmoid", "tanh", "erf", "softplus")  # far out, unequal values come out equal
_KEEP_RANKS = (*_CASTS, "narrow", "clone", "contiguous")

# The values that some indices point into, along which dimension, and whether they may have saturated.
Ranks = tuple[torch.Tensor, int, bool]


def is_formula(operator: Operator) -> bool:
    return isinstance(operator.recipe, Formula)


def is_exact(values: torch.Tensor) -> torch.Tensor:
    """Where float32 holds these float64 values, so that a kernel has no reason to miss them."""
    return values.float() == values


class Held:
    """The reference on one call. `values` are its arguments, in their own dtypes."""

    def __init__(self, reference: Callable[..., Any], values: Arguments) -> None:
        self.reference, self.values = reference, values
        self.has_steps = False  # whether a run has rounded anything
        self._ranks: dict[torch.Tensor, Ranks] = {}

    @cached_property
    def asked_dtypes(self) -> list[torch.dtype]:
        """Each that the text asks a tensor for. No data decides what a formula runs, so they come in one order."""
        asking = _Asking()
        with torch.no_grad(), asking:
            self.reference(*map_tensors(torch.clone, self.values))
        return asking.dtypes

    def held_in(self, wide: torch.dtype, lean: int = 0) -> Callable[..., Any]:
        """With `lean`, a value that is all but at a rounding boundary goes to its upper side, or to its lower."""

        def run(*arguments: Any) -> Any:
            with _Holding(self, arguments, wide, lean) as holding:
                results = self.reference(*arguments)
            if wide == torch.float64 and not lean:
                self._ranks = holding.ranks
            return tuple(map(holding.unrounded, results)) if isinstance(results, tuple) else holding.unrounded(results)

        return run

    def ranks_of(self, result: torch.Tensor) -> Ranks | None:
        """If this result of the run in float64 is the indices of a ranking."""
        return self._ranks.get(result)


def _asked(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.Tensor | None:
    """The tensor whose dtype a call asks for."""
    if function == torch.Tensor.dtype.__get__:  # type: ignore[attr-defined]
        return args[0]  # type: ignore[no-any-return]
    others = tensors_in([*args[1:], *kwargs.values()]) if function.__name__ in _CASTS else []
    return others[0] if others else None


class _Asking(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.dtypes: list[torch.dtype] = []

    def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if (tensor := _asked(function, args, kwargs or {})) is not None:
            self.dtypes.append(tensor.dtype)
        return function(*args, **(kwargs or {}))


class _Rounded(torch.autograd.Function):
    """Its gradient stays wide."""

    @staticmethod
    def forward(context: Any, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return values.to(dtype).to(values.dtype)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradients[0], None


class _Holding(TorchFunctionMode):
    def __init__(self, formula: Held, arguments: Arguments, wide: torch.dtype, lean: int) -> None:
        super().__init__()
        self.ranks: dict[torch.Tensor, Ranks] = {}
        self._formula, self._wide, self._lean = formula, wide, lean
        self._dtypes = self._answers()
        self._may_saturate = False
        self._before_rounding: dict[torch.Tensor, tuple[torch.Tensor, int]] = {}
        pairs = zip(tensors_in(arguments), tensors_in(formula.values), strict=True)
        self._narrow = {tensor: (own.dtype, tensor._version) for tensor, own in pairs if _is_narrow(own.dtype)}

    def _answers(self) -> Iterator[torch.dtype]:
        yield from self._formula.asked_dtypes

    def unrounded(self, result: Any) -> Any:
        """A cast to 16 bits that comes last is the result's own rounding, which the comparison allows for."""
        source, version = self._before_rounding.get(result, (None, None))
        return source if source is not None and source._version == version and not result._version else result

    def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, function.__name__
        asked = None if _asked(function, args, kwargs) is None else next(self._dtypes)
        if name == "__get__":
            return asked or function(*args)
        self._round_written(tree_leaves((args, kwargs)))
        if name in _CASTS:
            given = [item for item in (*args, *kwargs.values()) if isinstance(item, torch.dtype)]
            dtype = asked or _NAMED_CASTS.get(name) or (given[0] if given else function(args[0][None][:0]).dtype)
            results = self._cast(args[0], dtype)
        elif name in _STEPS and args:
            results = function(self._leaning(args[0]), *args[1:], **kwargs)
        else:
            results = function(*args, **kwargs)
        self._may_saturate |= name in _SATURATING
        self._note_ranks(name, args, kwargs, results)
        is_narrower = (
            torch.is_tensor(results) and results.is_floating_point() and results.itemsize < self._wide.itemsize
        )
        return results.to(self._wide) if is_narrower else results

    def _cast(self, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if not dtype.is_floating_point:
            return (values if dtype == torch.bool else self._leaning(values)).to(dtype)
        values = values.to(self._wide)
        if not _is_narrow(dtype):
            return values
        rounded: torch.Tensor = _Rounded.apply(self._leaning(values), dtype)
        if dtype.itemsize == 1 and rounded.requires_grad:  # as in torch, since so few bits make it another value
            rounded.register_hook(lambda gradient: self._leaning(gradient).to(dtype).to(gradient.dtype))
        if dtype.itemsize == 2:
            self._before_rounding[rounded] = values, values._version
        return rounded

    def _round_written(self, operands: Sequence[Any]) -> None:
        """What is read from an argument after a write has been rounded to its dtype."""
        for tensor, (dtype, version) in self._narrow.items():
            if tensor._version != version and shares_memory(tensor, tensors_in(operands)):
                tensor.data.copy_(self._leaning(tensor.detach()).to(dtype))
                self._narrow[tensor] = dtype, tensor._version

    def _leaning(self, values: torch.Tensor) -> torch.Tensor:
        if not values.is_floating_point():
            return values
        self._formula.has_steps = True
        if not self._lean:
            return values
        size = values.detach().abs().nan_to_num(0, 0, 0)
        margin = FUNCTION_ERROR * size + NOISE * size.mean(-1, keepdim=True)
        return values + self._lean * margin.masked_fill(is_exact(values.detach()), 0)

    def _note_ranks(self, name: str, args: Any, kwargs: dict[str, Any], results: Any) -> None:
        indices = results[-1] if isinstance(results, tuple) and results else results
        if not (args and torch.is_tensor(args[0]) and torch.is_tensor(indices)) or indices.is_floating_point():
            return
        if name in _KEEP_RANKS and args[0] in self.ranks:
            self.ranks[indices] = self.ranks[args[0]]
        elif name in _RANKINGS and args[0].is_floating_point() and args[0].dim():
            dimension = args[1] if len(args) > 1 else kwargs.get("dim", -1 if "sort" in name else None)
            keys = args[0].detach().clone()
            keys, along = (keys.flatten(), 0) if dimension is None else (keys, dimension % keys.dim())
            self.ranks[indices] = keys, along, self._may_saturate


def _is_narrow(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize < 4
