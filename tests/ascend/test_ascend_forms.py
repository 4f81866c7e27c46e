"""Which formulas get Ascend C, and what the others are told."""

import json
import re
from pathlib import Path

import pytest
from conftest import REPOSITORY

from opgen.workspace.catalogue import find_spec
from opgen.workspace.porting import with_added_platform
from opgen.workspace.workspace import SpecSource, Workspace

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
    "product": {"formula": "x * y"},
    "vector": {"tensors": {"u": "float[tokens]", "x": MATRIX}, "formula": "tanh(u @ x)"},
    "flags": {
        "schema": "flags(Tensor x, bool first, bool second) -> Tensor",
        "tensors": {"x": MATRIX},
        "formula": "(x * 2 if second else x.sum(-1)) if first else (x.amax(-1) if second else x + 1)",
    },
    "add_rows": {
        "tensors": {"table": "float[places, heads, width]", "ids": "int[count]", "rows": "float[count, heads, width]"},
        "formula": "table.index_add_(0, ids, rows)\nrows.sum(-1)",
    },
}


def port_of(project, text, declared, kernel=None):
    spec = {
        "name": "f",
        "formula": text,
        "tensors": declared,
        "platforms": {"ascend910b": {"kernel": kernel} if kernel else {}},
    }
    return Workspace.find(project.root).package(SpecSource(project.root / "f.yaml", json.dumps(spec), {})).ports[0]


def test_they_match_torch_on_the_model(project, opgen):
    for name, spec in SPECS.items():
        platforms = {"ascend950": {"kernel": "ascendc"}}
        project.write(f"specs/{name}.yaml", json.dumps({"name": name, **spec, "platforms": platforms}))
    opgen("generate")
    assert "layer_norm.yaml now lists ascend950: ascendc" in opgen("add-platform", "layer_norm", "-p", "ascend950")
    opgen("add-platform", "cross_entropy", "moe_gate", "rope_cached", "-p", "ascend950")

    options = ["-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider"]
    script, environment = Path(__file__).with_name("forms_on_the_model.py"), {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    project.opgen("simulate", "ascend950", "-m", "pytest", *options, script, environment=environment)


@pytest.mark.parametrize(
    ("text", "declared"),
    [
        ("x += y", {}),
        ("x.fill_(1); x * y", {"x": MATRIX, "y": "float[]"}),
        ("x.topk(2).values, x.argmax(-1), x.cumsum(-1)", {}),
        ("(x.float() * 2).to(x.dtype) * y, x.to(int8)", {}),
        ("x * n", {"x": MATRIX, "n": "int[tokens, width]"}),
        ("x.sum(), x.softmax(0), x.amax(0)", {"x": "float[n, n]"}),
        ("cat([x[..., ::2], y[..., 1:]], -1)", {}),
        ("table[ids + 1] * 2", TABLE),
        ("x.gather(-1, at)", {"x": MATRIX, "at": "int64[tokens, count]"}),
    ],
)
def test_a_form_gets_ascend_c(project, text, declared):
    assert port_of(project, text, declared).kind == "ascendc"


@pytest.mark.parametrize(
    ("text", "declared", "reason", "is_possible"),
    [
        ("x.sort(-1).values", {}, "uses `sort`", False),
        ("x // y", {}, "uses `//` on floats", False),
        ("n.sum(-1)", {"n": "int[tokens, width]"}, "reduces or ranks integers", False),
        ("n // 3", {"n": "int[tokens, width]"}, "computes with integers", True),
        ("x * x.t()", {"x": "float[n, n]"}, "`x` out of its order in memory", True),
        ("x.topk(2, 0).values", {"x": "float[n, m]"}, "`x` out of its order in memory", True),
    ],
)
def test_another_form_has_its_reason(project, text, declared, reason, is_possible):
    port = port_of(project, text, declared)
    assert port.kind == "triton" and reason in port.obstacle
    assert ("ascendc" in port.alternatives) == is_possible


def test_the_catalogue_gets_ascend_c(project):
    library = [path.stem for path in (REPOSITORY / "specs" / "library").glob("*.yaml") if path.stem != "group_quant"]
    workspace = Workspace.find(project.root)
    for name in ["rope_cached", "cross_entropy", "add_rms_norm_quant", "kv_cache_write", "moe_gate", *library]:
        source = with_added_platform(workspace, find_spec(workspace, name), "ascend910b", None)
        package = workspace.package(source)
        assert package.port("ascend910b").kind == (
            "triton" if package.operator.recipe.formula.multiplies else "ascendc"
        )


def test_float8_on_the_950_is_never_left_to_triton(project):
    workspace = Workspace.find(project.root)
    source = with_added_platform(workspace, find_spec(workspace, "group_quant"), "ascend950", None)
    port = workspace.package(source).port("ascend950")
    assert port.kind == "ascendc" and "triton" not in port.alternatives


def test_a_newer_form_gets_triton_and_everything_says_why(project, opgen):
    reason = "the formula uses `sort`"
    assert reason in opgen("new-op", "running", "--formula", "x.sort(-1).values", "-p", "ascend910b")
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
    project.write(body, project.read(body).replace("Elements(1)", "Elements(19)"))
    opgen("generate")

    shown = opgen("explain", "own", "-p", "ascend950")

    block, used = map(int, re.search(r"Forward UB, float32 +(\d+) elements: .* = (\d+) B", shown).groups())
    assert used > 20 * 4 * block


def test_a_body_for_the_released_headers_is_kept_and_explained(project, opgen):
    project.write("specs/own.yaml", "name: own\nformula: x * y\nplatforms:\n  ascend910b: {kernel: custom}\n")
    project.write(body := "specs/own/ascendc/op_kernel/own.h", text := '#include "common/formula_core.h"\n')

    assert "move it aside" in opgen("generate", status=2)
    assert project.read(body) == text
