"""This checkout's generated `cuda` kernels beside those of another checkout, on the cases of kernels.py.

    git worktree add /tmp/earlier COMMIT
    python benchmarks/beside.py /tmp/earlier [WORD]...

Both define the same operators, so each runs in a process of its own, and the two take turns. The exit code is 1 if a
result is wrong, or a kernel is over 3% slower than the other checkout's.
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean

import torch
from contest import Call, as_list, best_times, check, device_microseconds, host_microseconds, prepare, print_head
from kernel_cases import chosen

ALLOWANCE = 1.03
_ROUNDS, _HOST_ROUNDS = 5, 40
_WARMING_PROCESSES = 5  # for each checkout; the largest case takes several GiB


def enter(checkout: Path) -> None:
    sys.path.insert(0, str(checkout / "generated"))
    torch.set_num_threads(1)
    torch.autograd.set_multithreading_enabled(False)


@lru_cache(maxsize=1)
def checked_call(name: str) -> Call:
    torch.cuda.empty_cache()
    case = next(case for case in chosen() if case.name == name)
    expected = as_list(prepare(case, case.libraries["eager"], torch.float32)())
    check(case, as_list((call := prepare(case, case.libraries["ours"]))()), expected)
    return call


def warm_up(name: str) -> None:
    checked_call(name)


def microseconds(name: str, on_host: bool) -> float:
    return (host_microseconds if on_host else device_microseconds)(checked_call(name))


def ask(process: ProcessPoolExecutor, name: str, on_host: bool) -> float:
    return process.submit(microseconds, name, on_host).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("words", nargs="*", help="run only the cases whose name holds one of these")
    options = parser.parse_args()
    checkouts = {"theirs": options.checkout.resolve(), "ours": Path(__file__).resolve().parents[1]}
    theirs = {folder.name for folder in (options.checkout / "generated" / "ops").iterdir()}
    listed = {case.name: case.on_host for case in chosen(tuple(options.words)) if case.operator in theirs}

    def pools(size: int) -> dict[str, ProcessPoolExecutor]:
        return {
            side: ProcessPoolExecutor(size, get_context("spawn"), enter, (path,)) for side, path in checkouts.items()
        }

    warming, processes = pools(min(_WARMING_PROCESSES, os.cpu_count() or 1)), pools(1)
    for pool in (*warming.values(), *processes.values()):
        for name in reversed(listed) if pool in warming.values() else list(listed)[:1]:
            pool.submit(warm_up, name)
    for pool in warming.values():
        pool.shutdown()
    print(torch.cuda.get_device_name())
    print_head("µs", *checkouts, "ours ÷ theirs")
    ratios, failures = [], 0
    for name in listed:
        timers = {side: partial(ask, process, name, listed[name]) for side, process in processes.items()}
        try:
            times = best_times(timers, _HOST_ROUNDS if listed[name] else _ROUNDS)
        except Exception as error:  # the other cases still tell something
            print(f"| {name} | fails: {error!r:.600} |", flush=True)
            failures += 1
            continue
        ratios.append(times["ours"] / times["theirs"])
        figures = f"{times['theirs']:.1f} | {times['ours']:.1f} | {ratios[-1]:.3f}"
        print(f"| {name}{', host' * listed[name]} | {figures} |", flush=True)
    print(f"\nGeometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")
    return int(bool(failures) or max(ratios) > ALLOWANCE)


if __name__ == "__main__":
    sys.exit(main())
