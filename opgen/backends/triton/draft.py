"""A plan while it is printed: the names of its tensors and numbers, and the kernels that it brings to its module."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from opgen.backends.heading import heading_of
from opgen.backends.host import HostWriter, indented, size_text, wrapped
from opgen.backends.module import Direction
from opgen.backends.triton.dialect import Dialect
from opgen.backends.triton.parameters import Scalars
from opgen.ir.node import Buffer, Labels, Node
from opgen.ir.program import Product
from opgen.schedule.loops import Tiled
from opgen.schedule.verifier import verify


@dataclass(frozen=True)
class Facts:
    """What tiles are planned from, and documents tell."""

    live_values: int = 1
    launches: int = 0
    passes: int = 0  # over a long row, or 0 if nothing reads whole rows
    checks: bool = False  # of indices
    is_wide: bool = False  # whether a tile holds 64-bit values

    def __or__(self, other: "Facts") -> "Facts":
        return Facts(*map(max, vars(self).values(), vars(other).values()))


@dataclass
class Functions:
    """Those of a module so far. Variants share the ones that they have in common."""

    names: dict[tuple[str, ...], str] = field(default_factory=dict)  # by parameters and body
    texts: list[Sequence[str]] = field(default_factory=list)
    tiled: dict[str, tuple[Tiled | Product, Labels]] = field(default_factory=dict)  # what each kernel is printed from


class Draft:
    def __init__(
        self, operator: str, direction: Direction, dialect: Dialect, rounds_products: bool, functions: Functions
    ) -> None:
        self.direction, self.dialect, self.rounds_products = direction, dialect, rounds_products
        self.facts = Facts()
        self.host = HostWriter(direction.names, direction.scope, {})
        self.numbers: dict[Node, str] = {}  # the plan's parameter that brings each
        self._functions = functions
        self._stem = f"{operator}_{direction.name}"
        self._slots = dict(direction.slots)
        self._has_kernel = False

    def slot(self, buffer: Buffer) -> str:
        """Its variable. The statement that allocates a new one waits for `after_host`."""
        if buffer.key not in self._slots:
            name = self._slots[buffer.key] = self.direction.scope.claim(buffer.name)
            dtype = self.host.dtype(buffer.dtype)
            self.host.lines += wrapped(f"{name} = plan.{buffer.role}(", [dtype, *map(size_text, buffer.sizes)], ")")
        return self._slots[buffer.key]

    def number(self, node: Node, word: str) -> str:
        if node not in self.numbers:
            is_taken = word in self.numbers.values() or word in self._slots.values()
            is_own = self.direction.arguments.get(word) == word and not is_taken
            self.numbers[node] = word if is_own else self.direction.scope.claim(word)
        return self.numbers[node]

    def last_arguments(self, parameters: Scalars) -> list[str]:
        """Of a launch: its numbers, and its dtypes by name."""
        numbers = [self.number(node, word) for node, word in parameters.numbers.items()]
        dtypes = (f"{name}={self.host.dtype(dtype)}" for dtype, name in parameters.dtypes.items())
        return [*[f"[{', '.join(numbers)}]"] * bool(numbers), *dtypes]

    def after_host(self, lines: Sequence[str]) -> list[str]:
        """The lines, after the statements that give their tensors and dtypes."""
        earlier, self.host.lines = self.host.lines, []
        return [*earlier, *lines]

    @contextmanager
    def branch(self) -> Iterator[None]:
        """For the lines under an `if`. The tensors and dtypes that they name are unknown outside it."""
        outer = self._slots, self.host
        self._slots, self.host = dict(self._slots), self.host.nested()
        yield
        self._slots, self.host = outer

    def kernel(
        self, tiled: Tiled | Product, labels: Labels, parameters: Scalars, body: Sequence[str], suffix: str
    ) -> str:
        """The name of the kernel with this body, which is added to the module if that has none."""
        functions, body = self._functions, [*parameters.opening(), *body]
        groups = [line for group in parameters.signature(body) if group for line in _lines_of(group)]
        if (text := (*groups, *body)) not in functions.names:
            verify(tiled)
            ending = "_in_passes" if isinstance(tiled, Tiled) and tiled.schedule == "looped" else ""
            name = functions.names[text] = self.direction.scope.claim(self._stem + suffix + ending)
            functions.tiled[name] = tiled, labels
            body = [*self._heading(), *body]
            functions.texts.append(["@triton.jit", f"def {name}(", *indented(groups), "):", *indented(body)])
            self._has_kernel = True
        return functions.names[text]

    def _heading(self) -> list[str]:
        """A direction's first kernel starts with what it computes."""
        direction = self.direction
        lines = [] if self._has_kernel else heading_of(direction.formula, direction.variant, direction.is_backward)
        return [f"# {line}".rstrip() for line in lines]

    def plan(self, body: Sequence[str]) -> str:
        """The name of the plan with this body, which is added to the module if that has none."""
        functions, parameters = self._functions, ["plan", *self.direction.slots.values(), *self.numbers.values()]
        if (text := (*parameters, *body)) not in functions.names:
            name = functions.names[text] = f"plan_{self.direction.name}"
            functions.texts.append([*wrapped(f"def {name}(", parameters, "):"), *indented(body or ["pass"])])
        return functions.names[text]


def _lines_of(group: Sequence[str]) -> list[str]:
    lines = wrapped("", group, "", width=112)
    return [f"{lines[0]},"] if len(lines) == 1 else [line.strip() for line in lines[1:-1]]
