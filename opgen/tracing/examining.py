"""After the script: asks the workspace's kernels about each call that it made, and on a chip times them."""

import importlib
import statistics
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from opgen.runtime.models.packages import Packages
from opgen.tracing.brief import Brief, CallGroup, Examination
from opgen.tracing.calls import Recorder, TracedCall, composing_key
from opgen.tracing.recording import recorded

_RUNS, _SECONDS = 30, 0.2  # for one timing, at most


class _Examiner:
    def __init__(self, brief: Brief, operators: Mapping[str, Any]) -> None:
        self._brief = brief
        self._operators = operators
        self.heaviest: dict[str, TracedCall] = {}  # of each overload's calls that are served

    def examine(self, calls: list[tuple[TracedCall, int]]) -> Examination:
        examination = Examination()
        for whole, count in calls:
            for call, group in self._groups(whole, count):
                if (where := call.where(self._brief.device)) == "chip":
                    examination.groups.append(group)
                examination.on_host += count * (where == "host")
                examination.transfers += count * (where == "transfer")
                if where == "chip" and group.is_served and not group.idle:
                    self.heaviest[call.name] = max(self.heaviest.get(call.name, call), call, key=attrgetter("size"))
        return examination

    def _groups(self, call: TracedCall, count: int) -> Iterator[tuple[TracedCall, CallGroup]]:
        """The call's own, or those of its parts where autograd would have taken it apart."""
        forms = call.tensors or call.results
        dtypes = [str(form.dtype).removeprefix("torch.") for form in forms]
        idle = call.idleness()
        size = 0 if idle else call.size
        group = CallGroup(call.name, count, idle, size, [form.shape for form in forms], dtypes)
        is_aten = call.name.startswith("aten::")
        if call.where(self._brief.device) == "chip":
            if operator := self._operators.get(call.name):
                group.has_kernel = True
                # A new operator has no native kernel, so the script's own call of it has shown that it works.
                group.objection = _objection(operator, call) if is_aten else ""
            key = composing_key(call.name, self._brief.backend_key) if is_aten else None
            if key == torch.DispatchKey.CompositeImplicitAutograd and not group.is_served:
                if (parts := _inner_calls(call, key)) is not None:
                    yield from (pair for part in parts for pair in self._groups(part, count))
                    return
            elif key is not None and not (idle or operator):
                # Many such kernels only allocate, and then call their own `out=` overload.
                parts = [
                    part
                    for part in _inner_calls(call, key) or ()
                    if part.where(self._brief.device) == "chip" and not _is_variant(part, call)
                ]
                group.inner = [item for part in parts for _, item in self._groups(part, count) if not item.idle]
        yield call, group


def _is_variant(part: TracedCall, whole: TracedCall) -> bool:
    is_out = any(item.is_out for item in part.overload._schema.arguments)
    return is_out and part.base_name.rstrip("_") == whole.base_name.rstrip("_")


def _objection(operator: Any, call: TracedCall) -> str:
    if obstacle := operator.unregistrable or call.obstacle:
        return str(obstacle)
    try:
        return str(operator.objection(call.name, *call.arguments()))
    except Exception as error:  # a kernel may be anyone's code
        return f"the kernel of {operator.name} raises {type(error).__name__}: {error}"


def _inner_calls(call: TracedCall, key: torch.DispatchKey) -> list[TracedCall] | None:
    """None if it cannot run without the script's data."""
    parts: list[TracedCall] = []
    with suppress(RuntimeError, IndexError, TypeError, ValueError):
        positional, named = call.arguments()
        with Recorder(lambda _, part: parts.append(part)):
            call.overload._op_dk(key, *positional, **named)
        return parts
    return None


def _operators(brief: Brief) -> dict[str, Any]:
    """Those that have a kernel for the platform, by the names that a trace gives their calls."""
    if find_spec(brief.runtime) is None:
        return {}
    importlib.import_module(brief.package)
    packages, found = Packages(brief.package), dict[str, Any]()
    for operator in map(packages.operator, packages.names()):
        if brief.platform in operator.backends.listings:
            namespace, _, name = operator.schema.name.partition("::")
            own = [operator.schema.name, f"{namespace}_backward::{name}_gradients"]
            found |= dict.fromkeys(operator.names if namespace == "aten" else own, operator)
    return found


@contextmanager
def _without_launches(runtime: str) -> Iterator[None]:
    """A kernel declines before it launches, and a simulated launch at a real model's size takes minutes."""
    with ExitStack() as stack:
        if find_spec("triton"):
            stack.enter_context(mock.patch("triton.runtime.jit.KernelInterface.__getitem__", lambda *_: _nothing))
        if find_spec(runtime):
            stack.enter_context(mock.patch(f"{runtime}.ascendc.built.Built.__call__", _nothing))
        yield


def _nothing(*positional: object, **named: object) -> None:
    pass


def _timings(brief: Brief, operators: Mapping[str, Any], calls: Mapping[str, TracedCall]) -> dict[str, Any]:
    """Through the dispatcher and with the host's time, as the script would meet them."""
    profile = importlib.import_module(f"{brief.runtime}.profiles").known_profiles()[brief.platform]
    register = importlib.import_module(f"{brief.runtime}.registration").register
    native = {name: _microseconds(profile, call) for name, call in calls.items()}
    with ExitStack() as stack:
        for operator in dict.fromkeys(operators.values()):
            with suppress(RuntimeError):
                stack.enter_context(register(operator, profile.dispatch_key, None, profile.name))
        ours = {name: _microseconds(profile, call) for name, call in calls.items()}
    return {name: (ours[name], native[name]) for name in calls if ours[name] and native[name]}


def _microseconds(profile: Any, call: TracedCall) -> float | None:
    times: list[float] = []
    with suppress(RuntimeError, IndexError):  # as where Ascend C has yet to be built
        overload, (positional, named) = call.overload, call.arguments()
        while len(times) <= _RUNS and sum(times[1:]) < _SECONDS:
            start = time.perf_counter()
            profile.synchronize(None, overload(*positional, **named))
            times.append(time.perf_counter() - start)
        return 1e6 * statistics.median(times[1:])  # the first call compiles
    return None


def main(folder: Path, is_timed: bool) -> None:
    warnings.simplefilter("ignore")
    brief = Brief.read(folder)
    operators = _operators(brief)
    examiner = _Examiner(brief, operators)
    with _without_launches(brief.runtime):
        examination = examiner.examine(list(recorded(folder)))
    timed = {name: call for name, call in examiner.heaviest.items() if name.startswith("aten::")}
    if is_timed and timed:
        examination.microseconds = _timings(brief, operators, timed)
    examination.write(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--timed" in sys.argv)
