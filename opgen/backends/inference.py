"""A formula's `infer`: it checks a call, binds its sizes, and gives its results' shapes and dtypes."""

from collections.abc import Iterator, Mapping, Sequence
from json import dumps

from opgen.backends.branches import branches
from opgen.backends.host import HostWriter, python_tuple, size_text, wrapped
from opgen.frontend.formula import Formula
from opgen.frontend.trace import Measure, Requirement
from opgen.frontend.value import Dimension, Value
from opgen.frontend.variant import Variant
from opgen.ir.dtypes import Kind
from opgen.ir.index import Index, symbols_of
from opgen.naming import Scope

_KINDS = {
    Kind.FLOAT: '"float"',
    Kind.INTEGER: '"int"',
    Kind.INTEGER | Kind.BOOL: '"int or bool"',
    Kind.BOOL: "torch.bool",
}


def infer_lines(formula: Formula, names: Mapping[str, str]) -> list[str]:
    bodies = [list(_Inference(formula, variant, names).lines()) for variant in formula.variants]
    lines = branches(formula, names, bodies)
    if not formula.is_exhaustive:
        lines += ["else:", '    call.require(False, "the formula needs its optional tensors")']
    return lines


class _Inference:
    def __init__(self, formula: Formula, variant: Variant, names: Mapping[str, str]) -> None:
        self.formula, self.variant, self.trace, self.names = formula, variant, variant.trace, names
        self.host = HostWriter(names, Scope(names.values()), {})

    def lines(self) -> Iterator[str]:
        trace, tensors = self.trace, self.variant.tensors
        if self.formula.is_override:  # whose flags mean something to torch, whether or not the text reads them
            for flag, tensor in self.formula.overlooked(self.variant).items():
                yield f'call.require(not {self.names[flag]}, "the spec does not cover `{flag}` with `{tensor}`")'
        for name, value in tensors.items():
            yield from self._expectation(name, value)
        if loose := self._listed(frozenset(self.variant.loosely_promoted)):
            yield f"call.meet({', '.join(loose)})"
        for (rank, least), (subject, verdict) in trace.ranks.items():
            if not any(other == rank and more > least for other, more in trace.ranks):
                message = dumps(f"`{subject}` needs a rank of at least {least}")
                yield f"call.{verdict}({self.host.rank(rank)} >= {least}, {message})"
        for pair, message in trace.casts.items():
            test = ", ".join(map(self.host.dtype, pair))
            yield from (*self.host.lines, f"call.require(torch.can_cast({test}), {dumps(message)})")
            self.host.lines.clear()
        for name in self.variant.size_parameters:
            yield from (
                f"size.{name} = {self.names[name]}",
                f'call.assume(size.{name} >= 0, "`{name}` needs it not to be negative")',
            )
        for name, solution in self.formula.solved(self.variant).items():
            tensor = solution.tensor
            yield f"size.{name} = " + solution.source(f"{self.names[tensor]}.size({solution.place})", size_text)
            if solution.rest.constant != 0:
                message = dumps(f"`{tensor}` must be {self.formula.declared[tensor].text}")
                yield f"call.require(size.{name} >= 0, {message})"
        measures = {name: item for name, item in trace.measures.items() if name not in trace.assumptions.bound}
        late = {
            name for name, item in measures.items() if item.whole or any(place is None for _, place in item.sources)
        }
        late.update(*trace.groups.values())

        def is_late(*sizes: Index) -> bool:
            return not late.isdisjoint(symbols_of(sizes))

        yield from (f"size.{name} = {self._measure(item)}" for name, item in measures.items() if name not in late)
        requirements = _distinct(trace.requirements)
        yield from (self._requirement(item) for item in requirements if not is_late(item.lower, item.upper))
        # A size that counts leading dimensions is known only once it is clear which those are.
        waiting = [name for name, value in tensors.items() if is_late(*(item.size for item in value.explicit))]
        yield from (f"{self.names[name]}.sizes = {(1,) * len(tensors[name].explicit)}" for name in waiting)
        yield from (self._cover(name) for name, value in tensors.items() if value.explicit and name not in waiting)
        for members, symbols in trace.groups.items():
            items = [python_tuple(map(dumps, symbols)), *self._listed(name for name, _ in members)]
            yield from wrapped("call.lead(", items + ["in_any_order=True"] * self.variant.is_elementwise, ")")
        yield from map(self._cover, waiting)
        yield from (f"size.{name} = {self._measure(item)}" for name, item in measures.items() if name in late)
        yield from (self._requirement(item) for item in requirements if is_late(item.lower, item.upper))
        for result in self.variant.results:
            items = self._result(result)
            yield from (*self.host.lines, *wrapped("call.give(", items, ")"))
            self.host.lines.clear()

    def _cover(self, name: str) -> str:
        dimensions = self.variant.tensors[name].explicit
        stretching = sum(bool(item.sources) for item in dimensions)
        sizes = [size_text(item.size) for item in dimensions] + [f"stretching={stretching}"] * bool(stretching)
        return f"{self.names[name]}.cover({', '.join(sizes)})"

    def _listed(self, names: Iterator[str] | frozenset[str]) -> list[str]:
        wanted = set(names)
        return [self.names[name] for name in self.variant.tensors if name in wanted]

    def _expectation(self, name: str, value: Value) -> Iterator[str]:
        declaration, dtype = self.formula.declared.get(name), value.dtype
        kind = f"torch.{dtype.name}" if dtype.rule == "fixed" else _KINDS.get(dtype.kind, "None")
        if declaration:
            kind = '"int32 or int64"' if declaration.dtype == "int" else kind
            shape = [str(len(declaration.sizes)), *["is_exact=True"] * (not declaration.has_leading)]
            yield f"{self.names[name]}.expect({', '.join([kind, dumps(declaration.text), *shape])})"
        elif kind != "None":
            word = kind.strip('"').removeprefix("torch.")
            yield f'{self.names[name]}.expect({kind}, "{word}, or else declared under `tensors`")'

    def _measure(self, measure: Measure) -> str:
        order = list(self.variant.tensors)
        sources = sorted(measure.sources, key=lambda source: (order.index(source[0]), source[1]))
        if sources[0][1] is None:
            found = f"count({', '.join(self.names[name] for name, _ in sources)})"
        else:
            sizes = [f"{self.names[name]}.size({place})" for name, place in sources]
            found = sizes[0] if len(sizes) == 1 else f"common({', '.join(sizes)})"
        if measure.whole:
            return f"copies({size_text(measure.whole)}, {found})"
        return found if measure.divisor == 1 else f'split({found}, {measure.divisor}, "{sources[0][0]}")'

    def _requirement(self, item: Requirement) -> str:
        left, relation, right = item.lower, "==" if item.is_equality else "<=", item.upper
        if left.constant is not None:
            left, relation, right = right, relation.replace("<", ">"), left
        message = dumps(f"`{item.subject}` needs {left} {relation} {right}")
        return f"call.{item.verdict}({size_text(left)} {relation} {size_text(right)}, {message})"

    def _result(self, result: Value) -> list[str]:
        items = [self.host.dtype(result.dtype), *(size_text(item.size) for item in result.explicit)]
        if result.hidden:
            items.append(f"leading={python_tuple(self._listed(result.leading))}")
        if any(map(self.trace.is_stretched, result.explicit)):
            items.append(f"own={python_tuple(map(self._own_size, result.explicit))}")
        optional = next(
            (place for place, item in enumerate(result.explicit) if not item.is_optional), len(result.explicit)
        )
        return items + [f"optional={optional}"] * bool(optional and result.hidden)

    def _own_size(self, dimension: Dimension) -> str:
        return (
            self._measure(Measure(dimension.sources))
            if self.trace.is_stretched(dimension)
            else size_text(dimension.size)
        )


def _distinct(requirements: Sequence[Requirement]) -> list[Requirement]:
    """Of those that ask the same, the first has the say."""
    firsts: dict[object, Requirement] = {}
    for item in requirements:
        firsts.setdefault((item.lower, item.upper, item.is_equality), item)
    return list(firsts.values())


def imported(lines: Sequence[str]) -> list[str]:
    """The runtime's functions that these lines call."""
    return [
        name
        for name in ("common", "copies", "count", "split")
        if any(f" {name}(" in line or f"({name}(" in line for line in lines)
    ]
