"""The cost model, by hand and through `explain` and `tune`."""

import os
import re
import subprocess
import sys

import pytest
from conftest import REPOSITORY

from opgen.sim.ascend.cost import COPY_IN, COPY_OUT, VECTOR, Cost, Issued, cost_of
from opgen.verify import tuning

SPEC = """\
name: gate
formula: x * y
dtypes: [float16]
platforms:
  ascend910b: {tiling: {block: 64, buffers: 1}}  # ours
bench: {shapes: [[192, 1024]]}
"""


def vector(name, repeats, after=0, copies=0, core=0):
    return Issued(name, core, VECTOR, repeats, 0, (0, after, copies, 0))


BARRIER = Issued("", 0, VECTOR, 0, 0, (0, 0, 0, 0))


@pytest.mark.parametrize(
    ("steps", "regbase", "cycles"),
    [
        ([vector("Add", 128)], False, 10 + 2 * 128 + 14),
        ([vector("Add", 128), vector("Div", 128)], False, 10 + (2 + 4) * 128 + 19),
        ([vector("Add", 128), BARRIER, vector("Div", 128, after=1)], False, 10 + 256 + 14 + 1 + 11 + 512 + 19),
        ([vector("Add", 128), vector("Exp", 128)], True, 10 + (1 + 4) * 128 + 18),
    ],
)
def test_only_a_barrier_costs_a_drain_and_a_start(steps, regbase, cycles):
    assert cost_of(steps, regbase, 16).vector_cycles == cycles


def test_pipes_overlap_unless_one_awaits_another():
    def copy(pipe, after=0):
        return Issued("DataCopyPad", 0, pipe, 0, 1600, (0, after, 0, 0))

    serial = [copy(COPY_IN), vector("Add", 128, copies=1), copy(COPY_OUT, after=1), vector("Add", 1, core=1)]
    assert cost_of(serial, False, 16) == Cost(100 + 280 + 100, 280, 200, 0, 3200, 2)
    free = cost_of([copy(COPY_IN), vector("Add", 8), copy(COPY_OUT)], False, 16)
    assert (free.cycles, free.limit) == (200, "memory")


def launches(shown):
    rows = re.findall(r"(forward|backward) 192×1024 +(\d+) +(\d+) +(\d+) +(\d+) +(\d+) +(.+)", shown)
    return {name: (*map(int, figures), limit) for name, *figures, limit in rows}


@pytest.mark.extended
def test_explain_counts_what_the_kernel_does_and_tune_lowers_it(project, opgen, monkeypatch):
    project.write("specs/gate.yaml", SPEC)
    shown = opgen("explain", "gate", "-p", "ascend910b")
    cores, cycles, moved, barriers, before, limit = launches(shown)["forward"]
    assert "modelled" in shown and not (project.root / "generated").exists()
    assert (cores, limit) == (48, "vector unit") and moved == pytest.approx(3 * 2 * 192 * 1024, rel=0.03)
    assert cycles > 4 * 1024 // 64 * 4 * 2 and barriers >= 4 * 1024 // 64
    assert launches(shown)["backward"][2] == pytest.approx(5 * 2 * 192 * 1024, rel=0.05)

    monkeypatch.setattr(tuning, "_compiled_settings", lambda port: [{"block": 1024, "buffers": 2}, {"block": 1 << 20}])
    assert "mean modelled cycles" in opgen("tune", "gate", "-p", "ascend910b")
    assert project.read("specs/gate.yaml") == SPEC.replace("block: 64, buffers: 1", "block: 1024, buffers: 2")
    *_, after, limit = launches(opgen("explain", "gate", "-p", "ascend910b"))["forward"]
    assert after < before / 2 and limit == "memory"
    assert not (project.root / "specs/gate").exists()  # no record and no baseline, so nothing for the gate


def test_explain_goes_on_without_a_compiler(project, opgen, monkeypatch, tmp_path_factory):
    project.write("specs/gate.yaml", SPEC)
    monkeypatch.setenv("CXX", "absent")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    assert "Not modelled: simulation needs a C++20 compiler" in opgen("explain", "gate", "-p", "ascend910b")


@pytest.mark.extended
def test_the_norms_cost_no_more_than_the_vendors_and_move_few_bytes():
    command = [sys.executable, "benchmarks/ascend_cost.py", "--widths", "0", "softmax", "rms_norm", "rope_cached"]
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY), "OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0 and result.stdout.count("the vendor's") == 5, result.stdout + result.stderr
