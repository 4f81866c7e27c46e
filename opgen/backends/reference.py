"""An operator's reference, and the `torch` kernel of an operator that has nothing else."""

from collections.abc import Mapping

from opgen.backends.kernel import Kernel, Platform, Source
from opgen.backends.signature import role_values, signature_of
from opgen.frontend.declarations import solve
from opgen.frontend.formula import Formula
from opgen.ir.index import Index, Symbol, spell
from opgen.naming import kernel_module, reference_function
from opgen.recipes.operator import Operator
from opgen.recipes.reference import REFERENCE_FILE, ReferenceRecipe
from opgen.transcript import transcribe
from opgen.translation import Phrase


def lower_torch(operator: Operator, platform: Platform) -> Kernel:
    module = kernel_module("torch")
    source = Source(f"kernel/{module}.py", "torch/reference.py.jinja")
    bindings: dict[str, str] = {
        Phrase("Forward"): Phrase("the reference"),
        Phrase("Backward"): Phrase("autograd through the reference"),
    }
    return Kernel(
        module,
        (source,),
        has_backward=False,
        rounds_once=False,
        bindings=bindings,
        has_history=operator.schema.is_override,
    )


def source(operator: Operator) -> Source:
    """`reference.py`. A recipe's is written by hand in a template, and a formula's is its own text."""
    recipe, formula = operator.recipe, operator.spec.formula
    if isinstance(recipe, ReferenceRecipe):
        text, wanted = recipe.files[REFERENCE_FILE], reference_function(operator.name)
        alias = "" if recipe.function == wanted else f"\n\n{wanted} = {recipe.function}\n"
        return Source("reference.py", text=text.rstrip("\n") + "\n" + alias, copied_from=REFERENCE_FILE)
    context: dict[str, object] = {"roles": role_values(operator)}
    if formula:
        names = signature_of(operator).names
        sizes, has_results = _sizes(formula, names), formula.result_count > 0
        # An aten operator gives back the tensor that it writes.
        returned = formula.written if formula.is_override else ()
        text = "\n".join([formula.text, *returned])
        context = {"transcript": transcribe(text, names, formula.tensors, sizes, has_results or bool(returned))}
    return Source("reference.py", f"torch/{recipe.name}_reference.py.jinja", context)


def _sizes(formula: Formula, names: Mapping[str, str]) -> dict[str, str]:
    """The source of each declared size, from the tensors that every call has if those show it."""
    by_need = sorted(formula.declared, key=lambda name: formula.parameters[name].is_optional)
    sizes = {name: names[name] for name in formula.scalars}

    def text(size: Index) -> str:
        return spell(size, lambda atom: sizes[atom.name] if isinstance(atom, Symbol) else "")

    for name, solution in solve({name: formula.declared[name] for name in by_need}, sizes).items():
        tensor = names[solution.tensor]
        found = solution.source(f"{tensor}.shape[{solution.place}]", text)
        is_optional = formula.parameters[solution.tensor].is_optional
        sizes[name] = f"({found} if {tensor} is not None else 0)" if is_optional else f"({found})"
    return {name: source for name, source in sizes.items() if name not in formula.scalars}
