"""Edits to a spec or profile that change only the text they must, so its comments, quoting and line ends stay."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import yaml

from opgen.errors import InputError
from opgen.spec.document import Document, parse_document
from opgen.spec.layout import Span, layout

_BREAK = r"\r\n?|\n"
UNSET = object()  # a change that empties a key, where None leaves it as it is


def with_platform(document: Document, platform: str, settings: Mapping[str, object] | None = None) -> str:
    """The spec's text with `platform` listed, and with `settings`, which may nest, merged into its entry.

    A platform that is listed already must be spelt as the spec spells it.
    """
    listed, text = document.data.get("platforms"), document.text
    entry = layout(text).entry("platforms")
    if not isinstance(listed, list) or entry is None or not entry[1].children:
        return with_values(document, {"platforms": {platform: settings}})
    if settings:  # a list has no place for them
        mapped = _checked(document, _as_mapping(text, *entry), {"platforms": dict.fromkeys(listed)})
        return with_platform(parse_document(document.path, mapped), platform, settings)
    if platform in listed:
        return text
    item = platform if entry[1].is_flow else f"- {platform}"
    return _checked(document, _appended(text, entry[1], item), {"platforms": [*listed, platform]})


def without_platforms(document: Document, platforms: Collection[str]) -> str:
    """The text of a spec that lists its platforms one below another, as the catalogue's do, without these."""
    listed, text = document.data["platforms"], document.text
    entry = layout(text).entry("platforms")
    assert entry and isinstance(listed, dict)
    for key, value in reversed(list(zip(entry[1].items, entry[1].children[1::2], strict=True))):
        if getattr(key.event, "value", None) in platforms:
            text = text[: key.start].rstrip(" ") + text[value.end :].partition("\n")[2]
    return _checked(document, text, {"platforms": {key: item for key, item in listed.items() if key not in platforms}})


def with_values(document: Document, changes: Mapping[str, object]) -> str:
    """The document's text with the nested `changes` merged into it."""
    wanted, text = _merged(document.data, changes), document.text
    for path in _paths(changes):
        text = _with_value(text, path, wanted)
    return _checked(document, text, {key: wanted[key] for key in changes})


def renamed(document: Document, name: str) -> str:
    """The spec's text for an operator called `name`. An override keeps its aten schema."""
    text = document.text
    if (entry := layout(text).entry("schema")) and not str(document.data["schema"]).lstrip().startswith("aten::"):
        start = entry[1].start
        text = text[:start] + re.sub(rf"\b{document.data['name']}(?=\s*\()", name, text[start:], count=1)
    return with_values(parse_document(document.path, text), {"name": name})


def flow(value: object) -> str:
    """One line of YAML, quoted only where it has to be."""
    if isinstance(value, Mapping | None):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in (value or {}).items()) + "}"
    if value is UNSET:
        return "null"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(flow, value))}]"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    is_plain = re.fullmatch(r"\w[\w.+-]*( [\w.+-]+)*", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def _with_value(text: str, path: Sequence[str], wanted: Any) -> str:
    """Follow `path` as far as it is written out, and there write what `wanted` has at that point."""
    mapping = layout(text)
    for depth, step in enumerate(path):
        wanted = wanted[step]
        entry = mapping.entry(step)
        if entry is None:
            is_bare = wanted is None and not mapping.is_flow
            return _appended(text, mapping, f"{flow(step)}:" if is_bare else f"{flow(step)}: {flow(wanted)}")
        (key, value), rest = entry, path[depth + 1 :]
        if not (rest and value.is_mapping):
            break
        mapping = value
    if wanted is None or (isinstance(wanted, dict) and not rest):
        return text
    written = flow(wanted)
    if rest and isinstance(value.event, yaml.AliasEvent):  # the others that use the anchor must not change
        written = f"{{<<: *{value.event.anchor}, {flow(rest[0])}: {flow(wanted[rest[0]])}}}"
    gap = text[key.end : value.start] if value.start < value.end and (value.is_flow or not value.children) else ": "
    return text[: key.end] + gap + written + text[value.end :]


def _appended(text: str, collection: Span, item: str) -> str:
    if not collection.children:
        return text[: collection.end - 1] + item + text[collection.end - 1 :]
    end, newline = collection.children[-1].end, next(iter(re.findall(_BREAK, text)), "\n")
    comma = " ," if text[end - 1] == ":" else ","
    if collection.is_flow and newline not in text[end : collection.end]:
        return f"{text[:end]}{comma} {item}{text[end:]}"
    indent = _indent(text, collection.items[-1].start)
    # Comments that are indented further belong to the item above.
    rest_of_item = re.compile(rf"[^\r\n]*({newline}{indent} +#[^\r\n]*)*").match(text, end)
    assert rest_of_item
    tail = rest_of_item[0]
    if collection.is_flow:
        tail, item = (tail, f"{item},") if tail.lstrip().startswith(",") else (comma + tail, item)
    return text[:end] + tail + newline + indent + item + text[rest_of_item.end() :]


def _as_mapping(text: str, key: Span, names: Span) -> str:
    if names.is_flow:
        opening = text.index("[", names.start)
        return f"{text[:opening]}{{{text[opening + 1 : names.end - 1]}}}{text[names.end :]}"
    for item in reversed(names.items):
        deeper = "  " if _indent(text, item.start) == _indent(text, key.start) else ""
        text = f"{text[: text.rindex('-', 0, item.start)]}{deeper}{text[item.start : item.end]}:{text[item.end :]}"
    return text


def _indent(text: str, offset: int) -> str:
    line = re.split(_BREAK, text[:offset])[-1]
    return " " * (len(line) - len(line.lstrip(" ")))


def _merged(data: object, changes: object) -> Any:
    if not isinstance(changes, Mapping):
        return data if changes is None else changes
    old = data if isinstance(data, dict) else {}
    return old | {key: _merged(old.get(key), value) for key, value in changes.items()}


def _paths(changes: object) -> list[tuple[str, ...]]:
    if not isinstance(changes, Mapping) or not changes:
        return [()]
    return [(key, *rest) for key, value in changes.items() for rest in _paths(value)]


def _checked(document: Document, text: str, changed: Mapping[str, object]) -> str:
    """`text`, if it says what the document said but for the `changed` top-level keys."""
    try:
        if _meaning(parse_document(document.path, text).data) == _meaning({**document.data, **changed}):
            return text
    except InputError:
        pass
    message = f"this cannot be edited in place, as when it has an anchor that others use; make it say {flow(changed)}"
    raise InputError(document.problem(message, tuple(changed)[:1]))


def _meaning(value: object) -> object:
    if value is UNSET:
        return {}
    if isinstance(value, Mapping | None):
        return {key: _meaning(item) for key, item in (value or {}).items()}
    return [_meaning(item) for item in value] if isinstance(value, list | tuple) else str(value).strip()
