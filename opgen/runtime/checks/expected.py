"""What a case should give, worked out on the CPU."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import torch

from ..dispatch import Arguments
from ..gradients import as_tuple
from .cases import HOST, Case, draw, map_tensors, tensors_in
from .rounding import Arithmetic, Jitter, Runs

# Float32 noise, as a share of the values that went in. It matters where the right answer cancels to about nothing.
_NOISE = 2e-6
_MOST_RUNS = 64


@dataclass(frozen=True)
class Expected:
    value: Any  # as the operator returns it
    exact: torch.Tensor | None = None  # computed in float64
    rough: torch.Tensor | None = None  # computed in float32, which shows how ill-conditioned the case is
    noise: float = 0.0
    strides: tuple[int, ...] | None = None
    variants: Callable[[], Iterable[Any]] = tuple  # more that a right kernel might give, worked out only if asked for

    def stored(self) -> dict[str, Any]:
        return {key: item for key, item in vars(self).items() if key != "variants"}


def is_floating(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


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

    def results(self, case: Case, values: Arguments) -> list[Expected]:
        """Only the `tolerance` rule is blind to the arguments' layouts."""
        if self.rule == "tolerance":
            return self.values(values)
        expected = []
        for result in self._outcome(self.function, case.placed(values, HOST)):
            if isinstance(result, torch.Tensor):
                # Uninitialised and random values are not kept, so that the same case always gives the same data.
                value = torch.zeros(result.shape, dtype=result.dtype)
                value = value if self.rule in ("metadata", "statistical") else value.copy_(result.detach())
                expected.append(Expected(value, strides=result.stride()))
            else:
                expected.append(Expected(result))
        return expected

    def values(self, values: Arguments) -> list[Expected]:
        results, exact, rough = (
            self._outcome(self.function, copied(values, dtype)) for dtype in (None, torch.float64, torch.float32)
        )
        noise = _NOISE * max(map(typical, floating_in(values)), default=0.0)
        expected = [
            # The noise never hides a result that is small but not zero, as a softmax over a long row is.
            Expected(result, wide, narrow, min(noise, 0.01 * typical(wide) or noise))
            if isinstance(result, torch.Tensor) and not result.is_complex()
            else Expected(result)
            for result, wide, narrow in zip(results, exact, rough, strict=True)
        ]
        return self.with_variants(expected, values)

    def with_variants(self, expected: Sequence[Expected], values: Arguments) -> list[Expected]:
        variants = self._variants(self._outcome, values, backward=False)
        return [replace(item, variants=partial(variants, index)) for index, item in enumerate(expected)]

    def gradients(self, values: Arguments, incoming: Sequence[torch.Tensor | None]) -> list[Expected | None]:
        differentiate = partial(gradients_of, incoming=incoming)
        exact, rough = (differentiate(self.function, copied(values, dtype)) for dtype in (torch.float64, torch.float32))
        grads = [grad for grad in incoming if grad is not None]
        size, count = max(map(typical, grads), default=0.0), max((grad.numel() for grad in grads), default=0)
        variants = self._variants(differentiate, values, backward=True)
        expected: list[Expected | None] = []
        for index, (value, wide, narrow) in enumerate(zip(floating_in(values), exact, rough, strict=True)):
            noise = _NOISE * size * math.sqrt(max(count / max(value.numel(), 1), 1))
            own = partial(variants, index)
            expected.append(None if wide is None else Expected(wide.to(value.dtype), wide, narrow, noise, None, own))
        return expected

    def wrapped(self, wrap: Callable[[Any], Callable[..., Any]]) -> "Oracle":
        return replace(self, function=wrap(self.function), peers=list(map(wrap, self.peers)))

    def _outcome(self, function: Callable[..., Any], arguments: Arguments) -> tuple[Any, ...]:
        return outcome(function(*arguments), arguments, self.written)

    def _variants(
        self, evaluate: Callable[..., Sequence[Any]], values: Arguments, backward: bool
    ) -> Callable[[int], Iterator[Any]]:
        """From the index of a result to its variants. The results share each run."""
        floating = floating_in(values)
        dtype = min((item.dtype for item in floating), key=lambda item: item.itemsize, default=torch.float32)
        runs = Runs(dtype, max((item.numel() for item in floating), default=0), backward)

        @cache
        def by_peer(peer: Callable[..., Any]) -> Sequence[Any]:
            return evaluate(peer, copied(values, None))

        @cache
        def jittered(run: int, is_discrete: bool) -> Sequence[Any]:
            # Rounding to 16 bits would excuse every step of a quantiser. That is for the spec's `tolerance` to allow.
            arithmetic = replace(self.arithmetic, rounds_once=True) if is_discrete else self.arithmetic
            arguments = copied(values, torch.float32)
            with Jitter(run, arithmetic, runs):
                return evaluate(self.function, arguments)

        def variants(index: int) -> Iterator[Any]:
            yield from (by_peer(peer)[index] for peer in self.peers)
            is_discrete = not is_floating(jittered(0, False)[index])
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
