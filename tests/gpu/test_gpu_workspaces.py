"""Operators of a scratch workspace, with compiled kernels and the real chip's figures."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
import yaml

TESTS = Path(__file__).resolve().parents[1]

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("topic", ["layouts", "shared_rows", "autocast", "fused_sums"])
def test_operators_agree_with_torch(project, opgen, monkeypatch, topic):
    monkeypatch.syspath_prepend(TESTS)
    import_module(f"test_{topic}").write_specs(project)
    opgen("generate")
    run_in(project, f"simulated/{topic}.py")


def test_products_agree_with_torch(project, opgen, monkeypatch):
    monkeypatch.syspath_prepend(TESTS / "language")
    from product_forms import TABLE

    for place, form in enumerate(TABLE.values()):
        names = ", ".join(f"{name}: '{text}'" for name, text in form.tensors.items() if form.is_declared)
        spec = {"name": f"form_{place}", "schema": f"form_{place}({form.parameters}) -> Tensor", "formula": form.text}
        spec = {key: item for key, item in spec.items() if key != "schema" or form.numbers}
        project.write(f"specs/form_{place}.yaml", f"{yaml.safe_dump(spec)}tensors: {{{names}}}\nplatforms: [cuda]\n")
    opgen("generate")
    run_in(project, "gpu/products_on_cuda.py")


def run_in(project, script):
    paths = os.pathsep.join(
        filter(None, [str(project.root / "generated"), str(TESTS / "language"), os.environ.get("PYTHONPATH")])
    )
    workers = ["-n", str(min(os.cpu_count(), 16))]  # most of the time goes into compiling
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--noconftest",
        *workers,
        TESTS / script,
    ]
    environment = {**os.environ, "OPGEN_DEVICE": "cuda", "PYTHONPATH": paths}
    assert subprocess.run(command, env=environment, check=False).returncode == 0
