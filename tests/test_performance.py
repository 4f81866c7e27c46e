"""The performance gate and the benchmark scripts, on the one real device that every machine has."""

import json
import shutil
import subprocess
import sys
import textwrap

import pytest
from conftest import Project

from opgen.spec.evidence import Baseline
from opgen.verify.performance import Gate
from opgen.verify.workers import Answer
from opgen.workspace.workspace import Workspace

SPEC = """
name: {name}
formula: x * sigmoid(x)
dtypes: [float32]
platforms: [cpu, cambricon]
bench: {{shapes: [[512, 1024]]}}
"""
NAMES = ("unchanged", "slowed", "other_chip")
# Far more than a busy machine's noise. `test_thresholds` holds the gate to its limits.
SLOWDOWN = """
import time

quick_forward = forward


def forward(x):
    start = time.thread_time()
    result = quick_forward(x)
    end = start + 10 * (time.thread_time() - start)
    while time.thread_time() < end:
        pass
    return result
"""


@pytest.fixture(scope="module")
def baselined(shared_project):
    for name in NAMES:
        shared_project.write(f"specs/{name}.yaml", SPEC.format(name=name))
    shared_project.opgen("add-platform", "embedding", "-p", "cpu", "-p", "p800", "-p", "ascend910")
    shared_project.opgen("generate")
    before = shared_project.snapshot()
    shared_project.verify(*NAMES, "--platform", "cpu", "--update-baseline")
    changed = [name for name, content in shared_project.snapshot().items() if before.get(name) != content]
    return [name for name in changed if "goldendata" not in name]


@pytest.fixture(scope="module")
def gate(baselined, shared_project, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("gate") / "copy")
    shutil.copytree(shared_project.root, project.root)
    for name in ("slowed", "other_chip"):
        path = f"generated/ops/{name}/kernel/cpu.py"
        project.write(path, project.read(path) + SLOWDOWN)
    project.edit("specs/other_chip/baselines/cpu.json", '"chip": "', '"chip": "A faster ')
    checks = project.verify(*NAMES, "--device", "cpu", status=1)
    assert {platform for _, platform, _ in checks} == {None, "cpu"}
    return {name: checks[name, "cpu", "performance"] for name in NAMES}


