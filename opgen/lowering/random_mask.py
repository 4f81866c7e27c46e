"""The random-mask recipe in Triton and in torch, and its reference."""

from opgen.lowering.kernel import Kernel, Platform, Source
from opgen.lowering.signature import role_values, signature_of
from opgen.lowering.tiling import describe, has_warps, plan_tile
from opgen.naming import kernel_module
from opgen.recipes.operator import Operator
from opgen.translation import Phrase

_LIVE_VALUES = 4  # the random bits, the elements, their offsets and the mask


def _context(operator: Operator) -> dict[str, object]:
    roles = role_values(operator, signature_of(operator).names)
    return {"operands": ", ".join(roles.values()), "roles": roles}


def lower_triton(operator: Operator, platform: Platform) -> Kernel:
    # A warp's lane loads neighbouring elements, so it should also be the one to draw their words.
    interleaved = has_warps(platform)
    module = kernel_module("triton", "interleaved") if interleaved else kernel_module("triton")
    plan = plan_tile(platform, _LIVE_VALUES)
    context = {**_context(operator), "interleaved": interleaved}
    return Kernel(
        module,
        (Source(f"kernel/{module}.py", "triton/random_mask.py.jinja", context),),
        has_backward=False,
        rounds_once=True,
        bindings=describe(plan),
        features=("bfloat16_casts",),
        tilings={"tiling": plan.settings()},
    )


def lower_torch(operator: Operator, platform: Platform) -> Kernel:
    module = kernel_module("torch")
    source = Source(f"kernel/{module}.py", "torch/random_mask.py.jinja", _context(operator))
    return Kernel(
        module, (source,), has_backward=False, rounds_once=True, bindings={Phrase("Forward"): "`Tensor.bernoulli_`"}
    )


def reference(operator: Operator) -> Source:
    return Source("reference.py", "torch/random_mask_reference.py.jinja", _context(operator))
