"""A formula as Triton kernels, in the language of Triton 3.0.

Every kernel sees a call as batches × rows × columns, with three strides for each tensor that it reads, and writes dense
results. Triton folds away the sizes and strides that are 1, so a contiguous call costs no more than a flat kernel.
"""

from dataclasses import dataclass, replace

from opgen.formula import graph
from opgen.formula.contraction import may_contract
from opgen.formula.graph import Level, Node
from opgen.formula.shifts import hoist_normalisers
from opgen.lowering.graphs import backward_graph, claim_all, forward_graph
from opgen.lowering.kernel import Kernel, Platform, Source
from opgen.lowering.signature import signature_of
from opgen.lowering.tiling import describe, has_warps, plan_tile
from opgen.lowering.triton_statements import REDUCTIONS, TRITON, Input, Loop, Statements
from opgen.lowering.triton_threads import LastPass, ThreadStatements
from opgen.naming import kernel_module
from opgen.recipes.formula import FormulaRecipe
from opgen.recipes.operator import Operator
from opgen.translation import Phrase

_ROW = "batch * rows + row"


@dataclass(frozen=True)
class Output:
    pointer: str
    stores: list[tuple[str, str]]  # the start of the row in the output, and the value
    per_row: bool = False
    flag: str = ""  # the constant that asks for a gradient, element by element
    sum_flag: str = ""  # the constant that asks for it summed over this program's rows
    running_sum: str = ""
    value: str = ""

    @property
    def uses_offset(self) -> bool:
        return len(self.stores) == 1 and not self.per_row


@dataclass(frozen=True)
class Direction:
    """The forward or the backward, as the template lays it out."""

    name: str
    inputs: list[Input]
    unread: list[int]
    outputs: list[Output]
    scalars: list[str]
    setup: list[str]
    sweep: list[str]
    passes: list[Loop]
    last_pass: LastPass | None
    reductions: int
    live_values: int
    rounds_products: bool

    @property
    def flags(self) -> list[tuple[str, str | None]]:
        return [(output.flag, output.sum_flag or None) for output in self.outputs if output.flag]

    @property
    def twins(self) -> dict[int, int]:
        """Each gradient that is the same value as an earlier one, as in a sum of two tensors."""
        values = [output.value for output in self.outputs]
        return {index: values.index(value) for index, value in enumerate(values) if value and value in values[:index]}

    @property
    def settings(self) -> dict[str, object]:
        """The keyword arguments of the runtime's `Kernels`."""
        kept = self.last_pass and len(self.last_pass.stores)
        settings = {
            "reductions": self.reductions,
            "live_values": self.reductions and self.live_values,
            "rounds_products": self.rounds_products,
            "kept": kept,
            "unread": self.unread,
            "flags": self.flags,
            "twins": self.twins,
        }
        return {name: value for name, value in settings.items() if value}


def lower(operator: Operator, platform: Platform) -> Kernel:
    recipe = operator.recipe
    assert isinstance(recipe, FormulaRecipe)
    if "float64" in platform.dtypes:
        raise platform.error("a Triton formula computes in float32; narrow `dtypes` here, or use `kernel: torch`")
    reduces = bool(recipe.formula.reductions)
    two_stage = reduces and "masked_sum" in platform.profile.missing
    threads = reduces and not two_stage and has_warps(platform)
    writers = [_Writer(operator, recipe, name, threads) for name in ("forward", "backward")]
    rounds_products = not may_contract(writers[0].graph.roots)  # the backward computes the same values again
    forward, backward = (writer.direction(not two_stage, rounds_products) for writer in writers)
    names = signature_of(operator).names
    context = {
        "directions": [forward, backward],
        "reduces": reduces,
        "two_stage": two_stage,
        "threads": threads,
        "tensors": [names[name] for name in recipe.formula.tensors],
    }
    module = kernel_module("triton", *(variant for variant in ("two_stage", "threads") if context[variant]))
    # The tile of offsets and its mask count as one more live value, but a warp's lane keeps only one for each vector.
    offsets = 0 if has_warps(platform) else 1
    plans = (
        plan_tile(platform, forward.live_values + offsets),
        plan_tile(platform, backward.live_values + offsets, may_shrink=True),
    )
    bindings = describe(*plans)
    if two_stage:
        bindings[Phrase("Rows")] = Phrase("always in {count} passes", count=len(forward.passes))
    elif reduces:
        bindings[Phrase("Rows")] = Phrase(
            "up to {columns} columns in one sweep, longer ones in {count} passes",
            columns=plans[0].longest_sweep,
            count=len(forward.passes),
        )
    return Kernel(
        module,
        (Source(f"kernel/{module}.py", "triton/formula.py.jinja", context),),
        has_backward=True,
        rounds_once=True,
        bindings=bindings,
        features=("bfloat16_casts", "masked_sum") if reduces else ("bfloat16_casts",),
        tilings={
            name: plan.settings(reduces) | ({"longest_sweep": plan.longest_sweep} if threads else {})
            for name, plan in zip(("tiling", "backward_tiling"), plans, strict=True)
        },
    )


