"""The prose of a Markdown template: each heading, paragraph, list item and table cell.

A template is written in plain English, with no marks for translation. Before Jinja reads it, its prose is replaced and
all else is kept, so every language has the one structure.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from opgen.translation import Phrase, translated

_TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)
# Tags are masked by these, character for character, so that a `|` inside one is not taken for a table's.
_VALUE, _STATEMENT = "\x00", "\x01"
_BLOCK = re.compile(
    r"""
      ^(?P<fence>```+) .*\n (?P<code>(?:.*\n)*?) (?P=fence)
    | ^\x01* \| (?P<row>.*)
    | ^\x01* \#+[ ] (?P<heading>.*)
    | ^[ \x01]* (?: -[ ]\[[ x\x00]+\][ ] | [->][ ] | [\d\x00]+\.[ ] )?  # a list's marker
      (?P<text> [^ \x01\n].* (?: \n[ ]* (?![-|>\#\x01 ] | ``` | \d+\.[ ]) .+ )* )  # and wrapped lines
    """,
    re.MULTILINE | re.VERBOSE,
)
_PIECES = {"code": r"(?<=  # ).+", "row": r"[^|]+", "heading": ".+", "text": r"(?s).+"}
# Code, link targets, file names and HTML are the same in every language.
_NO_WORDS = re.compile(r"`[^`]*`|\]\([^)]*\)|[\w\0]*[./_][\w\0./]*[\w\0/]|<[^>]*>")


@dataclass(frozen=True)
class Passage:
    start: int
    end: int
    phrase: Phrase  # with `{1}`, `{2}`, ... for the tags


def passages(source: str) -> Iterator[Passage]:
    masked = _TAG.sub(lambda tag: (_VALUE if tag[0].startswith("{{") else _STATEMENT) * len(tag[0]), source)
    for block in _BLOCK.finditer(masked):
        kind = str(block.lastgroup)
        for piece in re.compile(_PIECES[kind]).finditer(masked, *block.span(kind)):
            text = piece[0].strip(" " + _STATEMENT)
            if re.search("[A-Za-z]{2}", _NO_WORDS.sub("", text)):
                start = piece.start() + piece[0].index(text)
                yield Passage(start, start + len(text), _phrase(source[start : start + len(text)]))


def translated_template(source: str, language: str) -> str:
    for passage in reversed(list(passages(source))):
        if (text := translated(passage.phrase, language)) != passage.phrase:
            source = source[: passage.start] + text + source[passage.end :]
    return source


def _phrase(text: str) -> Phrase:
    numbers = count(1)
    tags = {str(number): tag for number, tag in enumerate(_TAG.findall(text), 1)}
    message = _TAG.sub(lambda _: f"{{{next(numbers)}}}", text)
    return Phrase(" ".join(message.split()), **tags)
