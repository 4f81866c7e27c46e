"""An operator on one platform, as the checks see it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from ..backends import Backend
from ..dispatch import Arguments, Counter, run_inside
from ..gradients import as_tuple
from ..loading import function_at, module_at, operator_at
from ..operator import Operator
from ..override import Override
from ..profiles import Profile, require_present
from ..recipes.reference import Reference
from ..target import Unfused, Unsupported
from .cases import Case, InputsSpec, tensors_in
from .compare import Judge, check_identical, ensure
from .expected import Expected, Oracle, copied, outcome
from .holding import is_formula
from .observing import work_of
from .rounding import Arithmetic
from .rules import check_alias, check_draws, check_layout

Report = dict[str, Any]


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
        named = [getattr(torch, tensor["dtype"]) for tensor in case.tensors.values()]
        fixed = self.operator.recipe.fixed_dtypes
        floating = [dtype for dtype in named if dtype.is_floating_point and dtype not in fixed]
        return all(dtype in self.backend.TARGET.dtypes for dtype in (case.dtype, *floating))

    @cached_property
    def ordinary_cases(self) -> list[Case]:
        """For each dtype, one case of middling size that gives the kernel work."""
        candidates = [case for case in self.cases if case.size and not case.is_special] or self.cases
        chosen: dict[torch.dtype, Case] = {}
        for case in sorted(candidates, key=lambda case: abs(case.size - 1500)):
            if case.dtype not in chosen and self.gives_work(case):
                chosen[case.dtype] = case
        ensure(chosen, "the kernel declines every case")
        return list(chosen.values())

    def work_of(self, case: Case) -> int:
        return work_of(self.operator.reference, case, self.ordinary_cases[0])

    def gives_work(self, case: Case) -> bool:
        arguments = case.placed(case.values(), self.device)
        try:
            results = run_inside(self.backend.forward, arguments)
        except self.refusal:
            return False
        except Exception:  # noqa: BLE001  # the check that runs this case reports it, and not a rerun of another
            return True
        return bool(self.operator.written) or all(results is not item for item in arguments if torch.is_tensor(item))

    def leaves_to_native(self, case: Case) -> bool:
        """Whether an override declines it. The native operator may round more often, or refuse it too."""
        if not isinstance(self.operator, Override):
            return False
        positional, named = self.operator.split(case.placed(case.values(), self.device))
        return bool(self.operator.objection(self.operator.qualified_name, positional, named))

    @cached_property
    def judge(self) -> Judge:
        inputs = self.inputs
        return Judge(
            self.backend.TARGET.rounds_once, inputs.relative, inputs.absolute, skips_masked=inputs.skips_masked
        )

    @cached_property
    def oracle(self) -> Oracle:
        operator, inputs = self.operator, self.inputs
        relative, absolute = (
            max((amount for name, amount in allowances.items() if "float" in name), default=0.0)
            for allowances in (inputs.relative, inputs.absolute)
        )
        arithmetic = Arithmetic(self.backend.TARGET.rounds_once, relative, absolute)
        peers = [operator.reference] if self.is_as_written else []
        peers += [operator.composed] if self.is_override and self.is_delegate else []
        return Oracle(operator.reference, inputs.rule, operator.written, arithmetic, peers, is_formula(operator))

    @cached_property
    def native(self) -> Oracle:
        """An override must mean what the operator that it replaces means, whatever its own reference says."""
        arithmetic = replace(self.oracle.arithmetic, rounds_once=False)
        composed = self.operator.composed
        return replace(self.oracle, function=composed, arithmetic=arithmetic, peers=[composed], is_formula=False)

    def direct(self, *arguments: Any) -> Any:
        """The package's own function."""
        positional, named = self.operator.split(arguments)
        return function_at(self.operator.folder)(*positional, **named)

    def register(self, counter: Counter) -> Any:
        """Through the package's `register.py`, as users do."""
        key = self.operator.backends.dispatch_key_of(self.profile)
        return module_at(self.operator.folder, "register").register_a1(key, counter, platform=self.profile.name)

    @property
    def is_override(self) -> bool:
        return isinstance(self.operator, Override)

    @property
    def is_delegate(self) -> bool:
        return self.backend.TARGET.kernel == "delegate"

    @property
    def is_as_written(self) -> bool:
        """Whether the user's function defines the operator in every dtype. A formula's values are held in float32."""
        return isinstance(self.operator.recipe, Reference)

    @property
    def refusal(self) -> type[Unsupported]:
        """What the kernel may raise on a valid case, because something else then computes it."""
        return Unsupported if self.is_override else Unfused

    @property
    def is_differentiable(self) -> bool:
        """Autograd refuses an operator that is given its `out`, and torch's own gradients need no test of ours."""
        is_ours = self.backend.backward is not None or not self.operator.recipe.has_native_backward
        return is_ours and not any(item.is_out for item in self.operator.schema.arguments)

    @property
    def is_registrable(self) -> bool:
        return not self.operator.unregistrable

    def is_defined(self, case: Case) -> bool:
        """Torch's own kernels, and even one kernel's loops, differ on a slope at NaN and a statistic of infinity."""
        schema = self.operator.schema
        return not (case.is_special and (schema.name.endswith("_backward") or len(schema.returns) > 1))

    def expected(self, case: Case, values: Arguments) -> list[Expected]:
        return self.oracle.results(case, values)

    def oracle_for(self, results: Any) -> Oracle:
        """Held to the random draws that gave `results`."""
        recipe = self.operator.recipe
        return replace(self.oracle, function=recipe.replay(results)) if recipe.is_random else self.oracle

    def functional(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """All that `function` leaves, on copies of the arguments that it changes, which may then be leaves."""
        written = self.operator.written
        return partial(self.operator.on_copies, lambda *copies: outcome(function(*copies), copies, written))

    def check_results(
        self,
        label: str,
        results: Any,
        expected: Sequence[Expected],
        judge: Judge | None = None,
        arguments: Arguments = (),
    ) -> float:
        """Judge a call by the spec's rule, and return the largest error. `arguments` are as the call left them."""
        actual, rule = outcome(results, arguments, self.operator.written), self.inputs.rule
        ensure(len(actual) == len(expected), f"{label}: got {len(actual)} results, expected {len(expected)}")
        count = len(as_tuple(results))
        labels = [label if count == 1 else f"{label}, result {index}" for index in range(count)]
        labels += [
            f"{label}, the argument `{self.operator.schema.arguments[position].name}` that it writes"
            for position in self.operator.written
            for _ in tensors_in([arguments[position]])
        ]
        for name, result, wanted in zip(labels, actual, expected, strict=True):
            if rule in ("metadata", "alias") and wanted.strides is not None:
                check_layout(name, result, wanted)
                ensure(result.device == self.device, f"{name}: the result is on {result.device}")
            if rule == "alias":
                check_alias(name, result, arguments)
        if rule == "metadata":
            return 0.0
        if rule == "statistical":
            check_draws(label, *self.operator.recipe.draws(arguments, results))
            expected = self.oracle_for(results).values(copied(arguments, None))
        return max(map((judge or self.judge).check, labels, actual, expected), default=0.0)

    def check_repeats(self, label: str, results: Any, earlier: Any) -> None:
        """Two calls on equal arguments, and from the same seed, give the same bits."""
        if self.inputs.rule != "metadata":
            for second, first in zip(as_tuple(results), as_tuple(earlier), strict=True):
                check_identical(label, second, first)

    def reseed(self) -> None:
        if self.operator.recipe.is_random:
            torch.manual_seed(0)

    def check_gradients(
        self,
        label: str,
        gradients: Sequence[Any] | Mapping[int, Any],
        expected: Sequence[Expected | None],
        judge: Judge | None = None,
    ) -> None:
        """A mapping holds only some of the gradients, by their index."""
        for index, gradient in gradients.items() if isinstance(gradients, Mapping) else enumerate(gradients):
            wanted = expected[index]
            if wanted is None:
                ensure(gradient is None or not gradient.any(), f"{label}: tensor {index} should have no gradient")
            else:
                (judge or self.judge).check(f"{label}, gradient of tensor {index}", gradient, wanted)

    def report(self, detail: str, **figures: object) -> Report:
        return {"ok": True, "op": self.operator.name, "platform": self.profile.name, "detail": detail, **figures}
