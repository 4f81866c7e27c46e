"""An operator on one platform, as the checks see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ..backends import Backend
from ..dispatch import Counter
from ..gradients import as_tuple
from ..loading import module_at, operator_at
from ..operator import Operator
from ..override import Override
from ..profiles import Profile, require_present
from .cases import Case, InputsSpec
from .compare import Judge
from .expected import Expected

Report = dict[str, Any]


def ensure(condition: object, message: str) -> None:
    """An `assert` that `python -O` does not remove."""
    if not condition:
        raise AssertionError(message)


@dataclass(frozen=True)
class Subject:
    operator: Operator
    profile: Profile
    device: torch.device

    @classmethod
    def at(cls, folder: Path, platform: object = None, device: str | None = None) -> "Subject":
        """`platform` is a name, an object with a `name`, or None for the chip that is present."""
        operator = operator_at(folder)
        profile, device = operator.backends.test_place(platform, device)
        operator.backends.require_listed(profile)
        require_present(profile)
        return cls(operator, profile, torch.empty(0, device=device).device)

    @cached_property
    def backend(self) -> Backend:
        return self.operator.backends.load(self.profile)

    @cached_property
    def inputs(self) -> InputsSpec:
        return InputsSpec.read(self.operator.folder / "goldendata" / "inputs_spec.yaml")

    @cached_property
    def cases(self) -> list[Case]:
        """The cases whose tensors all have dtypes that this platform takes."""
        cases = [case for case in self.inputs.cases if self.takes(case)]
        ensure(cases, f"{self.operator.name} has no case for the dtypes of {self.profile.name}")
        return cases

    def takes(self, case: Case) -> bool:
        named = [
            getattr(torch, item["dtype"])
            for item in case.arguments.values()
            if isinstance(item, dict) and "dtype" in item
        ]
        return all(
            dtype in self.backend.TARGET.dtypes
            for dtype in (case.dtype, *(item for item in named if item.is_floating_point))
        )

    @cached_property
    def ordinary_cases(self) -> list[Case]:
        """One case of middling size for each dtype."""
        candidates = [case for case in self.cases if case.size and not case.is_special] or self.cases
        return list({case.dtype: case for case in sorted(candidates, key=lambda case: -abs(case.size - 1500))}.values())

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.backend.TARGET.rounds_once, self.inputs.relative, self.inputs.absolute)

    def direct(self, *arguments: Any) -> Any:
        """The package's own function."""
        positional, named = self.operator.split(arguments)
        function: Callable[..., Any] = getattr(module_at(self.operator.folder, "__init__"), self.operator.name)
        return function(*positional, **named)

    def register(self, counter: Counter) -> Any:
        """Through the package's `register.py`, as users do."""
        key = self.operator.backends.dispatch_key_of(self.profile)
        return module_at(self.operator.folder, "register").register_a1(key, counter, platform=self.profile.name)

    @property
    def is_override(self) -> bool:
        return isinstance(self.operator, Override)

    def check_results(
        self, label: str, results: Any, expected: Sequence[Expected], judge: Judge | None = None
    ) -> float:
        actual = as_tuple(results)
        ensure(len(actual) == len(expected), f"{label}: got {len(actual)} results, expected {len(expected)}")
        labels = [label if len(actual) == 1 else f"{label}, result {index}" for index in range(len(actual))]
        return max(map((judge or self.judge).check, labels, actual, expected), default=0.0)

    def check_gradients(self, label: str, gradients: Sequence[Any], expected: Sequence[Expected | None]) -> None:
        for index, (gradient, wanted) in enumerate(zip(gradients, expected, strict=True)):
            if wanted is None:
                ensure(gradient is None or not gradient.any(), f"{label}: tensor {index} should have no gradient")
            else:
                self.judge.check(f"{label}, gradient of tensor {index}", gradient, wanted)

    def report(self, detail: str, **figures: object) -> Report:
        return {"ok": True, "op": self.operator.name, "platform": self.profile.name, "detail": detail, **figures}
