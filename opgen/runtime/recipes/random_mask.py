"""A call of a random mask: which calls a kernel serves, and what a call must give once its mask is known."""

from collections.abc import Callable
from typing import Any

import torch

from ..dispatch import Arguments
from ..target import Target, Unsupported
from .base import Recipe, require_usual_version

_LEVELS = 1 << 31  # of the random number that each element gets


class RandomMask(Recipe):
    is_random = True

    def __init__(self, source: int, probability: int, training: int | None = None) -> None:
        self.source = source
        self.probability = probability
        self.training = training

    def draws(self, arguments: Arguments, results: Any) -> tuple[torch.Tensor, float]:
        training = self.training is None or arguments[self.training] is not False
        return results[1], 1 - arguments[self.probability] if training else 1.0

    def replay(self, results: Any) -> Callable[..., Any]:
        def masked(*arguments: Any) -> Any:
            source = arguments[self.source]
            mask, chance = self.draws(arguments, results)
            mask = mask.to(source.device)
            return source * mask * (1 / chance if chance else 0.0), mask

        return masked

    def forward(self, target: Target, compute: Callable[..., Any], arguments: Arguments) -> Any:
        source, probability = arguments[self.source], arguments[self.probability]
        target.require_dtype(source.dtype)
        require_usual_version(source)
        # ATen's kernels disagree on what these give for NaN, on advancing the generator, and on their errors.
        is_training = self.training is None or arguments[self.training] is not False
        if not (is_training and 0 <= probability < 1 and source.numel() and source.is_floating_point()):
            raise Unsupported("there is no mask to draw")
        if source.dtype == torch.float64 and target.kernel == "triton":
            raise Unsupported("the kernel computes in float32")
        # A key drawn on the device follows and advances any vendor's generator, with no wait, under graph capture too.
        key = source.new_empty((), dtype=torch.int64).random_()
        return compute(target, source, key, min(round(probability * _LEVELS), _LEVELS - 1), 1 / (1 - probability))
