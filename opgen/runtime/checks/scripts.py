"""The command lines of the files in an operator's `script/` and `test/` folders."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ..loading import module_at, operator_at
from . import golden, timing
from .subject import Report, Subject

LEVELS = ("kernel_level", "op_level", "framework_level")


def _parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("profile", nargs="?", help="the platform; by default the chip that is present")
    return parser


def _report(name: str, check: Callable[[], Report]) -> int:
    try:
        report = check()
    except (AssertionError, RuntimeError) as error:
        print(f"FAIL {name}: {error}", file=sys.stderr)
        return 1
    print(f"PASS {name} on {report['platform']}: {report['detail']}")
    return 0


def run_levels(folder: Path, levels: Sequence[str] = LEVELS) -> int:
    profile = _parser(f"Run {', '.join(levels)}.").parse_args().profile
    return max(_report(level, lambda level=level: module_at(folder, f"test.{level}").run(profile)) for level in levels)  # type: ignore[misc]


def gen_golden(folder: Path) -> int:
    parser = argparse.ArgumentParser(description="Make the golden data.")
    parser.add_argument("--device", default="cpu", choices=["cpu"], help="golden data is always made on the CPU")
    parser.add_argument("--out", type=Path, default=folder / "goldendata")
    parser.add_argument("--spec", type=Path, default=folder / "goldendata" / "inputs_spec.yaml")
    options = parser.parse_args()
    print(f"wrote {golden.generate(operator_at(folder), options.out, options.spec)} cases to {options.out}")
    return 0


def check_accuracy(folder: Path) -> int:
    parser = _parser("Hold an implementation to the golden data.")
    parser.add_argument("--impl", default="ours", choices=["ours", "reference", "native"])
    parser.add_argument("--device")
    parser.add_argument("--golden", type=Path, help="by default the operator's own, made if it is missing")
    options = parser.parse_args()

    def check() -> Report:
        subject = Subject.at(folder, options.profile, options.device)
        functions = {"reference": subject.operator.reference, "native": subject.operator.composed}
        return golden.check_golden(subject, functions.get(options.impl), options.golden)

    return _report("golden", check)


def bench(folder: Path, routes: Sequence[str]) -> int:
    parser = _parser(f"Time the operator: {', '.join(routes)}.")
    parser.add_argument("--device")
    parser.add_argument("--dtype")
    parser.add_argument("--warmup", type=int, default=20)
    parser.add_argument("--iters", type=int, default=100)
    parser.add_argument("--json-out", type=Path)
    options = parser.parse_args()

    def run() -> Report:
        subject = Subject.at(folder, options.profile, options.device)
        cases = [case for case in timing.bench_cases(subject) if options.dtype in (None, str(case.dtype)[6:])]
        rows = [
            timing.measure(subject, case, route, options.warmup, options.iters) for case in cases for route in routes
        ]
        for row in rows:
            print(f"{row['case']:48} {row['route']:10} {row['latency_ms']:10.4f} ms {row['GBps']:9.1f} GB/s")
        if options.json_out:
            options.json_out.write_text(json.dumps(rows, indent=2), "utf-8")
        return subject.report(f"{len(rows)} timings")

    return _report("benchmark", run)
