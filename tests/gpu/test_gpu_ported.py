"""The tests that the ported operators pass on a stand-in, on a real GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

REPOSITORY = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("topic", ["parity", "dropout", "attention", "opinfo", "models"])
def test_behaviour(topic):
    paths = os.pathsep.join(filter(None, [str(REPOSITORY / "generated"), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "OPGEN_DEVICE": "cuda", "PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    path = REPOSITORY / "tests" / "simulated" / f"ported_{topic}.py"
    command = [sys.executable, "-m", "pytest", "-q", "-rs", "--tb=short", "--noconftest", "-W", "ignore", path]
    assert subprocess.run(command, env=environment, check=False).returncode == 0
