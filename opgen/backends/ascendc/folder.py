"""The files that the SoCs of an operator folder share. They are written whole, from the list of platforms."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from opgen.backends.ascendc.interface import ARCHITECTURES, Architecture, CannOperator
from opgen.backends.ascendc.memory import TilingSettings, chip_of, settings_of
from opgen.backends.ascendc.samples import samples
from opgen.backends.kernel import Platform, Source
from opgen.recipes.operator import Operator
from opgen.resources import TEMPLATES
from opgen.spec.profile import AscendChip

_STANDALONE = ("CMakeLists.txt", "setup.py", "include/log/log.h", "include/op_host/tiling_util.h")
_CATEGORIES = {"formula": "activation", "gather": "index"}


@dataclass(frozen=True)
class Soc:
    chip: AscendChip
    settings: TilingSettings
    dtypes: tuple[str, ...]
    reported_ub: int


@dataclass(frozen=True)
class Generation:
    """The listed SoCs that share a kernel."""

    arch: Architecture
    socs: Sequence[Soc]

    @property
    def exceptions(self) -> list[Soc]:
        """The SoCs whose settings are not the first one's."""
        return [soc for soc in self.socs if soc.settings != self.socs[0].settings]


@cache
def _text(name: str) -> str:
    return (TEMPLATES / "ascendc" / name).read_text("utf-8")


def static_source(folder: str, name: str) -> Source:
    return Source(f"{folder}/{name}", text=_text(name))


def shared_sources(
    operator: Operator, operators: Sequence[CannOperator], platforms: Sequence[Platform]
) -> list[Source]:
    socs = _socs(platforms)
    dtypes = [dtype for dtype in operator.spec.dtypes if any(dtype in soc.dtypes for soc in socs)]
    grouped = {regbase: [soc for soc in socs if soc.chip.regbase == regbase] for regbase in ARCHITECTURES}
    generations = {regbase: Generation(ARCHITECTURES[regbase], group) for regbase, group in grouped.items() if group}
    reduces = any("Passes" in cann.kernel.get("functions", ()) for cann in operators)
    context = {
        "operators": operators,
        "socs": socs,
        "dtypes": dtypes,
        "generations": generations,
        "category": operator.spec.category or ("norm" if reduces else _CATEGORIES[operators[0].recipe]),
    }
    sources = [
        Source("ascendc/build.sh", "ascendc/build.sh.jinja", context),
        Source("ascendc/.gitignore", text="/build/\n"),
        Source("ascendc/standalone/binding.cpp", "ascendc/standalone/binding.cpp.jinja", context),
        *(static_source("ascendc", f"standalone/{name}") for name in _STANDALONE),
    ]
    # The example must run on every SoC, and shows the most in float32.
    dtype = max(dtypes, key=lambda item: (sum(item in soc.dtypes for soc in socs), item == "float32"))
    for cann, sample in zip(operators, samples(operator, operators, dtype), strict=True):
        sources += _folder(cann, list(generations.values()), {**context, "cann": cann, "sample": sample})
    return sources


def _socs(platforms: Sequence[Platform]) -> list[Soc]:
    found: dict[str, tuple[Platform, Soc]] = {}
    for platform in platforms:
        chip = chip_of(platform)
        assert platform.profile.memory
        soc = Soc(chip, settings_of(platform), platform.dtypes, platform.profile.memory.size - chip.withheld)
        first, known = found.setdefault(chip.soc, (platform, soc))
        if (known.settings, known.dtypes, known.chip.regbase) != (soc.settings, soc.dtypes, chip.regbase):
            message = f"{first.name} is built as {chip.soc} too, so both need the same `dtypes`, `ub` and `tiling`"
            raise platform.error(message)
    return [found[name][1] for name in sorted(found)]


def _folder(cann: CannOperator, generations: Sequence[Generation], context: dict[str, object]) -> list[Source]:
    def source(path: str, template: str, **more: object) -> Source:
        return Source(f"{cann.folder}/{path}", f"ascendc/{template}.jinja", {**context, **more})

    stem = cann.stem
    sources = [
        source("README.md", "docs/README.md"),
        source(f"docs/aclnn{cann.type}.md", "docs/aclnn.md"),
        source(f"examples/test_aclnn_{stem}.cpp", "docs/example.cpp"),
        source(f"op_graph/{stem}_proto.h", "op_host/proto.h"),
        source(f"op_host/{stem}_def.cpp", "op_host/def.cpp"),
        source(f"op_host/{stem}_infershape.cpp", "op_host/infershape.cpp"),
        source(f"op_host/{stem}_tiling.h", "op_host/tiling.h"),
        source(f"op_host/{stem}_tiling.cpp", "op_host/tiling.cpp", is_entry=True),
        source(f"tests/ut/op_host/test_{stem}_infershape.cpp", "tests/infershape.cpp"),
    ]
    for place in ("", "op_graph/", "op_host/", "op_kernel/", "tests/ut/op_host/", "tests/ut/op_kernel/"):
        sources.append(source(f"{place}CMakeLists.txt", "CMakeLists.txt", place=place))
    for generation in generations:
        arch, own = generation.arch, {"arch": generation.arch, "generation": generation}
        if arch.folder:
            sources.append(source(f"op_host/{stem}_tiling_{arch.tests}.cpp", "op_host/tiling.cpp", is_entry=False))
        sources.append(source(f"tests/ut/op_host/{arch.tests}/test_{stem}_tiling.cpp", "tests/tiling.cpp", **own))
        sources.append(source(f"tests/ut/op_kernel/{arch.folder}test_{stem}.cpp", "tests/kernel.cpp", **own))
        for soc in generation.socs:
            path = f"{cann.folder}/op_host/config/{soc.chip.soc}/{stem}_binary.json"
            sources.append(Source(path, text=_binaries(cann, soc.dtypes)))
    return sources


def _binaries(cann: CannOperator, dtypes: Sequence[str]) -> str:
    attributes = [{"name": item.name, "dtype": item.kind.lower(), "value": None} for item in cann.attributes]
    varies = [index for _, index in cann.dtype_macros]
    binaries = []
    for combination in cann.combinations(dtypes):
        binary: dict[str, object] = {"bin_filename": "_".join([cann.type, *(combination[index] for index in varies)])}
        for side, tensors, start in (("inputs", cann.inputs, 0), ("outputs", cann.outputs, len(cann.inputs))):
            binary[side] = [
                {"name": tensor.name, "index": index, "dtype": combination[start + index]}
                | {"format": "ND", "paramType": "required", "shape": [-2]}
                for index, tensor in enumerate(tensors)
            ]
        binaries.append(binary | ({"attrs": attributes} if attributes else {}))
    return json.dumps({"op_type": cann.type, "op_list": binaries}, indent=2) + "\n"
