"""Where torch's own functions take less than a kernel does. The reference calls them, so cases keep within that."""

import ast
from collections.abc import Iterator

_NORMS = ("layer_norm", "rms_norm")


def _calls(text: str, *names: str) -> Iterator[ast.Call]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2].rstrip("_") in names:
            yield node


def takes_one_dtype(text: str) -> bool:
    return any(_calls(text, "lerp", *_NORMS))


def norm_weights(text: str) -> set[str]:
    """The names in a norm's weight and bias, which have no dimensions but the normalised ones."""
    parts = [part for call in _calls(text, *_NORMS) for part in (*call.args[2:], *call.keywords)]
    nodes = [node for part in parts if getattr(part, "arg", "bias") in ("weight", "bias") for node in ast.walk(part)]
    asked = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "dtype"}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in asked}
