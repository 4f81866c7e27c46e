"""The files that the SoCs of an operator folder share. They are written whole, from the list of platforms.

A package holds what is the operator's own, under its short name. In ops-nn the folder is whole, and the files that its
build looks for are named after the operator's type.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opgen.backends.ascendc.interface import ARCHITECTURES, Architecture, CannOperator
from opgen.backends.ascendc.memory import TilingSettings, chip_of, settings_of
from opgen.backends.ascendc.samples import samples
from opgen.backends.kernel import Platform, Source
from opgen.recipes.operator import Operator
from opgen.spec.profile import AscendChip

_LISTINGS = ("op_kernel/", "tests/ut/op_kernel/")
_LISTINGS_OF_OPS_NN = ("", "op_graph/", "op_host/", "tests/", "tests/ut/op_host/")  # the same for every operator


@dataclass(frozen=True)
class Soc:
    chip: AscendChip
    settings: TilingSettings
    dtypes: tuple[str, ...]
    reported_ub: int


@dataclass(frozen=True)
class Generation:
    """The listed SoCs that share an entry."""

    arch: Architecture
    socs: Sequence[Soc]

    @property
    def exceptions(self) -> list[Soc]:
        """The SoCs whose settings are not the first one's."""
        return [soc for soc in self.socs if soc.settings != self.socs[0].settings]


@dataclass(frozen=True)
class ExportedFolder:
    """One CANN operator as ops-nn wants it, but for the headers that all operators share."""

    category: str
    name: str
    type: str
    sources: Sequence[Source]  # with paths inside it


def shared_sources(
    operator: Operator, operators: Sequence[CannOperator], platforms: Sequence[Platform]
) -> list[Source]:
    return [
        replace(source, path=f"{cann.folder}/{source.path}")
        for cann, context in zip(operators, _contexts(operator, operators, platforms), strict=True)
        for source in _folder(cann, context, cann.stem, _LISTINGS)
    ]


def exported_folders(
    operator: Operator, operators: Sequence[CannOperator], platforms: Sequence[Platform], kernels: Sequence[Source]
) -> list[ExportedFolder]:
    """`kernels` are the sources of those platforms' ports."""
    folders = []
    for cann, context in zip(operators, _contexts(operator, operators, platforms), strict=True):
        own = [
            replace(source, path=source.path.partition("/")[2].replace(f"/{cann.stem}.cpp", f"/{cann.entry}.cpp"))
            for source in kernels
            if source.path.startswith(f"{cann.folder}/")
        ]
        shared = _folder(cann, context, cann.entry, (*_LISTINGS, *_LISTINGS_OF_OPS_NN))
        graph = Source(f"op_graph/{cann.entry}_proto.h", "ascendc/op_host/proto.h.jinja", context)
        folders.append(ExportedFolder(str(context["category"]), cann.entry, cann.type, [*own, *shared, graph]))
    return folders


def _contexts(
    operator: Operator, operators: Sequence[CannOperator], platforms: Sequence[Platform]
) -> list[dict[str, object]]:
    _check_entries(platforms)
    socs = _socs(platforms)
    dtypes = [dtype for dtype in operator.spec.dtypes if any(dtype in soc.dtypes for soc in socs)]
    grouped = {regbase: [soc for soc in socs if soc.chip.regbase == regbase] for regbase in ARCHITECTURES}
    generations = {regbase: Generation(ARCHITECTURES[regbase], group) for regbase, group in grouped.items() if group}
    context = {
        "socs": socs,
        "smallest": min(socs, key=lambda soc: soc.reported_ub),
        "dtypes": dtypes,
        "generations": generations,
        "category": operator.spec.category or _category(operators[0]),
    }
    # The example must run on every SoC, and shows the most in float32.
    dtype = max(dtypes, key=lambda item: (sum(item in soc.dtypes for soc in socs), item == "float32"))
    return [
        {**context, "cann": cann, "sample": sample}
        for cann, sample in zip(operators, samples(operator, operators, dtype), strict=True)
    ]


