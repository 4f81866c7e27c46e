"""A YAML file as plain data in which every scalar is the text that was typed, and each key knows its place."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from opgen.errors import InputError, KeyPath, Location, Problem

LARGEST_FILE = 256 * 1024
DEEPEST_NESTING = 32
MOST_VALUES = 50_000

LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
# What input methods and web pages put in place of the spaces and the colon around a key.
_LOOKALIKE = re.compile(r" *(?:[\w-]+:?)?([\xa0\u3000\uff1a])", re.ASCII)
_HINTS = {
    r"\t": "; indent with spaces, not tabs",
    r"^```": "; delete the lines of Markdown's fence",
    r"\{.*\w\[": "; inside `{}`, put a value with `[` in quotes",
    r"^ *\w+: +([-*`@%!\"']|[^\[{].*: )": "; put the value in quotes",
}


def shown(path: Path) -> str:
    """A path as messages show it."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith(f"..{os.sep}..{os.sep}..") else relative


def read_text(path: Path) -> str:
    """The text of one of the user's files, with its byte-order mark and line ends as they are."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(Problem(f"the file is over the limit of {LARGEST_FILE >> 10} KiB", Location(shown(path))))
        return path.read_bytes().decode()
    except UnicodeDecodeError as error:
        place = Location(shown(path), error.object.count(b"\n", 0, error.start) + 1)
        raise InputError(Problem("the file is not UTF-8 text; save it as UTF-8", place)) from None
    except OSError as error:
        raise InputError(Problem(f"cannot read the file: {error.strerror}", Location(shown(path)))) from None


def text_of(path: Path) -> str:
    """Of a file that is only searched. Nothing, if it is missing."""
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""


def normalised(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


@dataclass(frozen=True)
class Document:
    path: Path
    text: str
    root: yaml.MappingNode
    data: dict[str, object]
    bad_keys: tuple[Problem, ...] = ()  # left out of `data`; validation reports them with the other faults

    def problem(self, message: str, path: KeyPath, offset: int | None = None, at_key: bool = False) -> Problem:
        """A problem at the value that `path` leads to, or at the character `offset` of that value."""
        key, value = self.find(path)
        node = key if key is not None and (at_key or not isinstance(value, yaml.ScalarNode)) else value
        line, column = node.start_mark.line, node.start_mark.column
        if offset is not None and isinstance(value, yaml.ScalarNode):
            line, column = self._character(value, offset)
        return Problem(message, Location(shown(self.path), line + 1, column + 1), path, offset or 0)

    def find(self, path: KeyPath) -> tuple[yaml.Node | None, yaml.Node]:
        """The key and value nodes of the longest start of `path` that the file has."""
        found: tuple[yaml.Node | None, yaml.Node] = (None, self.root)
        for step in path:
            node = found[1]
            if isinstance(node, yaml.MappingNode):
                found = next(((key, value) for key, value in _entries(node) if key.value == step), found)
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                found = (None, node.value[step])
            elif isinstance(node, yaml.SequenceNode):  # a list of names that stands for keys without values
                found = next(((item, item) for item in node.value if item.value == step), found)
        return found

    def _character(self, node: yaml.ScalarNode, offset: int) -> tuple[int, int]:
        """Quoting and folding move characters, so follow the visible ones through the source."""
        wanted = list("".join(node.value[: offset + 1].split()))
        line, column = node.start_mark.line, node.start_mark.column
        if node.style in ("|", ">"):
            line, column = line + 1, 0
        for number, text in enumerate(self.text.removeprefix("\ufeff").split("\n")[line:], line):
            for place in range(column if number == line else 0, len(text)):
                if wanted and text[place] == wanted[0]:
                    del wanted[0]
                    if not wanted:
                        return number, place
        return node.start_mark.line, node.start_mark.column


def parse_document(path: Path, text: str) -> Document:
    reader = _YamlReader(path)
    root = reader.compose(text.removeprefix("\ufeff"))
    if not isinstance(root, yaml.MappingNode):
        raise InputError(Problem("expected keys and values, starting with `name:`", Location(shown(path))))
    data = reader.mapping(root, 0)
    return Document(path, text, root, data, tuple(reader.problems))


def _entries(node: yaml.MappingNode) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    """A mapping's own entries, and then those that `<<` merges into it."""
    yield from (entry for entry in node.value if entry[0].value != "<<")
    for key, value in node.value:
        if key.value == "<<":
            for merged in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                yield from _entries(merged)


class _YamlReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems: list[Problem] = []
        self.budget = MOST_VALUES

    def compose(self, text: str) -> yaml.Node | None:
        try:
            # The composer recurses in C, so the depth is checked before it runs.
            depth = 0
            for event in yaml.parse(text, LOADER):
                depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
                self._check_depth(depth, event.start_mark)
            root: yaml.Node | None = yaml.compose(text, LOADER)
        except yaml.MarkedYAMLError as error:
            raise InputError(self._syntax_problem(text, error)) from None
        except yaml.YAMLError as error:
            raise InputError(self._problem(f"not valid YAML: {str(error).splitlines()[0]}", None)) from None
        return root

    def mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, object]:
        data: dict[str, object] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self.problems.append(self._problem("a key must be plain text; quote a value with `{`", key.start_mark))
            elif key.value in lines:
                message = f"`{key.value}` is given twice; the first is on line {lines[key.value]}"
                self.problems.append(self._problem(message, key.start_mark))
            else:
                lines[key.value] = key.start_mark.line + 1
                data[key.value] = self._value(value, depth + 1)
        merged = data.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise InputError(self._problem("`<<` merges mappings only", node.start_mark))
            data |= {name: value for name, value in other.items() if name not in data}
        return data

    def _value(self, node: yaml.Node, depth: int) -> object:
        self._check_depth(depth, node.start_mark)
        self.budget -= 1
        if self.budget < 0:
            raise InputError(self._problem(f"the file expands to over {MOST_VALUES} values", node.start_mark))
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, depth + 1) for item in node.value]
        return None if not getattr(node, "style", None) and node.value in _NULLS else node.value

    def _syntax_problem(self, text: str, error: yaml.MarkedYAMLError) -> Problem:
        """PyYAML's words describe its parser, so the usual causes are added in the user's."""
        if marker := re.search(r"(?m)^<{7} ", text):
            place = Location(shown(self.path), text.count("\n", 0, marker.start()) + 1)
            advice = "keep what both sides should say, delete git's markers, and run `opgen generate`"
            return Problem(f"this merge conflict is not settled; {advice}", place)
        lines = text.split("\n")[: getattr(error.problem_mark, "line", 0) + 1]
        for number, line in enumerate(lines, 1):
            if match := _LOOKALIKE.match(line):
                name, plain = unicodedata.name(match[1]).lower(), unicodedata.normalize("NFKC", match[1])
                place = Location(shown(self.path), number, match.end())
                return Problem(f"not valid YAML: this is the {name}; type {plain!r} instead", place)
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        hint = next((hint for pattern, hint in _HINTS.items() if re.search(pattern, lines[-1])), "")
        return self._problem(f"not valid YAML: {cause}{hint}", error.problem_mark)

    def _check_depth(self, depth: int, mark: object) -> None:
        if depth > DEEPEST_NESTING:
            raise InputError(self._problem(f"the file nests deeper than the limit of {DEEPEST_NESTING} levels", mark))

    def _problem(self, message: str, mark: object) -> Problem:
        line, column = getattr(mark, "line", 0), getattr(mark, "column", 0)
        return Problem(message, Location(shown(self.path), line + 1, column + 1))
