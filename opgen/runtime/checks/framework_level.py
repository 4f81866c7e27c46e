"""Level 3: a small model that provably calls the operator, beside the same model without our kernel."""

from collections.abc import Callable
from typing import Any

import torch

from ..dispatch import Arguments
from ..gradients import as_tuple
from .cases import Case, draw
from .compare import Judge
from .expected import Expected, is_floating
from .subject import Report, Subject, ensure

_CLASSES = 5
_STEPS = 2
_ROUNDINGS = 8  # the error of each result passes through a linear layer and a softmax


class Classifier(torch.nn.Module):
    """The operator's floating-point arguments are parameters, and a linear layer turns its results into logits."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments, widths: list[int]) -> None:
        super().__init__()
        self.function = function
        self.arguments = arguments
        self.inputs = torch.nn.ParameterList(filter(is_floating, arguments))
        self.heads = torch.nn.ParameterList(
            draw(f"head/{width}", (_CLASSES, width), torch.float32, -1, 1) / width for width in widths
        )

    def forward(self) -> torch.Tensor:
        parameters = iter(self.inputs)
        # Times one, so that the operator sees the output of an earlier layer and not a leaf.
        results = self.function(*(next(parameters) * 1 if is_floating(item) else item for item in self.arguments))
        features = [
            result.float().reshape(-1, head.shape[1])
            for result, head in zip(as_tuple(results), self.heads, strict=True)
        ]
        return torch.cat(
            [torch.nn.functional.linear(rows, head) for rows, head in zip(features, self.heads, strict=True)]
        )


def check_model(subject: Subject) -> Report:
    case = max(subject.ordinary_cases, key=lambda item: (item.dtype == torch.float32, item.dtype.itemsize))
    baseline = _train(subject, case, subject.operator.composed)
    counter: dict[str, int] = {}
    with subject.register(counter):
        observed = _train(subject, case, subject.operator.dispatch)
    hits = counter.get("n", 0)
    ensure(hits >= _STEPS, f"the model made {_STEPS} calls, and {hits} reached the kernel")
    epsilon = torch.finfo(case.dtype).eps if case.dtype.is_floating_point else 0.0
    share = max(_ROUNDINGS * epsilon, 1e-4, *subject.inputs.relative.values())
    for name, wanted in baseline.items():
        ensure(name in observed, f"{case.id}: the model lost its {name}")
        dtype = str(wanted.dtype).removeprefix("torch.")
        floor = share * float(wanted.nan_to_num(0, 0, 0).abs().max()) + 1e-9
        Judge(False, {dtype: share}, {dtype: floor}).check(
            f"{case.id}, {name}", observed[name], Expected(wanted, wanted, wanted)
        )
    return subject.report(f"{hits} hits; logits and {len(baseline) - 1} gradients match", hits=hits)


def _train(subject: Subject, case: Case, function: Callable[..., Any]) -> dict[str, torch.Tensor]:
    """The logits, and each parameter's gradient accumulated over two steps."""
    values = case.values()
    widths = [
        result.shape[-1] if result.dim() else 1 for result in as_tuple(subject.operator.reference(*case.values()))
    ]
    model = Classifier(function, case.placed(values, subject.device), widths).to(subject.device)
    for step in range(_STEPS):
        logits = model()
        labels = draw(f"labels/{step}", logits.shape[:1], torch.int64, 0, _CLASSES).to(subject.device)
        torch.nn.functional.cross_entropy(logits, labels, reduction="sum").backward()
    gradients = {
        f"gradient of {name}": item.grad.cpu() for name, item in model.named_parameters() if item.grad is not None
    }
    return {"logits": logits.detach().cpu(), **gradients}