def _category(forward: CannOperator) -> str:
    if any(tensor.is_flag for tensor in forward.outputs):
        return "index"
    return "norm" if any(name.startswith("Passes") for name in forward.kernel["functions"]) else "activation"


def _check_entries(platforms: Sequence[Platform]) -> None:
    firsts: dict[bool, Platform] = {}
    for platform in platforms:
        first = firsts.setdefault(chip_of(platform).regbase, platform)
        if (first.entry.kernel == "custom") != (platform.entry.kernel == "custom"):
            message = f"{first.name} and {platform.name} share the kernel's entry, so give both the same `kernel`"
            raise platform.error(message, "kernel")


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


def _folder(cann: CannOperator, context: Mapping[str, Any], unit: str, listings: Sequence[str]) -> list[Source]:
    """`unit` names the files that no other includes."""

    def source(path: str, template: str, **more: object) -> Source:
        return Source(path, f"ascendc/{template}.jinja", {**context, "unit": unit, **more})

    sources = [
        source("README.md", "docs/README.md"),
        source(f"docs/aclnn{cann.type}.md", "docs/aclnn.md"),
        source(f"examples/test_aclnn_{unit}.cpp", "examples/example.cpp"),
        source(f"op_host/{unit}_def.cpp", "op_host/def.cpp"),
        source(f"op_host/{unit}_infershape.cpp", "op_host/infershape.cpp"),
        source(f"op_host/{cann.stem}_plan.h", "op_host/plan.h", **cann.host),
        source(f"op_host/{unit}_tiling.cpp", "op_host/tiling.cpp", is_entry=True),
        source(f"tests/ut/op_host/test_{unit}_infershape.cpp", "tests/infershape.cpp"),
        source(f"tests/ut/op_host/test_{unit}_tiling.cpp", "tests/tiling.cpp"),
        source(f"tests/ut/op_kernel/test_{unit}.cpp", "tests/kernel.cpp"),
        *(source(f"{place}CMakeLists.txt", "CMakeLists.txt", place=place) for place in listings),
    ]
    if True in context["generations"]:
        sources.append(source(f"op_host/{unit}_tiling_arch35.cpp", "op_host/tiling.cpp", is_entry=False))
    return sources + [
        Source(f"op_host/config/{soc.chip.soc}/{unit}_binary.json", text=_laid_out(_binaries(cann, soc.dtypes)) + "\n")
        for soc in context["socs"]
    ]


def _binaries(cann: CannOperator, dtypes: Sequence[str]) -> dict[str, object]:
    attributes = [{"name": item.name, "dtype": item.kind.lower(), "value": None} for item in cann.attributes]
    attributes.append({"name": "layout", "dtype": "list_int", "value": None})
    binaries: list[dict[str, object]] = []
    for combination in cann.combinations(dtypes):
        binary: dict[str, object] = {
            "bin_filename": "_".join([cann.type, *dict.fromkeys(combination), str(len(binaries))])
        }
        for side, tensors, start in (("inputs", cann.inputs, 0), ("outputs", cann.outputs, len(cann.inputs))):
            binary[side] = [
                {"name": tensor.name, "index": index, "dtype": combination[start + index]}
                | {"format": "ND", "paramType": "required", "shape": [-2]}
                for index, tensor in enumerate(tensors)
            ]
        binaries.append(binary | {"attrs": attributes})
    return {"op_type": cann.type, "op_list": binaries}


def _laid_out(value: object, indent: str = "") -> str:
    """JSON with a line for each tensor. ops-nn reads `op_type` and `bin_filename` with grep, so each has its own."""
    if isinstance(value, list):
        separator = f",\n{indent}  "
        return f"[{separator[1:] * (len(value) > 1)}{separator.join(_laid_out(item, indent + '  ') for item in value)}]"
    if isinstance(value, dict) and "name" not in value:
        items = (f'"{key}": {_laid_out(item, indent + " ")}' for key, item in value.items())
        return "{" + f",\n{indent} ".join(items) + "}"
    return json.dumps(value)
