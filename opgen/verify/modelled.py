"""What the launches of an Ascend C port would cost, by the model. No record or gate ever gets these figures."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from opgen.backends.package import Package, Port
from opgen.errors import BlockedError
from opgen.naming import DEFAULT_PACKAGE, DEFAULT_RUNTIME
from opgen.render.package import render_package
from opgen.render.shared import render_runtime
from opgen.sim.ascend.cost import Cost
from opgen.sim.build import torch_folder
from opgen.sim.environment import ascendc_settings
from opgen.workspace.workspace import Workspace
from opgen.workspace.writer import write_files

LABEL = "modelled from the vendor's published figures, and no timing"
_SECONDS = 600


def write_scratch(workspace: Workspace, package: Package, output: Path) -> Path:
    """The package beside a runtime, whether or not the workspace has generated it. Returns its folder."""
    folder = output / DEFAULT_PACKAGE / package.name
    write_files(output / DEFAULT_RUNTIME, render_runtime(workspace.profiles))
    write_files(folder, render_package(workspace.renderer, package))
    return folder


def bench_dtype(package: Package, port: Port) -> str:
    """The port's first that the spec's `bench` has."""
    benched = {case["dtype"] for case in package.operator.bench}
    return min(port.platform.dtypes, key=lambda dtype: dtype not in benched)


def modelled_costs(workspace: Workspace, package: Package, port: Port, dtype: str) -> list[tuple[str, Cost]]:
    """For each launch of the spec's `bench` cases in that dtype."""
    torch_folder()
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_scratch(workspace, package.narrowed(port), Path(scratch))
        job = {"folder": str(folder), "platform": port.name, "dtype": dtype, "chip": ascendc_settings(port.profile)}
        paths = os.pathsep.join([scratch, str(Path(__file__).parents[2])])
        # The host's tensors are enough, so torch need not load a vendor's backend.
        variables = {**os.environ, "PYTHONPATH": paths, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
        command = [sys.executable, "-m", "opgen.sim.ascend.costing", json.dumps(job)]
        try:
            result = subprocess.run(
                command, cwd=scratch, env=variables, capture_output=True, text=True, timeout=_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            raise BlockedError(f"the model did not finish within {_SECONDS} s") from None
    if result.returncode:
        raise BlockedError(result.stderr.strip()[-2000:] or f"the model ended with code {result.returncode}")
    if not (found := json.loads(result.stdout.splitlines()[-1])):
        raise BlockedError(f"the spec's `bench` has no {dtype} case that the kernel takes and the model can hold")
    return [(item.pop("call"), Cost(**item)) for item in found]
