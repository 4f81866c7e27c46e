"""Values that break kernels: of every size, far from zero, tied, and on both sides of the reference's constants."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations

import torch

from ..cases import draw
from .attack import Attack, Fill, dtype_of
from .base import Base

_Kind = Callable[[torch.Tensor], torch.Tensor]  # of row, from an ordinary one

_MOST_ALONE = 4  # tensors that are attacked while the others stay ordinary
_MOST_CONSTANTS = 24
_MOST_PAIRED = 4
_MIDDLE = 20  # the exponent, up or down, within which no product of a few values leaves float32's range


def _rows(values: torch.Tensor) -> torch.Tensor:
    return values.reshape(-1, values.shape[-1] if values.dim() else 1)


def _magnitudes(low: float, high: float, seed: str, values: torch.Tensor) -> torch.Tensor:
    """The rows climb from 2**low to 2**high. A lone row's elements do."""
    rows = _rows(values)
    steps = torch.linspace(low, high, len(rows) if len(rows) > 1 else rows.numel(), dtype=torch.float64)
    scale = (2**steps).view(len(rows), -1) / rows.abs().max().clamp(min=1e-30)
    return (rows * scale).view_as(values)


def _patterns(dtype: torch.dtype, first: int, seed: str, values: torch.Tensor) -> torch.Tensor:
    """A kind of row after the other, from the `first` on."""
    rows, epsilon = _rows(values).clone(), torch.finfo(dtype).eps
    spike = torch.arange(rows.shape[1]) == draw(seed, [], torch.int64, 0, rows.shape[1])

    def around(mean: float) -> _Kind:
        return lambda row: mean + row * max(abs(mean) * epsilon / 4, 0.3)

    kinds: list[_Kind] = [
        *(around(5000), torch.zeros_like, lambda row: -row.abs() - 100, lambda row: row.sort().values * 40),
        *(lambda row: torch.where(spike, 300.0, row), lambda row: row * 1e-3, lambda row: row * 3000),
        *(lambda row: row[:1].expand_as(row), lambda row: row.sort(descending=True).values * 40, around(-300)),
        *(lambda row: row.abs() + 1, lambda row: -row.abs(), lambda row: row * spike, around(30)),
        *(lambda row: torch.where(spike, -20000.0, row), lambda row: 1000 + spike * max(1000 * epsilon, 1.0)),
    ]
    for index, row in enumerate(rows):
        row.copy_(kinds[(first + index) % len(kinds)](row))
    return rows.view_as(values)


def _lattice(step: float, count: int, seed: str, values: torch.Tensor) -> torch.Tensor:
    """Round numbers meet each other, and the kinks of functions, exactly."""
    return draw(seed, values.shape, torch.int64, -count, count + 1).double() * step


def _near(dtype: torch.dtype, constants: Sequence[float], seed: str, values: torch.Tensor) -> torch.Tensor:
    centres = torch.tensor([sign * constant for constant in constants for sign in (1, -1)], dtype=torch.float64)
    epsilon = torch.finfo(dtype).eps
    shares = torch.tensor([1, 1 + epsilon, 1 - epsilon, 1.02, 0.98, 1.3], dtype=torch.float64)
    candidates = (centres * shares[:, None]).view(-1)
    order = draw(seed, [values.numel()], torch.float64, 0, 1).argsort()
    return candidates[order % len(candidates)].view_as(values)


