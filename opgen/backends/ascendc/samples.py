"""A small call with its right answer, for the aclnn example and the unit tests."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opgen.backends.ascendc.evaluation import Evaluation, Place
from opgen.backends.ascendc.interface import CannOperator, resolved
from opgen.backends.ascendc.members import dtype_literal
from opgen.backends.ascendc.names import DTYPES, CannDtype, braced, float_literal
from opgen.backends.generated import formula_of
from opgen.frontend.value import Value
from opgen.frontend.variant import Variant
from opgen.ir.dtypes import fixed
from opgen.ir.index import Index
from opgen.ir.node import Key
from opgen.recipes.operator import Operator

_STEPS = 16
_MOST_ELEMENTS = 512  # that are worth listing
_GROWTH = 3001  # of a size, in the call that fills tiles
_LARGEST_TENSOR = 2**29  # elements, in that call
_TOLERANCES = {"float16": 2e-3, "bfloat16": 1e-2, "float8_e4m3fn": 0.07, "float8_e5m2": 0.13}


@dataclass(frozen=True)
class SampleTensor:
    name: str
    dtype_name: str
    shape: tuple[int, ...]
    large_shape: tuple[int, ...]
    numbers: Sequence[float]  # NaN for a result outside the formula's domain, where anything goes
    is_ref: bool = False
    is_flag: bool = False

    @property
    def dtype(self) -> CannDtype:
        return DTYPES[self.dtype_name]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def sizes(self) -> str:
        return braced(self.shape)

    @property
    def shaped(self) -> str:
        return f"{{opgen::Sizes{self.sizes}, {dtype_literal(self.dtype_name)}}}"

    @property
    def described(self) -> str:
        return f"{{{_storage(self.shape)}, ge::{self.dtype.graph}, ge::FORMAT_ND}}"

    @property
    def described_at_either_size(self) -> str:
        return f"{{isLarge ? {_storage(self.large_shape)} : {self.described[1:]}"

    @property
    def literal(self) -> str:
        listed = braced(float_literal(float(f"{number:.7g}")) for number in self.numbers)
        return "std::vector<float>" + (listed if self.numbers else f"({self.count})")


def _storage(shape: Sequence[int]) -> str:
    return f"gert::StorageShape({braced(shape)}, {braced(shape)})"


@dataclass(frozen=True)
class SampleCall:
    inputs: Sequence[SampleTensor]
    outputs: Sequence[SampleTensor]
    attributes: Sequence[str]
    by_kind: str  # the same, as the plan takes them
    tolerance: str

    @property
    def tensors(self) -> list[SampleTensor]:
        return [*self.inputs, *self.outputs]


def samples(operator: Operator, operators: Sequence[CannOperator], dtype: str) -> list[SampleCall]:
    return [_Sampler(operator, cann, dtype).call() for cann in operators]


class _Sampler:
    def __init__(self, operator: Operator, cann: CannOperator, dtype: str) -> None:
        self.formula, self.cann = formula_of(operator), cann
        self.variant = variant = self.formula.variants[0]
        self.dtype = dtype if dtype in cann.dtypes([dtype]) else "float32"
        self.defaults: Mapping[str, Any] = operator.recipe.argument_defaults() if operator.spec.formula else {}
        self.sizes = _small_sizes(variant, cann.sizes)
        self.large = self._grown()
        outputs = [*variant.results, *map(variant.tensors.get, self.formula.written)]
        incoming = zip(variant.incoming_names, outputs, strict=True) if cann.is_backward else []
        self.inputs: dict[Key, Value | None] = {(name, "incoming"): value for name, value in incoming}
        self.inputs |= {(name, "argument"): variant.tensors.get(name) for name in self.formula.tensors}
        self.outputs: list[tuple[Key, Value | None]] = [
            ((item.gradient_of, "gradient"), variant.tensors.get(item.gradient_of))
            for item in cann.outputs
            if item.gradient_of
        ]
        if not cann.is_backward:
            keys = [
                *((name, "result") for name in variant.result_names),
                *((name, "argument") for name in self.formula.written),
            ]
            self.outputs = list(zip(keys, outputs, strict=True))

    def _grown(self) -> dict[str, int]:
        """As many sizes as the formula and the kernel allow grow, up to two."""
        sizes, leading = dict(self.sizes), [name for names in self.variant.trace.groups.values() for name in names[:-1]]
        values = [*self.variant.tensors.values(), *self.variant.results]
        for name in reversed([name for name in sizes if name not in (*self.variant.size_parameters, *leading)]):
            wider = _derived(self.variant, sizes | {name: sizes[name] * _GROWTH})
            is_exact = all(bound.evaluate(wider) < 2**24 for bound in self.cann.demands[0].exact)
            is_short = all(size.evaluate(wider) <= _MOST_ELEMENTS for size in self.cann.demands[0].places)
            if (
                _holds(self.variant, wider)
                and all(math.prod(_shape(value, wider)) <= _LARGEST_TENSOR for value in values)
                and is_exact
                and is_short
                and sum(size > _GROWTH for size in sizes.values()) < 2
            ):
                sizes = wider
        return sizes

    def call(self) -> SampleCall:
        cann, dtypes = self.cann, self.cann.typed(self.dtype)
        numbers = {name: _number(self.defaults.get(name, 1)) for name in self.formula.scalars}
        numbers |= {name: self.sizes[name] for name in self.variant.size_parameters} | dict(self.variant.choices)
        values = [*self.inputs.values(), *(value for _, value in self.outputs)]
        is_listed = all(math.prod(_shape(value, self.sizes)) <= _MOST_ELEMENTS for value in values)
        given, evaluation = self._evaluated(numbers, is_listed, counts_down=True)
        if not evaluation.is_in_range:  # then every index is 0
            given, evaluation = self._evaluated(numbers, is_listed, counts_down=False)
        contents = [
            *given.values(),
            *(evaluation.latest(key) if evaluation.is_in_range else {} for key, _ in self.outputs),
        ]
        own = [
            (item, dtype)
            for item, dtype in zip(cann.tensors, dtypes, strict=True)
            if not (item.is_flag or item.is_saved)
        ]
        listed = (
            SampleTensor(
                item.name, dtype, _shape(value, self.sizes), _shape(value, self.large), _in_order(found), item.is_ref
            )
            for (item, dtype), value, found in zip(own, values, contents, strict=True)
        )
        saved = (0,) if cann.is_backward else (1,)  # a backward is left to work out what is saved
        tensors = list[SampleTensor]()
        for item, dtype in zip(cann.tensors, dtypes, strict=True):
            if item.is_flag or item.is_saved:
                shape = (1,) if item.is_flag else saved
                tensors.append(SampleTensor(item.name, dtype, shape, shape, [], is_flag=item.is_flag))
            else:
                tensors.append(next(listed))
        texts = {item.name: self._attribute(evaluation, item.number, item.is_integer) for item in cann.attributes}
        by_kind = [
            braced(texts[item.name] for item in cann.attributes if item.is_integer == kind) for kind in (True, False)
        ]
        rounded = [
            resolved(node.dtype, self.dtype, "int64") for node in self.variant.forward.nodes if node.operation == "cast"
        ]
        tolerance = max(_TOLERANCES.get(name, 1e-4) for name in (*dtypes, *rounded))
        inputs, outputs = tensors[: len(cann.inputs)], tensors[len(cann.inputs) :]
        return SampleCall(inputs, outputs, list(texts.values()), braced(by_kind), float_literal(tolerance))

    def _evaluated(
        self, numbers: Mapping[str, float], is_listed: bool, counts_down: bool
    ) -> tuple[dict[Key, dict[Place, float]], Evaluation]:
        """The inputs, and what the program makes of them. A call whose values are not listed has none."""
        dtypes, blank = self.cann.typed(self.dtype), Evaluation(self.sizes, numbers, {})
        given = {
            key: self._drawn(blank, key, value, dtypes[place], place, counts_down) if is_listed else {}
            for place, (key, value) in enumerate(self.inputs.items())
        }
        evaluation = Evaluation(self.sizes, numbers, given)
        if is_listed:
            evaluation.run(self.variant.backward if self.cann.is_backward else self.variant.forward)
        return given, evaluation

    def _attribute(self, evaluation: Evaluation, number: Any, is_integer: bool) -> str:
        if number.operation == "dtype":
            return f"{list(DTYPES).index(resolved(number.detail, self.dtype, 'int64'))}"
        value = evaluation.value(number, {})
        return str(int(value) if math.isfinite(value) else 0) if is_integer else float_literal(value)

    def _drawn(
        self, evaluation: Evaluation, key: Key, value: Value | None, dtype: str, seed: int, counts_down: bool
    ) -> dict[Place, float]:
        places = list(evaluation.places(_sizes(value))) if value else []
        if not fixed(dtype).is_floating:
            return {place: (number + 1) % 2 * counts_down for number, place in enumerate(places)}
        low, high = map(float, self.defaults.get(key[0], {}).get("range", (-1, 1))) if key[1] == "argument" else (-1, 1)
        bits = 4 if dtype.startswith("float8") else 64
        shares = [((7 * number + 5 * seed) % _STEPS + 0.5) / _STEPS for number in range(len(places))]
        # With so few bits that the dtype holds them exactly.
        parts = [math.frexp(low + (high - low) * share) for share in shares]
        return {
            place: math.ldexp(round(part * bits) / bits, power)
            for place, (part, power) in zip(places, parts, strict=True)
        }


def _number(given: object) -> float:
    """An argument's value in the tests. One that follows a size may have any."""
    text = {"True": "1", "False": "0"}.get(str(given), str(given))
    try:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return 1


