"""However a formula spells its groups, each element is loaded a few times, and rows are many enough to fill a chip."""

from math import prod

import pytest

from opgen.backends.triton.dialect import Dialect
from opgen.backends.triton.lowering import lowered
from opgen.frontend.declarations import parse_declaration
from opgen.frontend.reading import parse_formula
from opgen.schedule.launches import Scheduler
from opgen.schedule.loops import in_passes

SIZES = {"batch": 8, "rows": 512, "channels": 1024, "height": 16, "width": 32, "batches": 1}
NORM = "(groups * rsqrt(mean(groups * groups)))"
FORMS = {
    "a count of groups": ("rows, channels", f"groups = x.unflatten(-1, (8, -1))\n{NORM}.flatten(-2) * w"),
    "a size of groups": ("..., channels", f"groups = x.unflatten(-1, (-1, 128))\n{NORM}.flatten(-2) * w"),
    "heads": ("rows, channels", f"groups = x.view(rows, 8, -1)\n{NORM}.view(rows, -1) * w"),
    "groups of an image": (
        "batch, channels, height, width",
        f"groups = x.view(batch, 32, -1)\n{NORM}.view(x.shape) * w[:, None, None]",
    ),
    "a reduction of the groups": ("rows, channels", f"groups = x.view(rows, 8, -1)\namax({NORM}.flatten(1) * w)"),
    "a slice of the groups": ("rows, channels", f"groups = x.view(rows, 8, -1)\n({NORM}.flatten(1) * w)[:, 1:]"),
    "groups in a cat": (
        "rows, channels",
        f"groups = x[:, :512].view(rows, 8, -1)\ncat([{NORM}.flatten(1), x[:, 512:]], -1) * w",
    ),
    "blocks": (
        "rows, channels",
        "blocks = x.unflatten(0, (-1, 128)).unflatten(-1, (-1, 128))\n"
        "(blocks / blocks.abs().amax((1, 3), keepdim=True)).flatten(2).flatten(0, 1) * w",
    ),
}


def count(axes):
    return prod(axis.size.evaluate(SIZES) for axis in axes)


@pytest.mark.parametrize("has_warps", [True, False], ids=["warps", "plain"])
@pytest.mark.parametrize(("sizes", "text"), FORMS.values(), ids=FORMS)
def test_no_element_works_out_its_group_again(sizes, text, has_warps):
    declared = {"x": parse_declaration(f"float[{sizes}]"), "w": parse_declaration("float[channels]")}
    (variant,) = parse_formula(text, declared=declared).variants
    elements = count(variant.tensors["x"].axes)

    for program in lowered(variant, Dialect(has_warps), has_backward=True).plain.values():
        nests = Scheduler(program, tall=has_warps).launches()
        loads = [count(node.axes) for nest in nests for node in nest.nodes if node.is_load]
        serial = [count([node.bound]) for nest in nests for node in nest.nodes if nest.is_serial(node)]
        assert max(loads) == elements and sum(loads) < 16 * elements
        assert not has_warps or max(serial, default=0) <= 128


@pytest.mark.parametrize(
    ("text", "passes"),
    [("x.var(-1)", 1), ("x.std(0)", 1), ("x.amax(-1)", 2), ("F.layer_norm(x, x.shape[-1:])", 2), ("x.softmax(-1)", 2)],
)
def test_a_backward_reads_a_long_row_as_seldom_as_it_can(text, passes):
    (variant,) = parse_formula(text, declared={"x": parse_declaration("float[rows, channels]")}).variants
    program = lowered(variant, Dialect(has_warps=True), has_backward=True).planned[True][-1]

    assert sum(len(in_passes(nest).passes) for nest in Scheduler(program, tall=True).launches()) == passes
