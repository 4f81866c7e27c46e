"""A registration at work: that it is reached, that it lasts, and that it does what the native operator does."""

import gc
import inspect
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from opgen.verify.handwritten.attempt import MODES, Attempt, NativeOutcome, placed
from opgen.verify.handwritten.loading import NotJudged, Placement, Watch, overload_named, register
from opgen.verify.handwritten.samples import Sample

_PROGRESS = logging.getLogger("opgen_runtime.checks")  # the worker names the last case if the job dies

# For each kind of finding: what is wrong, and the cure.
_FINDINGS = {
    "raises": ("it raises where the native operator does not", "pass what the kernel cannot do to the native kernel"),
    "recursion": ("it calls itself without end", "reach the native kernel through `torch.library.get_kernel`"),
    "import": ("a module that it needs is missing", "install it, or correct the import"),
    "form": ("a result has the wrong dtype or shape", "follow the native operator's promotion and broadcasting"),
    "aliasing": ("its aliasing is not the native operator's", "return a view exactly where that does"),
    "strides": ("a result has the wrong strides", "allocate it with the native operator's"),
    "values": ("its values are wrong", "mend the kernel for this input, or pass it to the native kernel"),
    "inputs": ("it leaves an input with the wrong values", "write only to the arguments that the schema marks `!`"),
    "cut": (
        "its result has no grad_fn, which cuts the gradient",
        "a kernel at an Autograd key replaces autograd, so wrap it in a `torch.autograd.Function`",
    ),
    "backward": ("its backward raises", "mend the backward, or leave the gradient to the native operator"),
    "gradients": ("its gradients are wrong", "mend the backward, or leave the gradient to the native operator"),
}
_REMARKS = {"refused": "it refuses with NotImplementedError", "layout": "a result's strides are not the native ones"}


@dataclass(eq=False)
class _Case:
    name: str
    sample: Sample
    native_outcome: NativeOutcome
    ours: Attempt
    hits: int = 0
    failure: tuple[str, str] | None = None

    def __str__(self) -> str:
        return f"{self.name}({self.sample}) under {self.ours.mode}"

    def run(self, placement: Placement, watch: Watch) -> None:
        _PROGRESS.debug("%s", self)
        before, stage = watch.hits[self.name], "raises"
        try:
            self.ours.forward()
            self.hits, stage = watch.hits[self.name] - before, "backward"
            if self.ours.is_cut:
                self.failure = ("cut", "")
            else:
                self.ours.backward()
        except Exception as error:
            kinds = {RecursionError: "recursion", NotImplementedError: "refused", ModuleNotFoundError: "import"}
            self.hits = self.hits or watch.hits[self.name] - before
            self.failure = (kinds.get(type(error), stage), placement.explain(error))

    def findings(self) -> Iterator[tuple[str, str]]:
        if self.failure:
            yield self.failure
        if self.ours.results:
            yield from self.native_outcome.differences(self.ours)


class _EmptyCounter(dict[str, int]):
    """Notes that `counter["n"] += 1` would have raised, and lets the call go on to be judged."""

    was_read_empty = False

    def __missing__(self, key: str) -> int:
        self.was_read_empty = True
        return 0


def check_behaviour(
    placement: Placement, load: Callable[[], Any], samples: Mapping[str, Sequence[Sample]]
) -> tuple[str, list[str]]:
    """The detail of a pass, and remarks. Raises AssertionError with every kind of finding."""
    cases = [case for name, own in samples.items() for case in _cases(placement, name, own)]
    spare = {case.name: Attempt(case.ours.overload, placed(case.sample, placement.device), "no_grad") for case in cases}
    if not cases:
        raise NotJudged(f"no input was found that the native {', '.join(samples)} accepts on this device")

    watch, counter = Watch(), _EmptyCounter()
    register_a1 = load().register_a1
    library = register(placement, register_a1, counter)
    for case in cases:
        case.run(placement, watch)
    del library
    gc.collect()
    faults = list(_lost(watch, spare, cases))
    watch.unregister()

    if placement.renamed and not any(case.hits and case.ours.results for case in cases):
        raise NotJudged("its kernel does not run on the stand-in, which cannot have the chip's device type and keys")
    faults += _unreached(placement, watch, cases)
    if watch.hits and "counter" in inspect.signature(register_a1).parameters and not _counts(counter):
        faults.append('an empty `counter` does not count calls; write `counter["n"] = counter.get("n", 0) + 1`')
    findings = _first_of_each_kind(cases)
    faults += [f"{cause}, {findings[kind]}; {cure}" for kind, (cause, cure) in _FINDINGS.items() if kind in findings]
    if faults:
        raise AssertionError("\n".join(faults))
    remarks = [f"{text}, {findings[kind]}" for kind, text in _REMARKS.items() if kind in findings]
    return _success(samples, cases), remarks


