"""A formula as torch's own operators. Each value is a tensor with a dimension for every axis of the program."""

import math
import re
from collections.abc import Collection, Mapping, Sequence

from opgen.backends.branches import branches
from opgen.backends.host import HostWriter, indented, python_tuple, size_text, sizes_from, wrapped
from opgen.backends.module import Direction
from opgen.backends.programs import program_of
from opgen.frontend.formula import Formula
from opgen.ir.dtypes import FLOAT32, INT64, Dtype
from opgen.ir.functions import APPROXIMATED
from opgen.ir.index import Axis, Index, Loaded, Symbol, index, is_within, spell
from opgen.ir.node import TRUE, Buffer, Node, uncast, walk
from opgen.ir.printer import ATOM, OPERATORS, SUM, Code, Namer, formatted, infix, literal, shared_among
from opgen.ir.products import contraction_of
from opgen.ir.program import Effect, IndexCheck, Product, Scatter, Sort, Store, reads_of, roots_of
from opgen.ir.simplify import expand
from opgen.schedule.hazards import writes_last
from opgen.schedule.pieces import first_as_sample
from opgen.schedule.products.opening import in_normal_pieces
from opgen.schedule.sameness import depends_on_order

_UNARY = "abs ceil cos erf exp expm1 floor log log1p reciprocal relu round rsqrt sigmoid sign sin sqrt tanh trunc"
_FORMS = {
    **{name: f"torch.{name}({{}})" for name in _UNARY.split()},
    **{name: f"torch.nn.functional.{name}({{}})" for name in ("silu", "softplus")},
    **{name: f"torch.{name}({{}}, {{}})" for name in ("maximum", "minimum", "clamp_min", "clamp_max", "pow")},
    **{name: f"torch.{name}({{}}, composed.safe_divisor({{}}))" for name in ("floor_divide", "remainder")},
    **{f"shift_{side}": f"torch.bitwise_{side}_shift({{}}, {{}})" for side in ("left", "right")},
    "clamp": "torch.clamp({}, {}, {})",
    "exact_divide": "composed.exact_divide({}, {})",
    "gelu": 'composed.gelu({}, "none")',
    "gelu_tanh": 'composed.gelu({}, "tanh")',
    "negate": "-{}",
    "opposite": "~{}",
    "where": "torch.where({}, {}, {})",
}


def write_bodies(
    formula: Formula, arguments: Mapping[str, str], is_wide: bool, has_backward: bool
) -> dict[bool, list[str]]:
    """Of `forward` and, under True, of `backward`. With `is_wide`, a call may be in float64."""
    bodies = {}
    for is_backward in (False, True)[: 1 + has_backward]:
        directions = [Direction(formula, variant, arguments, is_backward) for variant in formula.variants]
        lines = [_TorchWriter(direction, "wide" if is_wide else "").lines() for direction in directions]
        is_used = any(re.search(r"\bwide\b", line) for body in lines for line in body)
        wide = ["wide = composed.wide_dtype(call)"] if is_used and is_wide else []
        bodies[is_backward] = [*directions[0].opening, *wide, *branches(formula, arguments, lines, returns=True)]
    return bodies


def _may_differ(node: Node) -> bool:
    """Torch has other code for the last elements of a tensor than for those that fill a vector."""
    return depends_on_order(node) or node.operation in APPROXIMATED


