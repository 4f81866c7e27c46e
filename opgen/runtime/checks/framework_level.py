"""Level 3: a small model that provably calls the operator, beside the same model without our kernel."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from ..dispatch import Arguments
from ..gradients import as_tuple
from .cases import Case, draw, map_tensors, name_of
from .compare import Judge, ensure
from .expected import Expected, floating_in, is_floating, outcome
from .selection import selected
from .subject import Report, Subject

_CLASSES = 5
_STEPS = 2
_ROUNDINGS = 8  # the error of each result passes through a linear layer and a softmax


class Classifier(torch.nn.Module):
    """The operator's floating-point arguments are parameters, and a linear layer turns its results into logits."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments, widths: list[int]) -> None:
        super().__init__()
        self.function = function
        self.arguments = arguments
        self.inputs = torch.nn.ParameterList(floating_in(arguments))
        self.heads = torch.nn.ParameterList(
            draw(f"head/{width}", (_CLASSES, width), torch.float32, -1, 1) / width for width in widths
        )

    def forward(self) -> torch.Tensor:
        parameters = iter(self.inputs)
        # Times one, so that the operator sees the output of an earlier layer and not a leaf.
        results = self.function(
            *map_tensors(lambda item: next(parameters) * 1 if is_floating(item) else item, self.arguments)
        )
        features = [
            result.float().reshape(-1, head.shape[1])
            for result, head in zip(as_tuple(results), self.heads, strict=True)
        ]
        return torch.cat(
            [torch.nn.functional.linear(rows, head) for rows, head in zip(features, self.heads, strict=True)]
        )


def check_model(subject: Subject) -> Report:
    widest = max(subject.ordinary_cases, key=lambda item: (item.dtype == torch.float32, _floating_size(item.dtype)))
    (case,) = selected([widest])
    counter: dict[str, int] = {}
    calls: list[Any] = []

    def ours(*arguments: Any) -> Any:
        before = counter.get("n", 0)
        calls.append((subject.operator.dispatch if subject.is_registrable else subject.direct)(*arguments))
        ensure(counter.get("n", 0) > before or not subject.is_registrable, "the model's call did not reach the kernel")
        return calls[-1]

    def native(*arguments: Any) -> Any:
        """No two kernels draw the same bits, so a random operator's baseline is given ours."""
        recipe = subject.operator.recipe
        return (recipe.replay(calls.pop(0)) if recipe.is_random else subject.operator.composed)(*arguments)

    with subject.register(counter) if subject.is_registrable else nullcontext():
        observed = _train(subject, case, ours)
    baseline = _train(subject, case, native)
    epsilon = torch.finfo(case.dtype).eps if case.dtype.is_floating_point else 0.0
    share = max(_ROUNDINGS * epsilon, 1e-4, *subject.inputs.relative.values())
    sizes = {name: float(wanted.nan_to_num(0, 0, 0).abs().max()) for name, wanted in baseline.items()}
    # A gradient that cancels to nothing keeps the rounding errors of its terms, which are as large as the others.
    noise = (
        torch.finfo(torch.float32).eps * max((size for name, size in sizes.items() if name != "logits"), default=0)
        + 1e-9
    )
    for name, wanted in baseline.items():
        ensure(name in observed, f"{case.id}: the model lost its {name}")
        dtype = name_of(wanted.dtype)
        floor = share * sizes[name] + noise
        Judge(False, {dtype: share}, {dtype: floor}).check(
            f"{case.id}, {name}", observed[name], Expected(wanted, wanted, wanted)
        )
    verdict = f"logits and {len(baseline) - 1} gradients match"
    if not subject.is_registrable:
        return subject.report(f"{_STEPS} direct calls; {verdict}", cases=_STEPS)
    return subject.report(f"{counter['n']} hits; {verdict}", hits=counter["n"])


def _floating_size(dtype: torch.dtype) -> int:
    return dtype.itemsize if dtype.is_floating_point else 0


def _usable(subject: Subject, result: Any) -> torch.Tensor:
    """A result as a model would use it: a dtype or a number makes a tensor, and fresh memory is filled."""
    if isinstance(result, torch.dtype):
        return torch.full((1,), 1.7, device=subject.device).to(result)
    if not isinstance(result, torch.Tensor):
        return torch.full((1,), float(result), device=subject.device)
    return result.fill_(1) if subject.inputs.rule == "metadata" else result


def _features(subject: Subject, function: Callable[..., Any], arguments: Arguments) -> Sequence[Any]:
    """The results and the arguments that it wrote. An override that writes usually returns those."""
    if not subject.is_override:
        return as_tuple(subject.functional(function)(*arguments))
    results = function(*arguments)
    return outcome((), arguments, subject.operator.written) if results is None else as_tuple(results)


def _train(subject: Subject, case: Case, function: Callable[..., Any]) -> dict[str, torch.Tensor]:
    """The logits, and each parameter's gradient accumulated over two steps."""

    def layer(*arguments: Any) -> list[torch.Tensor]:
        arguments = arguments if subject.is_differentiable else map_tensors(torch.Tensor.detach, arguments)
        return [_usable(subject, result) for result in _features(subject, function, arguments)]

    results = _features(subject, subject.operator.reference, case.values())
    shapes = [getattr(result, "shape", ()) for result in results]
    widths = [shape[-1] if shape else 1 for shape in shapes]
    model = Classifier(layer, case.placed(case.values(), subject.device), widths).to(subject.device)
    for step in range(_STEPS):
        logits = model()
        labels = draw(f"labels/{step}", logits.shape[:1], torch.int64, 0, _CLASSES).to(subject.device)
        torch.nn.functional.cross_entropy(logits, labels, reduction="sum").backward()
    gradients = {
        f"gradient of {name}": item.grad.cpu() for name, item in model.named_parameters() if item.grad is not None
    }
    return {"logits": logits.detach().cpu(), **gradients}
