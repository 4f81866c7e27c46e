"""Who signs a port: `ada-2026-03-14-cambricon <ada@example.com>`."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any

_FORM = re.compile(
    r"(?P<handle>\w[\w.-]*?)[- ](?P<day>\d{4}-\d\d-\d\d)-(?P<slug>\w[\w.-]*) <(?P<email>[^\s<>]+@[^\s<>]+)>"
)


@dataclass(frozen=True)
class Author:
    text: str
    handle: str
    email: str

    @property
    def lines(self) -> tuple[str, str]:
        """The comments at the top of the platform's file."""
        return self.text.partition(" <")[0], f"{self.handle} <{self.email}>"


def parse_author(value: Any) -> Author:
    match = _FORM.fullmatch(value) if isinstance(value, str) and value.isprintable() else None
    if match is None:
        raise ValueError(
            "write `author` as `<handle>-YYYY-MM-DD-<slug> <e-mail>`: ada-2026-03-14-cuda <ada@example.com>"
        )
    try:
        date.fromisoformat(match["day"])
    except ValueError:
        raise ValueError(f"`{match['day']}` is no date") from None
    return Author(value, match["handle"], match["email"])
