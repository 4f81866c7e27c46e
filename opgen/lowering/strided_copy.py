"""The strided-copy recipe in Triton and in torch, and its reference."""

from opgen.lowering.kernel import Kernel, Platform, Source
from opgen.lowering.signature import role_values, signature_of
from opgen.lowering.tiling import copied_width, describe, has_warps, plan_tile
from opgen.naming import kernel_module
from opgen.recipes.operator import Operator
from opgen.translation import Phrase

_LIVE_VALUES = 3  # the elements, and their offsets on each side


def lower_triton(operator: Operator, platform: Platform) -> Kernel:
    module = kernel_module("triton")
    plan = plan_tile(platform, _LIVE_VALUES, copied_width(platform))
    return Kernel(
        module,
        (Source(f"kernel/{module}.py", "triton/strided_copy.py.jinja"),),
        has_backward=False,
        rounds_once=True,
        bindings=describe(plan),
        features=("bfloat16_casts", "channels_last", "strided_widening"),
        tilings={"tiling": plan.settings(grows=has_warps(platform))},
    )


def lower_torch(operator: Operator, platform: Platform) -> Kernel:
    module = kernel_module("torch")
    source = Source(f"kernel/{module}.py", "torch/strided_copy.py.jinja")
    bindings: dict[str, str] = {Phrase("Forward"): "`Tensor.copy_`"}
    return Kernel(
        module, (source,), has_backward=False, rounds_once=True, bindings=bindings, features=("channels_last",)
    )


def reference(operator: Operator) -> Source:
    roles = role_values(operator, signature_of(operator).names)
    allocation, unchanged = [roles["source"]], []
    if "like" in operator.spec.roles:
        allocation.append(f"dtype={roles['like']}.dtype")
        unchanged.append(f"{roles['source']}.dtype == {roles['like']}.dtype")
    if "memory_format" in operator.spec.roles:
        allocation.append(f"memory_format={roles['memory_format']}")
        unchanged.append(f"{roles['source']}.is_contiguous(memory_format={roles['memory_format']})")
    reuses = "reuses" in operator.recipe.runtime_arguments()
    context = {"roles": roles, "allocation": allocation, "unchanged": unchanged, "reuses": reuses}
    return Source("reference.py", "torch/strided_copy_reference.py.jinja", context)