def _counts(counter: _EmptyCounter) -> bool:
    return bool(counter.get("n")) and not counter.was_read_empty


def _cases(placement: Placement, name: str, samples: Sequence[Sample]) -> Iterator[_Case]:
    overload = overload_named(name)
    for sample in samples:
        for mode in MODES:
            _PROGRESS.debug("the native %s(%s)", name, sample)
            with suppress(Exception):  # then the native operator does not take this call here
                native_outcome = NativeOutcome.take(overload, sample, placement.device, mode)
                ours = Attempt(overload, placed(sample, placement.device), mode, native_outcome.native.incoming)
                yield _Case(name, sample, native_outcome, ours)


def _lost(watch: Watch, spare: Mapping[str, Attempt], cases: Sequence[_Case]) -> Iterator[str]:
    reached = {case.name for case in cases if case.hits and case.ours.mode == "no_grad"}
    for name in sorted(reached):
        before = watch.hits[name]
        with suppress(Exception):  # only the hit matters now
            spare[name].forward()
        if watch.hits[name] == before:
            yield (
                f"the registration of {name} is lost to garbage collection once the caller drops the result of "
                "register_a1, and the native operator runs in silence; keep the Library in a module global"
            )


def _unreached(placement: Placement, watch: Watch, cases: Sequence[_Case]) -> Iterator[str]:
    backend = placement.dispatch_key.removeprefix("Autograd")
    for name in dict.fromkeys(case.name for case in cases):
        own = [case for case in cases if case.name == name]
        tried, reached = {case.ours.mode for case in own}, {case.ours.mode for case in own if case.hits}
        missed, keys = [mode for mode in MODES if mode in tried - reached], watch.keys.get(name, [])
        cure = f"register it at both Autograd{backend} and {backend}, and not only at {', '.join(keys)}"
        if {backend, f"Autograd{backend}"} <= {*keys} or (backend in keys and not reached):
            cure = "keep the Library in a module global and return it, since one that is collected unregisters itself"
        if missed:
            yield f"the kernel of {name} is never reached under {', '.join(missed)}; {cure}"


def _first_of_each_kind(cases: Sequence[_Case]) -> dict[str, str]:
    first, counts = dict[str, str](), Counter[str]()
    for case in cases:
        for kind, evidence in dict(case.findings()).items():
            first.setdefault(kind, f"{case}: {evidence}" if evidence else str(case))
            counts[kind] += 1
    return {kind: f"in {counts[kind]} of {len(cases)} calls, such as {text}" for kind, text in first.items()}


def _success(samples: Mapping[str, Sequence[Sample]], cases: Sequence[_Case]) -> str:
    served = [case for case in cases if case.ours.results]
    compared = [case for case in served if not case.native_outcome.is_random]
    reached = f"its registration of {', '.join(samples)} is reached in three grad modes and outlives garbage collection"
    if unjudged := [name for name in samples if all(case.name != name for case in compared)]:
        raise NotJudged(f"the values of {', '.join(unjudged)} are not judged: each call is random, refused or invalid")
    gradients = sum(bool(case.ours.gradients) for case in compared)
    detail = f"{reached}; {len(compared)} calls match native, {gradients} of them with gradients"
    if random_calls := len(served) - len(compared):
        detail += f"; the values of {random_calls} random calls are not judged"
    return detail
