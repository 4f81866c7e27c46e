"""The gather recipe in Triton and in torch, and its reference."""

from opgen.lowering.kernel import Kernel, Platform, Source
from opgen.lowering.signature import role_values, signature_of
from opgen.lowering.tiling import copied_width, describe, has_warps, plan_tile
from opgen.naming import kernel_module
from opgen.recipes.operator import Operator
from opgen.translation import Phrase

_FORWARD_VALUES = 3  # the rows, their offsets and their mask
_BACKWARD_VALUES = 6  # the sums too, and the bounds of each row's indices, which fill a narrow tile


def gather_context(operator: Operator) -> dict[str, object]:
    roles = role_values(operator, signature_of(operator).names)
    is_table = [argument.name == operator.spec.roles["table"] for argument in operator.schema.tensors]
    return {"roles": roles, "table_first": is_table[0]}


def lower_triton(operator: Operator, platform: Platform) -> Kernel:
    # A thread loads from wherever it likes. Any other chip copies runs, and so has to see where the rows are.
    flat = has_warps(platform)
    module = kernel_module("triton", "flat") if flat else kernel_module("triton")
    width = copied_width(platform)
    forward = plan_tile(platform, _FORWARD_VALUES, width)
    backward = plan_tile(platform, _BACKWARD_VALUES, width, may_shrink=True)
    return Kernel(
        module,
        (Source(f"kernel/{module}.py", "triton/gather.py.jinja", {**gather_context(operator), "flat": flat}),),
        has_backward=True,
        rounds_once=True,
        bindings=describe(forward, backward),
        features=("bfloat16_casts", "device_assert", "one_row_gathers", "sparse_gradients"),
        tilings={"tiling": forward.settings(), "backward_tiling": backward.settings()},
    )


def lower_torch(operator: Operator, platform: Platform) -> Kernel:
    module = kernel_module("torch")
    source = Source(f"kernel/{module}.py", "torch/gather.py.jinja", gather_context(operator))
    bindings: dict[str, str] = {
        Phrase("Forward"): "`torch.index_select`",
        Phrase("Backward"): Phrase("`Tensor.index_add_` in float32"),
    }
    return Kernel(
        module,
        (source,),
        has_backward=True,
        rounds_once=True,
        bindings=bindings,
        features=("device_assert", "sparse_gradients"),
    )


def reference(operator: Operator) -> Source:
    return Source("reference.py", "torch/gather_reference.py.jinja", gather_context(operator))
