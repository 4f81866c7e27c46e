"""Generated Ascend C, compiled against the model and run behind the stand-in."""

import json
import re
from pathlib import Path

import pytest

SPECS = {
    "silu_mul": {"formula": "x * sigmoid(x) * y"},
    "normalise": {"formula": "c = x - mean(x); c * rsqrt(mean(c * c) + 0.01) * weight + bias"},
    "extremes": {"formula": "e = exp(x - amax(x)); e / sum(e), amax(x) - amin(x) + sum(x)"},
    "gated": {"formula": "a, b = chunk(x, 2); silu(a) * b + y"},
    "waves": {"formula": "sin(x), cos(x), erf(x)", "dtypes": ["float32"]},
    "awkward": {
        "summary": 'Ends */ a comment \\ with "quotes", ${variables} and {{ braces }}\\',
        "schema": "awkward(Tensor tile, Tensor TILE, Tensor _1, float int=0.5, int NULL=2) -> Tensor",
        "formula": "errno = where(sum(tile) > 0, tile, TILE);"
        "where(_1, errno, NULL - exp(int)) * where(int > 0, 1, TILE)",
        "dtypes": ["float32"],
    },
    "pick": {
        "schema": "pick(Tensor weight, Tensor ids) -> Tensor",
        "recipe": "gather",
        "roles": {"table": "weight", "indices": "ids"},
        "dtypes": ["float16", "int64", "bool"],
    },
}
# The SoCs of one kernel get different settings, so the tiling has to tell them apart.
PLATFORMS = {"ascend910b": {}, "ascend910_93": {"tiling": {"buffers": 1, "block": 256}}, "ascend950": {}}
HEADER = "generated/ops/scaled_add/ascendc/op_kernel/scaled_add_kernel.h"


@pytest.fixture(scope="module")
def workspace(shared_project):
    for name, spec in SPECS.items():
        shared_project.write(f"specs/{name}.yaml", json.dumps({"name": name, **spec, "platforms": PLATFORMS}))
    shared_project.opgen("generate")
    return shared_project


@pytest.mark.parametrize(
    ("platform", "chosen"),
    [
        ("ascend950", ""),
        ("ascend910b", "silu_mul or layer_norm or each_broadcast"),
        pytest.param("ascend910b", "", marks=pytest.mark.extended),
        pytest.param("ascend910_93", "silu_mul or each_broadcast", marks=pytest.mark.extended),
    ],
)
def test_kernels_match_torch(workspace, platform, chosen):
    options = ["-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider", "-k", chosen]
    script = Path(__file__).with_name("on_the_model.py")
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    workspace.opgen("simulate", platform, "-m", "pytest", *options, script, environment=environment)


def test_adding_the_950_to_embedding_verifies_through_its_gather(project):
    project.opgen("add-platform", "embedding", "--platform", "ascend950")

    checks = project.verify("embedding", "--platform", "ascend950")

    assert (project.root / "generated/ops/embedding/ascendc/op_kernel/arch35/embedding.cpp").is_file()
    for name in ("kernel_level", "op_level", "framework_level", "golden"):
        check = checks["embedding", "ascend950", name]
        assert (check["status"], check["evidence"]) == ("pass", "simulated")


@pytest.mark.extended
def test_a_wrong_edit_to_a_header_fails_and_says_where(project):
    project.opgen("new-op", "scaled_add", "--formula", "x * 3 + y", "--platform", "ascend950", "--dtype", "float16")
    original = project.read(HEADER)
    line = original[: original.index("Add(out")].count("\n") + 1
    level = ("simulate", "ascend950", "generated/ops/scaled_add/test/kernel_level.py")

    def failure(old, new):
        project.write(HEADER, original.replace(old, new))
        result = project.opgen(*level, status=1)
        return result.stdout + result.stderr

    assert re.search(rf"scaled_add_kernel\.h:{line}:\d+: error", failure("Add(out", "Addd(out"))
    assert re.search(r"\.h:\d+: \w+: no queue, flag or barrier", failure("PipeBarrier<PIPE_V>();", ""))
    assert "elements are wrong" in failure("Add(out", "Sub(out")
    unit_tests = project.opgen(
        "simulate", "ascend950", "-m", "opgen.sim.ascend", "generated/ops/scaled_add/ascendc", status=1
    )
    assert "FAILED OpgenScaledAddKernelTest" in unit_tests.stdout
    assert "passed OpgenScaledAddTiling" in unit_tests.stdout
