"""The relative links and anchors of Markdown files."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

from opgen.spec.document import text_of

_FENCED = re.compile(r"^ *(`{3,}|~{3,}).*?^ *\1", re.MULTILINE | re.DOTALL)
_CODE_OR_ESCAPE = re.compile(r"\\.|(`+)[^\n]*?\1")
_LINK = re.compile(r"\]\(\s*<?([^\s)>]+)|^ *\[[^\]^]+\]: +<?([^\s>]+)", re.MULTILINE)
_LINK_TO_A_FILE = re.compile(r"\[[^\]]*\]\((?!http|mailto)([^\s#)]+)(?:#([^\s)]+))?\)")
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


def links_that_flagos_refuses(folder: Path) -> list[str]:
    """FlagOS-OP's CI reads links as plain text, inline code too, and knows no anchor but `<a id="...">`."""
    faults = []
    for page in sorted(folder.rglob("*.md")):
        for name, anchor in _LINK_TO_A_FILE.findall(_prose(page)):
            target, start = page.parent / name, f"{page.relative_to(folder).as_posix()} links to {name}"
            tag = f'<a id="{anchor}"'
            if not target.exists():
                faults.append(f"{start}{anchor and '#'}{anchor}, which does not exist")
            elif anchor and tag not in text_of(target):
                faults.append(f"{start}#{anchor}, which FlagOS-OP's CI finds only as `{tag}></a>`; put that there")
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
    return _FENCED.sub("", text_of(page))


def _anchors(page: Path) -> set[str]:
    """As GitHub derives them from headings, and those written as `<a id>`."""
    text = _prose(page)
    headings = [
        re.sub(r"\]\(.*?\)", "", heading) for heading in re.findall(r"^#{1,6} +(.*?)[ #]*$", text, re.MULTILINE)
    ]
    slugs = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    repeats = {f"{slug}-{number}" for slug, count in slugs.items() for number in range(1, count)}
    return {*slugs, *repeats, *map(str.lower, re.findall(r"""<a\s[^>]*?(?:id|name)=["']([^"']+)""", text))}
