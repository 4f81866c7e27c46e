"""Matrix products, and attention: a softmax that goes straight into one."""

import math
from dataclasses import replace
from functools import cache

from opgen.frontend import reductions, reshapes
from opgen.frontend.casts import as_floating, common_dtype, to
from opgen.frontend.numbers import number, place_of, tensor
from opgen.frontend.pointwise import operate
from opgen.frontend.pointwise import where as choose
from opgen.frontend.trace import current
from opgen.frontend.value import Dimension, FormulaError, Operand, Value, passed_on
from opgen.frontend.views import common_dimensions, derived, distinct, spread, whole_rows
from opgen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Dtype, Kind, fixed
from opgen.ir.index import ONE, Axis, index
from opgen.ir.node import (
    Buffer,
    Node,
    apply,
    cast,
    constant,
    equal,
    load,
    make,
    outermost_binders,
    pointwise,
    reduction,
    uncast,
    walk,
    where,
)
from opgen.ir.products import WIDEST_HEAD, Kept, Role, dot, invertible, is_product, narrowest
from opgen.ir.program import Store, memory_order, sizes_of, whole
from opgen.ir.rewriting import rewrite, with_nodes

_INT8 = fixed("int8")
_LONGEST_BYTE_SUM = 2**17 - 1  # terms that int32 is sure to hold


def matmul(input: object, other: object) -> Value:
    left, right = _factor(input), _factor(other)
    if (scores := _scores_of(left)) and (right.hidden or len(right.dimensions) > 1):
        return attended(scores, right, False)
    return _kept(_contracted(left, right), Kept.PRODUCT, "product")


def integer_matmul(input: object, mat2: object) -> Value:
    if {tensor(input).dtype, tensor(mat2).dtype} != {_INT8}:
        raise FormulaError("this takes two int8 tensors; declare them, as in `x: int8[rows, width]`")
    return matmul(to(input, INT32), to(mat2, INT32))


def _factor(item: object) -> Value:
    value = whole_rows(tensor(item))
    if value.dtype.is_either:
        current().narrow(value, Kind.FLOAT)
    if value.dtype.is_either or Kind.BOOL in value.dtype.kind or value.dtype.name.startswith("float8"):
        raise FormulaError("a product takes two floating tensors or two of integers; cast this, as in `x.float()`")
    if not value.dimensions:
        raise FormulaError("a product takes tensors that have dimensions; `*` multiplies by a single value")
    return value


def _contracted(left: Value, right: Value, role: Role = Role.PLAIN) -> Value:
    """`role` is that of the product which gives the left side's gradient."""
    trace, (dimensions, sides, place) = current(), _lined_up(left, right)
    dtype, axis = common_dtype([left, right]), dimensions[place].axis
    factors = [side.node if _is_argument(side, dtype) else _rounded(side.node, dtype) for side in sides]
    are_bytes = all(_before_widening(node).dtype is _INT8 for node in factors)
    if are_bytes:
        trace.require(dimensions[place].size, index(_LONGEST_BYTE_SUM), verdict="assume")
    if dtype.is_floating:
        term = dot(factors[0], factors[1])
    elif are_bytes and dtype in (INT32, INT64):
        term = dot(_before_widening(factors[0]), _before_widening(factors[1]))
    else:
        return to(reductions.sum_(operate("multiply", *sides), place), dtype)
    _require_narrow_heads(factors, axis)
    node = reduction("sum", term, axis) if axis else term

    @cache
    def shared(gradient: Node) -> Node:
        """Both products read it from memory, unless it is of scores, which are never there."""
        is_of_scores = _loads(gradient, Kept.STATISTIC) or _loads(gradient, Kept.ROW) or role is Role.SCORES
        is_in_memory = uncast(gradient).is_load and not _loads(gradient, Kept.GRADIENT)
        if is_in_memory or is_of_scores or gradient.axes != node.axes or not is_product(node):
            return gradient
        axes = tuple(item.axis for item in dimensions if item.axis and item.axis in node.axes)
        return _stored(gradient, axes, trace.labels.get(gradient, "grad_product"), None, dtype)

    operands = [
        (sides[0], lambda gradient: dot(_rounded(shared(gradient), dtype), factors[1], role)),
        (sides[1], lambda gradient: dot(factors[0], _rounded(shared(gradient), dtype))),
    ]
    return derived(node, (*dimensions[:place], *dimensions[place:][1:]), dtype, operands)


