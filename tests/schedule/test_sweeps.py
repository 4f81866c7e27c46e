"""However a model packs its heads, attention takes the same few sweeps, along the tokens and past masked tiles."""

import pytest

from opgen.backends.triton.dialect import Dialect
from opgen.backends.triton.lowering import lowered
from opgen.frontend.declarations import parse_declaration
from opgen.frontend.reading import parse_formula
from opgen.ir.program import Product
from opgen.schedule.products.masks import limits_of

ATTEND = """
out = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
out.transpose(0, 1).flatten(1) * gates.sum()
"""
SPLIT = "q, k, v = {}.split([heads * group * width, heads * width, heads * width], -1)\n"
PACKED = "heads*group*width + 2*heads*width"
VIEWS = """q = q.view(tokens, heads * group, width).transpose(0, 1)
k, v = k.view(tokens, heads, width).transpose(0, 1), v.view(tokens, heads, width).transpose(0, 1)
"""
FORMS = {
    "packed": (SPLIT.format("x") + VIEWS, {"x": f"tokens, {PACKED}"}),
    "projected": (SPLIT.format("(x @ w.T)") + VIEWS, {"x": "tokens, depth", "w": f"{PACKED}, depth"}),
    "turned": (SPLIT.format("x") + VIEWS + "q, k = q + q.flip(-1) * 2, k + k.flip(-1) * 2", {"x": f"tokens, {PACKED}"}),
}


@pytest.mark.parametrize("has_warps", [True, False], ids=["warps", "plain"])
@pytest.mark.parametrize(("text", "shapes"), FORMS.values(), ids=FORMS)
def test_no_column_of_packed_heads_gets_a_sweep_of_its_own(text, shapes, has_warps):
    shapes = shapes | {"gates": "heads, group, width"}
    declared = {name: parse_declaration(f"float[{sizes}]") for name, sizes in shapes.items()}
    (variant,) = parse_formula(text + ATTEND, declared=declared).variants
    programs = lowered(variant, Dialect(has_warps), has_backward=True).plain

    for program, count in zip(programs.values(), (1, 3), strict=True):
        sweeps = [effect for effect in program.effects if isinstance(effect, Product) and effect.layout.is_sweep]
        assert len(sweeps) == count
        for sweep in sweeps:
            layout = sweep.layout
            assert str(layout.rows[0].size) == str(layout.column.size) == "tokens"
            assert {str(axis.size) for axis in layout.batch} <= {"heads", "group"}
            assert any(limits_of(sweep.totals, layout))
