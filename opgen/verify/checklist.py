"""The results of verify, as a person reads them on a terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.text import Text

from opgen.verify.results import CHECKLIST, Check, is_ok

_MARKS = {"pass": ("[x]", "green"), "fail": ("[!]", "bold red"), "not-run": ("[ ]", "yellow")}
_PLACES = {"device": "on the chip", "simulated": "simulated", "compiled": "compiled only"}
_TITLE_WIDTH = max(map(len, CHECKLIST)) + 2


def checklist(checks: Sequence[Check]) -> Iterator[Text]:
    for operator, group in groupby(checks, lambda check: check.op):
        own = list(group)
        yield Text(operator, "bold")
        for title, names in CHECKLIST.items():
            yield from _item(title, [check for check in own if check.check in names])
        yield Text()
    counts = {status: sum(check.status == status for check in checks) for status in _MARKS}
    verdict = ("OK", "bold green") if is_ok(checks) else ("FAILED", "bold red")
    yield Text.assemble(
        verdict, f": {counts['pass']} checks passed, {counts['fail']} failed, {counts['not-run']} not run."
    )
    if any(check.evidence == "simulated" for check in checks):
        yield Text("Simulated is not tested on the chip: its owner runs `opgen verify --platform NAME` there.", "dim")


def _item(title: str, checks: Sequence[Check]) -> Iterator[Text]:
    status = next((status for status in ("fail", "not-run") if any(check.status == status for check in checks)), "pass")
    yield Text.assemble("  ", _MARKS[status], f" {title:{_TITLE_WIDTH}}", _summary(checks))
    for check in checks:
        if check.status == "fail":
            place = f" on {check.platform} ({_PLACES.get(check.evidence, 'static')})" if check.platform else ""
            yield Text.assemble("      ", (f"{check.check}{place}: ", "red"), check.detail)


def _summary(checks: Sequence[Check]) -> str:
    unfinished = {check.platform for check in checks if check.status != "pass"}
    passed = [check for check in checks if check.platform not in unfinished]
    parts = [check.detail for check in passed if check.platform is None]
    for evidence, words in _PLACES.items():
        if platforms := dict.fromkeys(
            check.platform for check in passed if check.platform and check.evidence == evidence
        ):
            parts.append(f"{words}: {', '.join(platforms)}")
    if waiting := [check for check in checks if check.status == "not-run"]:
        parts.append(f"not run: {waiting[0].detail}")
    return "; ".join(parts)
