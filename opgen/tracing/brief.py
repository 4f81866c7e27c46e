"""What the processes of a trace tell each other, through one temporary folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import TypeAdapter

Shape = tuple[int, ...]
MessageType = TypeVar("MessageType", bound="Message")


class Message:
    """A dataclass of which the folder has one, in a file of its name."""

    @classmethod
    def read(cls: type[MessageType], folder: Path) -> MessageType:
        return TypeAdapter(cls).validate_json((folder / f"{cls.__name__}.json").read_bytes())

    def write(self, folder: Path) -> None:
        (folder / f"{type(self).__name__}.json").write_bytes(TypeAdapter(type(self)).dump_json(self))


@dataclass(frozen=True)
class Claimant:
    """An operator that `patch` would try, as plain torch."""

    source: str
    function: str
    required: list[str]
    optional: list[str]
    replaces: list[str]


@dataclass(frozen=True)
class Brief(Message):
    platform: str
    device: str
    backend_key: str
    package: str
    runtime: str
    overloads: list[str]  # that the workspace overrides
    claimants: dict[str, Claimant]


@dataclass
class CallGroup:
    """All the calls of one overload with like arguments, and whether the workspace serves them."""

    name: str
    calls: int
    idle: str  # what it is, if it computes nothing
    size: int  # the bytes that one call moves
    shapes: list[Shape]
    dtypes: list[str]
    has_kernel: bool = False
    objection: str = ""
    inner: list["CallGroup"] = field(default_factory=list)  # if the chip composes it from other operators

    @property
    def is_served(self) -> bool:
        if self.has_kernel:
            return not self.objection
        return bool(self.inner) and all(item.is_served for item in self.inner)


@dataclass
class Examination(Message):
    groups: list[CallGroup] = field(default_factory=list)
    on_host: int = 0
    transfers: int = 0
    microseconds: dict[str, tuple[float, float]] = field(default_factory=dict)  # ours and native, by overload


@dataclass(frozen=True)
class Sighting:
    """A layer that an operator claims."""

    SUFFIX: ClassVar[str] = ".layers"

    path: str
    kind: str
    operator: str  # that fits it, if one does
    reason: str
    shape: Shape | None = None  # of the operator's first tensor
    sizes: dict[str, int] = field(default_factory=dict)  # that this leaves open, by their names in the catalogue
