"""What a kernel computes, as the comment that it starts with."""

from opgen.frontend.formula import Formula
from opgen.frontend.variant import Variant
from opgen.ir.functions import FUNCTIONS
from opgen.ir.printer import show
from opgen.ir.simplify import expand
from opgen.schedule.pieces import in_pieces

_MOST_LINES = 40


def heading_of(formula: Formula, variant: Variant, is_backward: bool) -> list[str]:
    """The formula or its derivative, unless that is too long to help."""
    lines = formula.text.splitlines()
    if is_backward:
        lines = show(expand(in_pieces(variant.backward), FUNCTIONS), is_terse=True)
    return ["".join(filter(str.isprintable, line)) for line in lines] if len(lines) <= _MOST_LINES else []
