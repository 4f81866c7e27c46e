"""Ours beside other implementations, over the spec's `bench` cases, forward and backward."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ..dispatch import Arguments
from ..gradients import as_tuple
from ..loading import function_at
from ..target import Unsupported
from .cases import Case, Description, name_of
from .compare import ensure
from .expected import outcome
from .implementations import implementation
from .selection import selected
from .subject import Report, Subject
from .timed import check_timed
from .timing import Call, Pace, time_in_turn
from .writes import traffic

Row = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    """A call that has run once, so that whatever it compiles is compiled."""

    call: Call
    traffic: int  # the bytes that it has to read and write, or 0 if it moves none

    def bandwidth(self, milliseconds: float) -> float | None:
        return round(self.traffic / milliseconds / 1e6, 3) if self.traffic else None


def bench_cases(subject: Subject) -> list[Case]:
    """Smallest first. A spec without `bench` is timed on its largest plain case of each dtype."""
    ensure(not subject.profile.simulated, "simulation gives no performance figures; run this on the chip")
    cases = [case for case in subject.inputs.bench if subject.takes(case)]
    if not cases:
        plain = [case for case in subject.cases if not case.is_special] or subject.cases
        cases = list({case.dtype: case for case in sorted(plain, key=lambda case: case.size)}.values())
    return sorted(cases, key=lambda case: case.size)


def headline_case(cases: Sequence[Case]) -> Case:
    """The one that a single figure stands for: the largest, in the spec's first dtype."""
    return max(cases, key=lambda case: case.size)


def resized(case: Case, shape: Sequence[int]) -> Case:
    """Each tensor that has the first one's shape, or the end of it, gets `shape` or as much of its end."""
    shapes = {name: tensor["shape"] for name, tensor in case.tensors.items()}
    if not shapes:
        raise RuntimeError("--shape needs an operator that takes a tensor; put the sizes in the spec's `bench`")
    first = next(iter(shapes.values()))

    def tensor_of(name: str, tensor: Description) -> Description:
        if not (old := shapes[name]) or old != first[-len(old) :]:
            return tensor
        return {**tensor, "shape": list(shape if old == first else shape[-len(old) :])}

    arguments = case.each_tensor(tensor_of)
    label = f"{name_of(case.dtype)}-{'x'.join(map(str, shape))}"
    return replace(case, id=label, arguments=arguments)


def compare(
    subject: Subject, cases: Sequence[Case], names: Sequence[str], pace: Pace, checks: bool = True
) -> Iterator[Row]:
    start, headline = time.monotonic(), headline_case(bench_cases(subject))
    for case in cases:
        if checks and {"ours", subject.backend.TARGET.kernel} & set(names):
            check_timed(subject, case)
        arguments = case.placed(case.values(), subject.device)
        for direction in ("forward", "backward"):
            if row := _row(subject, case, arguments, direction, names, pace):
                yield row | {"headline": case.id == headline.id}
        if time.monotonic() - start > pace.total_seconds:
            return


def check_untimed(subject: Subject) -> Report:
    """All that can fail as a case is timed, except its speed."""
    cases = selected(bench_cases(subject))
    rows = list(compare(subject, cases, ["ours"], Pace(warmup=0, iterations=1)))
    served = {row["case"] for row in rows if not row["reasons"]}
    return subject.report(f"{len(served)} cases are right; their speed is not judged", cases=len(served))


def _row(
    subject: Subject, case: Case, arguments: Arguments, direction: str, names: Sequence[str], pace: Pace
) -> Row | None:
    workloads, reasons = dict[str, Workload](), dict[str, str]()
    for name in names:
        try:
            if name == "ours":
                require_hit(subject, case, arguments)
            prepare = forward if direction == "forward" else backward
            if workload := prepare(subject, name, arguments):
                workloads[name] = workload
        except (Unsupported, NotImplementedError) as error:
            reasons[name] = str(error).partition("\n")[0]
        except Exception as error:  # vendors' operators refuse a call with errors of every type
            if name == "ours":
                raise
            reasons[name] = f"{type(error).__name__}: {error}".partition("\n")[0]
    if direction == "backward" and not workloads:
        return None
    timings = time_in_turn(subject, {name: item.call for name, item in workloads.items()}, pace)
    row: Row = {"case": case.id, "dtype": name_of(case.dtype), "direction": direction}
    for name in names:
        taken = timings.milliseconds.get(name)
        row |= {f"{name}_ms": taken and round(taken, 6), f"{name}_GBps": taken and workloads[name].bandwidth(taken)}
    ours, native = row.get("ours_ms"), row.get("native_ms")
    speedup = round(native / ours, 3) if ours and native else None
    return row | {"speedup": speedup, "warmup": timings.warmup, "iters": timings.iterations, "reasons": reasons}


def require_hit(subject: Subject, case: Case, arguments: Arguments) -> None:
    """A figure for ours is void if the native kernel did the work."""
    if not subject.is_registrable:
        return  # it is only ever called directly
    counter: dict[str, int] = {}
    with subject.register(counter):
        subject.operator.dispatch(*arguments)
    ensure(any(counter.values()), f"{case.id}: the registered call did not reach the kernel")
    if not counter.get("n"):
        raise Unsupported("the kernel passes this call on")


def bound(subject: Subject, name: str, arguments: Arguments) -> Call:
    """Ours and the native operator are called as a user calls them, with nothing of the checks in between."""
    operator = subject.operator
    positional, named = operator.split(arguments)
    function = implementation(subject, name)
    if function == subject.direct:
        return partial(function_at(operator.folder), *positional, **named)
    if name == "native" and subject.is_override:
        return partial(operator.overload, *positional, **named)
    return partial(operator.reference if name == "native" else function, *arguments)


def forward(subject: Subject, name: str, arguments: Arguments) -> Workload:
    call = bound(subject, name, arguments)
    results = call()
    subject.profile.synchronize(subject.device, results)
    is_idle = not subject.operator.written and any(results is item for item in arguments)
    moves_data = not is_idle and subject.inputs.rule not in ("metadata", "alias")
    return Workload(call, traffic(subject.operator, arguments, _tensors(results)) if moves_data else 0)


def backward(subject: Subject, name: str, arguments: Arguments) -> Workload | None:
    """The backward alone, from a graph that is built once. None if there is nothing to differentiate."""
    if not subject.is_differentiable:
        return None
    written = subject.operator.written
    arguments = tuple(
        item if not isinstance(item, torch.Tensor) else item.clone() if position in written else item.detach()
        for position, item in enumerate(arguments)
    )
    inputs = _tensors([item for position, item in enumerate(arguments) if position not in written])
    leaves = [item.requires_grad_() for item in inputs if item.is_floating_point()]
    results = bound(subject, name, arguments)()
    left = _tensors(results if subject.is_override else outcome(results, arguments, written))
    outputs = [item for item in left if item.requires_grad]
    if not outputs:
        return None
    incoming = [torch.ones_like(item) for item in outputs]
    call = partial(torch.autograd.grad, outputs, leaves, incoming, retain_graph=True, allow_unused=True)
    gradients = call()
    subject.profile.synchronize(subject.device, gradients)
    unread = [arguments[position] for position in subject.operator.recipe.unread]
    read = [item for item in inputs if not any(item is other for other in unread)]
    return Workload(call, sum(item.nbytes for item in (*incoming, *read, *_tensors(gradients))))


def _tensors(values: Any) -> list[torch.Tensor]:
    return [item for item in as_tuple(values) if isinstance(item, torch.Tensor)]
