"""The tile IR: its passes, its live values, its verifier and its printer."""

import ast
import re
from dataclasses import replace

import pytest
from evaluation import variant_of

from opgen.schedule.launches import Scheduler
from opgen.schedule.loops import Accumulate, Compute, Loop, Write, at_once, flattened, in_passes, is_direct_load
from opgen.schedule.printer import show
from opgen.schedule.verifier import verify

PASSES = {
    "sum(x)": 1,
    "x * rsqrt(mean(x * x)) * w": 2,
    "x / sum(x) + y / amax(y)": 2,
    "c = x - mean(x); c * rsqrt(mean(c * c))": 3,
    "x.softmax(-1)": 2,
    "x.logsumexp(-1)": 1,
    "sum(exp(x - amax(x) + y))": 2,  # y may cancel the shift, so a maximum that is too small could overflow
}


def nest_of(text):
    (nest,) = Scheduler(variant_of(text).forward).launches()
    return nest


@pytest.mark.parametrize(("text", "count"), PASSES.items())
def test_a_long_row_is_read_once_for_each_level_of_reductions(text, count):
    verify(tiled := in_passes(nest_of(text)))
    assert sum(isinstance(step, Loop) for step in tiled.body) == count


@pytest.mark.parametrize("text", PASSES)
@pytest.mark.parametrize("loads_first", [False, True])
def test_a_resident_row_computes_nothing_twice(text, loads_first):
    verify(tiled := at_once(nest_of(text), loads_first))
    nodes = [step.node for step in (*tiled.prologue, *tiled.body) if not isinstance(step, Write)]
    assert len(nodes) == len(set(nodes))
    first_reduction = next(place for place, node in enumerate(nodes) if node.bound)
    assert not (loads_first and any(map(is_direct_load, nodes[first_reduction:])))


def test_a_value_of_the_row_is_computed_outside_the_chunks():
    tiled = in_passes(nest_of("x * rsqrt(mean(x * x) + 1) * w"))
    for loop in (step for step in tiled.body if isinstance(step, Loop)):
        assert all(loop.axis in step.node.axes for step in loop.body if isinstance(step, Compute))


def test_live_values_follow_what_is_needed_at_once_and_not_the_length():
    chains = {at_once(nest_of("tanh(" * length + "x" + ")" * length)).live_values for length in (1, 5, 30)}
    assert chains == {2}
    for count in (3, 6, 12):
        terms = [f"exp(x * {number})" for number in range(2, count + 2)]
        assert count <= at_once(nest_of(f"({' + '.join(terms)}) * ({' * '.join(terms)})")).live_values <= count + 3


def test_accumulators_live_through_their_loop_and_a_chunk_no_longer():
    assert in_passes(nest_of("sum(x) + sum(y * y)")).live_values == 2 + 3  # beside x, y and its square
    assert in_passes(nest_of("sum(tanh(x) * sum(tanh(x)))")).live_values == 1 + 2  # the second pass computes tanh again


def broken(tiled):
    """With any one step left out, or moved out of its loop."""
    for place, step in enumerate(tiled.body):
        before, after = tiled.body[:place], tiled.body[place + 1 :]
        yield [*before, *after]
        for inner in range(len(step.body)) if isinstance(step, Loop) else ():
            rest = replace(step, body=[*step.body[:inner], *step.body[inner + 1 :]])
            yield from ([*before, rest, *after], [*before, step.body[inner], rest, *after])
            if isinstance(step.body[inner], Accumulate):
                at_once_instead = [*step.body[:inner], Compute(step.body[inner].node), *step.body[inner + 1 :]]
                yield [*before, replace(step, body=at_once_instead), *after]


@pytest.mark.parametrize("schedule", [at_once, in_passes])
def test_the_verifier_notices_every_missing_or_misplaced_step(schedule):
    tiled = schedule(nest_of("c = x - mean(x); c * rsqrt(mean(c * c)) * w"))
    for body in broken(tiled):
        with pytest.raises(AssertionError):
            verify(replace(tiled, body=body))


@pytest.mark.parametrize("text", [*PASSES, "x.topk(2)", "table[ids].cumsum(-1)", "(x[..., None] * square).sum(-2)"])
def test_each_step_is_printed_on_a_line_that_reads_only_earlier_names(text):
    nest = nest_of(text)
    for tiled in [at_once(nest), *[in_passes(nest)] * bool(nest.binders)]:
        lines = [line.strip().removeprefix("accumulate ") for line in show(tiled, {}) if not line.endswith(":")]
        assert len(lines) == len([*tiled.prologue, *flattened(tiled.body)])
        known = {*"ijk", "width", "entries"}
        for line in lines:
            plain = re.sub(r"\.to\((\w+\(.*?\)|\w+)\)|\w+(?=\[)", lambda match: "" if match[1] else "_", line)
            tree = ast.parse(re.sub(r"\b(?!assert)\w+\(", "_(", plain))
            names = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id != "_"]
            assert {node.id for node in names if isinstance(node.ctx, ast.Load)} <= known, line
            known.update(node.id for node in names)
