"""Builds operators' Ascend C as one vendor package with one PyTorch binding, against the CANN in ASCEND_HOME_PATH.

`opgen build` runs this. It needs neither opgen nor torch itself: python build.py SOC OUTPUT OPERATOR_PACKAGE...
The binding is for the Python that runs it, or for the one that PYTHON names.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

RECORD = "opgen.json"  # in the installed package, and the last thing that a build writes
BINDING = "opgen_binding.so"
SHARED = Path(__file__).resolve().parent
_SIDES = ("op_host", "op_kernel")
_MARK = "# Made by `opgen build`.\n*\n"
_FIND_TORCH_NPU = "import importlib.util as u; print(u.find_spec('torch_npu').submodule_search_locations[0])"
_BINDING_HEADER = "include/third_party/op-plugin/op_plugin/include/npu_cpp_extension.h"  # new in torch-npu 2.10


class BuildError(Exception):
    pass


def source_digest(folder: Path) -> str:
    """Of all that the CANN operator in `folder` is compiled from."""
    files = [(path, root) for root in (folder, SHARED) for side in _SIDES for path in sorted((root / side).rglob("*"))]
    parts = [bytes(path.relative_to(root)) + b"\0" + path.read_bytes() for path, root in files if path.is_file()]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


class CannOperator:
    def __init__(self, listing: Path) -> None:
        self.folder, described = listing.parents[3], json.loads(listing.read_bytes())
        self.type: str = described["op_type"]
        self.binary: dict[str, Any] = described["op_list"][0]
        self.entry = re.sub(r"(?<!^)(?=[A-Z])", "_", self.type).lower()
        self.digest = source_digest(self.folder)
        kernels = (self.folder / "op_kernel" / "CMakeLists.txt").read_text("utf-8")
        self.source = Path(re.findall(rf"KERNEL_SRC (\S+) COMPUTE_UNITS.* {listing.parent.name}[ )]", kernels)[0])

    def copy_into(self, project: Path) -> str:
        """Returns its kernel's source, as the project's KERNELS lists it."""
        copy = project / "operators" / self.entry
        for side in _SIDES:
            shutil.copytree(self.folder / side, copy / side)
            shutil.copytree(SHARED / side, copy / side, dirs_exist_ok=True)
        source = self.source.with_stem(self.entry)
        (copy / "op_kernel" / self.source).rename(copy / "op_kernel" / source)
        return f"{self.type}:{self.entry}:{source}"

    @property
    def bound(self) -> str:
        """Its line in the binding."""
        inputs, attributes, outputs = (self.binary.get(key, []) for key in ("inputs", "attrs", "outputs"))
        attributes = attributes[:-1]  # `layout` takes all the numbers after these
        named = [item["name"] for item in inputs]
        arguments = [
            *(f"inputs[{index}]" for index in range(len(inputs))),
            *(f"{'integers' if item['dtype'] == 'int' else 'reals'}[{at}]" for at, item in enumerate(attributes)),
            "layout",
            *(f"outputs[{index}]" for index, item in enumerate(outputs) if item["name"] not in named),
        ]
        counts = f"{len(inputs)}, {len(attributes)}, {len(outputs)}"
        return f"OPERATOR({self.entry}, aclnn{self.type}, {counts}, {', '.join(arguments)})\n"


def build(soc: str, output: Path, packages: Sequence[Path]) -> None:
    """The last build stays usable until this one has compiled."""
    python = os.environ.get("PYTHON") or sys.executable
    home = _toolkit(python)
    pattern = f"ascendc*/op_host/config/{soc}/*_binary.json"
    operators = [CannOperator(listing) for package in packages for listing in sorted(package.glob(pattern))]
    if not operators:
        raise BuildError(f"none of these operators has Ascend C for {soc}")
    if re.search(r"[\s;]", str(output)):
        raise BuildError(f"CANN's scripts cannot build in {output}, whose path has a space or a semicolon")
    _check_types(operators, home)
    work, vendor = _cleared(output), SHARED.parent.name.removesuffix("_runtime").lower()
    project, binaries = work / "project", work / "cann"
    shutil.copytree(SHARED / "standalone", project)
    kernels = [operator.copy_into(project) for operator in operators]
    digests = {operator.entry: operator.digest for operator in operators}
    # Bindings of several builds may meet in one process, so each has a namespace of its own.
    namespace = f"opgen_ascendc_{hashlib.sha256(json.dumps([str(output), digests]).encode()).hexdigest()[:8]}"
    (project / "operators.inc").write_text("".join(operator.bound for operator in operators), "utf-8")
    (project / "namespace.h").write_text(f"#define NAMESPACE {namespace}\n", "utf-8")

    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        "ENABLE_BINARY_PACKAGE": "True",
        "ASCEND_CANN_PACKAGE_PATH": home,
        "ASCEND_PYTHON_EXECUTABLE": python,
        "ASCEND_COMPUTE_UNIT": soc,
        "vendor_name": vendor,
        "KERNELS": ";".join(kernels),
    }
    _run(project, "cmake", "-S", project, "-B", binaries, *(f"-D{key}={value}" for key, value in settings.items()))
    _run(project, "cmake", "--build", binaries, "--target", "binary", "package", "-j", len(os.sched_getaffinity(0)))
    _run(project, python, "setup.py", "build_ext", "--build-lib", work / "binding", "--build-temp", work / "objects")

    installer, binding = _only(binaries, "custom_opp_*.run"), _only(work / "binding", "*.so")
    installed = output / "opp" / "vendors" / vendor
    (output / "set_env.sh").unlink(missing_ok=True)
    _remove(output / "opp")
    _run(project, "bash", installer, "--quiet", f"--install-path={output / 'opp'}")
    _check_symbols(operators, installed / "op_api" / "lib" / "libcust_opapi.so")
    installed.chmod(installed.stat().st_mode | 0o200)
    shutil.copy(binding, installed / BINDING)
    (output / "set_env.sh").write_text(f"source {shlex.quote(str(installed / 'bin' / 'set_env.bash'))}\n", "utf-8")
    (installed / RECORD).write_text(json.dumps({"namespace": namespace, "operators": digests}, indent=2), "utf-8")


def _toolkit(python: str) -> Path:
    """CANN's folder, if all that a build needs is here."""
    home, missing = os.environ.get("ASCEND_HOME_PATH", ""), []
    if not (home and Path(home).is_dir()):
        missing.append(
            "CANN 9: install the toolkit and your chip's ops package from https://www.hiascend.com/cann, then source "
            "its set_env.sh, such as /usr/local/Ascend/cann/set_env.sh, which sets ASCEND_HOME_PATH"
        )
    if tools := [tool for tool in ("cmake", "make", "c++", "nm") if not shutil.which(tool)]:
        missing.append(f"{', '.join(tools)}: install CMake 3.16 or later, make, g++ and binutils")
    found = shutil.which(python) and subprocess.run([python, "-c", _FIND_TORCH_NPU], capture_output=True, check=False)
    if not (found and found.returncode == 0 and Path(os.fsdecode(found.stdout.strip()), _BINDING_HEADER).is_file()):
        missing.append(
            f"torch-npu 2.10 or later, with the torch of its version: install them for {python}, "
            "or set PYTHON to the Python that has them"
        )
    if missing:
        raise BuildError("\n  ".join(["Building Ascend C needs what this machine lacks:", *missing]))
    return Path(home)


