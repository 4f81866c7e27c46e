"""A formula as calls of torch: the `torch` kernel, and the reference."""

import math

from opgen.formula.graph import Level, Node, walk
from opgen.lowering.graphs import NamedGraph, backward_graph, forward_graph
from opgen.lowering.kernel import Kernel, Platform, Source
from opgen.lowering.signature import Signature, signature_of
from opgen.lowering.values import python_tuple
from opgen.naming import kernel_module
from opgen.recipes.formula import FormulaRecipe
from opgen.recipes.operator import Operator
from opgen.transcript import transcribe
from opgen.translation import Phrase

FLOAT32_LARGEST = 3.4028234663852886e38
PYTHON_OPERATORS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "both": "{} & {}",
    "either": "{} | {}",
}
_SAME_NAME = "abs exp expm1 log log1p sqrt rsqrt reciprocal sin cos erf tanh sigmoid relu"
_TENSORS_ONLY = ("maximum", "minimum", "clamp_min", "clamp_max")
TORCH = {
    **PYTHON_OPERATORS,
    **{name: f"torch.{name}({{}})" for name in _SAME_NAME.split()},
    **{name: f"torch.nn.functional.{name}({{}})" for name in ("silu", "gelu", "softplus")},
    **{name: f"torch.{name}({{}}, {{}})" for name in (*_TENSORS_ONLY, "pow")},
    **{name: f"torch.{name}({{}}, -1, keepdim=True)" for name in ("sum", "mean", "amax", "amin")},
    "negate": "-{}",
    "gelu_tanh": 'torch.nn.functional.gelu({}, approximate="tanh")',
    "where": "torch.where({}, {}, {})",
}


def lower(operator: Operator, platform: Platform) -> Kernel:
    recipe = _recipe(operator)
    signature = signature_of(operator)
    backward = backward_graph(recipe, signature, TORCH)
    gradients = iter(map(backward.text, backward.roots))
    pieces = [[next(gradients) for _ in recipe.formula.leaves(name)] for name in recipe.formula.tensors]
    context = {
        **_forward(operator),
        "tensors": [signature.names[name] for name in recipe.formula.tensors],
        "has_extreme": any(node.operation in ("amax", "amin") for node in recipe.formula.reductions),
        "backward_lines": _lines(backward, recipe, signature, spread=True),
        "gradients": [python_tuple(texts) if len(texts) > 1 else texts[0] for texts in pieces],
    }
    module = kernel_module("torch")
    source = Source(f"kernel/{module}.py", "torch/formula.py.jinja", context)
    bindings: dict[str, str] = {
        Phrase("Forward"): Phrase("torch operators in float32"),
        Phrase("Backward"): Phrase("the derived gradient, as torch operators"),
    }
    return Kernel(module, (source,), has_backward=True, rounds_once=True, bindings=bindings)


def reference(operator: Operator) -> Source:
    formula = _recipe(operator).formula
    transcript = transcribe(formula.text, signature_of(operator).names, formula.tensors, {})
    return Source("reference.py", "torch/formula_reference.py.jinja", {"transcript": transcript})


def _recipe(operator: Operator) -> FormulaRecipe:
    assert isinstance(operator.recipe, FormulaRecipe)
    return operator.recipe


def _forward(operator: Operator) -> dict[str, object]:
    recipe, signature = _recipe(operator), signature_of(operator)
    forward = forward_graph(recipe, signature, TORCH)
    return {
        "operands": [signature.names[name] for name in (*recipe.formula.tensors, *recipe.formula.scalars)],
        "lines": _lines(forward, recipe, signature, spread=False),
        "results": [forward.text(root) for root in forward.roots],
    }


def _lines(named: NamedGraph, recipe: FormulaRecipe, signature: Signature, spread: bool) -> list[str]:
    """With `spread`, a reduction runs over all the call's columns, however few its operand has."""
    lines, like = [], signature.names[recipe.formula.tensors[0]]
    for node in walk(named.roots):
        if node.operands:
            operands = _operands(node, named, like, spread)
            lines.append(f"{named.text(node)} = {TORCH[node.operation].format(*operands)}")
        elif node.pieces > 1:
            lines.append(f"{named.text(node)} = {signature.names[node.name]}.chunk({node.pieces}, -1)[{node.index}]")
        elif node.operation == "columns":
            lines.append("columns = call.width")
    return lines


def _operands(node: Node, named: NamedGraph, like: str, spread: bool) -> list[str]:
    """`like` is a tensor with the dtype and the device that the formula computes in."""
    texts = [named.text(operand) for operand in node.operands]
    if node.is_reduction and (spread or node.operands[0].level is not Level.ELEMENT):
        return [f"call.spread({texts[0]})"]
    for position, operand in enumerate(node.operands):
        if not operand.is_constant or node.operation in PYTHON_OPERATORS:
            continue
        if FLOAT32_LARGEST < abs(operand.value) < math.inf:  # torch's functions refuse it, where arithmetic overflows
            texts[position] = f"{like}.new_ones(()) * {texts[position]}"
        elif node.operation in _TENSORS_ONLY or _chooses_constants(node):
            texts[position] = f"{like}.new_full((), {texts[position]})"
    return texts


def _chooses_constants(node: Node) -> bool:
    """`torch.where` gives two numbers the default dtype, whatever the tensors have."""
    return node.operation == "where" and all(operand.is_constant for operand in node.operands[1:])
