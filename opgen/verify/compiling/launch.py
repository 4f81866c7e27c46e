"""One launch of a Triton kernel, as much of it as a compiler sees, and the choice of a few that stand for all."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    kernel: str
    sources: Mapping[str, str]  # by module; the first has the kernel
    types: Mapping[str, str]  # of the parameters that are no constants
    constants: Mapping[str, str]  # as Python source
    folded: Mapping[str, str]  # the other parameters that Triton makes constants of, such as a stride of 1
    aligned: Sequence[str]  # the parameters that 16 divides
    options: Mapping[str, object]

    @property
    def sizes(self) -> dict[str, int]:
        return {name: int(text) for name, text in self.constants.items() if text.isdigit()}

    @property
    def tile(self) -> int:
        return math.prod(filter(None, self.sizes.values()))

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(kind[1:] for kind in self.types.values() if kind.startswith("*")))

    def __str__(self) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in self.sizes.items())
        return f"{self.kernel} on {' and '.join(self.dtypes)}" + (f" with {sizes}" if sizes else "")


def representatives(launches: Iterable[Launch]) -> list[Launch]:
    """Triton compiles each launch apart, and all of them would take minutes.

    For each kernel these cover every dtype, every value of a flag, each size at its largest, and each stride as one
    that is not 1. Larger tiles are taken first, and then those with less folded, as both need more memory.
    """
    ranked = sorted(launches, key=lambda launch: (launch.kernel, -launch.tile, len(launch.folded), len(launch.aligned)))
    largest: dict[tuple[str, str], int] = {}
    for launch in ranked:
        for name, size in launch.sizes.items():
            largest[launch.kernel, name] = max(size, largest.get((launch.kernel, name), 0))
    chosen, covered = [], set[tuple[str, ...]]()
    for launch in ranked:
        if traits := {(launch.kernel, *trait) for trait in _traits(launch, largest)} - covered:
            chosen.append(launch)
            covered |= traits
    return chosen


def _traits(launch: Launch, largest: Mapping[tuple[str, str], int]) -> Iterator[tuple[str, ...]]:
    yield ()
    yield from (("dtype", dtype) for dtype in launch.dtypes)
    yield from (("unfolded", name) for name in launch.types if "stride" in name)
    for name, text in launch.constants.items():
        if name not in launch.sizes or launch.sizes[name] == largest[launch.kernel, name]:
            yield name, text