def _check_types(operators: Sequence[CannOperator], home: Path) -> None:
    """CANN knows an operator by its type alone."""
    owners: dict[str, Path] = {}
    for operator in operators:
        if (other := owners.setdefault(operator.type, operator.folder)) != operator.folder:
            raise BuildError(f"{other} and {operator.folder} are both the type {operator.type}; rename one operator")
    for library in home.glob("lib64/libopapi*.so"):
        for name in re.findall(rb"aclnn(Opgen\w+)GetWorkspaceSize\b", library.read_bytes()):
            if name.decode() in owners:
                raise BuildError(f"{library} has the type {name.decode()}, which ours would hide; rename the operator")


def _check_symbols(operators: Sequence[CannOperator], library: Path) -> None:
    listed = subprocess.run(["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=False)
    for operator in operators:
        for symbol in (f"aclnn{operator.type}GetWorkspaceSize", f"aclnn{operator.type}"):
            if symbol not in listed.stdout.split():
                raise BuildError(f"the package does not export {symbol}")


def _cleared(output: Path) -> Path:
    """An empty folder to work in. Nothing is removed from a folder that no build has made."""
    mark = output / ".gitignore"
    if any(output.glob("*")) and not (mark.is_file() and mark.read_bytes() == _MARK.encode()):
        raise BuildError(f"{output} holds files that no build has made; move them away")
    output.mkdir(parents=True, exist_ok=True)
    mark.write_text(_MARK, "utf-8")
    _remove(output / "work")
    return output / "work"


def _remove(folder: Path) -> None:
    for inner, _, _ in os.walk(folder):
        Path(inner).chmod(0o700)  # CANN's installer leaves folders read-only
    if folder.exists():
        shutil.rmtree(folder)


def _only(folder: Path, pattern: str) -> Path:
    if len(found := list(folder.glob(pattern))) != 1:
        raise BuildError(f"the build should have left one {folder / pattern}, and left {len(found)}")
    return found[0]


def _run(folder: Path, *arguments: object) -> None:
    command = list(map(str, arguments))
    if status := subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, check=False).returncode:
        raise BuildError(f"`{shlex.join(command[:2])} ...` exits with code {status}; its output is above")


if __name__ == "__main__":
    if not sys.argv[3:]:
        sys.exit(__doc__)
    try:
        build(sys.argv[1], Path(sys.argv[2]).resolve(), [Path(item).resolve() for item in sys.argv[3:]])
    except (BuildError, OSError) as error:
        sys.exit(str(error))
