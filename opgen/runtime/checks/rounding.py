"""The reference as a right kernel might compute it: in float32, with each inexact step off by a little.

Where such runs disagree, the answer is not fixed: a difference cancels, a value lies at a rounding tie or beside a
threshold, or two candidates for a maximum are all but equal. A step that is exact stays exact, so a kink that an
argument hits exactly has one right answer.
"""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from ..dispatch import QuietMode
from .observing import ORDERING, is_product, name_of_operator

STEP_ERROR = 2.0**-21  # four units in float32's last place

_SMALLEST = 2.0**-126  # a chip may flush what is less
_LARGEST = 2.0**120  # past this, another order of the same steps may overflow
_BACKWARD_MARGIN = 2.0**30  # derivatives have many forms, whose steps differ much in size
# Kernels build these from a difference with 1, as tanh from a sigmoid, so their error does not shrink with the result.
_CANCELLING = (
    *("tanh", "erf", "erfc", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "sin", "cos", "sinh", "atanh"),
    *("softplus", "gelu", "elu", "celu", "mish"),
)
_FLOAT8_SUM_ERROR = 2.0**-12  # Hopper's matrix unit adds such products up in fewer bits than float32 has
_ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "neg")


@dataclass(frozen=True)
class Arithmetic:
    """What a kernel is allowed."""

    rounds_once: bool = True  # if not, it may round each element's values to the dtype of its arguments
    relative: float = 0.0  # the error of an approximate function, where the spec allows one
    absolute: float = 0.0


@dataclass(frozen=True)
class Runs:
    """What the runs on one call share."""

    dtype: torch.dtype  # the narrowest among the arguments
    elements: int  # of the largest
    is_backward: bool
    has_float8: bool = False
    terms: dict[int, torch.Tensor] = field(default_factory=dict)  # of each sum in the latest run


