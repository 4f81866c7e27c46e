"""Judging the indices of a top-k, a sort or a maximum, by the values that they point to."""

import torch

from .holding import FUNCTION_ERROR, Ranks, is_exact

_FLUSHED = 1e-37  # a chip may take what is less for 0


class RankSpan:
    """For each index, the values that right kernels have been seen to pick there, and whether it picks another."""

    RULE = "or else that of a value that all but ties with it"

    @staticmethod
    def fits(indices: torch.Tensor, ranks: Ranks) -> bool:
        keys, dimension, _ = ranks
        others = [size for place, size in enumerate(keys.shape) if place != dimension]
        own = [size for place, size in enumerate(indices.shape) if place != dimension]
        return others in (list(indices.shape), own)

    def __init__(self, actual: torch.Tensor, exact: torch.Tensor, ranks: Ranks, is_extreme: bool) -> None:
        self._keys, self._dimension, may_saturate = ranks
        self._actual, self._exact = actual.long(), exact.long()
        self._picked, wanted = self._values(actual), self._values(exact)
        self._low = self._high = wanted
        self._is_possible = (self._actual >= 0) & (self._actual < self._keys.shape[self._dimension]) & self._is_first()
        self.error = (self._picked - wanted).abs()
        self.allowed = FUNCTION_ERROR * wanted.abs().nan_to_num(0, 0, 0) + _FLUSHED
        # Among values that are not rounded the order is fixed, and the lower index wins a tie.
        is_near = (self.error <= self.allowed) & ~(is_exact(self._picked) & is_exact(wanted))
        if may_saturate:  # a kernel may rank the logits, whose order the zeros and NaNs of a softmax have lost
            is_near = (self.error <= self.allowed) | (self._picked.isnan() & wanted.isnan())
        is_open = ~wanted.isfinite() & is_extreme
        self.wrong = (self._actual != self._exact) & ~(is_near | is_open) | ~self._is_possible

    def widen(self, variant: torch.Tensor) -> bool:
        """Whether it explains another index."""
        other, before = self._values(variant), int(self.wrong.sum())
        self._low, self._high = torch.fmin(self._low, other), torch.fmax(self._high, other)
        is_between = (self._picked >= self._low - self.allowed) & (self._picked <= self._high + self.allowed)
        self.wrong &= ~(((variant == self._actual) | (is_between & (variant != self._exact))) & self._is_possible)
        return int(self.wrong.sum()) < before

    def _along(self, indices: torch.Tensor) -> torch.Tensor:
        return indices if indices.dim() == self._keys.dim() else indices.unsqueeze(self._dimension)

    def _values(self, indices: torch.Tensor) -> torch.Tensor:
        inside = self._along(indices).long().clamp(0, self._keys.shape[self._dimension] - 1)
        return self._keys.gather(self._dimension, inside).reshape(indices.shape)

    def _is_first(self) -> torch.Tensor:
        """Where an index does not repeat an earlier one."""
        ordered, order = self._along(self._actual).sort(dim=self._dimension, stable=True)
        is_new = ordered.diff(dim=self._dimension, prepend=ordered.narrow(self._dimension, 0, 1) - 1) != 0
        return is_new.scatter(self._dimension, order, is_new).reshape(self._actual.shape)
