"""Both IRs of a port, as `opgen explain --ir` shows them."""

from collections.abc import Iterable, Iterator

from opgen.backends.branches import choice_test
from opgen.backends.package import Port
from opgen.frontend.formula import Formula
from opgen.ir import printer as programs
from opgen.ir.functions import FUNCTIONS
from opgen.ir.program import Product
from opgen.ir.simplify import expand
from opgen.recipes.operator import Operator
from opgen.schedule import printer as tiles
from opgen.schedule.products import printer as products
from opgen.schedule.verifier import verify


def listing(operator: Operator, port: Port) -> Iterator[str]:
    formula = operator.recipe.formula
    if formula is None:
        yield f"\n{operator.name} has no formula, and so no IR."
        return
    for variant in formula.variants:
        case = "".join(f", {_choice(formula, name, holds)}" for name, holds in variant.choices.items())
        yield from _section(f"Forward program{case}", programs.show(expand(variant.forward, FUNCTIONS)))
        if operator.recipe.has_backward and variant.backward.effects:
            yield from _section(f"Backward program{case}", programs.show(expand(variant.backward, FUNCTIONS)))
    for name, (tiled, labels) in port.kernel.tiled.items():
        if isinstance(tiled, Product):
            schedule = "sweep" if tiled.layout.is_sweep else "product"
            yield from _section(f"Kernel {name} ({schedule})", products.show(tiled, labels))
            continue
        verify(tiled)
        yield from _section(
            f"Kernel {name} ({tiled.schedule}; live values: {tiled.live_values})", tiles.show(tiled, labels)
        )
    if not port.kernel.tiled:
        yield f"\nThis `{port.kind}` kernel is printed from no tile IR."


def _choice(formula: Formula, name: str, holds: bool) -> str:
    names = {argument: argument for argument in formula.parameters}
    return f"{name} is {holds}" if name in names else choice_test(names, name, holds)


def _section(title: str, lines: Iterable[str]) -> list[str]:
    return ["", title, *(f"  {line}" for line in lines)]
