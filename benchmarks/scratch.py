"""A workspace with the `cuda` ports that a benchmark needs, so that it times what the generator writes today."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

REPOSITORY = Path(__file__).resolve().parents[1]


def generate(folder: Path, specs: Mapping[str, Mapping[str, Any] | None]) -> None:
    """None stands for the catalogue's spec of that name."""
    (folder / "specs").mkdir(exist_ok=True)
    for name, spec in specs.items():
        shipped = next((REPOSITORY / "specs").glob(f"**/{name}.yaml"), None)
        data = {"name": name, **spec} if spec else yaml.safe_load(shipped.read_bytes())
        listed = data.get("platforms")
        data["platforms"] = {"cuda": listed.get("cuda") if isinstance(listed, dict) else None}
        (folder / "specs" / f"{name}.yaml").write_text(yaml.safe_dump(data, sort_keys=False), "utf-8")
    script = (
        f"import runpy, sys; sys.path.insert(0, {str(REPOSITORY)!r}); runpy.run_module('opgen', run_name='__main__')"
    )
    subprocess.run([sys.executable, "-c", script, "generate"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
