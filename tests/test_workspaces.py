"""`init`, template overrides, editors, versions and progress."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import jsonschema
import pytest
import yaml
from conftest import REPOSITORY

from opgen import __version__

HOOK = "open('hooked.txt', 'w').close()"


def test_init_makes_a_workspace_whose_ci_steps_pass(project, opgen, monkeypatch):
    opgen("init", "team ops")
    monkeypatch.chdir("team ops/specs")

    hooks = yaml.safe_load(project.read("team ops/.pre-commit-config.yaml"))["repos"][0]["hooks"]
    steps = yaml.safe_load(project.read("team ops/.github/workflows/opgen.yml"))["jobs"]["verify"]["steps"]
    commands = [step["run"].partition(" |")[0] for step in steps if step.get("run", "").startswith("opgen")]
    assert [hook["entry"] for hook in hooks] == [command.removesuffix(" --markdown") for command in commands]
    checked, verified = (opgen(*command.split()[1:]) for command in commands)
    assert "up to date" in checked
    for item in re.findall(r"- \[ \] (.+)", project.read("team ops/.github/pull_request_template.md")):
        assert item in verified


def test_init_keeps_every_file_and_follows_existing_settings(project, opgen):
    project.write("pyproject.toml", '[tool.opgen]\nspecs = "kernels"\n')
    project.write(".gitignore", "mine\n")
    before = project.snapshot()

    assert "Kept your .gitignore" in opgen("init")
    after = project.snapshot()
    opgen("init")

    assert before.items() <= after.items()
    assert "kernels/example_gate.yaml" in after
    assert project.snapshot() == after


def test_another_templates_code_runs_only_on_request(project, opgen):
    project.write("template/cookiecutter.json", '{"project": "x"}')
    project.write("template/{{cookiecutter.project}}/NAME", "{{ cookiecutter.project }}")
    project.write("template/hooks/post_gen_project.py", HOOK)

    assert "--run-hooks" in opgen("init", "first", "--template", "template")
    opgen("init", "second", "--template", "template", "--run-hooks")

    assert project.read("first/NAME") == "first"
    assert [name for name in project.snapshot() if name.endswith("hooked.txt")] == ["second/hooked.txt"]

    project.write("template/cookiecutter.json", '{"project": "x", "_extensions": ["local.Extension"]}')
    project.write("template/local.py", HOOK)
    assert "--run-hooks" in opgen("init", "third", "--template", "template", status=2)
    assert "missing" in opgen("init", "third", "--template", "missing", status=2)
    assert not (project.root / "third").exists()


def test_a_workspace_overrides_one_template(project, opgen):
    opgen("new-op", "gate", "--formula", "x * y")
    before = project.snapshot()
    text = '{% include "opgen/package/README.md.jinja" %}\nAsk us about {{ operator.name }}.\n'
    project.write("specs/templates/package/README.md.jinja", text)

    opgen("generate")

    readme = "generated/ops/gate/README.md"
    assert project.read(readme) == before[readme].decode() + "Ask us about gate.\n"
    after = project.snapshot()
    assert {name for name in before if after[name] != before[name]} == {
        readme,
        "generated/ops/gate/.opgen-manifest.json",
    }


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("READ_ME.md.jinja", "", ":1:1: unknown template"),
        ("README.md.jinja", "fine\n{{ operator.nmae }}", ":2:1: .*nmae"),
        ("README.md.jinja", "fine\n\n{% if %}", ":3:1: "),
        ("README.md.jinja", "{{ operator.__class__.__name__ }}", ":1:1: .*unsafe"),
    ],
)
def test_a_faulty_override_is_reported_at_its_line(project, opgen, name, text, message):
    project.write(f"specs/templates/package/{name}", text)

    assert re.match(f"specs/templates/package/{name}{message}", opgen("new-op", "gate", "--formula", "x", status=2))
    assert len(project.snapshot()) == 1


def test_the_sandbox_of_overrides_renders_all_of_opgens_own_templates(project, opgen):
    project.write("specs/templates/_unused.jinja", "")

    opgen("add-platform", *(path.stem for path in (REPOSITORY / "specs").glob("*.yaml")), "-p", "cpu")

    assert "up to date" in opgen("generate", "--check")


def test_new_specs_point_at_a_schema_that_describes_every_key(project, opgen):
    opgen("new-op", "gate", "--formula", "x * y")
    opgen("add-platform", "silu_mul", "-p", "cpu")
    schema = json.loads(opgen("schema"))

    for name in ("gate", "silu_mul"):
        place = project.read(f"specs/{name}.yaml").splitlines()[0].removeprefix("# yaml-language-server: $schema=")
        assert json.loads(project.read(f"specs/{place}")) == schema
    models = [schema, *schema["$defs"].values()]
    assert [key for model in models for key, value in model["properties"].items() if not value.get("description")] == []


def test_the_schema_accepts_good_specs_and_refuses_slips(opgen):
    schema = json.loads(opgen("schema"))
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    good = {"name": "gate", "formula": "x", "dtypes": ["FP16", "torch.bfloat16"], "platforms": ["cpu"]}

    validator.validate(good)
    for path in (REPOSITORY / "specs").glob("*.yaml"):
        validator.validate(yaml.safe_load(path.read_bytes()))
    for slip in ({"formla": "x"}, {"dtypes": ["float17"]}, {"platforms": {"cuda": {"kernel": "trton"}}}):
        assert not validator.is_valid(good | slip)


@pytest.mark.parametrize(
    ("words", "offered"),
    [("verify ", ["broken"]), ("add-platform embed", ["embedding"]), ("verify -p ac", ["acme"])],
)
def test_the_shell_completes_operators_and_platforms(project, opgen, monkeypatch, words, offered):
    project.write("specs/broken.yaml", "[")
    project.write("specs/platforms/acme.yaml", "[")
    monkeypatch.setenv("_OPGEN_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"opgen {words}")
    monkeypatch.setenv("COMP_CWORD", str(words.count(" ") + 1))

    assert opgen().split() == offered


def test_drift_from_another_version_says_so(project, opgen):
    opgen("new-op", "gate", "--formula", "x * y")
    project.edit("specs/gate.yaml", "x * y", "x + y")
    assert __version__ not in opgen("generate", "--check", status=1)

    project.edit("generated/ops/gate/.opgen-manifest.json", f'"{__version__}"', '"0.0.9"')

    assert f"opgen 0.0.9 generated these files, and this is opgen {__version__}" in opgen(
        "generate", "--check", status=1
    )


def test_many_operators_show_a_progress_bar_on_a_terminal(project):
    for number in range(30):
        project.write(f"specs/gate{number}.yaml", f"name: gate{number}\nformula: x * {number}\nplatforms: [cpu]")
    screen, terminal = pty.openpty()
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY), "TERM": "xterm"}

    with subprocess.Popen(
        [sys.executable, "-m", "opgen", "generate"], cwd=project.root, env=environment, stderr=terminal
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError), open(screen, "rb", buffering=0) as reader:  # noqa: PTH123
            while chunk := reader.read(4096):
                shown += chunk

    assert process.returncode == 0
    assert b"Rendering" in shown and b"100%" in shown


@pytest.mark.parametrize("own_files", [[], ["goldendata/data/mine.pt"]])
def test_a_deleted_operator_takes_its_golden_data_with_it(project, opgen, own_files):
    opgen("new-op", "twice", "--formula", "x * 2", "--dtype", "fp32", "-p", "cpu")
    project.write("generated/ops/twice/goldendata/data/case.pt", "cached")
    project.write("generated/ops/twice/goldendata/index.json", '{"files": [{"file": "data/case.pt"}]}')
    for name in own_files:
        project.write(f"generated/ops/twice/{name}", "mine")

    (project.root / "specs/twice.yaml").unlink()
    opgen("generate")

    folder = project.root / "generated/ops/twice"
    assert [path.relative_to(folder).as_posix() for path in folder.rglob("*.*")] == own_files
    assert folder.exists() == bool(own_files)
