"""What a case should give, worked out on the CPU."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from typing import Any

import torch

from ..dispatch import HOST, Arguments
from ..gradients import as_tuple
from .cases import Case, draw, map_tensors, tensors_in
from .holding import NOISE, Held, Ranks
from .rounding import Arithmetic, Jitter, Runs

_MOST_RUNS = 64
_WIDE = (torch.float64, torch.float32)


@dataclass(frozen=True)
class Expected:
    value: Any  # as the operator returns it
    exact: torch.Tensor | None = None  # computed in float64
    rough: torch.Tensor | None = None  # computed in float32, which shows how ill-conditioned the case is
    noise: float = 0.0
    strides: tuple[int, ...] | None = None
    variants: Callable[[], Iterable[Any]] = tuple  # more that a right kernel might give, worked out only if asked for
    ranks: Ranks | None = None  # if it is the indices of a top-k, a sort or a maximum

    def stored(self) -> dict[str, Any]:
        return {key: item for key, item in vars(self).items() if key != "variants"}


def is_floating(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _is_discrete(value: Any) -> bool:
    return not is_floating(value) or value.itemsize == 1


def floating_in(values: Arguments) -> list[torch.Tensor]:
    return list(filter(is_floating, tensors_in(values)))


def typical(values: torch.Tensor) -> float:
    """The mean size of the finite values."""
    sizes = values.detach().double().abs()
    return float(sizes.nan_to_num(0, 0, 0).sum()) / max(int(sizes.isfinite().sum()), 1)


def copied(values: Arguments, dtype: torch.dtype | None) -> Arguments:
    return map_tensors(lambda value: value.detach().to(HOST, dtype if is_floating(value) else None, copy=True), values)


def outcome(results: Any, arguments: Arguments, written: Sequence[int]) -> tuple[Any, ...]:
    """All that a call leaves: its results, and then the arguments that it writes."""
    return (*as_tuple(results), *tensors_in(arguments[position] for position in written))


@dataclass(frozen=True)
class Oracle:
    """A function that says what is right."""

    function: Callable[..., Any]
    rule: str = "tolerance"
    written: Sequence[int] = ()
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    # Functions whose results stand as they come out in the case's own dtypes, overflows and all.
    peers: Sequence[Callable[..., Any]] = ()
    is_formula: bool = False  # whether the function is a formula's reference, which says where values are rounded
    wraps: Sequence[Callable[[Any], Callable[..., Any]]] = ()  # put round each function, from the inside out

    def results(self, case: Case, values: Arguments) -> list[Expected]:
        """Only the `tolerance` rule is blind to the arguments' layouts."""
        if self.rule == "tolerance":
            return self.values(values)
        expected = []
        for result in self._outcome(self._wrapped(self.function), case.placed(values, HOST)):
            if isinstance(result, torch.Tensor):
                # Uninitialised and random values are not kept, so that the same case always gives the same data.
                value = torch.zeros(result.shape, dtype=result.dtype)
                value = value if self.rule in ("metadata", "statistical") else value.copy_(result.detach())
                expected.append(Expected(value, strides=result.stride()))
            else:
                expected.append(Expected(result))
        return expected

    def values(self, values: Arguments) -> list[Expected]:
        held = Held(self.function, values)
        results = self._outcome(self._wrapped(self.function), copied(values, None))
        exact, rough = (self._outcome(self._in(dtype, held), copied(values, dtype)) for dtype in _WIDE)
        noise = NOISE * max(map(typical, floating_in(values)), default=0.0)
        expected = [
            # The noise never hides a result that is small but not zero, as a softmax over a long row is.
            Expected(result, wide, narrow, min(noise, 0.01 * typical(wide) or noise), ranks=held.ranks_of(wide))
            if isinstance(result, torch.Tensor) and not result.is_complex()
            else Expected(result)
            for result, wide, narrow in zip(results, exact, rough, strict=True)
        ]
        return self.with_variants(expected, values, held)

    def with_variants(
        self, expected: Sequence[Expected], values: Arguments, held: Held | None = None
    ) -> list[Expected]:
        variants = self._variants(self._outcome, held or Held(self.function, values), backward=False)
        return [
            replace(item, variants=partial(variants, index, _is_discrete(item.value)))
            for index, item in enumerate(expected)
        ]

    def gradients(self, values: Arguments, incoming: Sequence[torch.Tensor | None]) -> list[Expected | None]:
        differentiate = partial(gradients_of, incoming=incoming)
        held = Held(self.function, values)
        exact, rough = (differentiate(self._in(dtype, held), copied(values, dtype)) for dtype in _WIDE)
        grads = [grad for grad in incoming if grad is not None]
        size, count = max(map(typical, grads), default=0.0), max((grad.numel() for grad in grads), default=0)
        variants = self._variants(differentiate, held, backward=True)
        expected: list[Expected | None] = []
        for index, (value, wide, narrow) in enumerate(zip(floating_in(values), exact, rough, strict=True)):
            noise = NOISE * size * math.sqrt(max(count / max(value.numel(), 1), 1))
            own = partial(variants, index, False)
            expected.append(None if wide is None else Expected(wide.to(value.dtype), wide, narrow, noise, None, own))
        return expected

    def wrapped(self, wrap: Callable[[Any], Callable[..., Any]]) -> "Oracle":
        return replace(self, wraps=(*self.wraps, wrap))

    def _wrapped(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return reduce(lambda inner, wrap: wrap(inner), self.wraps, function)

    def _in(self, dtype: torch.dtype, held: Held, lean: int = 0) -> Callable[..., Any]:
        return self._wrapped(held.held_in(dtype, lean) if self.is_formula else self.function)

    def _outcome(self, function: Callable[..., Any], arguments: Arguments) -> tuple[Any, ...]:
        return outcome(function(*arguments), arguments, self.written)

    def _variants(
        self, evaluate: Callable[..., Sequence[Any]], held: Held, backward: bool
    ) -> Callable[[int, bool], Iterator[Any]]:
        """From the index of a result to its variants. The results share each run."""
        floating = floating_in(values := held.values)
        dtypes = (item.dtype for item in floating if not _is_discrete(item))
        dtype = min(dtypes, key=lambda item: item.itemsize, default=torch.float32)
        runs = Runs(
            dtype, max((item.numel() for item in floating), default=0), backward, any(map(_is_discrete, floating))
        )

        @cache
        def by_peer(peer: Callable[..., Any]) -> Sequence[Any]:
            return evaluate(self._wrapped(peer), copied(values, None))

        @cache
        def leaning(lean: int) -> Sequence[Any]:
            return evaluate(self._in(torch.float64, held, lean), copied(values, torch.float64))

        @cache
        def jittered(run: int, is_discrete: bool) -> Sequence[Any]:
            # Rounding to 16 bits would excuse every step of a quantiser. That is for the spec's `tolerance` to allow.
            arithmetic = replace(self.arithmetic, rounds_once=True) if is_discrete else self.arithmetic
            arguments = copied(values, torch.float32)
            with Jitter(run, arithmetic, runs):
                return evaluate(self._in(torch.float32, held), arguments)

        def variants(index: int, is_discrete: bool) -> Iterator[Any]:
            yield from (by_peer(peer)[index] for peer in self.peers)
            if self.is_formula:
                yield leaning(1)[index]
                yield from [leaning(-1)[index]] if held.has_steps else []
            yield from (jittered(run, is_discrete)[index] for run in range(_MOST_RUNS))

        return variants


def incoming_gradients(seed: str, results: Sequence[Any]) -> list[torch.Tensor | None]:
    return [
        draw(f"{seed}/gradient/{index}", result.shape, result.dtype, -2, 2) if is_floating(result) else None
        for index, result in enumerate(results)
    ]


def gradients_of(
    function: Callable[..., Any], arguments: Arguments, incoming: Sequence[torch.Tensor | None]
) -> list[Any]:
    """One gradient for each floating-point tensor among the arguments, or None for one that has none."""
    leaves = [argument.requires_grad_() for argument in floating_in(arguments)]
    pairs = [
        (result, grad.to(result.device, result.dtype))
        for result, grad in zip(as_tuple(function(*arguments)), incoming, strict=True)
        if grad is not None and result.requires_grad
    ]
    if not pairs:
        return [None] * len(leaves)
    outputs, grads = zip(*pairs, strict=True)
    found = torch.autograd.grad(outputs, leaves, grads, allow_unused=True)
    return [gradient if gradient is None else gradient.to_dense() for gradient in found]