class _TorchWriter:
    def __init__(self, direction: Direction, wide: str) -> None:
        self.direction, self.wide = direction, wide
        program = program_of(direction.variant, direction.is_backward, may_differ=_may_differ)
        self.program = program = expand(in_normal_pieces(program.rewritten(first_as_sample)), {*OPERATORS, *_FORMS})
        self.slots = dict(direction.slots)
        self.host = HostWriter(direction.names, direction.scope, program.labels, wide)
        self.namer = Namer(direction.scope, program.labels)
        places = [*(store.place for store in program.stores), *(node for node in program.nodes if node.is_load)]
        listed = [at.atom for node in sorted(places, key=lambda node: -len(node.axes)) for at in node.positions]
        listed += [
            *(axis for effect in program.effects for axis in getattr(effect, "axes", ())),
            *(node.bound for node in program.nodes),
        ]
        self.axes = [axis for axis in dict.fromkeys(listed) if isinstance(axis, Axis)]
        self.shared = shared_among(program.roots, program.nodes)
        self.body: list[str] = []
        self._counters: dict[Axis, str] = {}

    def lines(self) -> list[str]:
        direction, effects = self.direction, list(writes_last(self.program.effects))
        for place, effect in enumerate(effects):
            if isinstance(effect, Store | Scatter) and effect.buffer.role == "argument":
                self._read_ahead(effect.buffer, effects[place:])
            self._effect(effect)
        frame = (
            f"composed.backward(call, needs, {python_tuple(direction.incoming.values())})"
            if direction.is_backward
            else "composed.forward(call)"
        )
        used = " ".join(self.body)
        views = [name if name in used else "_" for name in direction.slots.values()]
        opening = wrapped(f"values, {python_tuple(views)} = frame.open(", direction.inputs, ")")
        lines = [*self.host.lines, *opening, *_releasing(self.body, self._largest_values())]
        last = "frame.finish(values)" if direction.is_backward else "composed.results(frame, values)"
        return [f"frame = {frame}", *sizes_from("frame", lines), *lines, f"return {last}"]

    def _largest_values(self) -> list[str]:
        """The names of those whose axes no other value adds to."""
        spans = {node.axes for node in self.program.nodes}
        return [name for node, name in self.namer.names.items() if not any(node.axes < span for span in spans)]

    def _read_ahead(self, written: Buffer, effects: Sequence[Effect]) -> None:
        """A load is a view, so what is still to come of the old values is computed, or copied, before the write."""

        def is_there(buffer: Buffer) -> bool:
            is_allocated = buffer.role != "temporary" or buffer.key in self.slots
            return is_allocated and not buffer.version >= written.version > 0

        def is_named(node: Node) -> bool:
            return node in self.namer.codes and self.namer.codes[node].text.isidentifier()

        writes = [effect for effect in effects if isinstance(effect, Store) and effect.buffer.role == "argument"]
        ready = [store for store in writes if all(map(is_there, reads_of(store)))]
        for node in (node for node in roots_of(ready) if not node.is_host and node.operation != "index"):
            self._compute([node])
            if not is_named(node):
                text = self.namer.codes[node].text
                self.body.append(f"{self.namer.name(node)} = {text}")
        for node in walk(roots_of(effects), lambda node: () if is_named(node) else node.operands):
            source = uncast(node)
            if source.is_load and source.detail.key == written.key and source.detail.version < written.version:
                self._compute([node])
                text = self.namer.codes[node].within(ATOM)
                self.body.append(f"{self.namer.name(node)} = {text}.clone()")

    def _slot(self, buffer: Buffer) -> str:
        if buffer.key not in self.slots:
            name = self.slots[buffer.key] = self.direction.scope.claim(buffer.name)
            sizes = python_tuple(map(size_text, buffer.sizes))
            self.body.append(f"{name} = torch.empty({sizes}, dtype={self._dtype(buffer.dtype)}, device=frame.device)")
        return self.slots[buffer.key]

    def _dtype(self, dtype: Dtype) -> str:
        """Worked out before the arguments turn into their views."""
        if dtype.rule == "fixed":
            return self.wide or "torch.float32" if dtype is FLOAT32 else f"torch.{dtype.name}"
        return self.host.named(self.host.dtype(dtype), "dtype")

    def _effect(self, effect: Effect) -> None:
        self._compute(effect.nodes)
        if isinstance(effect, IndexCheck):
            line = f"composed.require({self._tensor(effect.condition).text})"
            unseen = [size_text(axis.size) for axis in effect.axes if axis not in effect.condition.axes]
            self.body += [f"if {' and '.join(unseen)}:", *indented([line])] if unseen else [line]  # none may be empty
            return
        assert not isinstance(effect, Product)
        target = self._slot(effect.buffer)
        if isinstance(effect, Sort):
            order = f"{self._slot(effect.keys)}.argsort(dim=-1, descending={effect.descending}, stable=True)"
            line = f"{target}.copy_({order})"
        elif isinstance(effect, Scatter):
            operands = [target, *map(self._slot, effect.reads), str(effect.rank), str(effect.accumulates)]
            line = f"composed.add_rows({', '.join(operands)}, {self._number(effect.averages).text})"
        elif effect.mask is TRUE and (view := self._view(effect.place)):
            line = f"{view}.copy_({self._tensor(effect.value).text})"
        else:
            mask = [] if effect.mask is TRUE else [self._tensor(effect.mask).text]
            indices = python_tuple(self._position(at).text for at in effect.place.positions)
            line = f"composed.put({', '.join([target, indices, self._tensor(effect.value).text, *mask])})"
        self.body += [f"if {target} is not None:", *indented([line])] if effect.buffer.role == "gradient" else [line]

    def _compute(self, roots: Sequence[Node]) -> None:
        codes = self.namer.codes
        for node in walk(roots, lambda node: () if node in codes or node.is_host else _inputs(node)):
            if not (node in codes or node.is_host or node.operation == "index"):
                code = self._value(node)
                is_view = node.is_load and "composed." not in code.text
                self.body += self.namer.define(node, code, node in self.shared and not is_view)

    def _number(self, node: Node) -> Code:
        if node.is_constant:
            return literal(node.detail)
        if node.operation == "index" and node.detail.constant is not None:
            return literal(node.detail.constant)
        if node.operation == "index" and isinstance(node.detail.atom, Symbol):
            return Code(size_text(node.detail))
        return Code(self.host.named(self.host.numbers([node])[0], "number"))

    def _code(self, node: Node) -> Code:
        """It may be a plain number."""
        if node in self.namer.codes or (node.operation == "index" and not node.is_host):
            return self.namer.codes.get(node) or self._position(node.detail)
        return (
            self._number(node)
            if node.dtype is FLOAT32 or (node.is_constant and 0 <= node.detail < 128)
            else self._tensor(node)
        )

    def _tensor(self, node: Node) -> Code:
        if not node.is_host:
            return self._code(node)
        return Code(f"composed.number({self._number(node).text}, {self._dtype(node.dtype)}, frame)")

    def _position(self, value: Index) -> Code:
        def atom(item: Symbol | Axis | Loaded) -> str:
            if isinstance(item, Loaded):
                text = self._tensor(item.node).within(ATOM)
                return text if item.node.dtype is INT64 else f"{text}.long()"
            if isinstance(item, Axis) and item not in self._counters:
                self._counters[item] = self.direction.scope.claim("place")
                where = f"{size_text(item.size)}, {self.axes.index(item)}, {len(self.axes)}"
                self.body.append(f"{self._counters[item]} = composed.positions({where}, frame)")
            return f"size.{item.name}" if isinstance(item, Symbol) else self._counters[item]

        text = spell(value, atom, divisor="({} or 1)")  # a `cat` works out its empty pieces too
        return Code(text, ATOM if isinstance(value.atom, Axis | Loaded) else SUM)

    def _value(self, node: Node) -> Code:
        operation, operands = node.operation, node.operands
        if node.is_load:
            return self._load(node)
        if operation == "cast":
            return Code(f"composed.converted({self._tensor(operands[0]).text}, {self._dtype(node.dtype)})")
        if operation == "random":
            shape = python_tuple(size_text(axis.size) if axis in node.axes else "1" for axis in self.axes)
            return Code(f"composed.random_bits({shape}, frame)")
        if product := contraction_of(node):
            factors = ", ".join(self._tensor(item).text for item in _inputs(node))
            return Code(f"composed.product({factors}, {sorted(map(self.axes.index, product.axes))})")
        if node.bound:
            return self._along(node)
        if operation in OPERATORS:
            spelt = self._tensor if all(item.is_host for item in operands) else self._code
            left, right = (self._tensor(item) if _is_huge(item) else spelt(item) for item in operands)
            return infix(left, *OPERATORS[operation], right)
        if operation == "pow" and operands[1].is_host and node.dtype is FLOAT32 and not _is_huge(operands[1]):
            return formatted(_FORMS[operation], [self._tensor(operands[0]), self._number(operands[1])])
        return formatted(_FORMS[operation], list(map(self._tensor, operands)))

    def _along(self, node: Node) -> Code:
        assert node.bound
        place, values = self.axes.index(node.bound), self._tensor(node.operands[0])
        if node.bound not in node.operands[0].axes:
            values = Code(f"composed.spread({values.text}, {place}, {size_text(node.bound.size)}, {len(self.axes)})")
        if node.operation == "top":
            ranks = f"{self.axes.index(node.detail.place)}, {size_text(node.detail.place.size)}"
            return Code(f"composed.top({values.text}, {place}, {ranks}, {node.detail.largest})")
        if node.operation in ("amax", "amin"):
            return Code(f"composed.extreme({values.text}, {place}, {node.operation == 'amax'})")
        arguments = f"{place}, keepdim=True" if node.is_reduction else place
        return Code(f"{values.within(ATOM)}.{node.operation}({arguments})")

    def _load(self, node: Node) -> Code:
        if view := self._view(node):
            return Code(view)
        name, first, rest = self._slot(node.detail), node.positions[0], node.positions[1:]
        last = self.axes[len(self.axes) - len(rest) :]
        is_whole = [(at.atom, size) for at, size in zip(rest, node.detail.sizes[1:], strict=True)] == [
            (axis, axis.size) for axis in last
        ]
        if (
            isinstance(first.atom, Loaded)
            and is_whole
            and first.axes.isdisjoint(last)
            and not node.dtype.name.startswith("float8")
        ):
            return Code(f"composed.pick_rows({name}, {self._position(first).text}, {len(self.axes)})")
        return Code(f"composed.pick({', '.join([name, *(self._position(at).text for at in node.positions)])})")

    def _view(self, place: Node) -> str:
        """A view of the buffer along the program's axes, if slices can give one."""
        parts, found = list[str](), list[Axis]()
        for at, size in zip(place.positions, place.detail.sizes, strict=True):
            axis = next(iter(at.axes), None)
            step = next((factor for monomial, factor in at.terms if monomial == (axis,)), 0)
            start = at - index(axis) * step if axis else at
            if start.axes or step < 0 or axis in found or not is_within(at, size):
                return ""
            if axis is None:
                parts.append(size_text(at))
                continue
            found.append(axis)
            bounds = [
                "" if start.constant == 0 else size_text(start),
                "" if (end := start + axis.size * step) == size else size_text(end),
            ]
            parts.append(":".join(bounds + [str(step)] * (step > 1)))
        text = self._slot(place.detail) + (f"[{', '.join(parts)}]" if set(parts) - {":"} else "")
        ordered = [axis for axis in self.axes if axis in found]
        if ordered != found:
            text += f".permute({', '.join(str(found.index(axis)) for axis in ordered)})"
        if ordered != self.axes:
            text += f"[{', '.join(':' if axis in found else 'None' for axis in self.axes)}]"
        return text


def _releasing(body: Sequence[str], names: Collection[str]) -> list[str]:
    """Each of these is deleted after its last use, or the function would hold them all until it returns."""
    last_uses = {word: at + line.endswith(":") for at, line in enumerate(body) for word in re.findall(r"\w+", line)}
    lines = list[str]()
    for place, line in enumerate(body[:-1]):
        ended = [name for name in names if last_uses[name] == place]
        lines += [line, *[f"del {', '.join(ended)}"] * bool(ended)]
    return [*lines, *body[-1:]]


def _inputs(node: Node) -> Sequence[Node]:
    """A product's terms are never in memory."""
    return (found.left, found.right) if (found := contraction_of(node)) else node.operands


def _is_huge(node: Node) -> bool:
    return node.is_constant and 3.4e38 < abs(node.detail) < math.inf
