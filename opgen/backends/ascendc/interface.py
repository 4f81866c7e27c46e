"""One CANN operator, as its host files, tests and documents describe it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from opgen.backends.ascendc.memory import Footprint
from opgen.backends.ascendc.names import DTYPES
from opgen.ir.dtypes import Dtype, Kind, fixed
from opgen.ir.index import Index
from opgen.ir.node import Labels, Node
from opgen.naming import camel_case
from opgen.schedule.loops import Tiled
from opgen.translation import Phrase


@dataclass(frozen=True)
class CannTensor:
    name: str
    meaning: str
    dtype: Dtype
    is_ref: bool = False  # whether it is an output that names an input again, which aclnn then leaves out
    is_flag: bool = False
    is_saved: bool = False
    gradient_of: str = ""

    @property
    def parameter(self) -> str:
        return f"{self.name}Ref" if self.is_ref else self.name


@dataclass(frozen=True)
class Attribute:
    name: str
    number: Node
    default: str | None  # C++ source
    meaning: str = ""  # if it is no argument of the operator

    @property
    def is_integer(self) -> bool:
        return Kind.FLOAT not in self.number.dtype.kind

    @property
    def kind(self) -> str:
        return "Int" if self.is_integer else "Float"


@dataclass
class Demands:
    """What one variant asks of a call. Tensors are given by their positions among the operator's."""

    floating: Sequence[Sequence[int]]  # sets of arguments, each of which must have one that is no integer
    masks: Sequence[int]  # the arguments that must be bool
    unfolds: str = ""  # the size that may stand for several leading dimensions
    exact: dict[Index, None] = field(default_factory=dict)  # what must stay under 2**24
    places: list[Index] = field(default_factory=list)  # how many of a row each ranking picks
    numbers: dict[Node, None] = field(default_factory=dict)  # the attributes that it reads


@dataclass(frozen=True)
class CannOperator:
    folder: str  # in the package
    stem: str  # of its files in the package
    entry: str  # its kernel's function, and its folder in ops-nn
    inputs: Sequence[CannTensor]
    outputs: Sequence[CannTensor]
    attributes: Sequence[Attribute]  # before `layout`
    sizes: Sequence[str]
    demands: Sequence[Demands]  # of each variant
    stages: int  # the most in a call
    footprint: Footprint  # of the stage that takes the most UB
    kernel: Mapping[str, Any]  # the context of its kernel's template
    host: Mapping[str, Any]  # and of its plan's
    selects: bool
    slowness: Phrase | None  # what the scalar unit does for each element of a result
    is_backward: bool
    tiled: Mapping[str, tuple[Tiled, Labels]]  # what each function is printed from

    @property
    def type(self) -> str:
        return camel_case(self.entry)

    @property
    def tensors(self) -> list[CannTensor]:
        return [*self.inputs, *self.outputs]

    def dtypes(self, listed: Sequence[str]) -> list[str]:
        """Only a copy has a binary for integers."""
        computes = self.is_backward or any(item.floating for item in self.demands)
        takes = all(Kind.INTEGER in item.dtype.kind for item in self.inputs if item.dtype.rule == "argument")
        return [dtype for dtype in listed if fixed(dtype).is_floating or (takes and not computes)]

    def typed(self, dtype: str, integer: str = "int64") -> tuple[str, ...]:
        """The dtype of each tensor, in the binary for one of the spec's and one for indices."""
        return tuple(resolved(tensor.dtype, dtype, integer) for tensor in self.tensors)

    def natural(self, listed: Sequence[str]) -> dict[tuple[str, ...], str]:
        """The dtypes of each binary that takes tensors as they are, and the spec's dtype that it is for."""
        pairs = [(dtype, integer) for dtype in self.dtypes(listed) for integer in ("int64", "int32")]
        return {self.typed(*pair): pair[0] for pair in pairs}

    def combinations(self, listed: Sequence[str]) -> list[tuple[str, ...]]:
        """For each binary, the dtype of each tensor. The last takes any tensors as their bytes."""
        return list(dict.fromkeys([*self.natural(listed), ("uint8",) * len(self.tensors)]))

    def columns(self, listed: Sequence[str]) -> list[tuple[str, ...]]:
        """For each tensor, its dtype in each binary."""
        return list(zip(*self.combinations(listed), strict=True))

    def graph_dtypes(self, listed: Sequence[str]) -> list[list[str]]:
        return [[DTYPES[dtype].graph for dtype in column] for column in self.columns(listed)]

    def inferred_dtypes(self, listed: Sequence[str]) -> list[str]:
        """C++ source for each output's."""
        columns = list(zip(*self.natural(listed), strict=True)) or self.columns(listed)
        inputs = columns[: len(self.inputs)]
        return [
            f"context->GetInputDataType({inputs.index(column)})"
            if column in inputs
            else f"ge::{DTYPES[column[0]].graph}"
            for column in columns[len(self.inputs) :]
        ]


def resolved(rule: Dtype, dtype: str, integer: str) -> str:
    """In a call whose tensors have `dtype` wherever they may, and else `integer`, or bool."""
    operands = [resolved(operand, dtype, integer) for operand in rule.operands]
    floats = [name for name in operands if fixed(name).is_floating]
    match rule.rule:
        case "fixed":
            return rule.name
        case "argument":
            return dtype if Kind.FLOAT in rule.kind else "bool" if Kind.BOOL in rule.kind else integer
        case "promote" if not floats:
            return max(operands, key=lambda name: (name != "bool", DTYPES[name].size))
        case "numeric" | "summed" | "held" if not floats:
            is_kept = operands[0] != "bool" and rule.rule != "summed"
            return operands[0] if is_kept else "int32" if rule.rule == "held" else "int64"
    if rule.rule == "held" or not floats:
        return "float32"
    return reduce(lambda left, right: left if left == right else "float32", floats)


@dataclass(frozen=True)
class Architecture:
    """Where the entry of one generation of chips goes. They all have the same kernel and tiling data."""

    folder: str

    @property
    def up(self) -> str:
        """From there to `op_kernel/`."""
        return "../" if self.folder else ""


# By whether the chip is register-based.
ARCHITECTURES = {False: Architecture(""), True: Architecture("arch35/")}
