"""What one platform adds to a package: its kernel sources and its plan. They depend on no other platform."""

import re
from collections.abc import Sequence
from functools import lru_cache

from opgen.backends.ascendc.folder import ExportedFolder, exported_folders, shared_sources
from opgen.backends.ascendc.interface import ARCHITECTURES, Architecture, CannOperator
from opgen.backends.ascendc.memory import (
    below_select_scratch,
    budget_of,
    check_select_scratch,
    chip_of,
    fit_block,
    settings_of,
)
from opgen.backends.ascendc.module import write_module
from opgen.backends.ascendc.names import DTYPES
from opgen.backends.ascendc.obstacles import Obstacle
from opgen.backends.ascendc.operators import build_operators
from opgen.backends.generated import formula_of, module_source
from opgen.backends.kernel import Kernel, Platform, Source
from opgen.errors import FileError
from opgen.naming import kernel_module
from opgen.recipes.operator import Operator
from opgen.translation import Phrase

_MODULE = kernel_module("ascendc")
_RECIPES = ("formula", "gather")  # the vendor has tuned copies and generators of its own


def obstacle_of(operator: Operator) -> str:
    if operator.recipe.name not in _RECIPES:
        return Phrase("opgen writes none for the {name} recipe", name=operator.recipe.name)
    built = _built(operator)
    return Phrase("the formula {reason}", reason=built.reason) if isinstance(built, Obstacle) else ""


def slowness_of(operator: Operator) -> str:
    """Why its kernel is no good default, though it is right."""
    reason = not obstacle_of(operator) and _operators(operator)[0].slowness
    return Phrase("the formula {reason}, which only the scalar unit can do", reason=reason) if reason else ""


@lru_cache(maxsize=8)
def _built(operator: Operator) -> list[CannOperator] | Obstacle:
    try:
        return build_operators(operator, formula_of(operator))
    except Obstacle as obstacle:
        return obstacle


def _operators(operator: Operator) -> list[CannOperator]:
    built = _built(operator)
    assert not isinstance(built, Obstacle)
    return built


def _shared(operator: Operator, platforms: Sequence[Platform]) -> Sequence[Source]:
    return shared_sources(operator, _operators(operator), platforms)


def folders_of(operator: Operator, platforms: Sequence[Platform], kernels: Sequence[Source]) -> list[ExportedFolder]:
    return exported_folders(operator, _operators(operator), platforms, kernels)


def _kernel_sources(operator: Operator, cann: CannOperator, arch: Architecture, is_own: bool) -> list[Source]:
    """Every generation's entry includes the one generated body. A body that the user owns lies beside its entry."""
    place, data = f"{cann.folder}/op_kernel/", f"{cann.stem}_tiling_data.h"
    body = f"{arch.folder}{cann.stem}.h" if is_own else f"{cann.stem}_kernel.h"
    text = operator.recipe.files.get(place + body, "") if is_own else ""
    if re.search(r"common/(formula_core|tile_walk)\.h", text):
        advice = "move it aside, run `opgen generate` for a new one, and make your changes there"
        raise FileError(f"this kernel is written for headers that opgen no longer has; {advice}", place + body)
    # The user's header keeps the names that it started with, in whatever workspace it is now.
    named = re.search(r"\b(\w+)TilingData&", text)
    entry = {
        "cann": cann,
        "arch": arch,
        "body": f"{cann.stem}.h" if is_own else arch.up + body,
        "own_name": named[1] if named else cann.type,
    }
    context = {"cann": cann, "arch": arch if is_own else ARCHITECTURES[False], **cann.kernel}
    return [
        Source(place + body, "ascendc/op_kernel/kernel.h.jinja", context, is_body=True),
        Source(f"{place}{arch.folder}{cann.stem}.cpp", "ascendc/op_kernel/entry.cpp.jinja", entry),
        Source(place + data, "ascendc/op_kernel/tiling_data.h.jinja", context),
    ]


def lower_port(operator: Operator, platform: Platform) -> Kernel:
    operators, architecture = _operators(operator), ARCHITECTURES[chip_of(platform).regbase]
    if lacking := [dtype for dtype in platform.dtypes if dtype not in DTYPES]:
        raise platform.error(f"an Ascend C kernel has no {lacking[0]}; narrow this platform's `dtypes`")
    module = write_module(operator, operators)
    sources = [module_source(operator, _MODULE, module)]
    bindings: dict[str, str] = {
        Phrase("CANN operators"): Phrase.joined(", ", [f"`{cann.type}`" for cann in operators]),
        Phrase("On-chip memory"): str(budget_of(platform)),
    }
    soc, tilings = chip_of(platform).soc, {}
    for cann in operators:
        sources += _kernel_sources(operator, cann, architecture, is_own=platform.entry.kernel == "custom")
        path = f"{cann.folder}/op_host/{cann.stem}_{soc}.h"
        settings = below_select_scratch(platform, settings_of(platform)) if cann.selects else settings_of(platform)
        sources.append(
            Source(path, "ascendc/op_host/settings.h.jinja", {"cann": cann, "soc": soc, "settings": settings})
        )
        block, layouts = _plan(platform, cann)
        programs = platform.entry.tiling.programs or platform.tiling_defaults.programs
        tilings["backward_tiling" if cann.is_backward else "tiling"] = {"block": block, "programs": programs}
        bindings |= layouts
    cores = platform.entry.tiling.programs
    bindings[Phrase("Cores")] = (
        Phrase("those that the chip reports, and at most {count}", count=cores)
        if cores
        else Phrase("all that the chip reports")
    )
    bindings[Phrase("Simulation")] = Phrase("opgen's own model of the API, which is neither CANN's compiler nor a chip")
    if operators[0].stages > 1:
        bindings[Phrase("Forward stages")] = str(operators[0].stages)
    checks = any(tensor.is_flag for tensor in operators[0].outputs)
    return Kernel(
        _MODULE,
        tuple(sources),
        has_backward=True,
        rounds_once=True,
        bindings=bindings,
        features=(*["device_assert"] * checks, *operator.recipe.gaps),
        tilings=tilings,
        saves=module.saves,
        shared=_shared,
        tiled={name: item for cann in operators for name, item in cann.tiled.items()},
    )


def _plan(platform: Platform, cann: CannOperator) -> tuple[int, dict[str, str]]:
    """The smallest block, and the layout of UB for each size of element."""
    buffers, dtypes = settings_of(platform).buffers, cann.dtypes(platform.dtypes) or ["float32"]
    blocks, layouts = [], dict[str, str]()
    for width in sorted({DTYPES[dtype].size for dtype in dtypes}, reverse=True):
        blocks.append(block := fit_block(platform, cann.footprint, width, may_shrink=cann.is_backward))
        if cann.selects:
            check_select_scratch(platform, cann.footprint.bytes(block, buffers, width))
        names = ", ".join(dtype for dtype in dtypes if DTYPES[dtype].size == width)
        backward, forward = Phrase("Backward UB, {dtypes}", dtypes=names), Phrase("Forward UB, {dtypes}", dtypes=names)
        layouts[backward if cann.is_backward else forward] = cann.footprint.arithmetic(block, buffers, width)
    return min(blocks), layouts
