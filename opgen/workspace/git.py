"""The little that opgen asks of git. A workspace need not be a repository, nor git be installed."""

import re
import subprocess
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path

from opgen.spec.author import parse_author


def git(folder: Path, *arguments: str) -> str | None:
    """What the command prints, or None if it fails."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "--no-optional-locks", *arguments]
        result = subprocess.run(
            command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace", check=True
        )
        return result.stdout.strip()
    return None


def is_repository(folder: Path) -> bool:
    return git(folder, "rev-parse", "--is-inside-work-tree") == "true"


@cache
def signature(folder: Path, slug: str) -> str | None:
    """The `author` of a port that is made today by whoever git would credit with the next commit."""
    identity = is_repository(folder) and git(folder, "-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
    if not identity:
        return None
    name, _, rest = identity.partition(" <")
    handle = re.sub(r"[^\w.]+", "-", git(folder, "config", "github.user") or name).strip("-.")
    with suppress(ValueError):  # git takes a name or an address that a signature cannot hold
        return parse_author(f"{handle}-{date.today()}-{slug} <{rest.partition('>')[0]}>").text
    return None
