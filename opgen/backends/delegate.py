"""A kernel that calls the vendor's own operators."""

from dataclasses import replace

from opgen.backends.kernel import Kernel, Platform, Source, borrowed_backward
from opgen.backends.signature import role_values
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
    """The forward takes the operator's own arguments, and the backward the incoming gradients before them."""
    delegate = delegate_of(operator, platform)
    if operator.recipe.name == "gather" and delegate and delegate.forward != operator.schema.qualified_name:
        # These are called as `index_select` and `embedding_backward` are.
        kernel = _kernel(operator, platform, "delegate/gather.py.jinja", {"roles": role_values(operator)})
        return replace(kernel, features=(*operator.recipe.gaps, "scale_grad_by_freq"))
    gives_dtype = [str(result.type) for result in operator.schema.results] == ["ScalarType"]
    return _kernel(operator, platform, "delegate/call.py.jinja", {"gives_dtype": gives_dtype})


def _kernel(operator: Operator, platform: Platform, template: str, context: dict[str, object]) -> Kernel:
    delegate = delegate_of(operator, platform)
    if delegate is None:
        raise platform.error(
            "a delegate needs the operators to call: add `delegate: {forward: namespace::name}`", "kernel"
        )
    variant = [platform_module(platform.name)] if platform.entry.delegate else []
    module = kernel_module("delegate", *variant)
    calls = {"forward": _attribute(delegate.forward), "backward": delegate.backward and _attribute(delegate.backward)}
    return Kernel(
        module,
        (Source(f"kernel/{module}.py", template, {**context, **calls}),),
        has_backward=delegate.backward is not None,
        rounds_once=False,
        has_history=delegate.backward is None and delegate.forward == operator.schema.qualified_name,
        bindings={
            Phrase("Forward"): f"`{delegate.forward}`",
            Phrase("Backward"): f"`{delegate.backward}`" if delegate.backward else borrowed_backward(operator),
        },
    )


def _attribute(operator: str) -> str:
    return "torch.ops." + operator.replace("::", ".")
