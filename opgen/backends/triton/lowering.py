"""A variant's programs in the operations that a dialect has, with what its forward saves for its backward."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opgen.backends.programs import program_of, saved_products
from opgen.backends.triton.dialect import Dialect
from opgen.backends.triton.values import Values
from opgen.backends.triton.warps.accesses import WarpValues
from opgen.backends.triton.warps.centring import with_rare_shifts
from opgen.backends.triton.warps.quotients import with_rounded_quotients
from opgen.frontend.variant import Variant
from opgen.ir.contraction import centres_a_product, may_contract
from opgen.ir.index import Symbol, index
from opgen.ir.node import Buffer
from opgen.ir.program import Fusable, Program, buffers_of
from opgen.ir.shifts import invert_normalisers, with_hoisted_normalisers
from opgen.ir.simplify import expand
from opgen.naming import Scope
from opgen.schedule.axes import walks_as_rows, with_joined_reductions, without_sizes
from opgen.schedule.launches import Scheduler
from opgen.schedule.nests import Launch, Nest
from opgen.schedule.pieces import first_as_sample
from opgen.schedule.products.extraction import with_products
from opgen.schedule.products.layouts import with_invertible_divisor
from opgen.schedule.products.masks import in_positions
from opgen.schedule.products.opening import in_normal_pieces
from opgen.schedule.products.sharing import in_slabs
from opgen.schedule.saving import find_saving


@dataclass(frozen=True)
class Lowered:
    """Each mapping has the forward and, under True, any backward."""

    plain: Mapping[bool, Program]  # as if nothing were saved
    planned: Mapping[bool, Sequence[Program]]  # of two, the second is for the calls that bring what is saved
    saved: Sequence[Buffer] = ()

    def rounds_products(self, is_backward: bool) -> bool:
        """If the forward does, so does the backward, which repeats its products."""
        return not may_contract(self.plain[False].roots) or centres_a_product(self.plain[is_backward].roots)


def lowered(variant: Variant, dialect: Dialect, has_backward: bool) -> Lowered:
    plain = {is_backward: _program(variant, is_backward, dialect) for is_backward in (False, True)[: 1 + has_backward]}
    unsaved = Lowered(plain, {is_backward: [program] for is_backward, program in plain.items()})
    if not has_backward or variant.all_written:
        return unsaved
    if variant.multiplies:  # one backward serves the calls that bring what is saved, and the others
        if not (saved := saved_products(variant)):
            return unsaved
        return Lowered(plain, {side: [_program(variant, side, dialect, saves=True)] for side in plain}, saved)
    if not (saving := find_saving(plain[False], plain[True], dialect.walks_freely)):
        return unsaved
    return Lowered(plain, {False: [saving.forward], True: [plain[True], saving.backward]}, saving.buffers)


def _program(variant: Variant, is_backward: bool, dialect: Dialect, saves: bool = False) -> Program:
    program, trace = program_of(variant, is_backward, saves), variant.trace
    available = (WarpValues if dialect.walks_freely else Values).available()
    program = with_rounded_quotients(with_rare_shifts(program)) if dialect.has_warps else program
    program = in_normal_pieces(program.rewritten(first_as_sample))
    if variant.multiplies:
        scope = Scope([*(buffer.name for buffer in buffers_of(program.effects)), *trace.known, *trace.measures])
        program = program.rewritten(with_invertible_divisor) if dialect.has_warps else program
        program = expand(program.rewritten(in_positions), available)
        # Hoisting reaches only the nests, and a product's launch has to round a quotient as they do.
        program = program.rewritten(invert_normalisers)
        program = in_slabs(with_products(program, scope, dialect.walks_freely), scope)
    if dialect.walks_freely:
        program = with_joined_reductions(program, [name for names in trace.groups.values() for name in names])
    return with_hoisted_normalisers(expand(program, available))


def unfolded(variant: Variant, programs: Sequence[Program]) -> tuple[str, Sequence[Program]]:
    """The size that can stand for all the leading dimensions, if there is one, and the programs for that."""
    groups = list(variant.trace.groups.values())
    if len(groups) != 1 or not all(isinstance(item, Fusable) for each in programs for item in each.effects):
        return "", programs
    names = groups[0][:-1] if len(groups[0]) > 2 else groups[0]  # the last of three or more is the columns
    fewer, launches = [without_sizes(program, names[:-1]) for program in programs], list[Launch]()
    for scheduler in (Scheduler(program, tall=True) for program in fewer):
        launches += (own := scheduler.launches())
        summing = [nest for nest in own if isinstance(nest, Nest) and nest.binders and scheduler.summable(nest)]
        launches += [part for nest in summing for part in scheduler.in_two(nest)]
    return (names[-1], fewer) if walks_as_rows(launches, index(Symbol(names[-1]))) else ("", programs)
