"""What the functions of a kernel's class share: tensors, sizes and attributes, and how C++ spells each."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from opgen.backends.ascendc.functions import is_real
from opgen.backends.ascendc.names import CppScope
from opgen.ir.dtypes import BOOL, INT64, Dtype
from opgen.ir.index import Atom, Axis, Derived, Index, Loaded, Symbol, index, spell
from opgen.ir.node import Key, Labels, Node, make
from opgen.ir.printer import noun
from opgen.naming import camel_case

FAULT = ("fault", "flag")
ON_DEVICE = {"//": "Quotient", "%": "Remainder", "min": "Smaller"}
ON_HOST = {"//": "FloorDiv", "%": "FloorMod", "min": "Least"}


@dataclass(frozen=True)
class Member:
    """A tensor."""

    name: str
    position: int  # in the tiling data
    source: str = ""  # the operator's tensor whose memory it has, if that has another name

    @property
    def variable(self) -> str:
        return f"{self.name}Gm"

    @property
    def constant(self) -> str:
        """`out_1` and `out1` stay apart."""
        return "k" + "_".join(map(camel_case, re.split(r"_(?=\d)", self.name)))


def dtype_literal(name: str) -> str:
    return f"Dtype::k{camel_case(name)}"


def stored_as(dtype: Dtype) -> str:
    """In a temporary."""
    return "float32" if is_real(dtype) else "bool" if dtype is BOOL else "int64"


def spelt(position: Index, name_of: Callable[[Symbol | Axis | Loaded], str], functions: dict[str, str]) -> str:
    def as_text(atom: Atom) -> Index | None:
        if not isinstance(atom, Derived):
            return None
        sides = (spelt(side, name_of, functions) for side in (atom.left, atom.right))
        return index(Symbol(f"{functions[atom.operation]}({', '.join(sides)})"))

    def name(atom: Symbol | Axis | Loaded) -> str:
        return atom.name if isinstance(atom, Symbol) and atom.name.endswith(")") else name_of(atom)

    return spell(position.replace(as_text), name)


class Members:
    def __init__(self, entry: str, symbols: Iterable[str]) -> None:
        # The names of the operator's tensors and attributes.
        self.scope = CppScope(entry, "attributes", "layout", "call", "size", "integers", "stages")
        fields = CppScope(is_member=True)
        self.sizes = {symbol: fields.claim(symbol) for symbol in symbols}
        self.tensors: dict[Key, Member] = {}
        self.numbers: dict[Node, str] = {}  # the attribute that brings each
        self.read: dict[Node, None] = {}  # those that the variant which is being printed reads
        self.count = 0

    def add(self, key: Key, wanted: str, source: str = "") -> Member:
        self.tensors[key] = Member(self.scope.claim(wanted), self.count, source)
        self.count += 1
        return self.tensors[key]

    def size(self, size: Index, functions: dict[str, str] = ON_HOST) -> str:
        return spelt(size, lambda atom: f"size.{self.sizes[getattr(atom, 'name', '')]}", functions)

    def number(self, node: Node, labels: Labels) -> str:
        """The member that holds what the host has worked out."""
        self.read[node] = None
        if node not in self.numbers:
            wanted = "dtype" if node.operation == "dtype" else noun(node, {} if not node.operands else labels)
            self.numbers[node] = self.scope.claim(wanted)
        return f"{self.numbers[node]}_"

    def dtype(self, dtype: Dtype) -> str:
        if dtype.rule == "fixed":
            return dtype_literal(dtype.name)
        if dtype.rule == "argument":
            return f"{self.tensors[dtype.name, 'argument'].variable}.Type()"
        return f"static_cast<Dtype>({self.number(make('dtype', (), INT64, dtype), {})})"
