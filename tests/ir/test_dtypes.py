"""A dtype rule is decided before the call shows any dtype, so it has to be right for all of them."""

import random
from itertools import product

import pytest

from opgen.ir import dtypes
from opgen.ir.dtypes import BOOL, DEFAULT, FLOAT32, INT32, INT64, Kind, fixed, of_argument

NAMES = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32"]
_MEETINGS = {frozenset(["uint8", "int8"]): "int16", frozenset(["float16", "bfloat16"]): "float32"}
_ORDER = [*NAMES[:3], "int16", *NAMES[3:]]
ARGUMENTS = [of_argument("a", Kind.ANY), of_argument("b", Kind.FLOAT), of_argument("c", Kind.INTEGER)]


def kind(name):
    return fixed(name).kind


def promoted(left, right, left_rank=True, right_rank=True):
    """As `torch.result_type` has it."""
    if left_rank != right_rank:
        strong, weak = (left, right) if left_rank else (right, left)
        if kind(weak).value <= kind(strong).value:
            return strong
    return _MEETINGS.get(frozenset([left, right])) or max(left, right, key=_ORDER.index)


MEANINGS = {
    "floating": lambda name: name if kind(name) is Kind.FLOAT else "float32",
    "numeric": lambda name: "int64" if name == "bool" else name,
    "summed": lambda name: name if kind(name) is Kind.FLOAT else "int64",
    "held": lambda name: "float32" if kind(name) is Kind.FLOAT else "int32" if name == "bool" else name,
}


def resolved(dtype, call):
    if dtype.rule in ("fixed", "argument", "default"):
        return "float32" if dtype is DEFAULT else call[dtype.name] if dtype.rule == "argument" else dtype.name
    operands = [resolved(operand, call) for operand in dtype.operands]
    return promoted(*operands, *dtype.ranks) if dtype.rule == "promote" else MEANINGS[dtype.rule](*operands)


def drawn(chooser, depth):
    """A rule, its rank, and the same steps on a call's dtypes."""
    if not depth:
        leaf = chooser.choice([*ARGUMENTS, *ARGUMENTS, BOOL, INT32, fixed("float16")])
        return leaf, chooser.random() < 0.7, lambda call: resolved(leaf, call)
    left, rank, first = drawn(chooser, depth - 1)
    if (rule := chooser.choice([*MEANINGS, *["promote"] * 6])) != "promote":
        return getattr(dtypes, rule)(left), rank, lambda call: MEANINGS[rule](first(call))
    right, other, second = drawn(chooser, chooser.randrange(depth))
    return (
        dtypes.promote(left, right, rank, other),
        rank or other,
        lambda call: promoted(first(call), second(call), rank, other),
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_simplified_rule_gives_each_call_the_dtype_of_its_steps(seed):
    chooser = random.Random(seed)
    choices = [[name for name in NAMES if kind(name) in argument.kind] for argument in ARGUMENTS]
    calls = [dict(zip("abc", names, strict=True)) for names in product(*choices)]
    for _ in range(150):
        rule, _, meaning = drawn(chooser, chooser.randint(1, 4))
        for call in calls:
            assert resolved(rule, call) == meaning(call), (rule, call)
            assert kind(meaning(call)) in rule.kind, (rule, call)


def test_a_rule_does_not_grow_when_a_tensor_comes_back():
    a, b, _ = ARGUMENTS
    met = dtypes.promote(a, b)
    assert dtypes.promote(a, b) is dtypes.promote(met, a) is dtypes.promote(b, met) is met
    assert met.arguments == {"a", "b"}


def test_what_the_kinds_settle_is_left_to_no_call():
    _, floats, integers = ARGUMENTS
    assert dtypes.promote(floats, integers) is dtypes.promote(BOOL, floats) is floats
    assert (dtypes.held(floats), dtypes.held(integers), dtypes.summed(integers)) == (FLOAT32, integers, INT64)