def python(project, *arguments, status=0):
    result = subprocess.run([sys.executable, *arguments], cwd=project.root, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result


def test_update_baseline_writes_that_platforms_baseline_alone_in_the_shape_of_flagos(baselined, shared_project):
    assert sorted(baselined) == sorted(f"specs/{name}/baselines/cpu.json" for name in NAMES)
    baseline = json.loads(shared_project.read("specs/slowed/baselines/cpu.json"))
    provenance = {"updated_at", "git_commit", "git_dirty", "env_fingerprint"}
    assert (baseline["schema"], baseline["device"]) == (1, "cpu")
    assert {"created_at", *provenance} <= set(baseline)
    assert list(baseline["env_fingerprint"]) == ["torch", "triton", "flag_gems", "vllm_fl", "vllm"]
    assert sorted(baseline["cases"]) == ["ops.slowed.cpu.backward", "ops.slowed.cpu.forward"]
    case = baseline["cases"]["ops.slowed.cpu.forward"]
    assert {"warmup", "iters", *provenance} <= set(case)
    assert case["metrics"]["GBps"] == pytest.approx(2 * 512 * 1024 * 4 / case["metrics"]["latency_ms"] / 1e6, rel=0.01)


def test_an_unchanged_operator_passes(gate):
    assert (gate["unchanged"]["status"], gate["unchanged"]["evidence"]) == ("pass", "device")
    assert "of the baseline" in gate["unchanged"]["detail"]


def test_a_slowdown_is_caught(gate):
    assert gate["slowed"]["status"] == "fail"
    assert "forward is" in gate["slowed"]["detail"]


def test_a_baseline_from_another_chip_gates_nothing(gate):
    assert gate["other_chip"]["status"] == "pass"
    assert "NEW" in gate["other_chip"]["detail"]


class Chip:
    """Stands for a device whose timings the test dictates: ours and native, round by round."""

    environment = {"chip": "X"}  # noqa: RUF012

    def __init__(self, rounds):
        self.rounds = iter(rounds)

    def ask(self, task, **arguments):
        ours, native = next(self.rounds)
        row = dict.fromkeys(("ours_GBps", "native_GBps", "speedup")) | {"warmup": 20, "iters": 100, "reasons": {}}
        row |= {"case": "a", "dtype": "float32", "direction": "forward", "headline": True}
        return Answer(True, "", {"rows": [row | {"ours_ms": ours, "native_ms": native}], "left_out": 0})


@pytest.mark.parametrize(
    ("rounds", "status", "word"),
    [
        ([(1.19, 1)], "pass", "OK"),
        ([(1.25, 1)] * 5, "pass", "WARN"),
        ([(1.31, 1)] * 5, "fail", "FAIL"),
        ([(3, 1), (2, 1), (1.05, 1)], "pass", "OK"),  # a burst of noise
        ([(2, 2)], "pass", "OK"),  # a machine that is slow throughout
        ([(3, 2)] * 5, "fail", "FAIL"),
        ([(1, 0.5)], "pass", "OK"),  # native has become faster
    ],
)
def test_thresholds(baselined, shared_project, rounds, status, word):
    workspace = Workspace.find(shared_project.root)
    package = workspace.load()["embedding"]
    case = {
        "metrics": {"latency_ms": 1},
        "native_ms": 1,
        "warmup": 20,
        "iters": 100,
        "case": "a",
        "direction": "forward",
    }
    baseline = Baseline(device="cpu", chip="X", cases={"a": case})
    gate = Gate(package, package.port("cpu"), workspace.package_folder("embedding"), Chip(rounds), baseline)
    check = gate.measure(is_stored=False, is_new_baseline=False).check.as_json()
    assert check["status"] == status
    assert f"{word}:" in check["detail"]


@pytest.mark.parametrize("arguments", [["--device", "mlu:0"], ["--update-baseline", "-p", "mlu"], ["--device", "npu"]])
def test_simulation_is_no_substitute_for_a_named_device_or_a_baseline(baselined, shared_project, arguments):
    assert arguments[0] in shared_project.opgen("verify", "slowed", *arguments, status=2).stderr


def test_bench_perf(baselined, shared_project):
    script = "generated/ops/unchanged/script/bench_perf.py"
    python(shared_project, script, "--device", "cpu", "--dtype", "fp32", "--shape", "8", "64", "--json-out", "out.json")
    rows = json.loads(shared_project.read("out.json"))["rows"]
    assert [(row["direction"], row["warmup"], row["iters"]) for row in rows] == [
        ("forward", 20, 100),
        ("backward", 20, 100),
    ]
    assert rows[0]["ours_GBps"] == pytest.approx(2 * 8 * 64 * 4 / rows[0]["ours_ms"] / 1e6, abs=0.001)
    assert rows[0]["speedup"] == pytest.approx(rows[0]["native_ms"] / rows[0]["ours_ms"], abs=0.001)
    assert (rows[0]["triton_ms"], rows[0]["reasons"]) == (None, {"triton": "Triton does not run on the CPU"})
    assert "simulation gives no" in shared_project.opgen("simulate", "mlu", script, status=1).stderr


def test_bench_dispatch_counts_a_hit_for_each_registered_call(baselined, shared_project):
    script = "generated/ops/embedding/script/bench_dispatch.py"
    python(shared_project, script, "--warmup", "2", "--iters", "5", "--json-out", "out.json")
    report = json.loads(shared_project.read("out.json"))
    assert {row["mode"]: row["hits"] for row in report["rows"]} == {"native": 0, "direct": 0, "registered": 8}
    assert report["a1_minus_native_ms"] == pytest.approx(
        report["rows"][2]["median_ms"] - report["rows"][0]["median_ms"], abs=1e-5
    )


def test_perf_cases_and_the_flags_of_the_other_scripts(baselined, shared_project):
    shared_project.write("mine.py", "def right(x):\n    return x * x.sigmoid()\n\n\ndef wrong(x):\n    return x\n")
    source = """
        import runpy, sys, types

        def run(script, *arguments):
            sys.argv = [script, *arguments]
            try:
                runpy.run_path(f"generated/ops/unchanged/script/{script}.py", run_name="__main__")
            except SystemExit as ending:
                return ending.code

        def cases(operator, name):
            profile = types.SimpleNamespace(name=name, torch_device="cpu")
            found = runpy.run_path(f"generated/ops/{operator}/example.py")["perf_cases"](profile)
            return profile, {case.case_id.removeprefix(f"ops.{operator}."): case for case in found}

        assert list(cases("embedding", "p800-kunlunxin")[1]) == ["p800.forward", "native.forward"]
        assert list(cases("embedding", "ascend910")[1]) == ["ascend910.forward", "native.forward"]
        assert {"triton", "torch", "reference"} < set(cases("unchanged", "cambricon")[1])
        profile, found = cases("unchanged", "cpu")
        results = [case.make_fn(profile)() for case in found.values()]
        assert len(results) == 4 and all(result.allclose(results[0]) for result in results)
        assert found["cpu.forward"].derived(1.0) == {"GBps": 4.194}

        assert run("gen_golden", "--device", "cpu", "--out", "gold") == 0
        for name in ("reference", "native", "torch", "cpu", "a1", "mine.py:right"):
            assert run("check_accuracy", "--impl", name, "--device", "cpu", "--golden", "gold") == 0, name
        for name in ("mine.py:wrong", "triton", "cambricon", "nonsense"):
            assert run("check_accuracy", "--impl", name) == 1, name

        # The trap that has voided published figures: a registration that is gone by the time of the call.
        from opgen_runtime.loading import operator_at
        from pathlib import Path
        operator_at(Path("generated/ops/unchanged")).attach = lambda *arguments: None
        assert run("bench_perf", "--shape", "4") == 1
    """
    assert "did not reach the kernel" in python(shared_project, "-c", textwrap.dedent(source)).stderr
