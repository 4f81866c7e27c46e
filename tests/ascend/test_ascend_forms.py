"""Which formulas get Ascend C, and what the others are told."""

import json
import re
from pathlib import Path

import pytest

from opgen.backends.ascendc.gather import as_gather
from opgen.backends.ascendc.matrices import as_matrices
from opgen.backends.ascendc.obstacles import Obstacle
from opgen.frontend.declarations import parse_declaration
from opgen.frontend.formula import parse_formula

MATRIX = "float[tokens, width]"
TABLE = {"table": MATRIX, "ids": "int[count]"}
SPECS = {
    "spelt": {
        "tensors": {"x": MATRIX, "weight": "float[width]"},
        "formula": "F.rms_norm(x, (width,), eps=0.01) * weight.exp(), (x.float().softmax(-1) / width).to(x.dtype)",
    },
    "numbers": {
        "schema": "numbers(Tensor x, float beta) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
        "formula": "(1 - beta) * x, where(x > 0.3, x, 0), sqrt(x), sum(x > 0), x > 0",
    },
    "halves": {"formula": "a, b = chunk(x, 2); c, d = chunk(y, 2); where(first & second, a * d, b + c)"},
    "lookup": {"tensors": {"table": MATRIX, "ids": "int[...]"}, "formula": "table[ids]"},
}


def parsed(text, declared):
    return parse_formula(text, None, {name: parse_declaration(item) for name, item in declared.items()})


def test_they_match_torch_on_the_model(project, opgen):
    for name, spec in SPECS.items():
        platforms = {"ascend950": {"kernel": "ascendc"}}
        project.write(f"specs/{name}.yaml", json.dumps({"name": name, **spec, "platforms": platforms}))
    opgen("generate")
    assert "layer_norm.yaml now lists ascend950: ascendc" in opgen("add-platform", "layer_norm", "-p", "ascend950")

    options = ["-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider"]
    script, environment = Path(__file__).with_name("forms_on_the_model.py"), {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    project.opgen("simulate", "ascend950", "-m", "pytest", *options, script, environment=environment)


@pytest.mark.parametrize(
    ("text", "declared", "pieces", "per_row"),
    [
        ("x.pow(2).mean(-1, keepdim=True)", {}, [1], [True]),
        ("x.var(-1, keepdim=True), x.log_softmax(-1).half()", {}, [1], [True, False]),
        ("x.sum(-1).unsqueeze(-1) * y", {}, [1, 1], [False]),
        ("x * 2, y * 3", {}, [1, 1], [False, False]),
        ("x[..., :half] * x[..., half:]", {"x": "float[..., 2*half]"}, [2], [False]),
        ("x * scale", {"x": MATRIX, "scale": "float[]"}, [1, 1], [False]),
    ],
)
def test_a_spelling_does_not_matter(text, declared, pieces, per_row):
    matrices = as_matrices(parsed(text, declared))
    assert (list(matrices.pieces.values()), matrices.per_row) == (pieces, per_row)


@pytest.mark.parametrize(
    ("text", "declared", "reason"),
    [
        ("x += y", {}, "changes `x` in place"),
        ("x.topk(2).values", {}, "uses `topk`"),
        ("x.sort(-1).values", {}, "uses `sort`"),
        ("x // y", {}, "uses `//`"),
        ("x.to(int8)", {}, "converts to int8"),
        ("(x.float() * 2).to(x.dtype) * y", {}, "rounds a value before its end"),
        ("x * n", {"x": MATRIX, "n": "int[tokens, width]"}, "takes `n`"),
        ("sum(x > 0) * 100", {}, "integers that float32 may not hold"),
        ("x.sum()", {}, "another dimension than the last"),
        ("x.softmax(0)", {"x": "float[n, n]"}, "another dimension than the last"),
        ("x * x.t()", {"x": "float[n, n]"}, "moves, joins"),
        ("x.sum(-1)", {}, "drops"),
        ("x[..., ::2]", {}, "cuts"),
        ("cat([x, y], -1)", {}, "`cat`"),
        ("x * tokens", {"x": MATRIX}, "size of another dimension"),
        ("x * weight, weight * 2", {"x": MATRIX, "weight": "float[width]"}, "result whose shape"),
        ("table[ids] * 2", TABLE, "indexes with a tensor"),
        ("table[ids + 1]", TABLE, "indexes with a tensor"),
    ],
)
def test_a_newer_form_has_its_reason(text, declared, reason):
    formula = parsed(text, declared)
    assert as_gather(formula) is None
    with pytest.raises(Obstacle, match=re.escape(reason)):
        as_matrices(formula)


def test_a_newer_form_gets_triton_and_everything_says_why(project, opgen):
    reason = "the formula uses `cumsum`"
    assert reason in opgen("new-op", "running", "--formula", "x.cumsum(-1)", "-p", "ascend910b")
    added = opgen("add-platform", "running", "-p", "ascend950")
    assert "ascend950: triton kernel" in added and reason in added
    assert reason.replace("`", "") in opgen("explain", "running", "-p", "ascend950")
    assert reason in project.read("generated/ops/running/PLATFORM.md")
    assert reason in opgen("add-platform", "running", "-p", "ascend910_93", "--kernel", "ascendc", status=2)
    assert "Ascend C" not in opgen("add-platform", "running", "-p", "cambricon")


def test_the_plan_has_room_for_a_users_own_body(project, opgen):
    project.write("specs/own.yaml", "name: own\nformula: x * y\nplatforms:\n  ascend950: {kernel: custom}\n")
    opgen("generate")
    body = "specs/own/ascendc/op_kernel/arch35/own.h"
    project.write(body, re.sub(r"FormulaCore<T, \d+, \d+>", "FormulaCore<T, 20, 0>", project.read(body)))
    opgen("generate")

    shown = opgen("explain", "own", "-p", "ascend950")

    block, used = map(int, re.search(r"Forward UB, float32 +(\d+) elements: .* = (\d+) B", shown).groups())
    assert used > 20 * 4 * block
