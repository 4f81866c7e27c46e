"""Where each value of a YAML text lies. Unlike PyYAML's nodes, an alias has a place of its own here."""

import re
from dataclasses import dataclass, field

import yaml

from opgen.spec.document import LOADER


@dataclass
class Span:
    event: yaml.Event
    start: int
    end: int  # of the last visible character: comments and blank lines that follow are no part of a value
    children: list["Span"] = field(default_factory=list)  # of a mapping: key, value, key, ...

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, yaml.MappingStartEvent)

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.event, "flow_style", False))

    @property
    def items(self) -> list["Span"]:
        """The keys of a mapping, or the items of a list."""
        return self.children[::2] if self.is_mapping else self.children

    def entry(self, name: str) -> tuple["Span", "Span"] | None:
        """A key that is written in this mapping itself, and its value."""
        entries = zip(self.children[::2], self.children[1::2], strict=True)
        return next((entry for entry in entries if getattr(entry[0].event, "value", None) == name), None)


def layout(text: str) -> Span:
    """Of a text that `parse_document` has accepted."""
    # PyYAML's two loaders count characters differently after a byte-order mark, but agree on lines and columns.
    breaks = re.finditer("\r\n|[\n\r\x85\u2028\u2029]", text)
    lines = [int(text.startswith("\ufeff")), *(match.end() for match in breaks), len(text)]
    parents = [Span(yaml.StreamStartEvent(), 0, 0)]
    for event in yaml.parse(text.removeprefix("\ufeff"), LOADER):
        start, end = (lines[mark.line] + mark.column for mark in (event.start_mark, event.end_mark) if mark)
        if isinstance(event, yaml.CollectionEndEvent):
            closed = parents.pop()
            closed.end = end if closed.is_flow else closed.children[-1].end
        elif isinstance(event, yaml.NodeEvent):
            siblings = parents[-1].children
            if start == end and siblings:  # an empty value lies after its key's colon, if there is one
                colon = re.compile(r"([ \t]*:)?").match(text, siblings[-1].end)
                start = end = colon.end() if colon else end
            siblings.append(Span(event, start, start + len(text[start:end].rstrip())))
            if isinstance(event, yaml.CollectionStartEvent):
                parents.append(siblings[-1])
    return parents[0].children[0]
