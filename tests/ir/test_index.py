"""Index polynomials and their proofs, beside plain integers at every position."""

import copy
import operator
import pickle
import random
from itertools import product

import pytest
from evaluation import position_at

from opgen.ir.dtypes import INT64
from opgen.ir.index import ZERO, Axis, Loaded, Symbol, fresh_axis, index, is_nonnegative, is_within, least, spell
from opgen.ir.node import FALSE, TRUE, before, equal, parameter, position

M, N = index(Symbol("m")), index(Symbol("n"))
ROW, COLUMN, WIDE = Axis(M), Axis(N), Axis(2 * N + 1)
NAMES = {Symbol("m"): "m", Symbol("n"): "n", ROW: "row", COLUMN: "column", WIDE: "wide"}
SIZES = [(m, n) for m in range(4) for n in range(4)]
SEEDS = pytest.mark.parametrize("seed", range(4))


def points(*indices):
    """Every size from 0, and every position along the axes that these use."""
    axes = list(frozenset().union(*(item.axes for item in indices)))
    for m, n in SIZES:
        for places in product(*(range(position_at(axis.size, {"m": m, "n": n})) for axis in axes)):
            yield {"m": m, "n": n, **dict(zip(axes, places, strict=True))}


def drawn(chooser, depth, leaves):
    """An index, and the same arithmetic on integers. `leaves` gets the atoms, which may cancel in the index."""
    if not depth:
        leaves.append(leaf := index(chooser.choice([*NAMES, *NAMES, -2, -1, 1, 2, 3])))
        return leaf, lambda at: position_at(leaf, at)
    function = chooser.choice(
        [operator.add, operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min]
    )
    left, first = drawn(chooser, depth - 1, leaves)
    if function in (operator.floordiv, operator.mod):
        right = chooser.choice([index(2), index(3), N, 2 * N, N + 1, M * N])
        return function(left, right), lambda at: function(first(at), position_at(right, at))
    right, second = drawn(chooser, chooser.randrange(depth), leaves)
    return (least if function is min else function)(left, right), lambda at: function(first(at), second(at))


def samples(seed, count):
    """Indices, each with its true value wherever nothing divides by zero."""
    chooser = random.Random(seed)
    for _ in range(count):
        built, meaning = drawn(chooser, chooser.randint(1, 3), leaves := [])
        values = []
        for at in points(*leaves):
            try:
                values.append((at, meaning(at)))
            except ZeroDivisionError:
                continue
        yield built, values


@SEEDS
def test_simplifying_and_spelling_keep_every_value(seed):
    for built, values in samples(seed, 150):
        code = compile(spell(built, NAMES.get), "index", "eval")
        for at, expected in values:
            assert position_at(built, at) == expected, (built, at)
            assert eval(code, {NAMES.get(key, key): value for key, value in at.items()}) == expected, (built, at)


@SEEDS
def test_what_is_proved_holds_everywhere(seed):
    proved = 0
    for built, values in samples(seed + 10, 150):
        for bound in (ZERO, M, N, M * N, 2 * N + 1):
            for found, is_above in ((is_nonnegative(built - bound), True), (is_nonnegative(bound - 1 - built), False)):
                proved += found
                assert not found or all((value >= position_at(bound, at)) == is_above for at, value in values), (
                    str(built),
                    str(bound),
                )
    assert proved > 100


@pytest.mark.parametrize(
    ("place", "size"),
    [
        (index(COLUMN), N),
        (N + COLUMN, 2 * N),
        (2 * index(COLUMN) + 1, 2 * N),
        (N - 1 - COLUMN, N),
        (N * ROW + COLUMN, M * N),
        (N * Axis(M // N) + COLUMN, M),
        (index(WIDE) % N, N),
        (index(Axis(M * N)) // N, M),
        (least(index(WIDE), index(COLUMN)), N),
    ],
    ids=str,
)
def test_slices_flips_and_reshapes_are_known_to_stay_inside(place, size):
    assert is_within(place, size)
    assert not is_within(place + size, size)
    assert not is_within(place - 2, size)


def test_equal_polynomials_are_equal():
    assert 2 * N - N == N
    assert (M + N) * (M - N) == M * M - N * N
    assert hash(M * N + 1) == hash(1 + N * M)
    assert (index(ROW), index(COLUMN)) == ((N * ROW + COLUMN) // N, (N * ROW + COLUMN) % N)


def test_nothing_is_known_of_a_loaded_position():
    loaded = index(Loaded(parameter("at", INT64)))
    assert not is_nonnegative(loaded) and not is_nonnegative(N - loaded)
    assert before(-1, loaded) not in (TRUE, FALSE)


def test_comparisons_of_positions_are_settled_where_they_can_be():
    assert (before(COLUMN, N), before(N + COLUMN, N), equal(position(COLUMN), position(N))) == (TRUE, FALSE, FALSE)
    assert before(ROW, COLUMN) not in (TRUE, FALSE)


def test_a_fresh_axis_differs_from_those_of_its_size():
    assert fresh_axis(N, [ROW, None]) == COLUMN
    assert fresh_axis(N, [COLUMN, Axis(N, 2)]) == Axis(N, 1)


def test_equal_indices_are_one_object_and_so_are_their_copies():
    value = (ROW * N + COLUMN) // (2 * M + 1)
    assert (COLUMN + N * Axis(index(Symbol("m")), ordinal=0)) // (M + M + 1) is value
    assert copy.copy(value) is copy.deepcopy(value) is pickle.loads(pickle.dumps(value)) is value
