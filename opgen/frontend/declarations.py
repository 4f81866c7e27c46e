"""What `tensors` says of a tensor, as in `float[..., heads, 2*half]`."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple
from unicodedata import normalize

from opgen.errors import TextError, unknown
from opgen.ir.dtypes import Dtype, Kind, fixed, of_argument
from opgen.ir.index import Index, Symbol, index, symbols_of
from opgen.naming import DTYPE_ALIASES, DTYPES, check_argument_name

HIGHEST_RANK = 8

_LONGEST_SIZE = 80  # characters
_KINDS = {"float": Kind.FLOAT, "int": Kind.INTEGER, "any": Kind.ANY}


class Declaration:
    def __init__(self, text: str, dtype: str, sizes: tuple[Index, ...], has_leading: bool) -> None:
        """`dtype` is a dtype's name, one of `_KINDS`, or empty if the formula has only implied the sizes."""
        self.text, self.dtype, self.sizes, self.has_leading = text, dtype, sizes, has_leading

    def dtype_of(self, name: str) -> Dtype:
        return of_argument(name, _KINDS[self.dtype]) if self.dtype in _KINDS else fixed(self.dtype)

    @property
    def symbols(self) -> list[str]:
        return symbols_of(self.sizes)


def parse_declaration(text: str) -> Declaration:
    """It may also be written as jaxtyping's `Float[Tensor, "tokens width"]`."""
    if odd := next((item for item in text if not item.isspace() and normalize("NFKC", item) != item), None):
        raise TextError(
            f"`{odd}` is a full-width or other special character; type `{normalize('NFKC', odd)}`", text.index(odd)
        )
    match = re.fullmatch(r"""\s*([\w.]+)\s*\[(?:\s*(?:torch\.)?Tensor\s*,\s*["']?)?([^\[\]"']*)["']?\s*\]\s*""", text)
    if not match:
        raise TextError("write a dtype and then the sizes, as in `float[tokens, width]`, `int[...]` or `float32[]`")
    word = match[1].lower().removeprefix("torch.")
    dtype = word if word in _KINDS else DTYPE_ALIASES.get(word, word)
    if dtype not in (*_KINDS, *DTYPES):
        raise TextError(unknown("dtype", word, [*_KINDS, *DTYPES]), match.start(1))
    if gap := re.search(r"(^|,)\s*,", match[2]):
        raise TextError("a size is missing before this comma", match.start(2) + gap.end() - 1)
    # jaxtyping parts its sizes with spaces.
    pattern = r"[^,]+" if "," in match[2] or re.search(r"\s[*+]|[*+]\s", match[2]) else r"\S+"
    parts = [part for part in re.finditer(pattern, match[2]) if part[0].strip()]
    has_leading = bool(parts) and parts[0][0].strip() == "..."
    if len(parts) > HIGHEST_RANK:
        raise TextError(f"the limit is {HIGHEST_RANK} dimensions", match.start(2))
    sizes = []
    for part in parts[has_leading:]:
        try:
            sizes.append(parse_size(part[0].strip()))
        except ValueError as error:
            raise TextError(str(error), match.start(2) + part.end() - len(part[0].lstrip())) from None
    plain = f"{dtype}[{', '.join([*['...'] * has_leading, *(str(size).replace(' * ', '*') for size in sizes)])}]"
    return Declaration(plain, dtype, tuple(sizes), has_leading)


def parse_size(text: str) -> Index:
    """Names and whole numbers, added and multiplied."""

    def size(node: ast.expr) -> Index:
        match node:
            case ast.Constant(value=number) if type(number) is int:
                if not 0 < number < 1 << 31:
                    raise ValueError("a number in a size is from 1 to 2147483647")
                return index(number)
            case ast.Name(id="_"):
                raise ValueError("give this size a name; sizes with the same name are equal")
            case ast.Name(id=name):
                return index(Symbol(check_argument_name(name)))
            case ast.BinOp(left=left, op=ast.Add() | ast.Mult() as symbol, right=right):
                return size(left) + size(right) if isinstance(symbol, ast.Add) else size(left) * size(right)
        raise SyntaxError

    if text == "..." or text.startswith("*"):
        raise ValueError("`...` stands for leading dimensions, and it comes first")
    if len(text) > _LONGEST_SIZE:
        raise ValueError(f"the limit for a size is {_LONGEST_SIZE} characters")
    try:
        return size(ast.parse(text, mode="eval").body)
    except SyntaxError:
        raise ValueError(
            f"`{text}` is no size; write a name, a number, or their sums and products, such as `2*half`"
        ) from None


class Solution(NamedTuple):
    """A dimension of `tensor` is `factor` times a size, plus `rest`."""

    tensor: str
    place: int  # from the end
    rest: Index
    factor: Index

    def source(self, dimension: str, spelt: Callable[[Index], str]) -> str:
        """The size as Python, given the source of that dimension."""
        if self.rest.constant != 0:
            rest = spelt(self.rest) if len(self.rest.terms) == 1 else f"({spelt(self.rest)})"
            dimension = f"({dimension} - {rest})"
        if self.factor.constant == 1:
            return dimension
        divisor = spelt(self.factor) if self.factor.constant else f"max({spelt(self.factor)}, 1)"
        return f"{dimension} // {divisor}"


def solve(declared: Mapping[str, Declaration], given: Iterable[str]) -> dict[str, Solution]:
    """How a call finds each size."""
    known, solved = set(given), {}
    dimensions = [
        (name, place, size)
        for name, item in declared.items()
        for place, size in enumerate(item.sizes, -len(item.sizes))
    ]
    for name, place, size in sorted(dimensions, key=lambda item: (item[2].atom is None, len(item[2].atoms))) * 2:
        unknowns = [atom for atom in size.atoms if isinstance(atom, Symbol) and atom.name not in known]
        if len(unknowns) == 1 and not any(monomial.count(unknowns[0]) > 1 for monomial, _ in size.terms):
            rest = Index(tuple(term for term in size.terms if unknowns[0] not in term[0]))
            solved[unknowns[0].name] = Solution(name, place, rest, (size - rest) // unknowns[0])
            known.add(unknowns[0].name)
    if missing := [name for item in declared.values() for name in item.symbols if name not in known]:
        raise ValueError(f"no dimension in `tensors` shows the size `{missing[0]}`; give it one, or an `int` argument")
    return solved
