"""Launches compute what their program does, in real memory and in whatever order their tiles run."""

import random

import pytest
from evaluation import Machine, drawn, variant_of

from opgen.schedule.launches import Scheduler
from opgen.schedule.loops import at_once, in_passes
from opgen.schedule.nests import Nest
from opgen.schedule.pieces import in_pieces
from opgen.schedule.verifier import verify

FUSED = [
    "silu(x) * y, x + w",
    "h = x + y; h * rsqrt(mean(h * h)) * w, h, amax(h)",
    "x.softmax(-1).topk(2)",
    "x.cumsum(-1) / sum(x)",
    "a, b = pair.chunk(2, -1); cat([a * b, b - a], -1)",
    "table[ids] * x",
    "(x[..., None] * square).sum(-2)",
    "x += y; x * rsqrt(mean(x * x))",
    "x /= sum(x)",
    "table[ids] = x * 2",
]
APART = [
    "x / x.sum()",
    "x - x.mean(0) + y.amax(0)",
    "square / sum(square).T",
    "x.cumsum(-1).flip(-1)",
    "x.sort().values",
]
HAZARDS = [
    "x.copy_(x.flip(-1))",
    "x.copy_(x.flip(0))",
    "square.copy_(square.T.clone())",
    "x[:, 1:] = x[:, :-1].clone()",
    "x[1:] += x[:-1].clone()",
    "old = x.clone(); x.copy_(y); y.copy_(old)",
    "x -= x[:, :1].clone()",
    "x -= x.mean(0)",
    "x.copy_(x.cumsum(-1))",
    "x /= sum(x.flip(0))",
    "old = x.flip(0); x *= 2; old + x",
    "old = table[ids]; table[ids] = x; old, table * 2",
    "table[ids] = table[ids.flip(0)]",
    "table[ids] = x; table[ids.flip(0)] += y",
    "table.index_add_(0, ids // 2, table[:rows].clone()); table.sum(0)",
    "found = table[ids]; ids += 7; found",
]
_READS = ["x", "y", "x.flip(0)", "y.flip(-1)", "sum(x)", "y.amax(0)", "x[:, :1]", "table[ids]", "y.cumsum(-1)", "w"]
_WRITES = ["x += {}", "y.copy_({})", "x[:, 1:] = ({})[:, :-1]", "table[ids] = {}", "y[:1] *= ({})[:1]"]


def random_writes(seed):
    chooser = random.Random(seed)
    values = [f"(x + {chooser.choice(_READS)}) * {chooser.choice(_READS)} / 4" for _ in range(3)]
    return "; ".join(
        [f"kept = {values[0]}", *(chooser.choice(_WRITES).format(item) for item in values[1:]), "kept + x"]
    )


def launches_of(program):
    return Scheduler(in_pieces(program)).launches()


def outputs_of(launches, inputs, is_looped):
    machine, chooser = Machine(inputs, has_versions=False), random.Random(0)
    for launch in launches:
        if not isinstance(launch, Nest):
            machine.apply(launch)
            continue
        tiled = in_passes(launch, rescales=False) if is_looped and launch.binders else at_once(launch)
        verify(tiled)
        machine.launch(tiled, chooser)
    return machine.outputs


@pytest.mark.parametrize("text", [*FUSED, *APART, *HAZARDS, *map(random_writes, range(40))])
def test_launches_give_what_the_program_means(text):
    variant = variant_of(text)
    for program in (variant.forward, variant.backward):
        inputs, launches = drawn([program]), launches_of(program)
        expected = pytest.approx(Machine(inputs).run(program).outputs)
        assert outputs_of(launches, inputs, is_looped=False) == expected
        assert outputs_of(launches, inputs, is_looped=True) == expected


@pytest.mark.parametrize("text", FUSED)
def test_what_shares_its_rows_is_one_launch_with_no_temporary(text):
    (nest,) = launches_of(variant_of(text).forward)
    assert "temporary" not in {store.buffer.role for store in nest.stores}


def test_a_nest_in_two_gives_the_same_from_tiles_that_hold_no_whole_row():
    program = variant_of("x * rsqrt(mean(x * x)) * y").backward
    scheduler, inputs = Scheduler(program), drawn([program])
    parts = scheduler.in_two(*scheduler.launches())

    assert not parts[-1].binders
    assert outputs_of(parts, inputs, is_looped=True) == pytest.approx(Machine(inputs).run(program).outputs)
