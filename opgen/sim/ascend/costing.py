"""Runs a package's kernels on the model with tensors of the host, and says what their launches would cost.

As a program it takes one argument, the JSON of `costs_of_bench`'s, and prints the JSON of its result.
"""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from opgen.errors import BlockedError
from opgen.naming import DEFAULT_RUNTIME, platform_module
from opgen.sim.ascend.cost import Cost
from opgen.sim.ascend.model import ChipModel, ModelFault

_MOST_ELEMENTS = 1 << 26  # in a case's tensors together; the model takes some seconds for that many


class CostedKernels:
    """Of the package in `folder`, whose runtime has the default name and can be imported."""

    def __init__(self, folder: Path, platform: str, model: ChipModel) -> None:
        self._model = torch.cpu.ascendc_model = model  # type: ignore[attr-defined]
        self._backend = _runtime("loading").module_at(folder, f"kernel.{platform_module(platform)}")

    def costs(self, arguments: Sequence[Any], backward: bool = True) -> tuple[dict[str, Cost], Sequence[torch.Tensor]]:
        """The cost of each direction that launches a kernel, and the forward's results."""
        found, results = dict[str, Cost](), tuple[torch.Tensor, ...]()
        with suppress(_runtime("target").Unsupported), self._model.costing() as costs:
            saved: list[object] = [{}] if backward and self._backend.TARGET.saves else []  # as autograd does
            results = _runtime("gradients").as_tuple(self._backend.forward(*arguments, *saved))
            found |= {"forward": costs.pop()} if costs else {}
            needs = tuple(item.is_floating_point() for item in arguments if isinstance(item, torch.Tensor))
            grads = [torch.ones_like(item) if item.is_floating_point() else None for item in results]
            if backward and getattr(self._backend, "backward", None) and any(item is not None for item in grads):
                self._backend.backward(needs, *grads, *arguments, *saved)
                found |= {"backward": costs.pop()} if costs else {}
        return found, results


def costs_of_bench(folder: str, platform: str, dtype: str, chip: Mapping[str, Any]) -> list[dict[str, Any]]:
    kernels = CostedKernels(Path(folder), platform, ChipModel(**chip))
    bench = _runtime("checks.cases").InputsSpec.read(Path(folder, "goldendata", "inputs_spec.yaml")).bench
    found = []
    for case in [case for case in bench if case.dtype == getattr(torch, dtype)]:
        shapes = [tensor["shape"] for tensor in case.tensors.values()]
        if sum(map(math.prod, shapes)) <= _MOST_ELEMENTS:
            label = " ".join(dict.fromkeys("×".join(map(str, shape)) or "()" for shape in shapes))
            arguments = case.placed(case.values(), torch.device("cpu"))
            found += [{"call": f"{name} {label}", **asdict(cost)} for name, cost in kernels.costs(arguments)[0].items()]
    return found


def _runtime(module: str) -> Any:
    return import_module(f"{DEFAULT_RUNTIME}.{module}")


if __name__ == "__main__":
    try:
        print(json.dumps(costs_of_bench(**json.loads(sys.argv[1]))))
    except (BlockedError, ModelFault) as error:
        sys.exit(str(error))
