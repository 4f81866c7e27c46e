"""What the processes of a trace tell each other, through one temporary folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from pydantic import TypeAdapter

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Claimant:
    """An operator that `patch` would try, as plain torch."""

    source: str
    function: str
    required: list[str]
    optional: list[str]
    replaces: list[str]


@dataclass(frozen=True)
class Brief:
    FILE: ClassVar[str] = "brief.json"

    platform: str
    device: str
    backend_key: str
    package: str
    runtime: str
    overloads: list[str]  # that the workspace overrides
    claimants: dict[str, Claimant]

    @classmethod
    def read(cls, folder: Path) -> "Brief":
        return TypeAdapter(cls).validate_json((folder / cls.FILE).read_bytes())

    def write(self, folder: Path) -> None:
        (folder / self.FILE).write_bytes(TypeAdapter(Brief).dump_json(self))


@dataclass
class Verdict:
    """On all the calls of one overload with like arguments."""

    name: str
    calls: int
    idle: str  # what it is, if it computes nothing
    size: int  # the bytes that one call moves
    shapes: list[Shape]
    dtypes: list[str]
    has_kernel: bool = False
    objection: str = ""
    inner: list["Verdict"] = field(default_factory=list)  # if the chip composes it from other operators

    @property
    def is_served(self) -> bool:
        if self.has_kernel:
            return not self.objection
        return bool(self.inner) and all(item.is_served for item in self.inner)


@dataclass
class Examination:
    FILE: ClassVar[str] = "examination.json"

    verdicts: list[Verdict] = field(default_factory=list)
    on_host: int = 0
    transfers: int = 0
    microseconds: dict[str, tuple[float, float]] = field(default_factory=dict)  # ours and native, by overload

    @classmethod
    def read(cls, folder: Path) -> "Examination":
        return TypeAdapter(cls).validate_json((folder / cls.FILE).read_bytes())

    def write(self, folder: Path) -> None:
        (folder / self.FILE).write_bytes(TypeAdapter(Examination).dump_json(self))


@dataclass(frozen=True)
class Sighting:
    """A layer that an operator claims."""

    SUFFIX: ClassVar[str] = ".layers"

    path: str
    kind: str
    operator: str  # that fits it, if one does
    reason: str
    shape: Shape | None  # of the operator's first tensor
