"""How DTensor may shard a new operator and its backward. Importing this imports DTensor, which takes long.

Along each dimension of the mesh a call is either replicated or cut by one of its recipe's splits. DTensor picks the way
that moves the least data.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any

from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._op_schema import OpSchema, OpStrategy, RuntimeSchemaInfo
from torch.distributed.tensor._ops.utils import expand_to_full_mesh_op_strategy

from .operator import Operator
from .recipes.base import Split


def register_sharding(operator: Operator, backward: Any) -> None:
    """`backward` takes the incoming gradients, the operator's arguments, `used` and `needs`, and returns a list."""
    register = DTensor._op_dispatcher.sharding_propagator.register_op_strategy
    # DTensor remembers its choice by the tensors and by the arguments from this position on. Floats often change on
    # every call, so they are left out where they cannot change a shape.
    free = ("Tensor", "Optional[Tensor]", *([] if operator.recipe.floats_set_shapes else ["float"]))
    kinds = [str(item.type) for item in operator.schema.arguments]
    first = next((position for position, kind in enumerate(kinds) if kind not in free), len(kinds))
    register(operator.overload, partial(_forward, operator), RuntimeSchemaInfo(first, operator.keywords or None))
    register(backward, partial(_backward, operator), RuntimeSchemaInfo(1 + len(kinds), needs_pytree=True))


def _forward(operator: Operator, call: OpSchema) -> OpStrategy:
    tensors = _tensors(operator, call.args_schema)
    ways = [
        _placed(split.results) + _placed(split.arguments, tensors)
        for split in _splits(operator, call.args_schema, call.kwargs_schema)
    ]
    if operator.schema.returns and operator.name.endswith("_"):
        raise RuntimeError(f"DTensor takes {operator.name} to return its first argument, because its name ends in `_`")
    # A strategy must have a result, which DTensor drops if the operator has none.
    padding = [] if operator.schema.returns else [Replicate()]
    strategy = _strategy(call, [padding + way for way in ways], len(operator.schema.returns) or 1)
    return _in_place(operator, call, strategy)


def _in_place(operator: Operator, call: OpSchema, strategy: OpStrategy) -> OpStrategy:
    """Only the ways that leave each written tensor where it is, since DTensor would write to a copy of any other."""
    tensors = zip(operator.tensor_positions, _tensors(operator, call.args_schema), strict=True)
    given = [(position, tensor) for position, tensor in tensors if tensor is not None]
    written = {
        index: tensor.strategies[0].output_spec.placements
        for index, (position, tensor) in enumerate(given)
        if position in operator.written
    }
    kept = [
        choice
        for choice in strategy.strategies
        if all((choice.input_specs or ())[index].placements == own for index, own in written.items())
    ]
    if not kept:
        advice = "replicate them, or shard them all along a dimension whose parts need nothing of each other"
        raise RuntimeError(f"{operator.name} cannot write tensors that are placed as {[*written.values()]}; {advice}")
    return OpStrategy(kept)


def _backward(operator: Operator, call: OpSchema) -> OpStrategy:
    flags: Any = call.args_schema[-2:]
    used, needs = flags
    tensors = _tensors(operator, call.args_schema[1:])
    ways = []
    for split in _splits(operator, call.args_schema[1:-2], {}):
        # Every rank would add the gradient that comes from a result which it holds whole.
        written = [split.arguments[operator.tensor_positions.index(position)] for position in operator.written]
        if None not in (outputs := list(compress([*split.results, *written], used))):
            # Each rank sees a part of the uses of a tensor that it holds whole.
            gradients = [Partial() if axis is None else Shard(axis) for axis in compress(split.arguments, needs)]
            ways.append([*gradients, *_placed(outputs), *_placed(split.arguments, tensors)])
    strategy = _strategy(call, ways, sum(needs))
    for choice in strategy.strategies:
        if not isinstance(choice.output_specs, tuple):  # a list of one is still a list
            choice.output_specs = (choice.output_specs,)
    return strategy


def _tensors(operator: Operator, arguments: Sequence[Any]) -> list[Any]:
    """None for one that the call leaves out."""
    return [arguments[position] if position < len(arguments) else None for position in operator.tensor_positions]


def _splits(operator: Operator, arguments: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Split]:
    metas = [item.strategies[0].output_spec.tensor_meta if isinstance(item, OpStrategy) else item for item in arguments]
    rest = [named.get(item.name, item.default_value) for item in operator.schema.arguments[len(metas) :]]
    return operator.recipe.splits([*metas, *rest])


def _placed(axes: Sequence[int | None], tensors: Sequence[Any] | None = None) -> list[Placement]:
    given = axes if tensors is None else compress(axes, [tensor is not None for tensor in tensors])
    return [Replicate() if axis is None else Shard(axis) for axis in given]


def _strategy(call: OpSchema, ways: Sequence[Any], results: int) -> OpStrategy:
    """Each way lists the placements of the results, and then those of the tensors that are given."""
    inputs = call.args_strategy
    whole: list[Placement | None] = [Replicate()] * (results + len(inputs))
    return expand_to_full_mesh_op_strategy(inputs[0].mesh, call, [whole, *ways], input_index=results)