def _is_argument(value: Value, dtype: Dtype) -> bool:
    """As it was given. The dtype that it is promoted to holds all its values."""
    return value.node.is_load and value.node.dtype is value.dtype and value.dtype.kind is dtype.kind


def _rounded(node: Node, dtype: Dtype) -> Node:
    is_widened = node.operation == "cast" and node.dtype is FLOAT32 and node.operands[0].dtype.is_floating
    return cast(node.operands[0] if is_widened else node, dtype)


def _before_widening(node: Node) -> Node:
    while (node := narrowest(node)).operation == "cast" and node.dtype in (INT32, INT64):
        node = node.operands[0]
    return node


def _lined_up(left: Value, right: Value) -> tuple[tuple[Dimension, ...], list[Value], int]:
    """Both on all the dimensions of their terms, and the place of the one that is summed."""
    trace, place = current(), -1
    if right.hidden or len(right.dimensions) > 1:
        has_rows = (right.hidden or len(right.dimensions) > 2) and (left.hidden or len(left.dimensions) > 1)
        for value in (left, right) if has_rows else (right,):
            trace.deepen(value, 2)
            trace.require_rank(value, 2, verdict="assume")  # a vector has another shape of result
        trace.require_rank(left, 1)
        left, right, place = reshapes.unsqueeze(left, -1), reshapes.unsqueeze(right, -3) if has_rows else right, -2
    dimensions = list(common_dimensions([left, right]))
    inner = [value.dimensions[place] for value in (left, right)]
    trace.pin(*inner)
    trace.require(inner[0].size, inner[1].size, is_equality=True)
    if inner[0].size != inner[1].size:  # so that products which share their left side walk it together
        dimensions[place] = replace(dimensions[place], size=inner[0].size, axis=inner[0].axis)
    common = distinct(dimensions)
    return common, [spread(left, common), spread(right, common)], place


def _kept(value: Value, kind: Kept, word: str) -> Value:
    if kind is Kept.PRODUCT and not any(node.operation == "dot" for node in walk([value.node], _inside_sums)):
        return value
    return replace(value, node=_stored(value.node, value.axes, word, kind))


def _inside_sums(node: Node) -> tuple[Node, ...]:
    return node.operands if node.operation == "sum" else ()


def _stored(node: Node, axes: tuple[Axis, ...], word: str, kind: Kept | None, dtype: Dtype | None = None) -> Node:
    trace = current()
    # A schedule reads it at other positions, which a scan or a ranking allows only from memory.
    node = rewrite([node], lambda item: trace.spill(item) if item.order else item, trace.labels)[node]
    place = whole(trace.temporary(word, dtype or node.dtype, sizes_of(axes)), axes)
    trace.effects.append(Store(place, node, axes))
    trace.kept |= {place.detail: kind} if kind else {}
    return cast(place, node.dtype)


def _loads(node: Node, kind: Kept) -> list[Node]:
    return [item for item in node.loads | {node} if item.is_load and current().kept.get(item.detail) is kind]


def statistic(input: object, word: str) -> Value:
    """A softmax's maximum or total."""
    value = tensor(input)
    return _kept(value, Kept.STATISTIC, word) if _loads(value.node, Kept.PRODUCT) else value


def is_of_products(input: object) -> bool:
    """Whether it is a matrix of logits, which are never stored."""
    value = tensor(input)
    return len(value.dimensions) == 2 and not value.hidden and bool(_loads(value.node, Kept.PRODUCT))