class Jitter(QuietMode):
    """NaN marks a value that may be anything.

    Runs 0 and 1 make no errors, and only order equal values in opposite ways. From there on, each run with an odd
    number errs in the other direction than the one before.
    """

    def __init__(self, run: int, arithmetic: Arithmetic, runs: Runs) -> None:
        super().__init__()
        self._run, self._arithmetic, self._runs = run, arithmetic, runs
        self._sums = itertools.count()
        self._margin = _BACKWARD_MARGIN if runs.is_backward else 1.0
        self._generator = torch.Generator().manual_seed(run // 2)
        self._sign = -1 if run % 2 else 1
        self._has_softmax = self._has_attention = False
        self._lengths: dict[int, torch.Tensor] = {}  # of the terms of the latest product with so many elements
        self._difference: tuple[Any, Any] = (None, None)  # the latest, and the size of what it was taken from

    def __torch_dispatch__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of_operator(function)
        if function.is_view or not any(map(_is_single, tree_leaves(args))):
            return function(*args, **kwargs)
        if name == "_to_copy":
            return self._cast(function(*args, **kwargs), args[0])
        if name in ORDERING and not kwargs.get("stable"):
            return self._ordered(function, name, args, kwargs)
        if torch.Tag.pointwise in function.tags:
            return self._pointwise(function, name, args, kwargs)
        if name == "sum" and torch._C._current_graph_task_id() >= 0:
            args = (self._crossed(args[0]), *args[1:])
        return self._fused(function, args, kwargs)

    def _crossed(self, terms: torch.Tensor) -> torch.Tensor:
        """Autograd's path through the maximum of a softmax cancels the error of the other path. Kernels leave it out.

        So a sum in a backward takes the terms of the run before, whose errors are others.
        """
        earlier = self._runs.terms.get(index := next(self._sums), terms)
        self._runs.terms[index] = terms.clone()
        return earlier if self._run % 2 and earlier.shape == terms.shape else terms

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        uniform = torch.rand(like.shape, generator=self._generator) - 0.5
        return self._sign * (self._run > 1) * (uniform + uniform.sign() / 2)

    def _disturb(self, result: torch.Tensor, wide: torch.Tensor, error: Any) -> None:
        size = wide.abs()
        result.add_(torch.where(result.isfinite(), error * self._noise(result), 0))
        tiny = _SMALLEST * self._margin
        result.add_(torch.where((size < tiny) & (size > 0), tiny * self._noise(result), 0))
        result.masked_fill_(self._is_huge(wide), math.nan)

    def _pointwise(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name not in _ARITHMETIC and self._run % 4 > 1:  # torch holds a threshold in the tensor's dtype
            args = tree_map(self._as_stored, args)
        wide = _in_double(function, args, kwargs)
        taken_from = args[0].abs() if name == "sub" and _is_single(args[0]) else None
        result = function(*args, **kwargs)
        if not _is_single(result) or wide is None:
            return result
        size, allowed = result.abs(), self._arithmetic
        is_inexact = result != wide
        # A kernel may multiply by the inverse. A function that has saturated only seems exact.
        if (name == "div" and not _is_power_of_two(args[1])) or name in (*_CANCELLING, "sigmoid"):
            is_inexact |= size > 0
        if name == "gelu":  # far below 0, torch's form cancels to 0 even in float64, and a better one does not
            is_inexact |= args[0] != 0
        is_inexact |= name.endswith("_backward")
        error = size * (STEP_ERROR + allowed.relative * (name not in _ARITHMETIC))
        if name in _CANCELLING or name.endswith("_backward"):
            error += (STEP_ERROR + allowed.absolute) * (1 if name in _CANCELLING else args[0].abs())
        error = torch.where(is_inexact, error, 0)
        if not allowed.rounds_once:
            if name.startswith("exp") and args[0] is self._difference[0]:  # as through a logsumexp, or in base 2
                error += size * STEP_ERROR * self._difference[1].nan_to_num(0, 0, 0)
            if 4 * result.numel() >= self._runs.elements:
                error += (result.to(self._runs.dtype) - result).abs().nan_to_num(0, 0, 0)
        self._disturb(result, wide, error)
        if name.endswith("_backward") and _is_single(args[1]):  # it may hide a cube of the argument, as gelu's does
            result.masked_fill_(args[1].abs() > _LARGEST ** (1 / 3), math.nan)
        if taken_from is not None:
            self._difference = result, taken_from
        return result

    def _fused(self, function: Any, args: Any, kwargs: Any) -> Any:
        """A sum, a product of matrices or a whole softmax errs as if its arguments were off too."""
        if torch.Tag.nondeterministic_seeded in function.tags and "attention" not in function.name():
            return function(*args, **kwargs)
        is_huge = any(self._is_huge(item).any() for item in args if _is_single(item))
        name = name_of_operator(function)
        self._has_softmax |= "softmax" in name or "attention" in name
        moved = tree_map(self._moved, args)
        if is_product(name):
            moved, self._has_attention = tree_map(self._as_factor, moved, args), self._has_softmax
            is_huge |= any((item.abs() > torch.finfo(self._runs.dtype).max).any() for item in args if _is_single(item))
            if name in ("mm", "bmm"):
                lengths = function(args[0].square(), args[1].square()).sqrt()
                self._lengths[lengths.numel()] = lengths
        if function._schema.is_mutable:
            moved = (args[0], *moved[1:])
        wide = _in_double(function, moved, kwargs)
        trial = function(*tree_map(_copy, moved), **tree_map(_copy, kwargs))
        pairs = list(zip(tree_leaves(trial), tree_leaves(wide), strict=False))
        rounds = any(_is_single(ours) and ((ours - exact).abs() > 0).any() for ours, exact in pairs)
        if wide is None or not (rounds or is_huge or name.endswith("softmax")):
            return function(*args, **kwargs)  # it only moves values, or picks among them
        drift = _of_running_sum(*args[:2]) if name == "cumsum" else 0
        results = function(*moved, **kwargs) if function._schema.is_mutable else trial
        for result, exact in zip(tree_leaves(results), tree_leaves(wide), strict=True):
            if _is_single(result) and 0 not in result.stride():
                error = 2 * STEP_ERROR * result.abs() + _through_logsumexp(function, args, result)
                self._disturb(result, exact, error + drift)
        if name.endswith("softmax") and self._lengths and self._runs.is_backward and results.numel():
            # A backward computes the scores again, and a last place of these is enough to change every weight.
            results.masked_fill_(args[0].amax(args[1], True).abs().nan_to_num(0, 0, 0) * STEP_ERROR > 1, math.nan)
        if name == "_softmax_backward_data" and self._has_attention and results.numel():
            results += self._through_result(*args)
        return results

    def _moved(self, item: Any) -> Any:
        if not _is_single(item):
            return item
        return (item * (1 + STEP_ERROR * self._noise(item))).masked_fill(self._is_huge(item), math.nan)

    def _as_factor(self, moved: Any, item: Any) -> Any:
        """A product rounds its factors to the call's dtype. Attention rounds its weights before it divides them."""
        if not _is_single(item):
            return moved
        limits, is_rounded = torch.finfo(self._runs.dtype), self._has_softmax | (item.to(self._runs.dtype) != item)
        size = item.abs().nan_to_num(0, 0, 0)
        error = torch.minimum(size.clamp(min=limits.smallest_normal) * limits.eps / 2, size) * is_rounded
        moved = moved + (error + size * _FLOAT8_SUM_ERROR * self._runs.has_float8) * self._noise(item)
        return moved.masked_fill(size > limits.max, math.nan)

    def _through_result(self, gradient: torch.Tensor, weights: torch.Tensor, dimension: int, *_: Any) -> torch.Tensor:
        """Attention's backward takes the mean of a row's gradients from its result, which has been rounded."""
        lengths = self._lengths.get(gradient.numel(), gradient.abs()).reshape(gradient.shape)
        size = lengths.nan_to_num(0, 0, 0).amax(dimension, keepdim=True)
        return weights * size * torch.finfo(self._runs.dtype).eps * self._noise(size)

    def _is_huge(self, values: torch.Tensor) -> torch.Tensor:
        return (values.abs() > _LARGEST / self._margin) & values.isfinite()

    def _ordered(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Equal values come first to last, then last to first, and then in any order."""
        values, position = args[0], 2 if name == "topk" else 1
        dimension = args[position] if len(args) > position else kwargs.get("dim", -1)
        if not values.dim():
            return function(*args, **kwargs)
        places = torch.ones(values.shape, dtype=torch.float64).cumsum(dimension) / values.shape[dimension]
        lead = self._sign * places if self._run < 2 else self._noise(values).double()
        apart = values.double() + lead * (values.double().abs().nan_to_num(0, 0, 0) * 2.0**-30 + 1e-300)
        outs = [item.name for item in function._schema.arguments if item.is_out]
        rooms = dict(zip(outs, (apart.new_empty(0), apart.new_empty(0, dtype=torch.int64)), strict=False))
        indices = function(apart, *args[1:], **kwargs | rooms)[1]
        is_open = values.isnan().any(dimension, keepdim=True)
        anywhere = values.shape[dimension] - 1 if self._sign > 0 else 0
        results = values.gather(dimension, indices), indices.masked_fill(is_open, anywhere)
        if not outs:
            return results
        return tuple(kwargs[out].resize_(item.shape).copy_(item) for out, item in zip(outs, results, strict=True))

    def _cast(self, result: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        """Chips differ on a value that the new dtype cannot hold."""
        if result.is_floating_point():
            is_beyond = (source.abs() > torch.finfo(result.dtype).max) & source.isfinite()
            return source.masked_fill(is_beyond, math.nan).to(result.dtype) if is_beyond.any() else result
        if result.dtype == torch.bool or result.is_complex():
            return result
        limits = torch.iinfo(result.dtype)
        is_held = (source > limits.min - 1.0) & (source < limits.max + 1.0)
        return result.masked_fill(~is_held, limits.min if self._sign < 0 else limits.max)

    def _as_stored(self, item: Any) -> Any:
        stored = torch.tensor(item).to(self._runs.dtype).item() if isinstance(item, float) else item
        return stored if isinstance(item, float) and 0 < abs(stored) < math.inf else item


def _through_logsumexp(function: Any, args: Any, result: torch.Tensor) -> Any:
    """The error of a softmax that is taken as `x - logsumexp(x)`."""
    if not (name := name_of_operator(function)).endswith("softmax"):
        return 0
    return STEP_ERROR * (1 + args[0].abs().nan_to_num(0, 0, 0)) * (1 if "log" in name else result)


def _of_running_sum(terms: torch.Tensor, dimension: int) -> torch.Tensor:
    """The error of adding one term at a time, which equal terms pile up. Torch's own sum runs in float64."""
    earlier = (terms.double().cumsum(dimension) - terms).float()
    steps = ((earlier + terms) - (earlier.double() + terms)).nan_to_num(0, 0, 0)
    return steps.cumsum(dimension).abs().cummax(dimension).values


def _is_single(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.dtype == torch.float32 and item.layout == torch.strided


def _is_power_of_two(item: Any) -> bool:
    return isinstance(item, int | float) and abs(math.frexp(item)[0]) == 0.5


def _copy(item: Any) -> Any:
    return item.clone() if isinstance(item, torch.Tensor) else item


def _in_double(function: Any, args: Any, kwargs: Any) -> Any:
    """The same step on copies in float64, or None if it has no such form."""

    def widened(item: Any) -> Any:
        return item.double() if _is_single(item) else torch.float64 if item is torch.float32 else _copy(item)

    try:
        return function(*tree_map(widened, args), **tree_map(widened, kwargs))
    except RuntimeError:
        return None
