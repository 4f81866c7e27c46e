"""The jobs that a worker runs on a hand-written package. Each has a process of its own, and loads the package once."""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from opgen.verify.handwritten.attempt import Attempt, placed
from opgen.verify.handwritten.loading import LOADERS, NotJudged, Placement, Watch, overload_named, register
from opgen.verify.handwritten.op_level import check_behaviour
from opgen.verify.handwritten.samples import Sample, opinfo_samples, schema_samples

Report = dict[str, Any]

_USUAL_KEY = "AutogradPrivateUse1"
_IMPORT_CURE = (
    "import the package's own modules relatively if `__package__` is set, and otherwise put its folder on `sys.path`"
)


def _task(function: Callable[..., Report]) -> Callable[..., Report]:
    @wraps(function)
    def run(placement: Report, **arguments: Any) -> Report:
        place = Placement(**placement)
        place.start()
        try:
            return function(place, **arguments)
        except NotJudged as reason:
            return {"detail": str(reason), "status": "not-run"}
        except AssertionError as findings:
            return {"detail": str(findings), "status": "fail"}

    return run


def _load(placement: Placement, mode: str) -> ModuleType:
    try:
        module = LOADERS[mode](placement.folder)
        found = getattr(module, "register_a1", None)
    except Exception as error:
        raise AssertionError(f"it does not load: {placement.explain(error)}; {_cure(placement, error)}") from None
    if not callable(found):
        file = "__init__.py" if mode == "as a package" else "register.py"
        raise AssertionError(f"it has no `register_a1`; export that from {file}")
    return module


def _cure(placement: Placement, error: Exception) -> str:
    if not isinstance(error, ImportError):
        return "mend that line"
    top = (error.name or "ops").partition(".")[0]
    if top == "ops" or any(placement.folder.glob(f"{top}*")):
        return _IMPORT_CURE
    return f"install `{top}`, or import it only where it is used"


@_task
def discover(placement: Placement, mode: str) -> Report:
    """The aten operators that `register_a1` gives a kernel."""
    watch = Watch()
    register(placement, _load(placement, mode).register_a1, {})
    watch.unregister()
    if not watch.keys:
        raise AssertionError("register_a1 registers nothing; it should call `impl` on a `torch.library.Library`")
    if not (names := [name for name in watch.keys if name.startswith("aten::")]):
        raise NotJudged(f"it registers {', '.join(watch.keys)}, which no native operator can be compared with")
    for name in names:
        overload_named(name)
    return {"operators": names}


@_task
def prepare(placement: Placement, operators: list[str], file: str) -> Report:
    """Importing OpInfo takes seconds, so one job does it for the others."""
    dtypes = [getattr(torch, name) for name in placement.dtypes]
    samples = {name: schema_samples(overload_named(name), dtypes) for name in operators}
    notes = []
    try:
        for name in operators:
            samples[name] += opinfo_samples(overload_named(name), dtypes)
    except ModuleNotFoundError as error:
        notes.append(f"its inputs come from the schema alone; install `{error.name}` for those of PyTorch's OpInfo")
    torch.save(samples, file)
    return {"notes": notes}


def _samples(file: str) -> dict[str, list[Sample]]:
    return torch.load(file, weights_only=False) if Path(file).exists() else {}


@_task
def packaging(placement: Placement, mode: str, file: str) -> Report:
    """A call is part of loading, since kernels are imported on first use."""
    attempts = [
        attempt for name, samples in _samples(file).items() for attempt in _first_valid(placement, name, samples)
    ]
    watch = Watch()
    register_a1 = _load(placement, mode).register_a1
    notes = _eager_imports(placement) if mode == "as a package" else []
    faults = faults_of_signature(register_a1, placement.chip_keys)
    if attempts:
        faults += _faults_in_use(placement, register_a1, attempts)
    if faults:
        raise AssertionError("\n".join(faults))
    return {"called": bool(watch.hits), "notes": notes}


def faults_of_signature(register_a1: Callable[..., Any], chip_keys: Sequence[str]) -> list[str]:
    """The default key is the usual one or the chip's, and further parameters are optional."""
    parameters = [item.replace(annotation=item.empty) for item in inspect.signature(register_a1).parameters.values()]
    keys = [*(key for key in chip_keys if key.startswith("Autograd")), _USUAL_KEY]
    expected = [f"(dispatch_key={key!r}, counter=None, platform=None)" for key in keys]
    fixed = [item for item in parameters[3:] if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    if str(inspect.Signature(parameters[:3])) in expected and all(item.default is not item.empty for item in fixed):
        return []
    return [f"register_a1 takes {inspect.Signature(parameters)}; callers expect {expected[0]}, so take that"]


def _first_valid(placement: Placement, name: str, samples: list[Sample]) -> list[Attempt]:
    for sample in samples:
        with suppress(Exception):
            native, ours = (
                Attempt(overload_named(name), placed(sample, placement.device), "no_grad") for _ in range(2)
            )
            native.forward()
            return [ours]
    return []


def _faults_in_use(placement: Placement, register_a1: Callable[..., Any], attempts: list[Attempt]) -> list[str]:
    library = register(placement, register_a1, {"n": 0})
    faults = []
    if not isinstance(library, torch.library.Library):
        faults.append(f"register_a1 returns {type(library).__name__}; return the `torch.library.Library`")
    for attempt in attempts:
        try:
            attempt.forward()
        except ImportError as error:
            faults.append(f"its first call fails: {placement.explain(error)}; {_cure(placement, error)}")
        except Exception:
            continue  # the kernel has loaded, and `op_level` judges it
    return faults


def _eager_imports(placement: Placement) -> list[str]:
    scopes = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    own = [scope for scope in scopes if str(scope.get("__file__")).startswith(placement.path)]
    values = [value for scope in own for value in scope.values()]
    if any(isinstance(value, ModuleType) and value.__name__.startswith("triton") for value in values):
        return ["loading it imports Triton, which FlagOS-OP's CI does not have; import the kernel on first use"]
    return []


@_task
def op_level(placement: Placement, mode: str, file: str) -> Report:
    detail, notes = check_behaviour(placement, lambda: _load(placement, mode), _samples(file))
    return {"detail": detail, "notes": notes}
