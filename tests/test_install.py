"""opgen's wheel works outside the checkout, and a workspace's wheel works without opgen."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from conftest import REPOSITORY


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8", check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(package, folder):
    """In a new environment that borrows this one's libraries, but not its editable opgen. Returns its `bin`."""
    venv.create(folder, symlinks=True)
    libraries = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    Path(sysconfig.get_path("purelib", vars={"base": folder}), "borrowed.pth").write_text("\n".join(libraries))
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", *options, package, cwd=folder)
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, as a release is."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=REPOSITORY)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_template_spec_and_source(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name.removeprefix("opgen/_data/") for name in archive.namelist() if name.startswith("opgen/")}

    paths = [path for folder in ("opgen", "templates", "specs") for path in (REPOSITORY / folder).rglob("*")]
    files = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    compiled = {name for name in shipped if name.startswith(".template_cache/")}
    assert compiled
    assert shipped - compiled == {path.relative_to(REPOSITORY).as_posix() for path in files}


def test_the_wheel_does_the_main_job_and_its_operators_install_alone(wheel, tmp_path):
    opgen, workspace = install(wheel, tmp_path / "tools") / "opgen", tmp_path / "my operators"
    run(opgen, "init", workspace, cwd=tmp_path)
    run(opgen, "new-op", "swish", "--formula", "x * sigmoid(x)", "--dtype", "fp32", "-p", "cpu", cwd=workspace)
    run(opgen, "add-platform", "swish", "--platform", "ascend950", cwd=workspace)

    report = json.loads(run(opgen, "verify", "swish", "--platform", "ascend950", "--json", cwd=workspace))

    assert ("golden", "pass", "simulated") in {(c["check"], c["status"], c["evidence"]) for c in report["checks"]}
    script = """if True:
        import importlib.util, torch
        from my_operators.swish import swish
        from my_operators.swish.test import op_level
        assert importlib.util.find_spec("opgen") is None
        x = torch.linspace(-3, 3, 7)
        torch.testing.assert_close(swish(x), torch.nn.functional.silu(x))
        assert op_level.run("cpu")["ok"]
    """
    run(install(workspace, tmp_path / "users") / "python", "-c", script, cwd=tmp_path / "users")
    assert not list((tmp_path / "users").rglob("goldendata/data"))
