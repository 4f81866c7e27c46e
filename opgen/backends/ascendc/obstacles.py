"""What in a formula Ascend C cannot compute, in its author's words, and the calls that it leaves to torch."""

from collections.abc import Iterator

from opgen.backends.ascendc.functions import ON_INTEGERS, is_ours, is_real
from opgen.ir.dtypes import FLOAT32, Dtype
from opgen.ir.node import COMPARISONS, Node, uncast
from opgen.ir.program import Program, Scatter, Sort
from opgen.translation import Phrase

MOST_DIMENSIONS = 6
_SPELLINGS = {"floor_divide": "//", "remainder": "%", "exact_power": "**"}


class Obstacle(Exception):
    """Its phrase goes on from "the formula"."""

    def __init__(self, reason: Phrase) -> None:
        super().__init__(reason)
        self.reason = reason


def check_program(program: Program) -> None:
    for effect in program.effects:
        if isinstance(effect, Sort):
            raise Obstacle(Phrase("uses `{name}`", name="sort"))
        if isinstance(effect, Scatter) and not is_real(effect.buffer.dtype):
            raise Obstacle(Phrase("adds up integers that float32 may not hold"))
    for node in (*program.nodes, *(store.place for store in program.stores)):
        operation = node.operation
        if node.is_load and len(node.operands) > MOST_DIMENSIONS:
            raise Obstacle(Phrase("has a tensor of more than {count} dimensions", count=MOST_DIMENSIONS))
        if operation == "dot":
            raise Obstacle(Phrase("has a matrix product"))
        if node.is_host:
            continue
        if operation in ON_INTEGERS and is_real(node.dtype):
            raise Obstacle(Phrase("uses `{name}` on floats", name=_SPELLINGS.get(operation, operation)))
        if operation == "exact_power":
            raise Obstacle(Phrase("uses `{name}` on integers", name=_SPELLINGS[operation]))


def floating_sets(program: Program) -> list[frozenset[str]]:
    """Sets of undeclared tensors, each of which needs a floating one, or else torch would compute with integers."""
    found = [_names(dtypes) for node in program.nodes if not node.is_host for dtypes in _meetings(node)]
    for store in program.stores:
        source = uncast(store.value)
        is_copy = source.is_load and source.dtype is store.buffer.dtype and not is_ours(store.buffer)
        found += [] if is_copy and store.place.axes >= set(store.axes) else [_names([store.buffer.dtype])]
    found += [_names([effect.buffer.dtype]) for effect in program.effects if isinstance(effect, Scatter)]
    sets = list(dict.fromkeys(filter(None, found)))
    return [names for names in sets if not any(other < names for other in sets)]


def _names(dtypes: list[Dtype]) -> frozenset[str]:
    return frozenset[str]().union(*(dtype.arguments for dtype in dtypes if dtype.is_either))


def _meetings(node: Node) -> Iterator[list[Dtype]]:
    operands = [operand.dtype for operand in node.operands]
    if node.operation == "cast":
        is_widening = node.dtype is FLOAT32 or node.dtype.rule == "held"
        if not (is_widening or node.dtype.is_floating):
            yield from ([node.dtype], operands)
    elif node.operation in COMPARISONS and any(item.is_constant and abs(item.detail) < 2**24 for item in node.operands):
        return  # rounding an integer to float32 keeps it on its side of a small number
    elif not node.is_load and node.operation != "index":
        yield [node.dtype, *operands]
