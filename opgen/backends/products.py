"""A variant's programs with their products laid open, as every language that has products starts from."""

from functools import lru_cache

from opgen.frontend.variant import Variant
from opgen.ir.program import Program
from opgen.schedule.products.opening import Equalities, Opened, opened


def equalities(variant: Variant) -> Equalities:
    pairs = [(item.lower, item.upper) for item in variant.trace.requirements if item.is_equality]
    return {size: other for pair in pairs for size, other in (pair, pair[::-1]) if size.atom}


@lru_cache(maxsize=64)
def opened_variant(variant: Variant, saves: bool) -> Opened:
    saves = saves and not variant.all_written
    return opened(variant.forward, variant.backward, variant.kept, equalities(variant), saves)


def program_of(variant: Variant, is_backward: bool, saves: bool = False) -> Program:
    if not variant.trace.kept:
        return variant.backward if is_backward else variant.forward
    found = opened_variant(variant, saves)
    return found.backward if is_backward else found.forward
