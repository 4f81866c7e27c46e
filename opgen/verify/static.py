"""The checks that only read files."""

import re
from pathlib import Path

from opgen.lowering.package import Package
from opgen.naming import platform_module
from opgen.spec.document import shown
from opgen.verify.results import LEVELS, Check
from opgen.workspace.plan import Plan

_CORE_FILES = (
    "README.md",
    "REPORT.md",
    "__init__.py",
    "reference.py",
    "register.py",
    "example.py",
    "kernel/platform.py",
)
_PORT_STEPS = 7


def _verdict(package: Package, check: str, faults: list[str], success: str) -> Check:
    return Check(package.name, None, check, "fail" if faults else "pass", "static", "; ".join(faults) or success)


def _text(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""


def check_files(package: Package, folder: Path) -> Check:
    backends = [f"kernel/{platform_module(port.name)}.py" for port in package.ports]
    sources = [source.path for port in package.ports for source in port.kernel.sources]
    names = dict.fromkeys([*_CORE_FILES, *(f"test/{level}.py" for level in LEVELS), *backends, *sources])
    faults = [f"{name} is missing or empty" for name in names if not _text(folder / name).strip()]
    return _verdict(package, "files", faults, f"all {len(names)} are there")


def check_drift(package: Package, plan: Plan) -> Check:
    workspace = plan.workspace
    folders = (workspace.package_folder(package.name), workspace.output / "opgen_runtime")
    paths = [*(change.path for change in plan.changes), *plan.obstacles]
    drifted = [shown(path) for path in paths if any(map(path.is_relative_to, folders))]
    more = f" and {len(drifted) - 5} more" if len(drifted) > 5 else ""
    faults = [f"not what the spec yields: {', '.join(drifted[:5])}{more}; run `opgen generate`"] if drifted else []
    return _verdict(package, "drift", faults, "the files are what the spec yields")


def check_platform_docs(package: Package, folder: Path) -> Check:
    sections = re.findall(r"^## (\S+)", _text(folder / "PLATFORM.md"), re.MULTILINE)
    faults = [f"PLATFORM.md has no section for {port.name}" for port in package.ports if port.name not in sections]
    if len(re.findall(r"^\| \d\. ", _text(folder / "MERGE.md"), re.MULTILINE)) < _PORT_STEPS:
        faults.append(f"MERGE.md lacks the {_PORT_STEPS} steps of a port")
    return _verdict(package, "platform_docs", faults, f"a section for each of {len(package.ports)} platforms")
