"""The verdict of `compile` for one operator on one platform."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from opgen.backends.package import Port
from opgen.naming import runtime_name
from opgen.translation import counted
from opgen.verify.compiling.compilers import Compilation, Compiler
from opgen.verify.compiling.launch import RecordedLaunch
from opgen.verify.results import Check, Evidence, Status
from opgen.verify.sites import Site

Outcome = tuple[Status, str, str]  # with its detail, and a note

_BUILD_SECONDS = 1800
_MOST_SHOWN = 3


def has_kernel_to_compile(port: Port) -> bool:
    if port.kind == "custom" and not port.is_ascend_c:
        return any("triton" in source.text for source in port.kernel.sources)
    return port.kind == "triton" or port.is_ascend_c


def check_compile(port: Port, folder: Path, site: Site) -> Check:
    status, detail, note = _ascend_c(port, folder) if port.is_ascend_c else _triton(port, folder, site)
    evidence: Evidence = "static" if status == "not-run" else "compiled"
    return Check(folder.name, port.name, "compile", status, evidence, detail, (note,) if note else ())


def _triton(port: Port, folder: Path, site: Site) -> Outcome:
    compiler = Compiler.of(port.profile)
    if compiler is None and not site.absence:
        return "not-run", "its Triton compiler needs the chip, where the kernel level runs it", ""
    answer = site.ask("opgen.verify.compiling.recording:record", folder=str(folder))
    if not answer.passed:
        return "fail", f"its kernels' launches could not be recorded: {answer.detail}", ""
    launches = [RecordedLaunch(**launch) for launch in answer.report["launches"]]
    if obstacles := answer.report["obstacles"]:
        return "not-run", "; ".join(f"{kernel}: {reason}" for kernel, reason in obstacles.items()), ""
    if not launches:
        return "not-run", "none of its cases launches a Triton kernel", ""

    if compiler and compiler.is_installed:
        return _judged(launches, compiler.compile(launches), f"{compiler.title} for {compiler.target}", port)
    reason = "its vendor has no Triton compiler that opgen can run without the chip"
    if compiler:
        reason = f"{compiler.title} is not installed; run `opgen install-compiler {port.name}`"
    if not site.absence:
        return "not-run", reason, ""  # the Triton that is here is the vendor's
    front_end = Compiler("language")
    status, detail, _ = _judged(launches, front_end.compile(launches), front_end.title, port)
    return ("fail", detail, "") if status == "fail" else ("not-run", f"{reason}; {detail}", "")


def _judged(launches: Sequence[RecordedLaunch], verdicts: Sequence[Compilation], compiler: str, port: Port) -> Outcome:
    pairs = list(zip(launches, verdicts, strict=True))
    if rejected := [(launch, verdict.error) for launch, verdict in pairs if verdict.error]:
        firsts = {launch.kernel: f"{launch}: {error}" for launch, error in reversed(rejected)}
        lines = [f"{compiler} rejects {len(rejected)} of {len(pairs)} launches", *sorted(firsts.values())[:_MOST_SHOWN]]
        if any("overflow" in error for _, error in rejected):
            lines.append(f"make the tile smaller: `tiling: {{block: N}}` under `{port.name}` in the spec sets it")
        return "fail", "\n".join(lines), ""
    kernels = len({launch.kernel for launch in launches})
    detail = f"{compiler} accepts {len(pairs)} launches of {counted(kernels, 'kernel')}"
    if memory := max(verdict.memory for verdict in verdicts):
        detail += f", which use at most {memory} bytes on the chip"
    return "pass", detail, next((f"{launch}: {verdict.remark}" for launch, verdict in pairs if verdict.remark), "")


def _ascend_c(port: Port, folder: Path) -> Outcome:
    home = os.environ.get("ASCEND_HOME_PATH", "")
    if not (home and Path(home).is_dir()):
        return "not-run", "Ascend C compiles only with CANN; source its set_env.sh, which sets ASCEND_HOME_PATH", ""
    assert port.profile.ascendc
    runtime = folder.parents[1] / runtime_name(folder.parent.name)
    with tempfile.TemporaryDirectory() as scratch:  # verify changes nothing
        try:
            result = subprocess.run(
                build_command(runtime, port.profile.ascendc.soc, Path(scratch), [folder]),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_BUILD_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return "fail", f"the build did not finish within {_BUILD_SECONDS} s", ""
    if result.returncode:
        return "fail", f"the build fails: {result.stdout[-1000:].decode(errors='replace').strip()}", ""
    return "pass", f"it builds with the CANN in {home}", ""


def build_command(runtime: Path, soc: str, output: Path, packages: Sequence[Path]) -> list[str]:
    """The workspace's own runtime builds, so that a machine without opgen can do the same."""
    return [sys.executable, "-I", str(runtime / "ascendc" / "build.py"), soc, *map(str, (output, *packages))]