def _sizes(value: Value) -> list[Index]:
    return [item.size for item in value.dimensions]


def _shape(value: Value | None, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(size.evaluate(sizes) for size in _sizes(value)) if value else (0,)


def _in_order(contents: Mapping[Place, float]) -> list[float]:
    return [float(contents[place]) for place in sorted(contents)]


def _small_sizes(variant: Variant, names: Sequence[str]) -> dict[str, int]:
    """The first draw that meets what the formula needs of them."""
    generator, sizes = random.Random(0), dict[str, int]()
    leading = {name for group in variant.trace.groups.values() for name in group[:-1]}
    for attempt in range(4000):
        largest = 4 + attempt // 200
        sizes = {name: 1 if name in leading else generator.randint(2 - (attempt > 100), largest) for name in names}
        if _holds(variant, sizes := _derived(variant, sizes)):
            break
    return sizes


def _derived(variant: Variant, sizes: dict[str, int]) -> dict[str, int]:
    """No tensor of the call is broadcast."""
    for name, measure in variant.trace.measures.items():
        tensor, place = min(measure.sources, key=str)
        value = variant.tensors[tensor]
        if measure.whole:
            sizes[name] = 1
        elif place is None:
            sizes[name] = math.prod(_shape(value, sizes)[: len(value.dimensions) - len(value.explicit)])
        elif measure.is_own:
            sizes[name] = _shape(value, sizes)[place] // measure.divisor
    return sizes


def _holds(variant: Variant, sizes: Mapping[str, int]) -> bool:
    try:
        gaps = [((item.upper - item.lower).evaluate(sizes), item.is_equality) for item in variant.trace.requirements]
    except ZeroDivisionError:
        return False
    return all(gap == 0 if is_equality else gap >= 0 for gap, is_equality in gaps)
