"""Nodes, substitution, and the verifier of programs."""

import math

import pytest
from evaluation import SIZES, Machine

from opgen.ir.dtypes import FLOAT32, INT64
from opgen.ir.index import Axis, Symbol, index
from opgen.ir.node import Buffer, constant, load, make, reduction, walk
from opgen.ir.program import Program, Store, whole
from opgen.ir.rewriting import Substitution

WIDTH = index(Symbol("width"))
FIRST, SECOND = Axis(WIDTH), Axis(WIDTH, 1)
SQUARE = Buffer("square", FLOAT32, (WIDTH, WIDTH), "argument")
OUT = Buffer("out", FLOAT32, (WIDTH,), "result")
ELEMENT = whole(SQUARE, [FIRST, SECOND])


def test_equal_expressions_are_one_node_and_zeros_keep_their_sign():
    assert ELEMENT * 2 + 1 is whole(SQUARE, [FIRST, SECOND]) * 2.0 + 1.0
    assert constant(math.nan) is constant(math.nan)
    assert constant(0.0) is not constant(-0.0)


def test_nothing_is_folded_that_nan_would_tell():
    assert {(ELEMENT * 0).operation, (ELEMENT - ELEMENT).operation} == {"multiply", "subtract"}


def test_a_long_chain_is_walked_in_order_with_no_recursion():
    node = ELEMENT
    for _ in range(3000):
        node = node + node
    places = {item: place for place, item in enumerate(walk([node]))}
    assert len(places) == 3003
    assert all(places[operand] < place for item, place in places.items() for operand in item.operands)


def test_a_position_is_not_captured_by_a_reductions_own_axis():
    values = {(row, column): 10.0**row * column for row in range(4) for column in range(4)}
    moved = Substitution({})(reduction("sum", ELEMENT, SECOND), {FIRST: index(SECOND)})

    machine = Machine({("square", "argument"): values})
    assert [machine.value(moved, SIZES | {SECOND: row}) for row in range(4)] == [6, 60, 600, 6000]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (ELEMENT, "does not walk all its axes"),
        (load(SQUARE, [FIRST]), "wrong rank"),
        (make("add", [load(SQUARE, [FIRST, 0]), constant(1, INT64)], FLOAT32), "mixes"),
        (make("where", [load(SQUARE, [FIRST, 0])] * 3, FLOAT32), "no condition"),
    ],
)
def test_the_verifier_refuses_a_broken_program(value, message):
    with pytest.raises(AssertionError, match=message):
        Program((Store(whole(OUT, [FIRST]), value, (FIRST,)),), {}).verify()


def test_pruning_keeps_the_temporaries_that_an_output_needs():
    first, second, unread = (whole(Buffer(name, FLOAT32, (WIDTH,)), [FIRST]) for name in "abc")
    pairs = [(first, load(SQUARE, [FIRST, 0])), (unread, first), (second, -first), (whole(OUT, [FIRST]), second)]
    program = Program(tuple(Store(place, value, (FIRST,)) for place, value in pairs), {})

    assert [store.buffer.name for store in program.pruned().stores] == ["a", "b", "out"]
