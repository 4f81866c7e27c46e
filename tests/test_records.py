"""Records: what makes one, what it is good for, and what makes it stale."""

import json
import re
import shutil

import pytest
from conftest import Project

from opgen.render.package import port_code
from opgen.resources import RUNTIME, TEMPLATES
from opgen.verify.records import standing_on_disk
from opgen.workspace.plan import Plan
from opgen.workspace.workspace import Workspace

SPEC = """
name: twice
formula: x * 2
dtypes: [float32]
platforms:
  cpu:
  cambricon: {kernel: torch}
"""
RECORD = "specs/twice/records/cambricon.json"
LEVELS = ("kernel_level", "op_level", "framework_level", "golden")


@pytest.fixture(scope="module")
def recorded(shared_project):
    """What was there before `--record`, and what that printed."""
    shared_project.write("specs/twice.yaml", SPEC)
    shared_project.opgen("generate")
    before = shared_project.snapshot()
    return before, shared_project.opgen("verify", "--record", "--markdown")


@pytest.fixture
def copy(recorded, shared_project, tmp_path):
    shutil.copytree(shared_project.root, tmp_path / "copy")
    return Project(tmp_path / "copy")


@pytest.fixture
def reviewer(copy):
    """There is no MLU here, so the record of its owner is the simulated one with its evidence changed."""
    record = json.loads(copy.read(RECORD))
    record["environment"] |= {"chip": "MLU590-M9", "torch": "2.9.1"}
    copy.write(RECORD, json.dumps(record | {"evidence": "device"}))
    copy.opgen("generate")
    return copy


def fresh_platforms(project):
    workspace = Workspace.find(project.root)
    package, plan = workspace.load()["twice"], Plan(workspace)
    plan.add_generated([package])
    return [port.name for port in package.ports if standing_on_disk(plan, package, port).is_fresh]


def test_reports_say_not_measured_until_there_is_a_record(recorded, shared_project):
    for name in ("REPORT.md", *(f"reports/{name}.md" for name in ("accuracy", "performance", "test-report", "cpu"))):
        before = recorded[0][f"generated/ops/twice/{name}"].decode()
        assert "not measured" in before
        assert "passed on" not in before
    report = shared_project.read("generated/ops/twice/REPORT.md")
    assert "| torch | passed on the chip | passed on the chip | passed on the chip |" in report
    assert "| torch | passed in simulation | passed in simulation | not measured |" in report
    shared_project.opgen("generate", "--check")


def test_the_reports_hold_the_recorded_figures_and_simulation_has_none(recorded, shared_project):
    record = json.loads(shared_project.read("specs/twice/records/cpu.json"))
    assert {"chip", "torch", "python"} <= set(record["environment"])
    assert (
        json.loads(shared_project.read("generated/ops/twice/reports/perf_fp32_cpu.json"))["rows"] == record["timings"]
    )
    assert [row["direction"] for row in record["timings"]] == ["forward", "backward"]
    for row in record["timings"]:
        assert f"| {row['ours_ms']:.4f} |" in shared_project.read("generated/ops/twice/reports/performance.md")
    assert json.loads(shared_project.read(RECORD))["timings"] == []


def test_markdown_ticks_only_what_passed(recorded):
    boxes = dict(reversed(pair) for pair in re.findall(r"^- \[(.)\] \*\*(.+?)\*\*: \S", recorded[1].stdout, re.M))
    assert len(boxes) == 7
    assert [title for title, mark in boxes.items() if mark != "x"] == ["Performance beside native", "Signature"]
    assert "**Golden data**: on the chip: cpu; simulated: cambricon" in recorded[1].stdout
    assert "`opgen verify twice --platform cambricon --record`" in recorded[1].stdout


def test_a_simulated_record_does_not_satisfy_require_device_nor_does_a_stand_in_pass_for_the_chip(copy):
    before = copy.snapshot()
    command = ("-m", "opgen", "verify", "--json", "--require", "device", "--platform", "cambricon")
    checks = json.loads(copy.opgen("simulate", "cambricon", *command, status=1).stdout)["checks"]
    assert {check["check"]: check["evidence"] for check in checks if check["status"] == "fail"} == dict.fromkeys(
        LEVELS, "simulated"
    )
    assert copy.snapshot() == before


