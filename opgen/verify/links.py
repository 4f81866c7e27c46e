"""The relative links and anchors of Markdown files."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

_FENCED = re.compile(r"^ *(`{3,}|~{3,}).*?^ *\1", re.MULTILINE | re.DOTALL)
_CODE_OR_ESCAPE = re.compile(r"\\.|(`+)[^\n]*?\1")
_LINK = re.compile(r"\]\(\s*<?([^\s)>]+)|^ *\[[^\]^]+\]: +<?([^\s>]+)", re.MULTILINE)
_ABSOLUTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|/")


def broken_links(folder: Path) -> list[str]:
    """One sentence for each link, in the Markdown files under `folder`, that leads nowhere."""
    faults = []
    for page in sorted(folder.rglob("*.md")):
        for inline, reference in _LINK.findall(_CODE_OR_ESCAPE.sub("", _prose(page))):
            link = inline or reference
            if not _ABSOLUTE.match(link) and (fault := _fault(page, unquote(link))):
                faults.append(f"{page.relative_to(folder).as_posix()} links to {link}, {fault}")
    return list(dict.fromkeys(faults))


def _fault(page: Path, link: str) -> str:
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not target.exists():
        return "which does not exist"
    if anchor and target.suffix == ".md" and anchor.lower() not in _anchors(target):
        return "but there is no such heading"
    return ""


def _prose(page: Path) -> str:
    return _FENCED.sub("", page.read_text("utf-8", errors="replace")) if page.is_file() else ""


def _anchors(page: Path) -> set[str]:
    """As GitHub derives them from headings, and those written as `<a id>`."""
    text = _prose(page)
    headings = [
        re.sub(r"\]\(.*?\)", "", heading) for heading in re.findall(r"^#{1,6} +(.*?)[ #]*$", text, re.MULTILINE)
    ]
    slugs = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    repeats = {f"{slug}-{number}" for slug, count in slugs.items() for number in range(1, count)}
    return {*slugs, *repeats, *map(str.lower, re.findall(r"""<a\s[^>]*?(?:id|name)=["']([^"']+)""", text))}
