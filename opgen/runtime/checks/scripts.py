"""The command lines of an operator's `example.py`, its test levels and its golden-data scripts."""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ..loading import module_at, operator_at
from . import golden
from .compare import ensure
from .implementations import NAMES, implementation
from .selection import CaseNotRun, only
from .subject import Report, Subject

LEVELS = ("kernel_level", "op_level", "framework_level")


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("profile", nargs="?", help="the platform; by default the chip that is present")
    return parser


def announce(name: str, check: Callable[[], Report]) -> int:
    """Run a check, say how it went, and return the exit code."""
    try:
        report = check()
        ensure(report.get("ok") is True, f"it did not report success: {report!r}")
    except (AssertionError, RuntimeError, OSError, CaseNotRun) as error:
        print(f"FAIL {name}: {error}", file=sys.stderr)
        return 1
    print(f"PASS {name} on {report['platform']}: {report['detail']}")
    return 0


def run_levels(folder: Path, levels: Sequence[str] = LEVELS) -> int:
    parser = parser_for(f"Run {', '.join(levels)}.")
    parser.set_defaults(case=None)
    if len(levels) == 1:
        parser.add_argument("--case", metavar="ID", help="run only this case")
    options = parser.parse_args()
    runs = {level: partial(module_at(folder, f"test.{level}").run, options.profile) for level in levels}
    with only(options.case):
        return max(announce(level, run) for level, run in runs.items())


def gen_golden(folder: Path) -> int:
    parser = argparse.ArgumentParser(description="Make the golden data.")
    parser.add_argument("--device", default="cpu", choices=["cpu"], help="golden data is always made on the CPU")
    parser.add_argument("--out", type=Path, default=folder / "goldendata")
    parser.add_argument("--spec", type=Path, default=folder / "goldendata" / "inputs_spec.yaml")
    options = parser.parse_args()
    if not options.spec.is_file():
        parser.error(f"there is no file {options.spec}")
    print(f"wrote {golden.generate(operator_at(folder), options.out, options.spec)} cases to {options.out}")
    return 0


def check_accuracy(folder: Path) -> int:
    parser = parser_for("Hold an implementation to the golden data.")
    choices = f"{', '.join(NAMES)}, a platform, PATH:FUNCTION, or a1 for ours through the dispatcher"
    parser.add_argument("--impl", default="ours", help=choices)
    parser.add_argument("--device", help="such as cuda:1")
    parser.add_argument("--golden", type=Path, help="by default the operator's own, made if it is missing")
    options = parser.parse_args()

    def check() -> Report:
        name = options.impl
        if name in ("a1", "a1-triton"):
            return _check_registered(Subject.at(folder, options.profile, options.device), options.golden)
        if name not in NAMES and ":" not in name:
            return golden.check_golden(Subject.at(folder, name, options.device), None, options.golden)
        subject = Subject.at(folder, options.profile, options.device)
        function = implementation(subject, name)
        return golden.check_golden(subject, None if function == subject.direct else function, options.golden)

    return announce("golden", check)


def _check_registered(subject: Subject, data: Path | None) -> Report:
    data = data or golden.own_data(subject.operator)  # first, since on the CPU a registration reaches the reference too
    counter: dict[str, int] = {}
    with subject.register(counter):
        report = golden.check_golden(subject, subject.operator.dispatch, data)
    ensure(counter.get("n"), "no registered call reached the kernel")
    return report
