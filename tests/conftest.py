"""A scratch workspace that tests drive as a user does: through the `opgen` command."""

import gc
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[1]


class Project:
    def __init__(self, root):
        self.root = root

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(text).lstrip("\n").encode())
        return path

    def read(self, name):
        return (self.root / name).read_bytes().decode()

    def edit(self, name, old, new):
        text = self.read(name)
        assert old in text, f"{name} does not contain {old!r}"
        (self.root / name).write_bytes(text.replace(old, new).encode())

    def snapshot(self):
        """The bytes of every file, by path."""
        files = [path for path in self.root.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
        return {path.relative_to(self.root).as_posix(): path.read_bytes() for path in files}

    def opgen(self, *arguments, status=0, environment=None):
        """Run a command, and expect `status` unless that is None."""
        paths = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
        result = subprocess.run(
            [sys.executable, "-m", "opgen", *map(str, arguments)],
            cwd=self.root,
            env={**os.environ, "PYTHONPATH": paths, "OMP_NUM_THREADS": "1", **(environment or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        assert status in (None, result.returncode), f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result

    def simulate(self, platform, script, *arguments, **options):
        """Run Python source beside the platform's stand-in. A failed assertion in it fails the test."""
        return self.opgen("simulate", platform, "-c", textwrap.dedent(script), *arguments, **options)

    def run_tests(self, platform, topic):
        """Run the tests in `simulated/<topic>.py` beside the platform's stand-in, which needs a process of its own."""
        path = REPOSITORY / "tests" / "simulated" / f"{topic}.py"
        options = ["-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider"]
        environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return self.opgen("simulate", platform, "-m", "pytest", *options, path, environment=environment)

    def verify(self, *arguments, status=0):
        """The checks of `verify --json`, by operator, platform and name."""
        report = json.loads(self.opgen("verify", "--json", *arguments, status=status).stdout)
        return {(check["op"], check["platform"], check["check"]): check for check in report["checks"]}


@pytest.fixture
def frozen_heap():
    """For a timed test. One collection of all that earlier tests have imported would take a second."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def opgen(project, monkeypatch, capsys):
    """`project.opgen` without a new process, for tests that run many commands. Returns what was printed."""
    from opgen.cli import main

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["opgen", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = "".join(capsys.readouterr())
        assert status in (None, stop.value.code), f"exit {stop.value.code}\n{printed}"
        return printed

    monkeypatch.chdir(project.root)
    return run


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """One workspace for all the tests of a file."""
    return Project(tmp_path_factory.mktemp("workspace"))


@pytest.fixture(scope="session")
def repository():
    """This repository, as the workspace of the shipped operators."""
    return Project(REPOSITORY)