def _require_narrow_heads(factors: list[Node], axis: Axis | None) -> None:
    trace = current()
    products = {effect.buffer: effect for effect in trace.effects if isinstance(effect, Store)}
    for weights, values in (factors, factors[::-1]):
        scores = [products[place.detail].value for place in _loads(weights, Kept.PRODUCT) if axis in place.axes]
        if scores and _loads(weights, Kept.STATISTIC):
            trace.attends = True
            for head in (*filter(None, (node.bound for node in scores)), *sorted(values.axes - weights.axes, key=str)):
                trace.require(head.size, index(WIDEST_HEAD), verdict="assume")


def as_softmax(weights: object, scores: object, dim: object) -> Value:
    """Notes what they are the softmax of."""
    value, source = tensor(weights), tensor(scores)
    if source.dimensions and dim in (-1, len(source.dimensions) - 1) and _loads(source.node, Kept.PRODUCT):
        current().softmaxes[value] = source
    return value


def _scores_of(weights: Value) -> Value | None:
    """A cast to the dtype of the product, which rounds its factors anyway, may come between."""
    value, known = weights, current().softmaxes
    while value not in known and len(value.operands) == 1:
        source = value.operands[0][0]
        if uncast(source.node) is not uncast(value.node) or source.dimensions != value.dimensions:
            return None
        if value.node.dtype not in (FLOAT32, weights.dtype):
            return None
        value = source
    return replace(known[value], dtype=weights.dtype, operands=((known[value], passed_on),)) if value in known else None


def attended(input: object, other: object, spares_blind_rows: object) -> Value:
    """`softmax(input, -1) @ other`, in a form that takes one pass over the keys in each direction.

    The product comes before the division by the total. And the softmax's derivative needs the sum over the keys of each
    weight times its gradient, which is that over the columns of each result times its own.
    """
    trace, scores, values = current(), as_floating(input), _factor(other)
    keys = scores.dimensions[place_of(scores, -1)]
    trace.require(ONE, keys.size, verdict="assume")
    rows = reductions.reduce("sum", scores, -1, True)

    def along_keys(operation: str, node: Node, word: str) -> Node:
        return _stored(reduction(operation, node, keys.axis) if keys.axis else node, rows.axes, word, Kept.STATISTIC)

    binary = _in_base_two(scores.node)
    exponents, unit = (binary, math.log(2)) if binary else (scores.node, 1.0)
    largest = along_keys("amax", exponents, "maximum")
    shift = where(equal(largest, -math.inf), 0, largest)
    exponentials = apply("exp", (exponents - shift) * unit)
    total = along_keys("sum", exponentials, "denominator")
    total = where(equal(total, 0), 1, total) if spares_blind_rows else total
    if binary:
        normaliser = _stored(shift + apply("log", total) * (1 / unit), rows.axes, "log_total", Kept.STATISTIC)
        chances = apply("exp", (exponents - normaliser) * unit)
    else:  # beside a mask of -1e9, the logarithm would be lost
        chances = exponentials * (1 / total)
    trace.labels |= {shift: "shift", exponentials: "weights", chances: "weights", exponents: "scores"}
    shares: list[Buffer] = []

    def to_scores(gradient: Node) -> Node:
        if keys.axis:
            residual = _stored(reduction("sum", chances * gradient, keys.axis), rows.axes, "residual", Kept.ROW)
            trace.residuals[shares[-1]] = residual.detail, keys.size
        return chances * gradient

    weights = derived(chances, scores.dimensions, scores.dtype, [(scores, to_scores)])
    product = _contracted(weights, values, Role.SCORES)
    sums = _contracted(replace(weights, node=exponentials), values)
    divisor = spread(replace(rows, node=total), product.dimensions).node
    out = _stored(sums.node / divisor, product.axes, "attention", Kept.ATTENTION, product.dtype)

    def share(gradient: Node) -> Node:
        place = _stored(gradient, rows.axes, "share", Kept.ROW)
        shares.append(place.detail)
        return -place

    totals = spread(derived(total, rows.dimensions, scores.dtype, [(weights, share)]), product.dimensions)
    return derived(out, product.dimensions, product.dtype, [(product, passed_on), (totals, out.__mul__)])


