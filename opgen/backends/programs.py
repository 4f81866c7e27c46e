"""A variant's programs as every language starts from them: products laid open, and groups worked out once."""

from collections.abc import Callable
from functools import lru_cache

from opgen.frontend.variant import Variant
from opgen.ir.node import Buffer, Node
from opgen.ir.program import Program
from opgen.schedule.copies import with_stored_originals
from opgen.schedule.groups import Equalities, in_groups
from opgen.schedule.products.opening import Opened, opened
from opgen.schedule.sameness import depends_on_order

MayDiffer = Callable[[Node], bool]  # whether a language can round a value in two ways


def equalities(variant: Variant) -> Equalities:
    pairs = [(item.lower, item.upper) for item in variant.trace.requirements if item.is_equality]
    return {size: other for pair in pairs for size, other in (pair, pair[::-1])}


def saved_products(variant: Variant) -> tuple[Buffer, ...]:
    """What its forward stores for its backward, in the programs with `saves`. It must multiply."""
    return _opened(variant, True, depends_on_order).saved


@lru_cache(maxsize=64)
def program_of(
    variant: Variant, is_backward: bool, saves: bool = False, may_differ: MayDiffer = depends_on_order
) -> Program:
    if variant.multiplies:
        both = _opened(variant, saves, may_differ)
        return in_groups(both.backward if is_backward else both.forward, equalities(variant))
    return in_groups(_with_originals(variant, is_backward, may_differ), equalities(variant))


@lru_cache(maxsize=64)
def _opened(variant: Variant, saves: bool, may_differ: MayDiffer) -> Opened:
    forward, backward = (_with_originals(variant, is_backward, may_differ) for is_backward in (False, True))
    return opened(forward, backward, variant.kept, equalities(variant), saves)


def _with_originals(variant: Variant, is_backward: bool, may_differ: MayDiffer) -> Program:
    program, word = (variant.backward, "backward") if is_backward else (variant.forward, "forward")
    return with_stored_originals(program, equalities(variant), may_differ, word)