def test_a_fresh_device_record_is_accepted_and_never_replaced_by_simulation(reviewer):
    before = reviewer.snapshot()
    checks = reviewer.verify("--require", "device", "--platform", "cambricon", "--record")
    for level in LEVELS:
        check = checks["twice", "cambricon", level]
        assert (check["status"], check["evidence"]) == ("pass", "device")
        assert "MLU590-M9" in check["detail"]
        assert "torch 2.9.1 (here " in check["detail"]
    assert reviewer.snapshot() == before


def test_a_stale_record_is_caught(reviewer):
    reviewer.edit("specs/twice.yaml", "x * 2", "x * 3")
    reviewer.opgen("generate")
    checks = reviewer.verify("--require", "device", "--platform", "cambricon", status=1)
    assert [key[2] for key, check in checks.items() if check["status"] == "fail"] == list(LEVELS)
    assert "stale" in checks["twice", "cambricon", "golden"]["detail"]
    assert "| torch | stale | stale |" in reviewer.read("generated/ops/twice/REPORT.md")


@pytest.mark.parametrize(
    ("old", "new", "fresh"),
    [
        ("x * 2", "x * 3", []),
        ("dtypes:", "cases: {shapes: [[5, 5]]}\ndtypes:", []),
        ("kernel: torch", "kernel: triton", ["cpu"]),
        ("  cpu:\n", "  cpu:\n  cuda:\n  ascend950:\n", ["cpu", "cambricon"]),
        ("{kernel:", "{notes: Fast., author: 'ada-2026-03-14-mlu <ada@example.com>', kernel:", ["cpu", "cambricon"]),
        ("formula:", "summary: Double.\nformula:", ["cpu", "cambricon"]),
    ],
)
def test_what_makes_a_record_stale(copy, old, new, fresh):
    copy.edit("specs/twice.yaml", old, new)
    copy.opgen("generate")
    assert fresh_platforms(copy) == fresh


def test_neither_language_nor_line_ends_do_but_an_edit_on_disk_does(copy):
    copy.write("pyproject.toml", '[tool.opgen]\nlanguage = "zh"\n')
    copy.opgen("generate")
    for path in [*copy.root.rglob("*.py"), *copy.root.rglob("*.yaml"), copy.root / RECORD]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert fresh_platforms(copy) == ["cpu", "cambricon"]
    copy.edit("generated/ops/twice/kernel/cambricon.py", "(TARGET, x)", "(TARGET, -x)")
    assert fresh_platforms(copy) == ["cpu"]


@pytest.mark.parametrize(
    ("name", "fresh"),
    [
        ("opgen_runtime/new_operator.py", []),
        ("ops/twice/definition.py", []),
        ("opgen_runtime/launch/launcher.py", ["cpu", "cambricon"]),  # which neither torch kernel runs
    ],
)
def test_an_edit_to_shared_code_on_disk_reaches_the_ports_that_run_it(copy, name, fresh):
    copy.edit(f"generated/{name}", "\nfrom ", "\nimport os\nfrom ")
    assert fresh_platforms(copy) == fresh


def test_a_release_that_changes_the_runtime_makes_a_record_stale_and_fails_nothing(reviewer, tmp_path):
    release = Project(tmp_path / "release")
    for folder in (RUNTIME.parent, TEMPLATES, TEMPLATES.with_name("specs")):
        shutil.copytree(folder, release.root / folder.name)
    release.edit("opgen/runtime/dispatch.py", "THREAD = _Thread()", "THREAD = (_Thread())")
    record = json.loads(reviewer.read(RECORD))
    record["checks"]["golden"]["status"] = "fail"
    reviewer.write(RECORD, json.dumps(record))

    def upgraded(*arguments, **options):
        return reviewer.opgen(*arguments, environment={"PYTHONPATH": str(release.root)}, **options).stdout

    upgraded("generate")
    assert "| torch | stale | stale |" in reviewer.read("generated/ops/twice/REPORT.md")
    assert "is stale" in upgraded("verify", "--platform", "cambricon")


