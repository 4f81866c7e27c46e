"""Which calls an operator's kernels decline, as its README lists them."""

import ast
from collections.abc import Iterator

from opgen.backends.package import Package, Port
from opgen.frontend.formula import Formula
from opgen.ir.products import WIDEST_HEAD
from opgen.render.filters import markdown
from opgen.spec.python_files import parse_python
from opgen.translation import Phrase

# What the generated kernels of each recipe pass on, even if the operator is new.
_UNFUSED = {
    "strided_copy": (
        Phrase("in a Triton kernel, a cast from floating point to an integer"),
        Phrase("a layout or a cast that [PLATFORM.md](PLATFORM.md) says the chip lacks"),
    ),
}
# What they pass on in an override, and refuse in a new operator.
_UNSUPPORTED = {
    "gather": (Phrase("a table without two dimensions, or indices that are neither int32 nor int64"),),
    "random_mask": (Phrase("nothing to draw: no training, a probability of 1 or out of range, or no element"),),
    "strided_copy": (Phrase("a destination whose elements may share memory, with each other or with the source"),),
}


def passed_on(package: Package) -> list[str]:
    """The calls that the native kernel or the reference computes, and that count as `fallback`."""
    operator = package.operator
    known = (
        _unfused(package, operator.spec.formula) if operator.spec.formula else _UNFUSED.get(operator.recipe.name, ())
    )
    unfused = known if _has_generated_kernel(package) else ()
    own = [note for port in package.ports for note in _declined(port, "Unfused")]
    if not operator.schema.is_override:
        if not _has_generated_kernel(package) and any(item.type.is_written for item in operator.schema.arguments):
            own.append(Phrase("a written tensor that shares memory"))
        return [Phrase("forward-mode derivatives, and `torch.func` transforms that differentiate"), *unfused, *own]
    unusual = Phrase("a Python number in place of a tensor, and for a composite operator a subclass or a transform")
    if operator.spec.formula:
        unusual = Phrase("for a composite operator, a subclass or a transform")
    return [*_unsupported(package), *_uncovered(package), *unfused, *own, unusual]


def refused(package: Package) -> list[str]:
    """The calls that are an error. An override has none of its own."""
    return [] if package.operator.schema.is_override else list(_unsupported(package))


def _unfused(package: Package, formula: Formula) -> Iterator[str]:
    traces = [variant.trace for variant in formula.variants]
    if any(item.verdict != "require" for trace in traces for item in trace.requirements):
        yield Phrase(
            "a size that the formula reduces, cuts or indexes by, if it is 0, negative, or a 1 that broadcasts"
        )
    if any(verdict != "require" for trace in traces for _, verdict in trace.ranks.values()):
        yield Phrase("a vector as an undeclared factor of a product")
    if formula.attends:
        yield Phrase("attention with no keys, or with heads wider than {count}", count=WIDEST_HEAD)
    if formula.result_count > 1 and any(len(members) > 1 for trace in traces for members in trace.groups):
        yield Phrase("tensors that do not all broadcast together, or of which only some are empty")
    if any(variant.loosely_promoted for variant in formula.variants):
        yield Phrase("undeclared integers: int8 with uint8, or a tensor with a wider one that has no dimensions")
    if formula.written:
        yield Phrase("a written tensor that shares memory, or whose leading dimensions do not merge")
    if any(port.is_ascend_c for port in package.ports):
        yield Phrase(
            "in Ascend C, arithmetic on undeclared integers alone, counts from 2²⁴ up, and a `topk` of more than 1024"
        )


def _has_generated_kernel(package: Package) -> bool:
    return any(port.kind != "custom" or port.is_ascend_c for port in package.ports)


def _unsupported(package: Package) -> Iterator[str]:
    if _has_generated_kernel(package):
        yield Phrase("a dtype that the table of platforms does not list, or tensors on two devices")
        yield from _UNSUPPORTED.get(package.operator.recipe.name, ())
        if package.operator.spec.tensors:
            yield Phrase("a dtype or a shape that differs from the spec's `tensors`")
    for port in package.ports:
        yield from _declined(port, "Unsupported")


def _uncovered(package: Package) -> Iterator[str]:
    operator = package.operator
    if "supports" in operator.recipe.hooks and any(port.kind == "torch" for port in package.ports):
        yield Phrase("in a `torch` kernel, what `supports` in [reference.py](reference.py) rejects")
    if operator.spec.formula:
        for name, values in getattr(operator.recipe, "coverage", {}).items():
            yield Phrase("`{name}` other than {value}", name=name, value=markdown(" / ".join(values)))
        if any(port.kind in ("custom", "delegate") and not port.is_ascend_c for port in package.ports):
            yield Phrase("in a kernel that takes no `usage`: mixed or integer dtypes, and any dimension but the last")
    if operator.recipe.adapts:
        yield Phrase("what torch's own CPU kernel refuses or warns about, and an `out` that overlaps an argument")


def _declined(port: Port, exception: str) -> Iterator[str]:
    """A custom kernel says why it declines a call, in the message that it raises."""
    texts = [source.text for source in port.kernel.sources if source.copied_from.endswith(".py")]
    raised = [node for text in texts for node in ast.walk(parse_python("", text)) if isinstance(node, ast.Raise)]
    for node in sorted(raised, key=lambda node: node.lineno):
        match node.exc:
            case ast.Call(func=function, args=[message, *_]) if ast.unparse(function).rpartition(".")[2] == exception:
                yield Phrase("on {platform}: {reason}", platform=port.name, reason=markdown(_wording(message)))


def _wording(message: ast.expr) -> str:
    match message:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(map(_wording, parts))
    return ast.unparse(getattr(message, "value", message))
