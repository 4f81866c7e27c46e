"""Compares an operator with the layer that it would replace, on a miniature of that layer."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from .fused import Fused
from .miniature import Draw, miniature
from .place import Misfit, Place

# The error that an element may have, as a share of the largest in its row. The widest dtype comes first.
_TOLERANCES = {torch.float32: 2e-5, torch.float16: 1e-2, torch.bfloat16: 8e-2}
_SLACK_FOR_GRADIENTS = 20  # their sums cancel


@dataclass(frozen=True)
class Candidate:
    fused: Fused
    reference: Callable[..., Any]  # the operator as plain torch
    kernel: Callable[..., Any]  # which no counter sees
    device: torch.device  # where that is tried
    dtypes: Collection[torch.dtype]  # that it has there


def tried(place: Place, layer: nn.Module, candidate: Candidate) -> Fused:
    """The operator, ready for this kind of layer. Raises Misfit.

    Everything but the kernel runs on the host, so the chip's own operators and their precision play no part.
    """
    widest, *halves = [dtype for dtype in _TOLERANCES if dtype in candidate.dtypes]

    def kernel(*arguments: Any) -> Any:
        moved = tree_map_only(torch.Tensor, lambda item: item.to(candidate.device), arguments)
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, candidate.kernel(*moved))

    trial = _Trial(place, layer, candidate.fused)
    with _disable_current_modes(), torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        # The reference rules most operators out before a kernel is compiled. Dropout shows only in training.
        for function, training in ((candidate.reference, True), (kernel, False)):
            trial.compare(function, widest, training)
        if halves and not trial.has_same_dtypes(candidate.reference, halves[-1], halves[-1]):
            raise Misfit(f"its result has another dtype for {halves[-1]}")
        mixes = bool(halves) and trial.has_same_dtypes(candidate.reference, halves[-1], widest)
    return replace(candidate.fused, mixes=mixes)


@dataclass(frozen=True)
class _Trial:
    place: Place
    layer: nn.Module
    fused: Fused

    def compare(self, function: Callable[..., Any], dtype: torch.dtype, training: bool) -> None:
        draws = Draw(dtype, dtype), Draw(dtype, dtype)
        expected, found = self._run(None, draws[0], training), self._run(function, draws[1], training)
        if [(item.shape, item.dtype) for item in expected] != [(item.shape, item.dtype) for item in found]:
            raise Misfit("its result has another shape or dtype")
        _require_close("result", expected, found, _TOLERANCES[dtype])
        with _as_misfit():
            gradients = _gradients(expected, draws[0]), _gradients(found, draws[1])
        _require_close("gradient", *gradients, _TOLERANCES[dtype] * _SLACK_FOR_GRADIENTS)

    def has_same_dtypes(self, function: Callable[..., Any], inputs: torch.dtype, parameters: torch.dtype) -> bool:
        try:
            expected, found = (self._run(item, Draw(inputs, parameters), False) for item in (None, function))
        except Misfit:
            return False
        return [item.dtype for item in expected] == [item.dtype for item in found]

    def _run(self, function: Callable[..., Any] | None, draw: Draw, training: bool) -> list[torch.Tensor]:
        """With `function` in the place, or else as the layer is."""
        calls: list[object] = []

        def counted(*arguments: Any) -> Any:
            calls.append(function and function(*arguments))
            return calls[-1]

        fused = replace(self.fused, function=counted, served={("cpu", draw.inputs), ("cpu", draw.parameters)})
        with _as_misfit():
            small = miniature(self.layer, draw, self.place.members)
            for part in small.modules():  # a model's own `train` does more than this
                part.training = training
            if function:
                self.place.swap(small, fused).make()
            with torch.enable_grad(), torch.random.fork_rng(devices=[], device_type="cpu"):
                results = self.place.exercise(small, fused, draw)
        if function and not calls:
            raise Misfit("it does not take this layer's call" if fused.declined else "the layer would not call it")
        return [item for item in tree_leaves(results) if isinstance(item, torch.Tensor)]


@contextmanager
def _as_misfit() -> Iterator[None]:
    try:
        yield
    except Misfit:
        raise
    except Exception as error:  # a layer or a kernel may be anyone's code
        raise Misfit(f"the trial failed with {type(error).__name__}: {error}") from error


def _gradients(results: Sequence[torch.Tensor], draw: Draw) -> list[torch.Tensor]:
    """Flat, since a row of a gradient may be all rounding."""
    if not (results := [item for item in results if item.requires_grad]):
        return [torch.zeros(leaf.numel(), device="cpu") for leaf in draw.leaves]
    incoming = [draw.normal(*item.shape).to(item.dtype) for item in results]
    return [item.flatten() for item in torch.autograd.grad(results, draw.leaves, incoming, materialize_grads=True)]


def _require_close(what: str, expected: Sequence[torch.Tensor], found: Sequence[torch.Tensor], share: float) -> None:
    for theirs, ours in zip(expected, found, strict=True):
        theirs, ours = torch.atleast_1d(theirs.detach().double(), ours.detach().double())
        error = ((ours - theirs).abs() / theirs.abs().amax(-1, keepdim=True).clamp(min=1e-30)).max().item()
        if not error <= share:
            raise Misfit(f"its {what} differs by {error:.2g} of the largest value")
