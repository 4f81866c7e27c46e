"""The reference recipe: the user's function is the reference, and the `torch` kernel calls it."""

from opgen.lowering.kernel import Kernel, Platform, Source
from opgen.naming import kernel_module, reference_function
from opgen.recipes.operator import Operator
from opgen.recipes.reference import REFERENCE_FILE, ReferenceRecipe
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


def reference(operator: Operator) -> Source:
    recipe = operator.recipe
    assert isinstance(recipe, ReferenceRecipe)
    text, wanted = recipe.files[REFERENCE_FILE], reference_function(operator.name)
    alias = "" if recipe.function == wanted else f"\n\n{wanted} = {recipe.function}\n"
    return Source("reference.py", text=text.rstrip("\n") + "\n" + alias, copied_from=REFERENCE_FILE)
