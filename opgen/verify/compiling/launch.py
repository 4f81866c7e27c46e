"""One launch of a Triton kernel, as much of it as a compiler sees, and the choice of a few that stand for all."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby


@dataclass(frozen=True)
class RecordedLaunch:
    kernel: str
    sources: Mapping[str, str]  # by module; the first has the kernel
    types: Mapping[str, str]  # of the parameters that are no constants
    constants: Mapping[str, str]  # as Python source
    folded: Mapping[str, str]  # the other parameters that Triton makes constants of, such as a stride of 1
    aligned: Sequence[str]  # the parameters that 16 divides
    options: Mapping[str, object]
    tuples: Mapping[str, str] = field(default_factory=dict)  # the parameters that are such, as Python source

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: int(text) for name, text in self.constants.items() if text.isdigit()}

    @cached_property
    def tile(self) -> int:
        """The product of the sizes that the kernel makes ranges of."""
        ranges = " ".join(re.findall(r"arange\(([^)]*)", "".join(self.sources.values())))
        return math.prod(size for name, size in self.sizes.items() if re.search(rf"\b{name}\b", ranges))

    @property
    def widest(self) -> int:
        """The bits of its first tensor's elements."""
        return int(re.sub(r"\D", "", next(iter(self.dtypes), "0")))

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(kind[1:] for kind in self.types.values() if kind.startswith("*")))

    def __str__(self) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in self.sizes.items())
        return f"{self.kernel} on {' and '.join(self.dtypes)}" + (f" with {sizes}" if sizes else "")


def representatives(launches: Iterable[RecordedLaunch]) -> list[RecordedLaunch]:
    """Triton compiles each launch apart, and all of them would take minutes.

    For each kernel these cover every dtype, every value of a flag, each size at its largest, and each stride as one
    that is not 1. Each of those is covered with the largest tile that has it, since that needs the most memory.
    """
    ranked = sorted(launches, key=lambda launch: (launch.kernel, -launch.tile, -launch.widest, len(launch.folded)))
    largest: dict[tuple[str, str], int] = {}
    for launch in ranked:
        for name, size in launch.sizes.items():
            largest[launch.kernel, name] = max(size, largest.get((launch.kernel, name), 0))
    chosen, covered = [], set[tuple[str, str, str]]()
    for _, group in groupby(ranked, lambda launch: (launch.kernel, launch.tile)):
        peers = [(launch, {(launch.kernel, *trait) for trait in _traits(launch, largest)}) for launch in group]
        while (best := max(peers, key=lambda peer: len(peer[1] - covered)))[1] - covered:
            chosen.append(best[0])
            covered |= best[1]
    return chosen


def _traits(launch: RecordedLaunch, largest: Mapping[tuple[str, str], int]) -> Iterator[tuple[str, str]]:
    yield "dtype", next(iter(launch.dtypes), "")
    yield "mixes dtypes", str(len(launch.dtypes) > 1)
    yield from (("pointer", dtype) for dtype in launch.dtypes)
    yield from (("unfolded", name) for name in launch.types if "stride" in name)
    strides = (text for name, text in launch.tuples.items() if name.endswith("_stride"))
    yield from (("stride", text if text.count(",") == 1 else "any") for text in strides)
    for name, text in launch.constants.items():
        if launch.sizes.get(name) == largest.get((launch.kernel, name)):
            yield name, text
