"""What `definition.py` tells the runtime of an operator's formula."""

from dataclasses import dataclass

from opgen.backends.host import python_tuple
from opgen.backends.inference import imported, infer_lines
from opgen.backends.signature import formula_names
from opgen.frontend.autocast import lowered_by_autocast
from opgen.frontend.independence import independent_dimensions
from opgen.frontend.reads import gradient_reads
from opgen.recipes.operator import Operator


@dataclass(frozen=True)
class Definition:
    parameters: list[str]  # of `infer`
    lines: list[str]
    helpers: list[str]  # that the lines take from the runtime
    settings: dict[str, object]  # of the runtime's `Formula`, as plain data
    dtypes: str


def definition_of(operator: Operator) -> Definition | None:
    formula = operator.recipe.formula
    if formula is None:
        return None
    names = formula_names(operator)
    order, lines = list(names), infer_lines(formula, names)
    is_new = operator.spec.formula and not formula.is_override
    settings = {
        "tensors": {name: order.index(name) for name in formula.tensors},
        "deciding": list(map(order.index, formula.deciding)),
        "written": list(map(order.index, formula.written)),
        "reach": {} if formula.is_override and not operator.recipe.has_backward else formula.reach,
        "reads": gradient_reads(formula) if is_new else {},
        "independent": independent_dimensions(formula) if is_new else [],
        "lowered": list(map(order.index, lowered_by_autocast(formula))) if is_new else [],
    }
    dtypes = [f"torch.{name}" for name in formula.named_dtypes if "float" in name]
    return Definition(
        [names[name] for name in (*formula.tensors, *formula.deciding)] + ["usage"] * formula.is_override,
        lines,
        imported(lines),
        {key: value for key, value in settings.items() if value},
        python_tuple(dtypes) if dtypes else "",
    )