class _Writer:
    def __init__(self, operator: Operator, recipe: FormulaRecipe, name: str, threads: bool) -> None:
        self.name = name
        self.formula = recipe.formula
        self.signature = signature_of(operator)
        self.scope = self.signature.scope
        build = forward_graph if name == "forward" else backward_graph
        self.graph = build(recipe, self.signature, {*TRITON, *REDUCTIONS}, hoist_normalisers)
        self.inputs = self._inputs()
        self.statements = (ThreadStatements if threads else Statements)(self.graph, self.scope, self.inputs)

    def direction(self, hints: bool, rounds_products: bool) -> Direction:
        statements, schedule = self.statements, self.statements.schedule
        outputs = self._results() if self.name == "forward" else self._gradients()
        sums = any(output.sum_flag for output in outputs)
        if isinstance(statements, ThreadStatements):
            last_pass, extra = statements.last_pass() if sums else None, 2 * sums
        else:  # a tile with its padding replaced is one more, where it cannot be reduced element by element
            last_pass, extra = None, schedule.has_reductions + sums
        inputs = list({source.pointer: source for source in self.inputs.values()}.values())
        loaded = [self.inputs[node] for node in schedule.sweep if node.is_load]
        return Direction(
            name=self.name,
            inputs=inputs,
            unread=[index for index, source in enumerate(inputs) if source not in loaded],
            outputs=outputs,
            scalars=[self.signature.names[name] for name in self.formula.scalars],
            setup=statements.lines(schedule.scalars),
            sweep=statements.whole_row(sums),
            passes=statements.loops(hints),
            last_pass=last_pass,
            reductions=sum(len(step.reductions) for step in schedule.passes),
            live_values=schedule.live_values + extra,
            rounds_products=rounds_products,
        )

    def _inputs(self) -> dict[Node, Input]:
        """Where each leaf is loaded from, in the order of the kernel's parameters."""
        leaves: dict[str, list[Node]] = {}
        if self.name == "backward":
            for index, result in enumerate(self.formula.results):
                leaves[self.signature.gradients[index]] = [graph.gradient(index, result.level)]
        leaves |= {self.signature.names[name]: self.formula.leaves(name) for name in self.formula.tensors}
        inputs: dict[Node, Input] = {}
        for stem, nodes in leaves.items():
            pointer = self.scope.claim(f"{stem}_pointer")
            strides = claim_all(self.scope, stem, ("batch_stride", "row_stride", "column_stride"))
            inputs |= dict.fromkeys(nodes, Input(pointer, strides))
        return inputs

    def _results(self) -> list[Output]:
        outputs = []
        for declared, root in zip(self.formula.results, self.graph.roots, strict=True):
            pointer, per_row = self.scope.claim("out_pointer"), declared.level is Level.ROW
            address = f"{pointer} + {_ROW if per_row else 'offset'}"
            outputs.append(Output(pointer, [(address, self.statements.text(root))], per_row))
        return outputs

    def _gradients(self) -> list[Output]:
        roots, outputs = iter(self.graph.roots), []
        for argument in self.formula.tensors:
            stem, pieces = self.signature.names[argument], self.formula.pieces[argument]
            pointer = self.scope.claim(f"grad_{stem}_pointer")
            addresses = [f"(({_ROW}) * {pieces} + {piece}) * columns" for piece in range(pieces)]
            values = {address: next(roots) for address in (addresses if pieces > 1 else ["offset"])}
            stores = [(f"{pointer} + {address}", self.statements.text(value)) for address, value in values.items()]
            output = Output(pointer, stores, flag=self.scope.claim(f"STORE_{stem.upper()}"))
            if pieces == 1 and len(self.formula.tensors) > 1:
                output = replace(
                    output,
                    sum_flag=self.scope.claim(f"SUM_{stem.upper()}"),
                    running_sum=self.scope.claim(f"grad_{stem}_sum"),
                    value=self.statements.text(values["offset"]),
                )
            outputs.append(output)
        return outputs
