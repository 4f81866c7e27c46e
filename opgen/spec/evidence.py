"""What `opgen verify` stores beside a spec: a record of its results, and a baseline of timings, for each platform."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from opgen.errors import InputError, Location, Problem
from opgen.spec.base import describe
from opgen.spec.document import shown
from opgen.spec.values import Dtype

RECORDS = "records"
BASELINES = "baselines"
LEVELS = ("kernel_level", "op_level", "framework_level")
DEVICE_CHECKS = (*LEVELS, "golden")

Milliseconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def text(self) -> str:
        return json.dumps({"format": 1} | self.model_dump(by_alias=True), indent=2, ensure_ascii=False) + "\n"


class Outcome(Stored):
    status: Literal["pass", "fail", "not-run"]
    detail: str


class Timing(Stored):
    """One case in one direction. Where a figure is missing, `reasons` says why."""

    case: str
    dtype: Dtype
    direction: Literal["forward", "backward"]
    headline: bool  # whether it is the case that a single figure stands for
    ours_ms: Milliseconds | None
    ours_GBps: float | None
    native_ms: Milliseconds | None
    native_GBps: float | None
    speedup: float | None
    warmup: int
    iters: int
    reasons: dict[str, str]


class Record(Stored):
    format: Literal[1] = 1
    op: str
    platform: str
    evidence: Literal["device", "simulated"]
    date: Annotated[str, Field(pattern=r"^\d{4}-\d\d-\d\d$")]
    fingerprint: str
    environment: dict[str, str]
    checks: dict[str, Outcome]
    timings: tuple[Timing, ...] = ()


class Metrics(Stored):
    latency_ms: Milliseconds
    GBps: float | None = None


class Provenance(Stored):
    updated_at: str = ""
    git_commit: str | None = None
    git_dirty: bool | None = None
    env_fingerprint: dict[str, str | None] = {}


class BaselineCase(Provenance):
    metrics: Metrics
    warmup: int
    iters: int
    case: str = ""
    direction: str = ""
    native_ms: Milliseconds | None = None  # timed in turn with ours, so it shows how fast the machine was


class Baseline(Provenance):
    """FlagOS-OP's `perf/baselines/<platform>.json`, with a few more keys."""

    format: Literal[1] = 1
    version: Literal[1] = Field(1, alias="schema")
    device: str
    chip: str = ""
    reference: str = ""  # a digest of reference.py, which is what `native_ms` timed unless the operator overrides one
    created_at: str = ""
    cases: dict[str, BaselineCase]


StoredType = TypeVar("StoredType", bound=Stored)


def file_name(folder: str, platform: str) -> str:
    """Inside `specs/<op>/`."""
    return f"{folder}/{platform}.json"


def is_evidence(name: str) -> bool:
    """It speaks for one workspace's kernels, so it is never copied with a spec."""
    return name.startswith((f"{RECORDS}/", f"{BASELINES}/"))


def read_stored(model: type[StoredType], folder: Path, files: Mapping[str, str], name: str) -> StoredType | None:
    """`files` holds the text of what is in `folder`."""
    if name not in files:
        return None
    path = shown(folder / name)
    try:
        return model.model_validate(json.loads(files[name]))
    except json.JSONDecodeError as error:
        cause, place = f"not valid JSON: {error.msg}", Location(path, error.lineno, error.colno)
    except ValidationError as error:
        cause, place = describe(model, error.errors()[0]), Location(path)
    raise InputError(Problem(f"{cause}; restore the file, or delete it and measure again", place))


def read_records(folder: Path, files: Mapping[str, str], platforms: Iterable[str]) -> dict[str, Record]:
    found = {name: read_stored(Record, folder, files, file_name(RECORDS, name)) for name in platforms}
    return {name: record for name, record in found.items() if record}
