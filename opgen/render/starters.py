"""Which `custom` kernels are still what opgen started them as, and so are nobody's own work."""

import ast
import re
from collections.abc import Iterator, Mapping

from opgen.backends.kernel import Source
from opgen.backends.package import Package, generated_kernels
from opgen.render.renderer import Renderer, kernel_context
from opgen.spec.python_files import parse_python
from opgen.translation import Phrase

_CPP_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_REFERENCE = re.compile(r"(.*[._])?reference")


def starter_notes(renderer: Renderer, package: Package) -> dict[str, Phrase]:
    """By platform. Comments, docstrings and layout make no kernel the user's."""
    custom = [port for port in package.ports if port.kind == "custom"]
    context = kernel_context(package)

    def code(source: Source) -> str:
        return _code(source.path, renderer.text(source, context))

    # A file that was started for one chip may serve another, so each is held to the starters of all.
    kinds = {
        code(source): kind
        for port in custom
        for kind, kernel in generated_kernels(package.operator, port)
        for source in [item for item in kernel.sources if item.is_body] or kernel.sources[:1]
    }
    notes = {}
    for port in custom:
        own = [source for source in port.kernel.sources if (source.starts or source.copied_from) and code(source)]
        if len(own) == 1 and not own[0].is_body and _only_calls_reference(renderer.text(own[0], context)):
            notes[port.name] = Phrase("the custom kernel is still its starter, which only calls the reference")
        elif (found := [kinds.get(code(source)) for source in own]) and all(found):
            notes[port.name] = Phrase(
                "the custom kernel is still its starter, a copy of the generated `{kind}` kernel", kind=found[0]
            )
    return notes


def kernel_labels(package: Package, notes: Mapping[str, str]) -> dict[str, str]:
    """What a table calls each platform's kernel."""
    return {port.name: Phrase("custom (starter)") if port.name in notes else port.kind for port in package.ports}


def _code(path: str, text: str) -> str:
    """Nothing, for a module that only passes on another's names."""
    if not path.endswith(".py"):
        return "".join(_CPP_COMMENT.sub("", text).split())
    tree = parse_python(path, text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return "".join(ast.dump(node) for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom))


def _only_calls_reference(text: str) -> bool:
    """This also knows the starter of another release, or of the spec as it once was."""
    functions = [node for node in parse_python("", text).body if isinstance(node, ast.FunctionDef)]
    if [function.name for function in functions] != ["forward"]:
        return False
    returned = [node.value for node in ast.walk(functions[0]) if isinstance(node, ast.Return)]
    return bool(returned) and all(any(map(_REFERENCE.fullmatch, _callees(value))) for value in returned)


def _callees(value: ast.expr | None) -> Iterator[str]:
    """Of a call, of the call that is its first argument, and so on."""
    while isinstance(value, ast.Call):
        yield ast.unparse(value.func)
        value = next(iter(value.args), None)