def _masked(seed: str, values: torch.Tensor) -> torch.Tensor:
    """As under an attention mask: rows that start, or end, with a long run of -inf."""
    rows = _rows(values).clone()
    kept = max(rows.shape[1] // 300, 2)
    rows[0::3, :-kept] = rows[1::3, kept:] = -math.inf
    return rows.view_as(values)


def _bands(dtype: torch.dtype, spare: int) -> Mapping[str, tuple[float, float]]:
    """One overflow spoils a whole sum, so the far ends are tried apart."""
    limits = torch.finfo(dtype if dtype.itemsize < 8 else torch.float32)
    top, bottom = math.log2(limits.max) - spare, math.log2(limits.smallest_normal)
    if top < _MIDDLE:
        return {"magnitudes": (bottom + math.log2(limits.eps) + 2, top)}
    return {"magnitudes": (-_MIDDLE, _MIDDLE), "tiny": (bottom + 8, -_MIDDLE), "huge": (_MIDDLE, top)}


def _constants(base: Base) -> list[float]:
    """Also where `x + a`, `x * a` and `x / a` reach b, and where a square does."""
    seen = [abs(constant) for constant in base.own_run.seen.constants]
    own = [constant for constant in dict.fromkeys(seen) if constant not in (0, 1)][:_MOST_CONSTANTS]
    pairs = list(permutations(own[:_MOST_PAIRED], 2))
    derived = [value for a, b in pairs for value in (a + b, abs(a - b), a * b, a / b)]
    return list(dict.fromkeys([*own, *derived, *map(math.sqrt, own), 0.0, 1.0])) if own else []


def _filling(base: Base, attack: Attack, family: str, fills: Mapping[str, Fill]) -> Attack:
    """Many of these values end up all but equal, and then the gradient of a top-k may go to any of them."""
    return replace(attack, fills=fills, is_extreme=True, has_gradients=not base.own_run.seen.has_order).named(family)


def of_floats(base: Base, small: Attack, is_thorough: bool) -> Iterator[Attack]:
    dtypes = {name: dtype_of(small.tensors[name]) for name in small.floating}
    alone = [[name] for name in list(dtypes)[:_MOST_ALONE]]
    groups = [*alone, list(dtypes)] if len(alone) > 1 else alone
    for names in groups if is_thorough else groups[:1]:
        # Two of the largest values have a sum that a kernel may hold in their own dtype.
        bands = {name: _bands(dtypes[name], spare=len(names) - 1) for name in names}
        for family in bands[names[0]] if len(names) == 1 else ["magnitudes"]:
            yield _filling(base, small, family, {name: partial(_magnitudes, *bands[name][family]) for name in names})
        yield _filling(base, small, "rows", {name: partial(_patterns, dtypes[name], 0) for name in names})
        largest = min(torch.finfo(dtypes[name]).max for name in names) / len(names) ** 2
        if constants := [constant for constant in _constants(base) if constant <= largest]:
            yield _filling(base, small, "constants", {name: partial(_near, dtypes[name], constants) for name in names})
    if dtypes:
        yield _filling(base, small, "ties", dict.fromkeys(dtypes, partial(_lattice, 0.5, 6)))
        yield _filling(base, small, "halves", dict.fromkeys(dtypes, partial(_lattice, 0.5, 60)))
        yield from _of_masks(base, small, small)


def of_long_rows(base: Base, small: Attack, long: Attack, first: int) -> Iterator[Attack]:
    """A row that takes several tiles often has a kernel of its own."""
    for name in long.floating[:1]:
        yield _filling(base, long, "rows", {name: partial(_patterns, dtype_of(long.tensors[name]), first)})
        if not first:
            yield _filling(base, long, "ties", dict.fromkeys(long.floating, partial(_lattice, 0.5, 6)))
            yield from _of_masks(base, small, long)


def _of_masks(base: Base, small: Attack, attack: Attack) -> Iterator[Attack]:
    """Only for a tensor in which the reference takes -inf for "leave this out"."""
    for name in small.floating[:_MOST_ALONE]:
        run = base.run(_filling(base, small, "masked", {name: _masked}))
        results = [result.double() for result in run.results if torch.is_tensor(result)] if run else []
        if results and all(result.isfinite().all() for result in results):
            yield _filling(base, attack, "masked", {name: _masked})


def of_integers(base: Base, small: Attack) -> Iterator[Attack]:
    """Indices get the ends of their range, and each value that the reference looks for. Numbers get every size."""
    seen = base.own_run.seen
    for name, tensor in small.tensors.items():
        if (dtype := dtype_of(tensor)).is_floating_point or dtype == torch.bool:
            continue
        limits, (low, high) = torch.iinfo(dtype), tensor["range"]
        markers = [[marker] for marker in seen.markers if limits.min <= marker <= limits.max][:_MOST_CONSTANTS]
        for included in (*markers, list({int(low), int(max(high - 1, low))})):
            yield small.with_keys({name: {"include": included}}).named(f"markers_{name}")
        for bits in () if seen.has_indices or tensor.get("distinct") else range(limits.bits, 7, -24):
            bounds = [max(limits.min, -(2 ** (bits - 1))), min(limits.max + 1, 2**bits)]
            wide = small.with_keys({name: {"range": bounds, "include": [bounds[0], bounds[1] - 1, 0]}})
            yield replace(wide, is_extreme=True).named(f"magnitudes_{name}")
