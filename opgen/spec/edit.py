"""Edits to a spec that insert text, so that its comments, quoting and line ends stay as they are."""

import re

import yaml

from opgen.errors import InputError
from opgen.spec.document import Document, parse_document


def with_platform(document: Document, platform: str, kernel: str | None) -> str:
    """The spec's text with one more entry under `platforms`."""
    key, node = document.find(("platforms",))
    settings = {"kernel": kernel} if kernel else None
    listed = document.data["platforms"]
    entry = f"{platform}: {{kernel: {kernel}}}" if kernel else f"{platform}:"
    source = _Source(document.text)
    if isinstance(listed, list) and not kernel:
        expected: object = [*listed, platform]
        text = source.append(node, platform if getattr(node, "flow_style", False) else f"- {platform}")
    elif isinstance(listed, list):
        # A list has no place for settings, so it becomes a mapping.
        expected = {**dict.fromkeys(listed), platform: settings}
        text = source.append(node, entry) if getattr(node, "flow_style", False) else document.text
        text = _as_mapping(_Source(text), document) if text != document.text else source.mapped(node, entry)
    else:
        assert isinstance(listed, dict)
        expected = {**listed, platform: settings}
        text = source.append(node, entry + " " if getattr(node, "flow_style", False) and not kernel else entry)
    if key is None or not _means(document, text, {**document.data, "platforms": expected}):
        message = f"cannot add to `platforms` as it is written here; add `{entry}` yourself, then run `opgen generate`"
        raise InputError(document.problem(message, ("platforms",)))
    return text


def renamed(document: Document, name: str) -> str:
    """The spec's text for an operator called `name`. An override keeps its aten schema."""
    old, text = str(document.data["name"]), document.text
    for key in ("schema", "name"):
        if key in document.data and not str(document.data[key]).lstrip().startswith("aten::"):
            source = _Source(text)
            start = source.offset(parse_document(document.path, text).find((key,))[1].start_mark)
            text = text[:start] + re.sub(rf"\b{old}\b", name, text[start:], count=1)
    return text


def _means(document: Document, text: str, expected: object) -> bool:
    try:
        return parse_document(document.path, text).data == expected
    except InputError:
        return False


def _as_mapping(source: "_Source", document: Document) -> str:
    node = parse_document(document.path, source.text).find(("platforms",))[1]
    start, end = source.offset(node.start_mark), source.offset(node.end_mark)
    return f"{source.text[:start]}{{{source.text[start + 1 : end - 1]}}}{source.text[end:]}"


class _Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.newline = "\r\n" if "\r\n" in text else "\n"
        ends = re.finditer("\r\n|[\n\r\x85\u2028\u2029]", text)
        self.starts = [int(text.startswith("\ufeff")), *(match.end() for match in ends)]

    def offset(self, mark: yaml.Mark) -> int:
        return (
            min(self.starts[mark.line] + mark.column, len(self.text))
            if mark.line < len(self.starts)
            else len(self.text)
        )

    def append(self, node: yaml.Node, entry: str) -> str:
        """The text with `entry` as the last item of the collection `node`."""
        end = self._content_end(node)
        if getattr(node, "flow_style", False):
            last = self._content_end(_last_child(node)) if node.value else end - 1
            gap = " " if self.text[last - 1] == ":" else ""
            return f"{self.text[:last]}{gap}, {entry}{self.text[last:]}"
        first = node.value[0][0] if isinstance(node, yaml.MappingNode) else node.value[0]
        line = self.text[self.starts[first.start_mark.line] :]
        indent = " " * (len(line) - len(line.lstrip(" ")))
        line_end = next((start for start in self.starts if start >= end), None)
        if line_end is None:
            return f"{self.text}{self.newline}{indent}{entry}{self.newline}"
        return f"{self.text[:line_end]}{indent}{entry}{self.newline}{self.text[line_end:]}"

    def mapped(self, node: yaml.Node, entry: str) -> str:
        """The text with the block list `node` as a mapping, and `entry` at its end."""
        lines = self.append(node, f"- {entry}").splitlines(keepends=True)
        for number in range(node.start_mark.line, node.value[-1].end_mark.line + 2):
            item = re.sub(r"^( *)- +([\w-]+):?", lambda match: f"{match[1] or '  '}{match[2]}:", lines[number])
            lines[number] = item
        return "".join(lines)

    def _content_end(self, node: yaml.Node) -> int:
        """Where the last value of `node` ends. A block collection's own end mark lies past trailing comments."""
        if isinstance(node, yaml.CollectionNode) and not node.flow_style:
            child = _last_child(node)
            if isinstance(node, yaml.MappingNode) and self.offset(child.start_mark) < self.offset(
                node.value[-1][0].end_mark
            ):
                return self.offset(node.value[-1][0].end_mark)  # an alias, whose marks are those of its anchor
            return self._content_end(child)
        return self.offset(node.end_mark)


def _last_child(node: yaml.Node) -> yaml.Node:
    child: yaml.Node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return child
