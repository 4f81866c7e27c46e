"""A formula for one choice of its `bool` and optional arguments: what a call must be, and the two programs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from opgen.frontend import writes
from opgen.frontend.gradient import Gradient, differentiate
from opgen.frontend.products import with_exact_row_terms
from opgen.frontend.trace import TRACE, Trace
from opgen.frontend.value import Strength, Value
from opgen.frontend.views import refreshed
from opgen.ir import dtypes
from opgen.ir.dtypes import FLOAT32, Dtype
from opgen.ir.node import Buffer, Node, cast, constant, load, uncast
from opgen.ir.products import Kept
from opgen.ir.program import Effect, IndexCheck, Product, Program, Store, reads_of, whole

_LEAVES = ("constant", "index", "load")


@dataclass(frozen=True)
class Reading:
    """What the interpreter leaves behind."""

    trace: Trace
    results: tuple[Value, ...]

    @cached_property
    def written(self) -> tuple[str, ...]:
        return tuple(name for name, value in self.trace.tensors.items() if value.storage.current)


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    token = TRACE.set(trace)
    try:
        yield
    finally:
        TRACE.reset(token)


class Variant:
    def __init__(self, run: Reading, rerun: Callable[[], Reading], written: Sequence[str] = ()) -> None:
        """`rerun` interprets the text again, with writes that leave the arguments as they are."""
        self._run, self._rerun = run, rerun
        self.trace = run.trace
        self.choices: Mapping[str, bool] = run.trace.assumptions.choices
        self.results = tuple(replace(value, dtype=self._dtype(value)) for value in run.results)
        self.written = run.written
        self.all_written = tuple(written)  # in any variant, each of which has an incoming gradient after the results'
        count = len(self.results)
        self.result_names = ["out"] if count == 1 else [f"out_{place}" for place in range(count)]
        count += len(written)
        self.incoming_names = ["grad"] if count == 1 else [f"grad_{place}" for place in range(count)]

    def _dtype(self, value: Value) -> Dtype:
        if value.strength is Strength.TENSOR or not value.dtype.is_floating:
            return value.dtype
        return dtypes.tested(*(self.trace.tensors[name].dtype for name in sorted(value.arguments)))

    @property
    def tensors(self) -> Mapping[str, Value]:
        return self.trace.tensors

    @property
    def size_parameters(self) -> Sequence[str]:
        return self.trace.parameters

    @property
    def multiplies(self) -> bool:
        """Whether it has a matrix product."""
        return bool(self.trace.kept)

    @cached_property
    def is_elementwise(self) -> bool:
        """Whether no dimension means anything, so that they may be walked in any order."""
        values = [*self.tensors.values(), *self.results]
        counts = [
            node for node in self.forward.nodes if node.bound or (node.is_load and node.detail.role != "argument")
        ]
        hidden = {value.axes for value in values if value.dimensions}
        plain = all(
            at.atom in axes for node in self.forward.nodes if node.is_load for at in node.positions for axes in hidden
        )
        return not counts and plain and all(not value.explicit for value in values) and len(hidden) == 1

    @cached_property
    def loosely_promoted(self) -> list[str]:
        """The tensors that may be integers, and that meet another such with no cast, and so promote as in C."""
        meeting = (node.operands for node in self.forward.nodes if not node.is_load and node.operation != "index")
        loose = ({operand.dtype for operand in operands if operand.dtype.is_either} for operands in meeting)
        found = {name for met in loose if len(met) > 1 for dtype in met for name in dtype.arguments}
        return [name for name in self.tensors if name in found]

    def _buffer(self, name: str, value: Value, role: str) -> Buffer:
        stretches = role != "result" and any(map(self.trace.is_stretched, value.dimensions))
        return Buffer(name, value.dtype, tuple(item.size for item in value.dimensions), role, stretches)

    def _store(self, name: str, like: Value, node: Node, role: str) -> Store:
        return Store(whole(self._buffer(name, like, role), [item.axis for item in like.dimensions]), node, like.axes)

    @cached_property
    def forward(self) -> Program:
        with tracing(self.trace):
            for value in self.tensors.values():
                writes.flush(value.storage)
        stores = [
            self._store(self.result_names[place], value, value.node, "result")
            for place, value in enumerate(self.results)
        ]
        return _finished([*self.trace.effects, *stores], self.trace)

    @cached_property
    def _differentiated(self) -> tuple[Program, dict[str, Gradient], Trace]:
        _ = self.forward  # first, since the backward adds to the trace
        run = self._rerun() if self.written else self._run
        trace, outputs = run.trace, dict[int, tuple[Value, Node]]()
        with tracing(trace):
            finals = [refreshed(trace.tensors[name]) if name in trace.tensors else None for name in self.all_written]
            for number, value in enumerate([*run.results, *finals]):
                if value and value.is_differentiable:
                    like = replace(value, dtype=self._dtype(value))
                    buffer = replace(self._buffer(self.incoming_names[number], like, "incoming"), stretches=False)
                    outputs[number] = value, cast(whole(buffer, [item.axis for item in value.dimensions]), FLOAT32)
            gradients = differentiate(outputs)
            found = {name: gradients[value] for name, value in trace.tensors.items() if value in gradients}
            nodes = {name: with_exact_row_terms(gradient.node) for name, gradient in found.items()}
        leaves = {
            name: value for name, value in trace.tensors.items() if value.is_leaf and (name in found or self.choices)
        }
        stores = [self._store(name, value, nodes.get(name, constant(0)), "gradient") for name, value in leaves.items()]
        effects = [effect for effect in trace.effects if not isinstance(effect, IndexCheck)]
        return _finished([*effects, *stores], trace), found, trace

    @property
    def backward(self) -> Program:
        return self._differentiated[0]

    @property
    def kept(self) -> Mapping[Buffer, Kept]:
        return self._differentiated[2].kept | self.trace.kept

    @property
    def reach(self) -> Mapping[str, frozenset[int]]:
        """For each tensor that has a gradient, the outputs that it has one from."""
        return {name: gradient.outputs for name, gradient in self._differentiated[1].items()}

    @property
    def origins(self) -> Mapping[str, object]:
        return {name: gradient.origin for name, gradient in self._differentiated[1].items()}


def _finished(effects: Sequence[Effect], trace: Trace) -> Program:
    outputs = [item for item in effects if isinstance(item, Store) and item.buffer.role in ("result", "gradient")]
    is_backward = any(store.buffer.role == "gradient" for store in outputs)
    labels = {store.value: store.buffer.word for store in outputs if uncast(store.value).operation not in _LEAVES}
    program = Program(
        tuple(dict.fromkeys(effects)), trace.labels | labels if is_backward else labels | trace.labels
    ).pruned()
    program = reduce(_without_copy, program.stores, program)
    program.verify()
    return replace(program, copies=dict(trace.substitute.copies))


def _without_copy(program: Program, store: Store) -> Program:
    """A temporary that is only copied to an output is built there instead."""
    source = uncast(store.value)
    if not (source.is_load and source.detail.role == "temporary" and source.operands == store.place.operands):
        return program
    buffer, others = source.detail, [effect for effect in program.effects if effect is not store]
    is_exact = store.value is source or store.value.operands[0] is source
    if buffer.sizes != store.buffer.sizes or not is_exact or any(buffer in reads_of(effect) for effect in others):
        return program
    if store.buffer.role not in ("result", "gradient") or store not in program.effects:
        return program
    return Program(tuple(_retargeted(effect, buffer, store.buffer) for effect in others), program.labels)


def _retargeted(effect: Effect, old: Buffer, new: Buffer) -> Effect:
    if isinstance(effect, IndexCheck | Product) or effect.buffer != old:
        return effect
    if isinstance(effect, Store):
        return replace(effect, place=load(new, effect.place.positions))
    return replace(effect, buffer=new)
