"""A formula's Triton module: its kernels, and for each direction the plan that launches them."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from opgen.backends.branches import branches
from opgen.backends.host import HostWriter, as_argument, indented, python_tuple, sizes_from, wrapped
from opgen.backends.module import Direction, Module
from opgen.backends.triton.aliases import alias_lines
from opgen.backends.triton.dialect import Dialect
from opgen.backends.triton.draft import Draft, Facts, Functions
from opgen.backends.triton.launches import launch_lines
from opgen.backends.triton.lowering import Lowered, lowered, unfolded
from opgen.backends.triton.products.plan import product_lines, slab_lines
from opgen.frontend.formula import Formula
from opgen.ir.node import Labels
from opgen.ir.program import Product, Program
from opgen.schedule.launches import Scheduler
from opgen.schedule.loops import Tiled

_PACKAGES = ("import triton", "import triton.language as tl")
_SUMMARY = """in Triton.

In each turn a program takes a tile of ROWS by COLUMNS, with offsets of the type INDEX. Widths and row strides count
vectors of VECTOR elements, which shows Triton how wide a load can be. A plan lists a call's launches, once for each
geometry. It gives a tensor a letter for each dimension: `c` if columns walk it, `r` if rows do, and `b` if others do.
"""
_WARP_SUMMARY = """in Triton, for a chip with warps.

In each turn a program takes a tile of ROWS by COLUMNS, with offsets of the type INDEX. A call's rows may have any
number of dimensions: `at` is a line's place along each, and `layout.offset` finds that in a tensor. A plan lists a
call's launches. The letters that it gives a tensor are those of `opgen_runtime.launch.warps.walk`.
"""


def write_module(
    name: str, formula: Formula, arguments: Mapping[str, str], dialect: Dialect, has_backward: bool
) -> tuple[Module, list[Facts], dict[str, tuple[Tiled | Product, Labels]]]:
    """With the facts of the forward and of any backward, and the tile IR of each kernel."""
    lowerings = [lowered(variant, dialect, has_backward) for variant in formula.variants]
    functions, constants, bodies, facts = Functions(), list[str](), dict[bool, list[str]](), list[Facts]()
    for is_backward in (False, True)[: 1 + has_backward]:
        directions = [Direction(formula, variant, arguments, is_backward) for variant in formula.variants]
        calls, found = list[list[str]](), Facts()
        for direction, lowering in zip(directions, lowerings, strict=True):
            draft = Draft(name, direction, dialect, lowering.rounds_products(is_backward), functions)
            constant, call = _write_direction(draft, lowering)
            constants.append(constant)
            calls.append(call)
            found |= draft.facts
        facts.append(found)
        bodies[is_backward] = [*directions[0].narrowing, *branches(formula, arguments, calls, returns=True)]
        if not formula.is_exhaustive:
            bodies[is_backward].append(f"return {directions[0].check}  # which refuses it")
    summary, saves = _WARP_SUMMARY if dialect.walks_freely else _SUMMARY, any(item.saved for item in lowerings)
    return Module(summary, bodies, [*functions.texts, constants], _PACKAGES, saves), facts, functions.tiled


def _write_direction(draft: Draft, lowering: Lowered) -> tuple[str, list[str]]:
    """The statement that makes the runtime's `Program`, and the lines that check a call and run that."""
    direction = draft.direction
    constant = direction.scope.claim(direction.name.upper())  # an argument may have any name
    programs = lowering.planned[direction.is_backward]
    unfolds, programs = unfolded(direction.variant, programs) if draft.dialect.walks_freely else ("", programs)
    settings = [draft.plan(_plan_body(draft, lowering, programs)), "FORMULA"]
    call = _call(draft, lowering, constant)
    settings += [f'unfolds="{unfolds}"'] * bool(unfolds)
    settings += ["multiplies=True"] * direction.formula.multiplies
    settings += ["tells_sizes=True"] * bool(sizes_from("run", call))
    return f"{constant} = Program({', '.join(settings)})", call


def _plan_body(draft: Draft, lowering: Lowered, programs: Sequence[Program]) -> list[str]:
    direction = draft.direction
    aliases = [*alias_lines(direction.variant, lowering.plain[True], draft.slot)] if direction.is_backward else []
    for buffer in lowering.saved:
        draft.slot(buffer)
    steps = draft.after_host([])
    if len(programs) == 1:
        steps += _launches(draft, programs[0])
    else:
        with draft.branch():
            anew = _launches(draft, programs[0])
        from_saved = _launches(draft, programs[1], "_from_saved")
        steps += ["if plan.saves:", *indented(from_saved), "else:", *indented(anew)]
    return [*sizes_from("plan", steps), *aliases, *steps]


def _launches(draft: Draft, program: Program, suffix: str = "") -> list[str]:
    scheduler = Scheduler(program, draft.dialect.walks_freely)
    launches, lines = scheduler.launches(), list[str]()
    draft.facts |= Facts(launches=len(launches))
    suffixes = [suffix] if len(launches) == 1 else [f"{suffix}_{place + 1}" for place in range(len(launches))]
    for slab, group in groupby(zip(launches, suffixes, strict=True), lambda pair: getattr(pair[0], "slab", None)):
        if slab:
            lines += slab_lines(
                draft, scheduler, slab, [(item, own) for item, own in group if isinstance(item, Product)]
            )
            continue
        for launch, own in group:
            if isinstance(launch, Product):
                lines += product_lines(draft, scheduler, launch, own)
            else:
                lines += launch_lines(draft, scheduler, launch, own)
    return lines


def _call(draft: Draft, lowering: Lowered, constant: str) -> list[str]:
    direction, nodes, saves = draft.direction, list(draft.numbers), bool(lowering.saved)
    host = HostWriter(direction.names, direction.scope, lowering.plain[direction.is_backward].labels)
    given = [*direction.inputs, *map(as_argument, nodes, host.numbers(nodes)), *["saved"] * saves]
    operands = [direction.tensors, *direction.deciding]
    if direction.is_backward:
        operands = ["needs", python_tuple(direction.incoming.values()), *operands, *["saves=bool(saved)"] * saves]
    else:
        operands += ["saves=saved is not None"] * saves
        given += ["into=into"] * direction.formula.is_override
    lines = [*host.lines, *wrapped("return run(", given, ")")]
    found = wrapped(f"run = {constant}.{direction.word}(", ["target", *operands], ")")
    return [*found, *sizes_from("run", lines), *lines]
