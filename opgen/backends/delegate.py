"""A kernel that calls the vendor's own operators."""

from opgen.backends.kernel import Kernel, Platform, Source, borrowed_backward
from opgen.naming import kernel_module, platform_module
from opgen.recipes.operator import Operator
from opgen.spec.model import Delegate
from opgen.translation import Phrase


def delegate_of(operator: Operator, platform: Platform) -> Delegate | None:
    """An override that names no other operator delegates to the native one."""
    named = platform.entry.delegate or operator.spec.delegate
    if named is None and operator.schema.is_override:
        return Delegate(forward=operator.schema.qualified_name)
    return named


def lower(operator: Operator, platform: Platform) -> Kernel:
    """The forward takes the operator's own arguments, and the backward the incoming gradients before them.

    A recipe that `calls_delegates` has a convention of its own for any operator but the native one.
    """
    delegate = delegate_of(operator, platform)
    if delegate is None:
        raise platform.error(
            "a delegate needs the operators to call: add `delegate: {forward: namespace::name}`", "kernel"
        )
    variant = [platform_module(platform.name)] if platform.entry.delegate else []
    module = kernel_module("delegate", *variant)
    calls = {"forward": _attribute(delegate.forward), "backward": delegate.backward and _attribute(delegate.backward)}
    is_native = delegate.forward == operator.schema.qualified_name
    through_recipe = operator.recipe.calls_delegates and not is_native
    context = {
        "gives_dtype": [str(result.type) for result in operator.schema.results] == ["ScalarType"],
        "through_recipe": through_recipe,
    }
    return Kernel(
        module,
        (Source(f"kernel/{module}.py", "delegate/call.py.jinja", {**context, **calls}),),
        has_backward=delegate.backward is not None,
        rounds_once=False,
        has_history=delegate.backward is None and is_native,
        features=(*operator.recipe.gaps, *operator.recipe.delegate_gaps) if through_recipe else (),
        bindings={
            Phrase("Forward"): f"`{delegate.forward}`",
            Phrase("Backward"): f"`{delegate.backward}`" if delegate.backward else borrowed_backward(operator),
        },
    )


def _attribute(operator: str) -> str:
    return "torch.ops." + operator.replace("::", ".")
