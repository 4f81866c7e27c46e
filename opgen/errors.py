"""The failures that a user can cause, each with what the command line needs to report it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from unicodedata import normalize

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Location:
    file: str
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Problem:
    message: str
    location: Location | None = None
    path: KeyPath = field(default=(), compare=False)  # the keys that lead to it in its file
    offset: int = field(default=0, compare=False)  # of the character, in the text at `path`

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" if self.location else self.message


class InputError(Exception):
    """Bad usage or a bad spec. Nothing has been written."""

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = tuple(dict.fromkeys(Problem(item) if isinstance(item, str) else item for item in problems))
        super().__init__("\n".join(map(str, self.problems)))


class BlockedError(Exception):
    """The input is good, but files or a missing tool are in the way."""


class TextError(ValueError):
    """A fault at one character of a formula or a schema."""

    def __init__(self, message: str, offset: int = 0) -> None:
        super().__init__(message)
        self.offset = offset


class SpecError(Exception):
    """A fault at one key of a spec, raised by code that does not know the file."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path: KeyPath = path


class FileError(SpecError):
    """A fault at one place of a file in `specs/<op>/`, which is named from there."""

    def __init__(self, message: str, file: str, line: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.place = Location(file, line, column)


@contextmanager
def as_input_error() -> Iterator[None]:
    """For checking an option with a validator of specs, which raises ValueError."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def in_line_order(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(problems, key=lambda problem: problem.location.line if problem.location else 0)


def unknown(kind: str, word: str, choices: Iterable[str]) -> str:
    """Say that `word` is no `kind`, and name the nearest choice or else all of them."""
    known = list(choices)
    if (plain := normalize("NFKC", word)) != word:
        return f"unknown {kind} `{word}`, which has full-width or other special characters; type `{plain}`"
    if nearest := get_close_matches(word.lower(), known, n=1):
        return f"unknown {kind} `{word}`; did you mean `{nearest[0]}`?"
    return f"unknown {kind} `{word}`; " + (f"choose from {', '.join(known)}" if known else "there are none")
