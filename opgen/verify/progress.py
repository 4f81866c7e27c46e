"""What verify shows while it runs: a bar on a terminal, and a line for each check in a log."""

import sys
from itertools import count

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from opgen.verify.results import Check


class ProgressLines:
    """It writes to standard error, from any thread."""

    def __init__(self) -> None:
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
        self._bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
        self._task = self._bar.add_task("looking for chips; the first run also builds their stand-in", total=None)
        self._numbers = count(1)
        self._total = 0

    def __enter__(self) -> "ProgressLines":
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def expect(self, total: int) -> None:
        self._total = total
        self._bar.update(self._task, total=total, description="starting torch")

    def advance(self, check: Check) -> None:
        place = check.platform and f"on {check.platform}{' (simulated)' if check.evidence == 'simulated' else ''}"
        description = " ".join(filter(None, (check.op, check.check, place)))
        self._bar.update(self._task, advance=1, description=description)
        number = f"[{next(self._numbers):{len(str(self._total))}}/{self._total}]"
        if self._bar.disable or check.status == "fail":
            sys.stderr.write(f"{number} {check.status.replace('fail', 'FAIL'):7} {description}\n")
