"""A formula as Triton kernels, in the language of Triton 3.0.

Every kernel sees a call as batches × rows × columns, with three strides for each tensor that it reads, and writes dense
results. Triton folds away the sizes and strides that are 1, so a contiguous call costs no more than a flat kernel.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from opgen.formula.graph import Level, Node
from opgen.formula.schedule import Pass, Schedule, schedule
from opgen.lowering.graphs import NamedGraph, backward_graph, claim_all, forward_graph
from opgen.lowering.kernel import Kernel, Platform, Source
from opgen.lowering.signature import signature_of
from opgen.lowering.tiling import describe, plan_tile
from opgen.lowering.torch_formula import PYTHON_OPERATORS
from opgen.lowering.values import python_constant
from opgen.naming import kernel_module
from opgen.recipes.formula import FormulaRecipe
from opgen.recipes.operator import Operator


@dataclass(frozen=True)
class Reduction:
    neutral: float
    step: str  # adds one chunk, {1}, to the running values, {0}
    finish: str  # one value for each row of {0}


# `tl.max` and `tl.min` drop a NaN, so it is added back.
_NAN = " + tl.sum(tl.where({0} != {0}, {0}, 0.0), axis=1)[:, None]"
REDUCTIONS = {
    "sum": Reduction(0.0, "{0} + {1}", "tl.sum({0}, axis=1)[:, None]"),
    "amax": Reduction(
        -math.inf, "tl.where(({1} > {0}) | ({1} != {1}), {1}, {0})", "tl.max({0}, axis=1)[:, None]" + _NAN
    ),
    "amin": Reduction(
        math.inf, "tl.where(({1} < {0}) | ({1} != {1}), {1}, {0})", "tl.min({0}, axis=1)[:, None]" + _NAN
    ),
}
TRITON = {
    **PYTHON_OPERATORS,
    **{name: f"tl.{name}({{}})" for name in ("abs", "exp", "log", "sqrt", "rsqrt", "sin", "cos", "erf", "floor")},
    "negate": "-1.0 * {}",  # Triton 3.0 computes `-x` as `0 - x`, which loses the sign of zero
    "where": "tl.where({}, {}, {})",
}
_OFFSET_VALUES = 1  # the tile of offsets and its mask, counted as one more live value
_FLOAT32_RANGE = (2.0**-126, 3.4028234663852886e38)


@dataclass(frozen=True)
class Input:
    pointer: str
    strides: list[str]  # of batches, rows and columns


@dataclass(frozen=True)
class Output:
    pointer: str
    stores: list[str]
    per_row: bool = False
    flag: str = ""  # the constant that asks for a gradient, element by element
    sum_flag: str = ""  # the constant that asks for it summed over this program's rows
    running_sum: str = ""
    value: str = ""

    @property
    def uses_offset(self) -> bool:
        return len(self.stores) == 1 and not self.per_row


@dataclass(frozen=True)
class Loop:
    before: list[str]
    body: list[str]
    after: list[str]


@dataclass(frozen=True)
class Direction:
    """The forward or the backward, as the template lays it out."""

    name: str
    inputs: list[Input]
    outputs: list[Output]
    scalars: list[str]
    setup: list[str]
    sweep: list[str]
    passes: list[Loop]
    live_values: int

    @property
    def flags(self) -> list[tuple[str, str | None]]:
        return [(output.flag, output.sum_flag or None) for output in self.outputs if output.flag]


def lower(operator: Operator, platform: Platform) -> Kernel:
    recipe = operator.recipe
    assert isinstance(recipe, FormulaRecipe)
    if "float64" in platform.dtypes:
        raise platform.error("a Triton formula computes in float32; narrow `dtypes` here, or use `kernel: torch`")
    forward, backward = (_Writer(operator, recipe, name).direction() for name in ("forward", "backward"))
    reduces = bool(recipe.formula.reductions)
    passes_only = reduces and "masked_sum" in platform.profile.missing
    names = signature_of(operator).names
    context = {
        "directions": [forward, backward],
        "reduces": reduces,
        "passes_only": passes_only,
        "tensors": [names[name] for name in recipe.formula.tensors],
    }
    module = kernel_module("triton", "two_stage") if passes_only else kernel_module("triton")
    plans = plan_tile(platform, forward.live_values), plan_tile(platform, backward.live_values, may_shrink=True)
    bindings = describe(*plans)
    if reduces:
        whole = f"up to {plans[0].longest_row} columns in one sweep, longer ones in {len(forward.passes)} passes"
        bindings["Rows"] = f"always in {len(forward.passes)} passes" if passes_only else whole
    return Kernel(
        module,
        (Source(f"kernel/{module}.py", "triton/formula.py.jinja", context),),
        has_backward=True,
        rounds_once=True,
        bindings=bindings,
        features=("bfloat16_casts", "masked_sum") if reduces else ("bfloat16_casts",),
        tilings={"tiling": plans[0].settings(reduces), "backward_tiling": plans[1].settings(reduces)},
    )


class _Writer:
    def __init__(self, operator: Operator, recipe: FormulaRecipe, name: str) -> None:
        self.name = name
        self.formula = recipe.formula
        self.signature = signature_of(operator)
        self.scope = self.signature.scope
        build = forward_graph if name == "forward" else backward_graph
        self.graph: NamedGraph = build(recipe, self.signature, {*TRITON, *REDUCTIONS})
        self.schedule: Schedule = schedule(self.graph.roots)
        stems = [*(self.signature.gradients if name == "backward" else ()), *map(self._local, self.formula.tensors)]
        suffixes = ("batch_stride", "row_stride", "column_stride")
        self.inputs = {
            stem: Input(self.scope.claim(f"{stem}_pointer"), claim_all(self.scope, stem, suffixes)) for stem in stems
        }
        self.lanes = {
            node: self.scope.claim(f"{self._text(node)}_lanes") for node in self.schedule.sweep if node.is_reduction
        }

    def direction(self) -> Direction:
        outputs = self._results() if self.name == "forward" else self._gradients()
        running = max(len(step.reductions) for step in self.schedule.passes) + any(item.sum_flag for item in outputs)
        return Direction(
            name=self.name,
            inputs=list(self.inputs.values()),
            outputs=outputs,
            scalars=list(map(self._local, self.formula.scalars)),
            setup=self._lines(self.schedule.scalars),
            sweep=self._lines(self.schedule.sweep),
            passes=[self._loop(step) for step in self.schedule.passes],
            live_values=self.schedule.live_values + running + _OFFSET_VALUES,
        )

    def _local(self, argument: str) -> str:
        return self.signature.names[argument]

    def _text(self, node: Node) -> str:
        if node.is_constant and not _FLOAT32_RANGE[0] <= abs(node.value) <= _FLOAT32_RANGE[1]:
            # Triton would make such a constant float64, and with it everything that it meets.
            return python_constant(node.value * (math.inf if abs(node.value) > 1 else 0.0))
        return self.graph.text(node)

    def _lines(self, nodes: Iterable[Node]) -> list[str]:
        return [line for node in nodes for line in self._statements(node)]

    def _statements(self, node: Node) -> list[str]:
        name = self._text(node)
        if node.is_load:
            return [f"{name} = {self._load(node)}.to(tl.float32)"]
        if node.is_reduction:
            lanes = self.lanes[node]
            return [f"{lanes} = {self._masked(node)}", f"{name} = {REDUCTIONS[node.operation].finish.format(lanes)}"]
        if node.operation == "scalar":
            return [f"{name} = tl.full([], {name}, tl.float32)"]
        if node.operation == "columns":
            return []
        return [f"{name} = {TRITON[node.operation].format(*map(self._text, node.operands))}"]

    def _load(self, node: Node) -> str:
        stem = self._local(node.name) if node.operation == "tensor" else self.signature.gradients[node.index]
        source = self.inputs[stem]
        address = f"{source.pointer} + batch * {source.strides[0]} + row * {source.strides[1]}"
        if node.level is Level.ROW:
            return f"tl.load({address}, mask=row < rows)"
        piece = node.index if node.operation == "tensor" else 0
        column = f"(column{' + columns' * piece})" if piece else "column"
        return f"tl.load({address} + {column} * {source.strides[2]}, mask=mask)"

    def _masked(self, node: Node) -> str:
        """Padding becomes the neutral value here, since not every vendor's `tl.load` honours `other`."""
        neutral = python_constant(REDUCTIONS[node.operation].neutral)
        return f"tl.where(mask, {self._text(node.operands[0])}, {neutral})"

    def _loop(self, step: Pass) -> Loop:
        before, body, after = self._lines(step.before), self._lines(step.elements), []
        for node in step.reductions:
            reduction, lanes = REDUCTIONS[node.operation], self.lanes[node]
            chunk = self.scope.claim(f"{self._text(node)}_chunk")
            before.append(f"{lanes} = tl.full([ROWS, COLUMNS], {python_constant(reduction.neutral)}, tl.float32)")
            body += [f"{chunk} = {self._masked(node)}", f"{lanes} = {reduction.step.format(lanes, chunk)}"]
            after.append(f"{self._text(node)} = {reduction.finish.format(lanes)}")
        return Loop(before, body, after)

    def _results(self) -> list[Output]:
        outputs = []
        for declared, root in zip(self.formula.results, self.graph.roots, strict=True):
            pointer, per_row = self.scope.claim("out_pointer"), declared.level is Level.ROW
            address, mask = ("batch * rows + row", "row < rows") if per_row else ("offset", "mask")
            outputs.append(
                Output(pointer, [f"tl.store({pointer} + {address}, {self._text(root)}, mask={mask})"], per_row)
            )
        return outputs

    def _gradients(self) -> list[Output]:
        roots, outputs = iter(self.graph.roots), []
        for argument in self.formula.tensors:
            stem, pieces = self._local(argument), self.formula.pieces[argument]
            pointer = self.scope.claim(f"grad_{stem}_pointer")
            values = [self._text(next(roots)) for _ in range(pieces)]
            addresses = [f"((batch * rows + row) * {pieces} + {piece}) * columns + column" for piece in range(pieces)]
            pairs = zip(addresses if pieces > 1 else ["offset"], values, strict=True)
            stores = [f"tl.store({pointer} + {address}, {value}, mask=mask)" for address, value in pairs]
            output = Output(pointer, stores, flag=self.scope.claim(f"STORE_{stem.upper()}"))
            if pieces == 1 and len(self.formula.tensors) > 1:
                sum_flag, running_sum = self.scope.claim(f"SUM_{stem.upper()}"), self.scope.claim(f"grad_{stem}_sum")
                output = replace(output, sum_flag=sum_flag, running_sum=running_sum, value=values[0])
            outputs.append(output)
        return outputs
