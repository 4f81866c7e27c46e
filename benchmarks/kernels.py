"""The generated `cuda` kernels beside eager PyTorch, Inductor, FlagGems, Liger and the memory floor.

    pip install flag_gems liger-kernel
    python benchmarks/kernels.py [WORD]... [--json FILE]

Every result is checked against float32 before it is timed. The exit code is 1 if ours is wrong or misses a target.
"""

import argparse
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module, metadata
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch
from kernel_calls import Call, checked_calls, copy_of, least_bytes
from kernel_cases import Case, cases, small_cases
from triton.testing import do_bench

Row = dict[str, Any]

PEERS = ("eager", "Inductor", "FlagGems", "Liger")
MEAN_TARGET = 1.2
_ROUNDS, _HOST_ROUNDS = 5, 60
_REPEATS = 20
_HEAD_START_CYCLES = 1_000_000  # for each repeat


def bench_microseconds(call: Call) -> float:
    """Host time that outlasts the cache's flush counts too."""
    return float(1e3 * do_bench(call, warmup=3, rep=15, return_mode="median"))


def device_microseconds(call: Call, repeats: int = _REPEATS) -> float:
    """As `do_bench`, but the device first idles until the host has queued every call."""
    flush = torch.empty(256 << 20, dtype=torch.int8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
    call()
    torch.cuda._sleep(repeats * _HEAD_START_CYCLES)
    for start, end in events:
        flush.zero_()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return 1e3 * median(start.elapsed_time(end) for start, end in events)


def host_microseconds(call: Call, calls: int = 200) -> float:
    call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return 1e6 * (time.perf_counter() - start) / calls


def best_times(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The libraries take turns, since the host's speed drifts, and each leaves the cache in a state of its own."""
    times = [{library: timer() for library, timer in timers.items()} for _ in range(rounds)]
    return {library: min(each[library] for each in times) for library in timers}


def start_row(case: Case, failed: Mapping[str, str]) -> Row:
    return {"case": case.name, "target": case.target, "headline": case.is_headline, "failed": failed}


def measure(case: Case, bandwidth: float) -> Row:
    (calls, failed), size = checked_calls(case), least_bytes(case)
    calls["copy"] = copy_of(size)
    times, alone = (
        best_times({library: partial(timer, call) for library, call in calls.items()}, _ROUNDS)
        for timer in (bench_microseconds, device_microseconds)
    )
    ratios = {"ratio": ratio(times), "ratio_alone": ratio(alone)}
    return start_row(case, failed) | {"times": times, "alone": alone, "floor": size / bandwidth, **ratios}


def registered_microseconds(operator: str, call: Call) -> float:
    """An override is timed as a model meets it, through the dispatcher."""
    counter: dict[str, int] = {}
    with import_module(f"ops.{operator}").register_a1("CUDA", counter):
        microseconds = host_microseconds(call)
    assert counter["n"] and "fallback" not in counter
    return microseconds


def measure_small(case: Case) -> Row:
    with torch.no_grad():
        calls, failed = checked_calls(case)
        timers = {library: partial(host_microseconds, call) for library, call in calls.items()}
        if case.operator == "embedding" and "ours" in calls:
            timers["ours"] = partial(registered_microseconds, case.operator, calls["eager"])
        times = best_times(timers, _HOST_ROUNDS)
    return start_row(case, failed) | {"times": times, "ratio": times.get("ours", math.inf) / times["eager"]}


def start_worker(folder: str) -> None:
    """FlagGems keeps the tuning results of a warm-up where nothing else will read them."""
    os.environ |= {"FLAGGEMS_DB_URL": f"sqlite:///{folder}/{os.getpid()}.db", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    torch.set_num_threads(1)


def warm_up(name: str) -> None:
    """Fill the compilers' caches."""
    checked_calls(next(case for case in cases() if case.name == name))
    torch.cuda.empty_cache()


def ratio(times: Mapping[str, float], over: str = "ours") -> float:
    return min((times[peer] for peer in PEERS if peer in times), default=0) / times.get(over, math.inf)


def print_row(row: Row, *figures: float) -> None:
    cells = {**dict.fromkeys(row["failed"], "fails"), **{name: f"{time:.1f}" for name, time in row["times"].items()}}
    floor = [f"{row['floor']:.0f}", cells["copy"]] if "floor" in row else []
    times = [cells.get(name, "") for name in (*PEERS, "ours")]
    print("|", " | ".join([row["case"], *floor, *times, *(f"{figure:.2f}" for figure in figures)]), "|", flush=True)


def print_head(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|---{'|--:' * (len(titles) - 1)}|")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the cases whose name holds one of these")
    parser.add_argument("--json", type=Path, help="write the figures here, for plot_kernels.py")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")

    def is_chosen(case: Case) -> bool:
        return not options.words or any(word in case.name for word in options.words)

    chosen = list(filter(is_chosen, cases()))
    # The workers hold less than 8 GiB of the GPU's memory each, on average.
    workers = max(min(os.cpu_count() or 1, torch.cuda.mem_get_info()[0] >> 33), 1)
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(workers, get_context("spawn"), start_worker, (folder,)) as pool,
    ):
        list(pool.map(warm_up, [case.name for case in reversed(chosen)]))

    torch.autograd.set_multithreading_enabled(False)  # waking autograd's thread takes longer than most kernels
    source = torch.randn(1 << 29, device="cuda")
    bandwidth = 2 * source.nbytes / device_microseconds(source.clone)
    versions = {name: metadata.version(name) for name in ("torch", "triton")}
    print(f"{torch.cuda.get_device_name()}, {bandwidth / 1e6:.2f} TB/s, {versions}")
    print_head("µs by `do_bench`", "floor", "copy", *PEERS, "ours", "ratio", "target", "kernels alone")
    rows: list[Row] = []
    small: list[Row] = []

    def save() -> None:
        if options.json:
            report = {"format": 1, "card": torch.cuda.get_device_name(), **versions, "device": rows, "host": small}
            options.json.write_text(json.dumps(report, indent=1, ensure_ascii=False), "utf-8")

    for case in chosen:
        row = measure(case, bandwidth)
        print_row(row, row["ratio"], case.target, row["ratio_alone"])
        rows.append(row)
        save()
    print_head("host µs", *PEERS, "ours", "ours ÷ eager", "limit")
    for case in filter(is_chosen, small_cases()):
        small.append(measure_small(case))
        print_row(small[-1], small[-1]["ratio"], case.target)
        save()
    return summarise(rows, small)


def summarise(rows: Sequence[Row], small: Sequence[Row]) -> int:
    print()
    for row in (*rows, *small):
        for library, reason in row["failed"].items():
            print(f"{library} fails {row['case']}: {reason}")
    missed = [row["case"] for row in rows if row["ratio"] < row["target"]]
    missed += [row["case"] for row in small if row["ratio"] > row["target"]]
    if headline := [row for row in rows if row["headline"] and row["ratio"]]:
        for over in ("ours", "copy"):
            timed, alone = (geometric_mean(ratio(row[key], over) for row in headline) for key in ("times", "alone"))
            print(f"Geometric mean of {len(headline)} headline cases, for {over}: {timed:.2f}; alone {alone:.2f}")
        if len(rows) == len(list(cases())) and geometric_mean(row["ratio"] for row in headline) < MEAN_TARGET:
            missed.append("the geometric mean")
    print(f"Missed: {'; '.join(missed)}" if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
