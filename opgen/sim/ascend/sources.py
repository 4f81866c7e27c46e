"""An operator folder read as CANN's build reads it, and compiled against the model."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opgen.errors import BlockedError
from opgen.naming import runtime_name
from opgen.sim.build import shared_library

_MODEL = Path(__file__).parent
_CODE = (".h", ".cpp")
_SIDES = ("op_host", "op_kernel")
# In the order of `ge::DataType` in include/model/host.h.
DTYPES = (
    *("float32", "float16", "bfloat16", "int8", "uint8", "int16", "int32", "int64", "bool"),
    *("float8_e4m3fn", "float8_e5m2"),
)
_EXPORT = 'extern "C" __attribute__((visibility("default")))'


def _code_in(folder: Path, parts: Sequence[str] = ("",)) -> dict[Path, Path]:
    """Each file, by its path in the folder."""
    paths = (path for part in parts for path in (folder / part).rglob("*") if path.suffix in _CODE)
    return {path.relative_to(folder): path for path in sorted(paths)}


def _contents(files: Mapping[Path, Path]) -> bytes:
    return b"\0".join(bytes(name) + b"\0" + path.read_bytes() for name, path in files.items())


@cache
def _model_contents() -> bytes:
    return _contents(_code_in(_MODEL))


def _compile(name: str, text: str, files: Mapping[Path, Path], options: Sequence[str]) -> Path:
    """`text` includes the `files`, which are laid out for it. One unit compiles far faster than one for each file."""
    fingerprint = b"\0".join([text.encode(), *map(str.encode, options), _contents(files), _model_contents()])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, name)
        for inside, path in files.items():
            (folder / inside).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / inside)
        (unit := Path(scratch, "unit.cpp")).write_text(text, "utf-8")
        # Faults name files from the folder down, so one build serves every copy of it.
        places = [f"-I{_MODEL / 'include'}", f"-iquote{folder}", f"-fmacro-prefix-map={scratch}/="]
        try:
            return shared_library(name, fingerprint, ["-std=c++17", "-ffp-contract=off", *options, *places, str(unit)])
        except BlockedError as error:
            raise BlockedError(str(error).replace(f"{scratch}/", "")) from None


def _includes(folder: Path, paths: Iterable[Path]) -> list[str]:
    return [f'#include "{path.relative_to(folder).as_posix()}"' for path in sorted(paths)]


def model_library() -> Path:
    text = "\n".join(_includes(_MODEL, _MODEL.glob("*.cpp")))
    files = {name: path for name, path in _code_in(_MODEL).items() if path.parent == _MODEL}
    return _compile("ascend-model", text, files, ["-O2"])


def folder_library(folder: Path, text: str, parts: Sequence[str] = ("",), shared: Path | None = None) -> Path:
    """The headers that operators share come from `shared`, or from the runtime beside the folder's package."""
    index = folder.parent.parent
    files = _code_in(shared or index.parent / runtime_name(index.name) / "ascendc", _SIDES) | _code_in(folder, parts)
    return _compile(folder.name, text, files, ["-fvisibility=hidden", "-Werror=narrowing"])


@dataclass(frozen=True)
class OperatorFolder:
    path: Path
    soc: str
    shared: Path | None = None

    @property
    def kernel(self) -> Path:
        """The source that `op_kernel/CMakeLists.txt` picks."""
        listing = self.path / "op_kernel" / "CMakeLists.txt"
        for source, units in re.findall(r"KERNEL_SRC\s+(\S+)\s+COMPUTE_UNITS([^)]*)", listing.read_text("utf-8")):
            if self.soc in units.split():
                return Path(listing.parent, source)
        raise BlockedError(f"{listing} has no kernel source for {self.soc}")

    @property
    def binaries(self) -> list[tuple[str, ...]]:
        """For each binary of this SoC, the dtype of each tensor."""
        listings = (self.path / "op_host" / "config" / self.soc).glob("*_binary.json")
        entries = [entry for listing in listings for entry in json.loads(listing.read_bytes())["op_list"]]
        return [tuple(item["dtype"] for item in entry["inputs"] + entry["outputs"]) for entry in entries]

    def _host(self) -> list[str]:
        architecture = f"#define __NPU_ARCH__ {3510 if self.kernel.parent.name == 'arch35' else 2201}"
        return [
            architecture,
            '#include "kernel_operator.h"',
            *_includes(self.path, (self.path / "op_host").glob("*.cpp")),
        ]

    def library(self) -> Path:
        """Exports `model_operator`, and `model_kernel`, which is the same for every binary."""
        found = re.search(r"__aicore__\s+void\s+(\w+)", self.kernel.read_text("utf-8"))
        if found is None:
            raise BlockedError(f"{self.kernel} has no kernel entry")
        lines = [*self._host(), f"{_EXPORT} model::Operator* model_operator() {{ return &model::registered; }}"]
        parameters = ", ".join(f"parameters[{place}]" for place in range(len(self.binaries[0]) + 2))
        lines += _includes(self.path, [self.kernel])
        lines.append(f"{_EXPORT} void model_kernel(uint8_t** parameters) {{ {found[1]}({parameters}); }}")
        return folder_library(self.path, "\n".join(lines), _SIDES, self.shared)

    def test_library(self, unit_test_soc: str) -> Path:
        """The unit tests that ops-nn would build for this SoC. Exports `model_test`."""
        tests = self.path / "tests" / "ut"
        listing = tests / "op_kernel" / "CMakeLists.txt"
        found = re.search(rf'"{re.escape(unit_test_soc)}" "([^"]*)"', listing.read_text("utf-8"))
        if found is None:
            raise BlockedError(f"{listing} has no test case for {unit_test_soc}")
        lines = [f"#define {name} {value}" for name, value in re.findall(r"-D(\w+)=(\S+)", found[1])]
        lines.append(f'#define UT_SOC_VERSION "{unit_test_soc.replace("ascend", "Ascend")}"')
        cases = [path for side in _SIDES for path in (tests / side).glob("*.cpp")]
        lines += [*self._host(), *_includes(self.path, [self.kernel]), *_includes(self.path, cases)]
        return folder_library(self.path, "\n".join(lines), (*_SIDES, "tests"), self.shared)
