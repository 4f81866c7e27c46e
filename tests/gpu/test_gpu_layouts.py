"""The checks of simulated/layouts.py, with compiled kernels and the real chip's figures."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

TESTS = Path(__file__).resolve().parents[1]

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_layouts_agree_with_torch(project, opgen, monkeypatch):
    monkeypatch.syspath_prepend(TESTS)
    from test_layouts import write_specs

    write_specs(project)
    opgen("generate")
    paths = os.pathsep.join(filter(None, [str(project.root / "generated"), os.environ.get("PYTHONPATH")]))
    workers = ["-n", str(min(os.cpu_count(), 16))]  # most of the time goes into compiling
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--noconftest",
        *workers,
        TESTS / "simulated/layouts.py",
    ]
    environment = {**os.environ, "OPGEN_DEVICE": "cuda", "PYTHONPATH": paths}
    assert subprocess.run(command, env=environment, check=False).returncode == 0
