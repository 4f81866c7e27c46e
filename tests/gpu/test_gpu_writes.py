"""Operators that change their arguments, on a real GPU: the stand-in's tests, and then streams and CUDA graphs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import wider_operators
from on_cuda import NEEDS_CUDA

pytestmark = NEEDS_CUDA
TESTS = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="module")
def workspace(shared_project):
    return wider_operators.generate(shared_project, "cuda")


@pytest.mark.parametrize(
    "file", ["gpu/captured_writes.py", "simulated/written_arguments.py", "simulated/wider_calls.py"]
)
def test_behaviour(workspace, file):
    folders = [workspace.root / "generated", TESTS / "simulated", os.environ.get("PYTHONPATH")]
    paths = os.pathsep.join(map(str, filter(None, folders)))
    environment = {**os.environ, "OPGEN_DEVICE": "cuda", "PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--noconftest", "-W", "ignore", TESTS / file]
    assert subprocess.run(command, env=environment, check=False).returncode == 0
