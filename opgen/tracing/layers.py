"""Inside the traced script: the layers that `patch` would replace, found as it finds them but with no kernel."""

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch
from torch import nn
from torch.utils._python_dispatch import _get_current_dispatch_mode

from opgen.runtime.models.fused import Fused
from opgen.runtime.models.layers import Experts
from opgen.runtime.models.loss import CausalLoss, HeadAndLoss
from opgen.runtime.models.survey import Finding, survey
from opgen.runtime.models.trial import Candidate
from opgen.tracing.brief import Claimant, Shape, Sighting

_DTYPES = (torch.float32, torch.bfloat16)


class LayerWatch:
    def __init__(self, claimants: Mapping[str, Claimant], folder: Path) -> None:
        self._claimants = claimants
        self._folder = folder
        self._seen: WeakSet[nn.Module] = WeakSet()
        self._models: list[nn.Module] = []  # that have started, and whose tokens no embedding has shown yet
        self._tried: dict[object, Shape] = {}
        self._reference = cache(self._load)

    def see(self, module: nn.Module, inputs: Sequence[Any]) -> None:
        """A hook cannot see a model's keywords, so the batch's shape is that which its first layer gets."""
        if not _get_current_dispatch_mode():  # as in a trial, this class's or that of the script's own `patch`
            return
        if module not in self._seen:
            self._seen.update(module.modules())
            self._models.append(module)
        while self._models and inputs and isinstance(first := inputs[0], torch.Tensor):
            self._note(self._models.pop(), tuple(first.shape[: -1 if first.is_floating_point() else None]))

    def _note(self, model: nn.Module, tokens: Shape) -> None:
        claims = {name: claimant.replaces for name, claimant in self._claimants.items()}
        sightings = [self._sighting(item, tokens) for item in survey(model, claims, self._candidate)]
        with (self._folder / f"{os.getpid()}{Sighting.SUFFIX}").open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(asdict(item)) + "\n" for item in sightings)

    def _sighting(self, finding: Finding, tokens: Shape) -> Sighting:
        """A trial has the layer's own widths after two dimensions of tokens, but for experts and losses."""
        layer: Any = finding.layer
        seen = partial(Sighting, finding.path, type(layer).__name__, finding.operator, finding.reason)
        match finding.place:
            case _ if not finding.fused:
                return seen()
            case HeadAndLoss():
                return seen((math.prod(tokens), layer.lm_head.in_features), {"classes": layer.lm_head.out_features})
            case CausalLoss():
                width = getattr(layer, "vocab_size", None)
            case Experts():
                weights = getattr(getattr(layer, "gate_up_proj", None), "shape", ())
                width = weights[-1 if getattr(layer, "is_transposed", False) else -2] if weights else None
            case _:
                return seen((*tokens, *self._tried[finding.fused.function][2:]))
        return seen(width and (math.prod(tokens), width))

    def _candidate(self, name: str, layer: nn.Module) -> Candidate:
        claimant, reference = self._claimants[name], self._reference(name)

        def function(first: torch.Tensor, *others: Any) -> Any:
            self._tried[function] = tuple(first.shape)
            return reference(first, *others)

        fused = Fused(name, function, claimant.required, claimant.optional, served=())
        return Candidate(fused, function, reference, torch.device("cpu"), _DTYPES)

    def _load(self, name: str) -> Callable[..., Any]:
        claimant, scope = self._claimants[name], dict[str, Any]()
        exec(compile(claimant.source, f"the reference of {name}", "exec"), scope)
        function: Callable[..., Any] = scope[claimant.function]
        return function
