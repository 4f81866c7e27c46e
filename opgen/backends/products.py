"""A variant's programs with their products laid open, as every language that has products starts from."""

from functools import lru_cache

from opgen.frontend.variant import Variant
from opgen.ir.node import Buffer
from opgen.ir.program import Program
from opgen.schedule.products.opening import Equalities, Opened, opened


def equalities(variant: Variant) -> Equalities:
    pairs = [(item.lower, item.upper) for item in variant.trace.requirements if item.is_equality]
    return {size: other for pair in pairs for size, other in (pair, pair[::-1]) if size.atom}


@lru_cache(maxsize=64)
def _opened(variant: Variant, saves: bool) -> Opened:
    return opened(variant.forward, variant.backward, variant.kept, equalities(variant), saves)


def saved_products(variant: Variant) -> tuple[Buffer, ...]:
    """What its forward stores for its backward, in the programs with `saves`. It must multiply."""
    return _opened(variant, True).saved


def program_of(variant: Variant, is_backward: bool, saves: bool = False) -> Program:
    source = _opened(variant, saves) if variant.multiplies else variant
    return source.backward if is_backward else source.forward
