"""The results of verify, as a person reads them: on a terminal, or in a pull request."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from opgen.translation import Phrase, translated
from opgen.verify.results import BESIDE_THE_CHECKLIST, CHECKLIST, Check, Status, is_ok

STYLES = {"pass": "green", "fail": "bold red", "not-run": "yellow"}
_BOXES = {"pass": "[x]", "fail": "[!]", "not-run": "[ ]"}
_PLACES = {"device": Phrase("on the chip"), "simulated": Phrase("simulated"), "compiled": Phrase("compiled only")}


class _Line(NamedTuple):
    style: str
    check: str
    place: str
    text: str


@dataclass(frozen=True)
class _Item:
    title: str
    checks: Sequence[Check]

    @property
    def status(self) -> Status:
        statuses = {check.status for check in self.checks}
        return "fail" if "fail" in statuses else "pass" if statuses == {"pass"} else "not-run"

    @property
    def headline(self) -> str:
        """Where it passed, and where it did not."""
        unfinished = {check.platform for check in self.checks if check.status != "pass"}
        passed = [check for check in self.checks if check.platform not in unfinished]
        groups = {words: [check for check in passed if check.evidence == key] for key, words in _PLACES.items()}
        groups[Phrase("FAILED")] = [check for check in self.checks if check.status == "fail"]
        groups[Phrase("not run")] = [check for check in self.checks if check.status == "not-run"]
        parts = [check.detail for check in passed if check.platform is None]
        for words, checks in groups.items():
            if platforms := _platforms(checks):
                parts.append(Phrase("{words}: {platforms}", words=words, platforms=platforms))
            elif checks and checks[0].status == "not-run":
                parts.append(Phrase("not run: {reason}", reason=checks[0].detail))
            elif checks and checks[0].status == "fail":
                parts.append(words)
        return Phrase.joined("; ", parts) or Phrase("not run")

    def lines(self, with_passes: bool) -> Iterator[tuple[str, str]]:
        """What there is to say below the headline, each with its style. Platforms that agree share a line."""
        said: dict[_Line, list[Check]] = defaultdict(list)
        has_several = len({check.check for check in self.checks}) > 1
        for check in self.checks:
            name = check.check if has_several else ""
            place = _PLACES[check.evidence] if check.evidence == "simulated" else ""
            parts = filter(None, (check.detail, check.advice))
            if check.status == "fail":
                said[_Line("red", name, place, Phrase.joined("\n", parts))].append(check)
            elif check.platform and (with_passes or check.status == "not-run"):
                said[_Line("dim", name, place, Phrase.joined("; ", parts))].append(check)
        for check in self.checks:
            for note in check.notes:
                said[_Line("yellow", "", "", note)].append(check)
        for line, checks in said.items():
            place = line.place and Phrase("({place})", place=line.place)
            label = Phrase.joined(" ", filter(None, (_platforms(checks), place, line.check)))
            yield line.style, Phrase("{label}: {text}", label=label, text=line.text) if label else line.text


def _platforms(checks: Iterable[Check]) -> str:
    return ", ".join(dict.fromkeys(check.platform for check in checks if check.platform))


def _operators(checks: Sequence[Check]) -> Iterator[tuple[str, list[_Item]]]:
    for operator, group in groupby(checks, lambda check: check.op):
        own = list(group)
        items = [
            _Item(title, [check for check in own if check.check in names])
            for title, names in (CHECKLIST | BESIDE_THE_CHECKLIST).items()
        ]
        is_whole = any(check.check == "files" for check in own)  # a rerun of one case is not
        yield operator, [item for item in items if item.checks or (is_whole and item.title in CHECKLIST)]


def _closing(checks: Sequence[Check]) -> Iterator[str]:
    passed, failed, waiting = (sum(check.status == status for check in checks) for status in _BOXES)
    yield Phrase(
        "{verdict}: {passed} checks passed, {failed} failed, {waiting} not run.",
        verdict=Phrase("OK") if is_ok(checks) else Phrase("FAILED"),
        passed=passed,
        failed=failed,
        waiting=waiting,
    )
    if any(check.evidence == "simulated" for check in checks):
        yield Phrase("Simulated means run on a stand-in, and not tested on the chip.")


def checklist(checks: Sequence[Check], language: str = "en") -> Iterator[Text]:
    width = max(cell_len(translated(title, language)) for title in CHECKLIST) + 2
    for operator, items in _operators(checks):
        yield Text(operator, "bold")
        for item in items:
            box = _BOXES[item.status] if item.title in CHECKLIST else "   "
            title, headline = translated(item.title, language), translated(item.headline, language)
            yield Text.assemble("  ", (box, STYLES[item.status]), " ", title, " " * (width - cell_len(title)), headline)
            # The passes of many platforms would bury the rest, but timings differ on each.
            is_short = len({check.platform for check in item.checks}) == 1
            for style, line in item.lines(is_short or any(check.check == "performance" for check in item.checks)):
                yield Text("        " + translated(line, language).replace("\n", "\n          "), style)
        yield Text()
    total, *remarks = (translated(line, language) for line in _closing(checks))
    yield Text(total, "bold green" if is_ok(checks) else "bold red")
    yield from (Text(remark, "dim") for remark in remarks)


def markdown(checks: Sequence[Check], language: str = "en") -> Iterator[str]:
    def say(text: str) -> str:
        return _escaped(translated(text, language))

    for operator, items in _operators(checks):
        yield f"### `{operator}`\n"
        for item in items:
            box = "" if item.title not in CHECKLIST else "[x] " if item.status == "pass" else "[ ] "
            yield f"- {box}**{say(item.title)}**: {say(item.headline)}"
            yield from (f"  - {say(line)}" for _, line in item.lines(with_passes=True))
        yield ""
    yield " ".join(map(say, _closing(checks)))


def _escaped(text: str) -> str:
    """One line, in which only code spans are markup, so that nothing a kernel prints can tick a box."""
    line = re.sub(r"\s*\n\s*", "; ", text.strip())
    return re.sub(r"(`[^`]+`)|[\\`*\[\]<>|&~$]|\b_|_\b", lambda match: match[1] or f"\\{match[0]}", line)