def handed_back(value: Value, gradient: Node) -> list[Node]:
    """The share of each of its operands.

    A gradient that a sweep of attention sums is kept first, unless it stays one product. Under a slice, a reshape or
    several readers, each element would get a sweep of its own.
    """
    trace, shares = current(), [adjoint(gradient) for _, adjoint in value.operands]
    is_plain = len(shares) < 2 and all(share is gradient or is_product(share) for share in shares)
    if not trace.attends or is_plain or not _is_swept(gradient):
        return shares
    axes, word = memory_order(gradient.axes, [gradient]), trace.labels.get(gradient, "grad_heads")
    kept = _stored(with_exact_row_terms(gradient), axes, word, Kept.GRADIENT)
    return [adjoint(kept) for _, adjoint in value.operands]


def _is_swept(gradient: Node) -> bool:
    sums = outermost_binders([gradient])
    terms = walk(sums, lambda node: node.operands if node.operation in ("sum", "add", "where") else ())
    factors = pointwise(factor for term in terms if term.operation == "dot" for factor in term.operands)
    return any(node.is_load and _loads(node, Kept.STATISTIC) for node in factors)


def with_exact_row_terms(gradient: Node) -> Node:
    """The gradient of a tensor that scores have beside their product, such as ALiBi's slopes.

    Attention takes a row's term from its rounded result, so the scores' gradient leaves a residual along the row. A sum
    over the keys would have that times the mean of what the tensor adds, which may dwarf the true gradient.
    """
    trace = current()
    nodes = walk([gradient], lambda node: () if node.operation == "dot" else node.operands)
    summed = {node.detail for node in nodes if node.operation == "sum"}
    exact = {}
    for place in (node for node in nodes if node.is_load and node.detail in trace.residuals):
        residual, keys = trace.residuals[place.detail]
        if any(axis.size == keys for axis in summed - place.axes):
            exact[place] = place + load(residual, place.positions)
    return with_nodes([gradient], exact, trace.labels)[gradient]


def _in_base_two(scores: Node) -> Node | None:
    """The scores times log2(e), where that costs nothing. A term that is added might overflow."""
    match scores:
        case Node("where", [condition, chosen, other]) if constant(-math.inf) in (chosen, other):
            sides = [side if side.is_constant else _in_base_two(side) for side in (chosen, other)]
            return where(condition, sides[0], sides[1]) if sides[0] and sides[1] else None
        case Node("multiply", [values, factor]) if factor.is_host and _is_moderate(values):
            return values * (factor * math.log2(math.e))
        case Node("multiply", [factor, values]) if factor.is_host and _is_moderate(values):
            return values * (factor * math.log2(math.e))
        case Node("divide", [values, divisor]) if divisor.is_host and _is_moderate(values):
            values, divisor = invertible(values, divisor)
            return values * (math.log2(math.e) / divisor)
    return scores * math.log2(math.e) if _is_moderate(scores) else None


def _is_moderate(node: Node) -> bool:
    return node.operation == "tanh" or (node.is_load and node.detail in current().kept)


def masked(scores: object, mask: object) -> Operand:
    """As torch's attention takes a mask: one of truth values says what is seen, and a floating one is added."""
    dtype = tensor(mask).dtype
    if dtype is BOOL:
        return choose(mask, scores, -math.inf)
    is_added = operate("equal", number(make("limit", (), FLOAT64, (dtype, "highest"))), math.inf)
    wide = to(mask, FLOAT32)
    term = wide if dtype.is_floating else choose(is_added, wide, choose(wide, 0.0, -math.inf))
    return replace(tensor(operate("add", scores, term)), dtype=tensor(scores).dtype)
