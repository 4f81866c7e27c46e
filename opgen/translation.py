"""Text that a reader sees in the workspace's language. The English is its key in `templates/<language>.yaml`."""

import re
from collections.abc import Iterable, Mapping
from functools import cache

import yaml

from opgen.resources import TEMPLATES

LANGUAGES = ("en", "zh")


class Phrase(str):
    """English text that remembers how it was put together, so that it can be said again in another language.

    `Phrase("at most {count} programs", count=48)` is the string "at most 48 programs" for all other purposes.
    """

    message: str
    values: Mapping[str, object]

    def __new__(cls, message: str, /, **values: object) -> "Phrase":
        self = super().__new__(cls, filled(message, values))
        self.message, self.values = message, values
        return self

    @classmethod
    def joined(cls, separator: str, parts: Iterable[object]) -> "Phrase":
        """`str.join`, with each part still translatable."""
        values = {str(number): part for number, part in enumerate(parts)}
        return cls(separator.join(f"{{{name}}}" for name in values), **values)


def counted(count: int, noun: str, plural: str = "") -> str:
    """For the command line, which speaks English."""
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def filled(message: str, values: Mapping[str, object]) -> str:
    return re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), message)


def translated(text: object, language: str) -> str:
    """Only a `Phrase` changes, so a user's own words are never touched."""
    if not isinstance(text, Phrase):
        return str(text)
    values = {name: translated(value, language) for name, value in text.values.items()}
    return filled(translations(language).get(text.message, text.message), values)


@cache
def translations(language: str) -> dict[str, str]:
    return {} if language == "en" else yaml.load((TEMPLATES / f"{language}.yaml").read_bytes(), yaml.BaseLoader)
