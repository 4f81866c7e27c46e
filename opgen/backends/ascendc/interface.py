"""One CANN operator, as its host files, tests and documents describe it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from opgen.backends.ascendc.memory import Footprint
from opgen.backends.ascendc.names import DTYPES
from opgen.ir.node import Labels
from opgen.naming import camel_case
from opgen.schedule.loops import Tiled


@dataclass(frozen=True)
class CannTensor:
    name: str
    meaning: str
    dtypes: tuple[str, ...] = ()  # its own choices; without any it has the operator's dtype


@dataclass(frozen=True)
class Attribute:
    name: str
    is_integer: bool
    default: str | None  # C++ source
    meaning: str = ""  # if it is no argument of the operator

    @property
    def kind(self) -> str:
        return "Int" if self.is_integer else "Float"


@dataclass(frozen=True)
class CannOperator:
    folder: str  # in the package
    stem: str  # of its files in the package
    entry: str  # its kernel's function, and its folder in ops-nn
    recipe: str  # names the functions in `op_host/common` that serve it
    inputs: Sequence[CannTensor]
    outputs: Sequence[CannTensor]
    footprint: Footprint
    kernel: Mapping[str, Any]  # the context of its kernel's template
    attributes: Sequence[Attribute] = ()
    facts: Mapping[str, str] = field(default_factory=dict)  # C++ source for the host's description of it
    fields: Sequence[str] = ()  # of its tiling data, beside those of the plan
    headers: Sequence[str] = ()  # what it includes from the `common` folders
    is_backward: bool = False
    tiled: Mapping[str, tuple[Tiled, Labels]] = field(default_factory=dict)  # what each function is printed from

    @property
    def type(self) -> str:
        return camel_case(self.entry)

    @property
    def tensors(self) -> list[CannTensor]:
        return [*self.inputs, *self.outputs]

    @property
    def dtype_macros(self) -> list[tuple[str, int]]:
        """The macro, and the position, of each input whose dtype tells one binary from another."""
        varying = [index for index, tensor in enumerate(self.inputs) if index == 0 or tensor.dtypes]
        return [(f"DTYPE_{self.inputs[index].name.upper()}", index) for index in varying]

    @property
    def binding(self) -> str:
        """The name under which a build lists it."""
        return self.entry

    def dtypes(self, listed: Sequence[str]) -> list[str]:
        """A backward always has float32, in which a gradient that torch must still sum is computed."""
        return list(dict.fromkeys([*listed, "float32"] if self.is_backward else listed))

    def combinations(self, listed: Sequence[str]) -> list[tuple[str, ...]]:
        """For each binary, the dtype of each tensor."""
        choices = ([tensor.dtypes or [dtype] for tensor in self.tensors] for dtype in self.dtypes(listed))
        return [combination for each in choices for combination in product(*each)]

    def graph_dtypes(self, listed: Sequence[str]) -> list[list[str]]:
        """For each tensor, its dtype in each binary."""
        return [[DTYPES[dtype].graph for dtype in column] for column in zip(*self.combinations(listed), strict=True)]


@dataclass(frozen=True)
class Architecture:
    """Where the entry of one generation of chips goes. They all have the same kernel and tiling data."""

    folder: str
    suffix: str = ""
    data_header: str = "tiling_data"

    @property
    def up(self) -> str:
        """From there to `op_kernel/`."""
        return "../" if self.folder else ""

    def tiling_data(self, cann: CannOperator) -> str:
        return f"{cann.type}TilingData"

    def data_path(self, cann: CannOperator) -> str:
        return f"op_kernel/{cann.stem}_{self.data_header}.h"


# By whether the chip is register-based.
ARCHITECTURES = {False: Architecture(""), True: Architecture("arch35/")}
