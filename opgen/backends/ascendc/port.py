"""What one platform adds to a package: its kernel sources and its plan. They depend on no other platform."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce

from opgen.backends.ascendc import formula, gather
from opgen.backends.ascendc.folder import shared_sources, static_source
from opgen.backends.ascendc.interface import ARCHITECTURES, CannOperator
from opgen.backends.ascendc.matrices import as_matrices
from opgen.backends.ascendc.memory import Footprint, budget_of, check_select_scratch, chip_of, fit_block, settings_of
from opgen.backends.ascendc.module import write_module
from opgen.backends.ascendc.names import DTYPES
from opgen.backends.ascendc.obstacles import Obstacle
from opgen.backends.generated import formula_of, module_source
from opgen.backends.kernel import Kernel, Platform, Source
from opgen.naming import kernel_module
from opgen.recipes.operator import Operator
from opgen.translation import Phrase

_MODULE = kernel_module("ascendc")
_HEADERS = (
    "op_kernel/common/tile_layout.h",
    "op_kernel/common/tile_walk.h",
    "op_host/common/tile_plan.h",
    "op_host/common/tile_launch.h",
)


@lru_cache(maxsize=8)
def obstacle_of(operator: Operator) -> str:
    if gather.as_gather(formula_of(operator)):
        return ""
    if operator.spec.formula is None:
        return Phrase("opgen writes none for the {name} recipe", name=operator.recipe.name)
    try:
        as_matrices(formula_of(operator))
    except Obstacle as obstacle:
        return Phrase("the formula {reason}", reason=obstacle.reason)
    return ""


@lru_cache(maxsize=8)
def _operators(operator: Operator) -> list[CannOperator]:
    if gather.as_gather(formula_of(operator)):
        return gather.operators(operator)
    return [_with_room(cann, operator.recipe.files) for cann in formula.operators(operator, formula_of(operator))]


def _with_room(cann: CannOperator, files: Mapping[str, str]) -> CannOperator:
    """For the bodies that the user has taken over."""
    bodies = [files.get(f"{cann.folder}/op_kernel/{arch.folder}{cann.stem}.h", "") for arch in ARCHITECTURES.values()]
    return replace(cann, footprint=reduce(Footprint.covering, bodies, cann.footprint))


def _shared(operator: Operator, platforms: Sequence[Platform]) -> Sequence[Source]:
    return shared_sources(operator, _operators(operator), platforms)


def lower_port(operator: Operator, platform: Platform) -> Kernel:
    operators, architecture = _operators(operator), ARCHITECTURES[chip_of(platform).regbase]
    if lacking := [dtype for dtype in platform.dtypes if dtype not in DTYPES]:
        raise platform.error(f"an Ascend C kernel has no {lacking[0]}; narrow this platform's `dtypes`")
    recipe = operators[0].recipe
    sources = [module_source(operator, _MODULE, write_module(operator, operators))]
    bindings: dict[str, str] = {
        Phrase("CANN operators"): Phrase.joined(", ", [f"`{cann.type}`" for cann in operators]),
        Phrase("On-chip memory"): str(budget_of(platform)),
    }
    soc, tilings = chip_of(platform).soc, {}
    settings = {"soc": soc, "settings": settings_of(platform)}
    for cann in operators:
        stem, own = f"{cann.folder}/op_kernel/{architecture.folder}{cann.stem}", {"cann": cann, "arch": architecture}
        sources += [
            Source(f"{stem}.h", f"ascendc/op_kernel/{recipe}.h.jinja", {**own, **cann.kernel}, is_body=True),
            Source(f"{stem}.cpp", "ascendc/op_kernel/entry.cpp.jinja", own),
            Source(f"{cann.folder}/{architecture.data_path(cann)}", "ascendc/op_kernel/tiling_data.h.jinja", own),
            Source(
                f"{cann.folder}/op_host/{cann.stem}_{soc}.h", "ascendc/op_host/settings.h.jinja", {**own, **settings}
            ),
            *(static_source(cann.folder, header) for header in (*_HEADERS, *cann.headers)),
        ]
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
    if recipe == "gather":
        bindings[Phrase("Backward")] = Phrase("the derived gradient, as torch operators")
    return Kernel(
        _MODULE,
        tuple(sources),
        has_backward=True,
        rounds_once=True,
        bindings=bindings,
        features=("device_assert", *operator.recipe.gaps) if recipe == "gather" else (),
        tilings=tilings,
        shared=_shared,
        tiled={name: item for cann in operators for name, item in cann.tiled.items()},
    )


def _plan(platform: Platform, cann: CannOperator) -> tuple[int, dict[str, str]]:
    """The smallest block, and the layout of UB for each size of element."""
    buffers, dtypes = settings_of(platform).buffers, cann.dtypes(platform.dtypes)
    blocks, layouts = [], dict[str, str]()
    for width in sorted({DTYPES[dtype].size for dtype in dtypes}, reverse=True):
        blocks.append(block := fit_block(platform, cann.footprint, width, may_shrink=cann.is_backward))
        if cann.kernel.get("selects"):
            check_select_scratch(platform, cann.footprint.bytes(block, buffers, width))
        names = ", ".join(dtype for dtype in dtypes if DTYPES[dtype].size == width)
        backward, forward = Phrase("Backward UB, {dtypes}", dtypes=names), Phrase("Forward UB, {dtypes}", dtypes=names)
        layouts[backward if cann.is_backward else forward] = cann.footprint.arithmetic(block, buffers, width)
    return min(blocks), layouts