def test_a_port_is_bound_to_every_runtime_module_that_its_calls_load(project, opgen):
    opgen("init")
    opgen("new-op", "twice", "--formula", "2 * x", "-p", "cambricon", "-p", "ascend910b")
    script = """
        import glob, pathlib, runpy, sys, torch

        operator = runpy.run_path(*glob.glob("generated/**/twice/register.py", recursive=True))["OPERATOR"]
        operator.dispatch(torch.ones(3).to("mlu").requires_grad_()).sum().backward()
        print(*(getattr(module, "__file__", None) for module in list(sys.modules.values())), sep="\\n")
    """
    workspace = Workspace.find(project.root)
    files = project.simulate("cambricon", script).stdout.splitlines()
    loaded = {name.removeprefix(f"{workspace.runtime}/") for name in files if name.startswith(f"{workspace.runtime}/")}
    package = workspace.load()["twice"]
    triton, ascendc = (port_code(workspace.renderer, package, port) for port in package.ports)

    assert "launch/launcher.py" in loaded
    assert loaded <= set(triton.runtime)
    assert "launch/launcher.py" not in ascendc.runtime
    assert "ascendc/op_host/twice_tiling.cpp" in ascendc.package


@pytest.mark.parametrize("runtime", ["opgen_runtime", "mine_runtime"])
def test_a_custom_kernel_is_bound_to_its_helpers_and_to_what_they_import(project, runtime):
    project.write("specs/twice.yaml", "name: twice\nformula: x * 2\nplatforms: {cpu: {kernel: custom}}\n")
    project.write("specs/twice/cpu.py", "from .shared import forward\n")
    project.write("specs/twice/shared.py", f"def forward(target, x):\n    import {runtime}.launch.launcher\n")
    workspace = Workspace.find(project.root)
    package = workspace.load()["twice"]

    code = port_code(workspace.renderer, package, package.ports[0])
    assert "kernel/custom_shared.py" in code.package
    assert "launch/launcher.py" in code.runtime


@pytest.mark.parametrize("kernel", ["triton", "ascendc"])
def test_a_chip_is_bound_to_its_own_tiling_and_not_to_its_neighbours(project, kernel):
    workspace = Workspace.find(project.root)

    def hash_with(platforms):
        project.write("specs/twice.yaml", f"name: twice\nformula: x * 2\nplatforms: {{{platforms}}}\n")
        package = workspace.load()["twice"]
        return port_code(workspace.renderer, package, package.port("ascend910b")).fingerprint

    alone = hash_with(f"ascend910b: {{kernel: {kernel}}}")
    assert hash_with(", ".join(f"ascend{name}: {{kernel: {kernel}}}" for name in ("950", "910b", "910_93"))) == alone
    for setting in ("tiling: {block: 512}", "ub: {size: 32KiB}", "dtypes: [float32]"):
        assert hash_with(f"ascend910b: {{kernel: {kernel}, {setting}}}") != alone, setting


def test_files_that_the_spec_does_not_yield_are_not_recorded(copy):
    shutil.rmtree(copy.root / "specs/twice")
    copy.opgen("generate")
    copy.edit("generated/ops/twice/kernel/cpu.py", "def forward", "# faster\ndef forward")
    result = copy.opgen("verify", "--record", "--platform", "cpu", status=1)
    assert "Not recorded" in result.stderr
    assert not (copy.root / "specs/twice").exists()


def test_a_copy_of_a_spec_starts_without_evidence(copy):
    copy.write("specs/twice/baselines/cpu.json", "{}")
    copy.opgen("new-op", "again", "--like", "twice")
    assert not (copy.root / "specs/again").exists()


def test_a_broken_record_is_a_located_error(copy):
    copy.edit(RECORD, '  "evidence"', '<<<<<<< HEAD\n  "evidence"')
    assert f"{RECORD}:5:1: not valid JSON" in copy.opgen("generate", status=2).stderr
