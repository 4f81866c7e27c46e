"""The command lines of `script/bench_perf.py` and `script/bench_dispatch.py`."""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..target import Unsupported
from . import benchmark
from .cases import Case, name_of
from .compare import ensure
from .environment import environment
from .implementations import NAMES, variant
from .scripts import announce, parser_for
from .subject import Report, Subject
from .timed import check_timed
from .timing import Pace, time_in_turn

_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_ROUTES = ("native", "direct", "registered")


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def _parser(description: str) -> argparse.ArgumentParser:
    parser = parser_for(description)
    parser.add_argument("--device", help="such as cuda:1")
    parser.add_argument("--dtype", help="only the cases of this dtype")
    parser.add_argument("--shape", type=int, nargs="+", help="in place of the spec's `bench` shapes")
    parser.add_argument("--warmup", type=int, default=Pace.warmup)
    parser.add_argument("--iters", type=_count, default=Pace.iterations)
    parser.add_argument("--json-out", type=Path, help="also write the figures to this file")
    return parser


def _cases(subject: Subject, options: argparse.Namespace) -> list[Case]:
    cases = benchmark.bench_cases(subject)
    if options.shape:
        cases = list({case.dtype: benchmark.resized(case, options.shape) for case in cases}.values())
    wanted = options.dtype and getattr(torch, _DTYPES.get(options.dtype, options.dtype), options.dtype)
    known = ", ".join(dict.fromkeys(name_of(case.dtype) for case in cases))
    cases = [case for case in cases if wanted in (None, case.dtype)]
    ensure(cases, f"there is no case of dtype {options.dtype}; choose from {known}")
    return cases


def _save(subject: Subject, path: Path | None, figures: dict[str, Any]) -> None:
    if path:
        header = {"format": 1, "op": subject.operator.name, "platform": subject.profile.name}
        content = header | {"environment": environment(subject.profile, subject.device)} | figures
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, indent=2) + "\n", "utf-8")


def _figure(value: float | None, digits: int) -> str:
    return f"{'-' if value is None else format(value, f'.{digits}f'):>12}"


def bench_perf(folder: Path) -> int:
    parser = _parser("Time the operator beside the native one, forward and backward.")
    parser.add_argument("--impl", help=f"time this one beside native: {', '.join(NAMES)} or PATH:FUNCTION")
    options = parser.parse_args()

    def run() -> Report:
        subject = Subject.at(folder, options.profile, options.device)
        cases = _cases(subject, options)
        names = list(dict.fromkeys([options.impl or "ours", "native"]))
        if not options.impl and variant(subject.operator, subject.profile, "triton") not in (None, subject.backend):
            names.append("triton")
        width = max(len(case.id) for case in cases) + 10
        print(" " * width + "".join(f"{name[-9:] + ' ms':>12}{'GB/s':>12}" for name in names) + f"{'speedup':>12}")
        rows = []
        for row in benchmark.compare(subject, cases, names, Pace(options.warmup, options.iters)):
            figures = "".join(_figure(row[f"{name}_ms"], 4) + _figure(row[f"{name}_GBps"], 2) for name in names)
            print(f"{row['case'] + ' ' + row['direction']:{width}}{figures}{_figure(row['speedup'], 2)}", flush=True)
            rows.append(row)
        for name, reason in dict.fromkeys(item for row in rows for item in row["reasons"].items()):
            print(f"{name} is not timed where it shows `-`: {reason}")
        _save(subject, options.json_out, {"rows": rows})
        ensure(any(row[f"{names[0]}_ms"] for row in rows), f"{names[0]} ran on none of the cases")
        return subject.report(f"{len(rows)} timings")

    return announce("bench_perf", run)


def bench_dispatch(folder: Path) -> int:
    options = _parser("Time what registration adds to a call, on the smallest case.").parse_args()

    def run() -> Report:
        subject = Subject.at(folder, options.profile, options.device)
        case = _cases(subject, options)[0]
        check_timed(subject, case)
        print(case.id)
        time_route = partial(_time_route, folder, subject.profile.name, str(subject.device), case)
        rows = []
        for route in _ROUTES:
            # A registration, or a long run before it, changes what a process measures.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                rows.append(row := process.submit(time_route, route, Pace(options.warmup, options.iters)).result())
            print(f"{route:12}{_figure(row['median_ms'], 4)} ms  {row['reason'] or ''}".rstrip(), flush=True)
        *others, registered = (row["median_ms"] for row in rows)
        added = {
            f"a1_minus_{route}_ms": round(registered - taken, 6) if registered and taken else None
            for route, taken in zip(_ROUTES, others, strict=False)
        }
        _save(subject, options.json_out, {"case": case.id, "rows": rows, **added})
        overhead = added["a1_minus_native_ms"]
        return subject.report("not registered" if overhead is None else f"{overhead:+.4f} ms beside native")

    return announce("bench_dispatch", run)


def _time_route(folder: Path, platform: str, device: str, case: Case, route: str, pace: Pace) -> dict[str, Any]:
    subject = Subject.at(folder, platform, device)
    arguments, counter = case.placed(case.values(), subject.device), dict[str, int]()
    with ExitStack() as stack:
        try:
            if route != "native":
                benchmark.require_hit(subject, case, arguments)
            if route == "registered":
                stack.enter_context(subject.register(counter))
                positional, named = subject.operator.split(arguments)
                call = partial(subject.operator.overload, *positional, **named)
            else:
                call = partial(benchmark.bound(subject, "native" if route == "native" else "ours", arguments))
            call()
        except (Unsupported, NotImplementedError) as error:
            return {"mode": route, "median_ms": None, "hits": 0, "reason": str(error)}
        timings = time_in_turn(subject, {route: call}, pace)
    calls, hits = 1 + timings.warmup + timings.iterations, counter.get("n", 0)
    ensure(route != "registered" or hits >= calls, f"{hits} of {calls} registered calls reached the kernel")
    return {"mode": route, "median_ms": round(timings.milliseconds[route], 6), "hits": hits, "reason": None}
