"""The checks that only read files."""

import re
from pathlib import Path

from opgen.backends.package import Package
from opgen.naming import backend_file
from opgen.spec.document import shown, text_of
from opgen.spec.evidence import LEVELS
from opgen.translation import Phrase
from opgen.verify.links import broken_links
from opgen.verify.results import Check, verdict
from opgen.workspace.manifest import MANIFEST
from opgen.workspace.plan import Plan

_CORE_FILES = (
    "README.md",
    "REPORT.md",
    "__init__.py",
    "reference.py",
    "register.py",
    "example.py",
    "kernel/platform.py",
    "goldendata/inputs_spec.yaml",
    *(f"test/{level}.py" for level in LEVELS),
    *(f"script/{script}.py" for script in ("gen_golden", "check_accuracy", "bench_perf", "bench_dispatch")),
    *(f"reports/{report}.md" for report in ("accuracy", "performance", "test-report", "development")),
)
_COMMENT_LINES = re.compile(r"^\s*(# .*|<!--.*-->|// .*)$", re.MULTILINE)
_PORT_STEPS = 7
_MOST_SHOWN = 5


def check_files(package: Package, folder: Path) -> Check:
    backends = [backend_file(port.name) for port in package.ports]
    kernels = [source.path for port in package.ports for source in port.kernel.sources]
    sources = [name for name in kernels if not name.endswith("/__init__.py")]  # which may be empty
    names = dict.fromkeys([*_CORE_FILES, *backends, *sources])
    empty = [name for name in names if not _COMMENT_LINES.sub("", text_of(folder / name)).strip()]
    faults = [Phrase("{name} is missing or empty", name=name) for name in empty]
    if not folder.is_dir():
        faults = [Phrase("there is no {folder}; run `opgen generate`", folder=shown(folder))]
    return verdict(package.name, "files", faults, Phrase("all {count} are there", count=len(names)))


def drifted_files(package: Package, plan: Plan) -> list[Path]:
    workspace = plan.workspace
    folders = (workspace.package_folder(package.name), workspace.runtime)
    paths = [*(change.path for change in plan.changes), *plan.obstacles]
    return [path for path in paths if any(map(path.is_relative_to, folders))]


def check_drift(package: Package, plan: Plan) -> Check:
    drifted = drifted_files(package, plan)
    drifted = [path for path in drifted if path.name != MANIFEST] or drifted
    names = ", ".join(map(shown, drifted[:_MOST_SHOWN]))
    if len(drifted) > _MOST_SHOWN:
        names = Phrase("{names} and {count} more", names=names, count=len(drifted) - _MOST_SHOWN)
    fault = Phrase("not what the spec yields: {names}; run `opgen generate`", names=names)
    faults = list(filter(None, (fault, plan.version_note))) if drifted else []
    return verdict(package.name, "drift", faults, Phrase("the files are what the spec yields"))


def check_platform_docs(package: Package, folder: Path) -> Check:
    sections = re.findall(r"^## (\S+)", text_of(folder / "PLATFORM.md"), re.MULTILINE)
    missing = [port.name for port in package.ports if port.name not in sections]
    faults: list[str] = [Phrase("PLATFORM.md has no section for {platform}", platform=name) for name in missing]
    if len(re.findall(r"^\| \d\. ", text_of(folder / "MERGE.md"), re.MULTILINE)) < _PORT_STEPS:
        faults.append(Phrase("MERGE.md lacks the {count} steps of a port", count=_PORT_STEPS))
    success = Phrase("a section for each platform, and no broken link")
    return verdict(package.name, "platform_docs", faults + broken_links(folder), success)
