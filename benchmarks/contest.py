"""Cases on a GPU: each library's call is compiled, checked against float32, and timed while nothing else runs."""

import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
import triton
import triton.language as tl
from kernel_cases import DROPPED, Case, Function
from scratch import generate

Call = Callable[[], Any]
Row = dict[str, Any]
Cases = Callable[[], Sequence[Case]]
Barred = set[tuple[int, str]]  # the place of a case, and a library

PEERS = ("eager", "Inductor", "FlagGems", "Liger")
_COPY_BLOCK = 1024  # one load of 16 bytes for each of 256 threads, which is the fastest copy found
_TOLERANCE = 1e-2
_ROUNDS, _HOST_ROUNDS, _REPEATS = 2, 15, 9
_HEAD_START_CYCLES = 1_500_000  # for each repeat


def as_list(results: Any) -> list[torch.Tensor]:
    return list(results) if isinstance(results, tuple | list) else [results]


def prepare(case: Case, function: Function, dtype: torch.dtype | None = None) -> Call:
    """The call to time, on its own copy of the same inputs, since some libraries write into theirs."""
    torch.manual_seed(0)
    inputs = case.inputs()
    narrow = inputs[0].dtype
    inputs = [item.to(dtype) if dtype and item.is_floating_point() else item for item in inputs]
    if not case.backward:
        return lambda: function(*inputs)
    leaves = [item.requires_grad_() for item in inputs[: case.leaves] if item.is_floating_point()]

    def forward() -> list[torch.Tensor]:
        return [result for result in as_list(function(*inputs)) if result.requires_grad]

    results = forward()
    torch.manual_seed(1)
    incoming = [torch.randn(item.shape, dtype=narrow, device=item.device).to(item.dtype) for item in results]
    if case.with_forward:
        return lambda: torch.autograd.grad(forward(), leaves, incoming)
    return lambda: torch.autograd.grad(results, leaves, incoming, retain_graph=True)


def errors(case: Case, results: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> Iterator[float]:
    """Of each result, relative to its norm."""
    if case.operator == "dropout":
        torch.manual_seed(0)
        mask = results[1]
        assert abs(mask.float().mean() - (1 - DROPPED)) < 1e-3, "the share of kept elements is off"
        expected = [case.inputs()[0].float() * mask / (1 - DROPPED), mask.float()]
    largest = max(item.numel() for item in expected)
    for result, wanted in zip(results, expected, strict=True):
        found, rounded = (item.detach().to(result.dtype).float().nan_to_num(0, 1e5, -1e5) for item in (result, wanted))
        # A gradient that is a sum may cancel to nothing, as that of a shift in a softmax does.
        least = 1e-3 * largest**0.5 if case.backward and result.numel() < largest else 1e-30
        yield float((found - rounded).norm() / rounded.norm().clamp(min=least))


def check(case: Case, results: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> None:
    """A result may be 1% off. Where rounding decides more, as which of two maxima wins, it may be as far as eager's."""
    found = list(errors(case, results, expected))
    if not all(error < _TOLERANCE for error in found):
        eager = errors(case, as_list(prepare(case, case.libraries["eager"])()), expected)
        for error, usual in zip(found, eager, strict=True):
            assert error < _TOLERANCE or error <= usual, f"the relative error is {error:.2g}, and eager's {usual:.2g}"


def least_bytes(case: Case) -> int:
    """Each input read once and each result written once. A lookup reads only the rows that it names."""
    inputs = case.inputs()
    read = sum(item.nbytes for item in inputs)
    written = sum(item.nbytes for item in as_list(case.libraries["eager"](*inputs)))
    if case.operator == "embedding":
        table, ids = inputs
        return written + ids.nbytes + (table.nbytes if case.backward else len(ids.unique()) * table[0].nbytes)
    if case.operator == "kv_cache_write":
        return 2 * (inputs[0].nbytes + inputs[1].nbytes)
    if case.operator == "rope_cached":  # whose backward does not read x
        return written + read
    return written + read * (2 if case.backward else 1)


@triton.jit
def plain_copy(source_pointer, out_pointer, BLOCK: tl.constexpr):
    offset = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_pointer + offset, tl.load(source_pointer + offset))


def copy_of(size: int) -> Call:
    """A kernel that only moves `size` bytes, half of them each way. Unlike the floor, it has to start and to end."""
    source = torch.randn(max(size // (2 * 4 * _COPY_BLOCK), 1), _COPY_BLOCK, device="cuda")
    out = torch.empty_like(source)
    return lambda: plain_copy[(len(source),)](source, out, _COPY_BLOCK, num_warps=8)


def device_microseconds(call: Call, repeats: int = _REPEATS) -> float:
    """With a cold cache. The device first idles until the host has queued every call."""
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


def host_microseconds(call: Call, calls: int = 50) -> float:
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


def _start_worker(folder: str, turn: Any) -> None:
    os.environ |= {"FLAGGEMS_DB_URL": f"sqlite:///{folder}/{os.getpid()}.db", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    sys.path.insert(0, f"{folder}/generated")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    import_module("torch._dynamo.config").recompile_limit = 256
    import_module("torch._functorch.config").donated_buffer = False  # the backward runs many times
    do_bench = import_module("triton.testing").do_bench

    def alone(call: Call, *_: Any, **options: Any) -> Any:
        """A peer that tunes itself gets the GPU to itself for that."""
        call()
        with turn:
            return do_bench(call, **options | {"warmup": 1, "rep": 3})

    import_module("triton.testing").do_bench = alone


def _entrants(cases: Cases, place: int, barred: Barred) -> tuple[Case, dict[str, Function]]:
    case = cases()[place]
    functions = {**case.libraries, "Inductor": torch.compile(case.libraries["eager"], dynamic=False)}
    return case, {library: function for library, function in functions.items() if (place, library) not in barred}


class Ruined(Exception):
    """A kernel has faulted, which ends CUDA for its process. The arguments are its case's place and its library."""


def _settle(place: int, library: str) -> None:
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        raise Ruined(place, library) from error


def _compile(cases: Cases, place: int, barred: Barred) -> None:
    """Inductor tunes a kernel when it first runs, so that waits until the GPU is free."""
    case, functions = _entrants(cases, place, barred)
    with patch("torch._inductor.runtime.triton_heuristics.CachingAutotuner.run"):
        for library in functions.keys() - {"eager"}:
            with suppress(Exception), torch.set_grad_enabled(case.backward):  # the measurement says what fails
                prepare(case, functions[library])()
            _settle(place, library)
    torch.cuda.empty_cache()


def _measure(cases: Cases, place: int, barred: Barred) -> Row:
    (case, functions), calls = _entrants(cases, place, barred), dict[str, Call]()
    failed = {library: "its kernel faults" for at, library in barred if at == place}
    # Waking autograd's thread takes longer than most kernels, and belongs to the host's time.
    with torch.set_grad_enabled(case.backward), torch.autograd.set_multithreading_enabled(case.on_host):
        expected = as_list(prepare(case, functions["eager"], torch.float32)())
        for library, function in functions.items():
            try:
                results = as_list((call := prepare(case, function))())
                if library not in ("eager", "Inductor"):  # which may round to 16 bits, and are still the peers to beat
                    check(case, results, expected)
                calls[library] = call
            except Exception as error:  # a peer may be missing, wrong, or unable to take the shape
                failed[library] = f"{type(error).__name__}: {error}"[-200:]
            _settle(place, library)
        expected = results = []
        size = least_bytes(case)
        timer, calls = (
            (host_microseconds, calls) if case.on_host else (device_microseconds, calls | {"copy": copy_of(size)})
        )
        timers = {library: partial(timer, call) for library, call in calls.items()}
        times = best_times(timers, _HOST_ROUNDS if case.on_host else _ROUNDS)
    del calls, timers, call
    torch.cuda.empty_cache()
    ratio = min(times[peer] for peer in PEERS if peer in times) / times.get("ours", float("inf"))
    return {"case": case.name, "target": case.target, "bytes": size, "times": times, "ratio": ratio, "failed": failed}


def contest(cases: Cases) -> Iterator[Row]:
    """`cases` is sent to other processes. They compile side by side, and then take turns."""
    context, listed = get_context("spawn"), cases()
    # A worker holds less than 4 GiB of the GPU's memory, on average.
    count = max(min(os.cpu_count() or 1, torch.cuda.mem_get_info()[0] >> 32, len(listed)), 1)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        generate(Path(folder), {case.operator: case.spec for case in listed})
        start = partial(ProcessPoolExecutor, 1, context, _start_worker, (folder, context.Lock()))
        barred: Barred = set()
        workers = [stack.enter_context(start()) for _ in range(count)]

        def ask(work: Callable[[Cases, int, Barred], Any], place: int) -> Any:
            try:
                return workers[place % count].submit(work, cases, place, set(barred)).result()
            except Ruined as error:
                barred.add(error.args)
                workers[place % count].shutdown()
                workers[place % count] = stack.enter_context(start())
                return ask(work, place)

        def compile_share(first: int) -> None:
            for place in range(first, len(listed), count):
                ask(_compile, place)

        with ThreadPoolExecutor(count) as threads:
            list(threads.map(compile_share, range(count)))
        for place in range(len(listed)):
            yield ask(_measure, place)


def print_head(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|---{'|--:' * (len(titles) - 1)}|")


def print_row(row: Row, *figures: float) -> None:
    cells = {**dict.fromkeys(row["failed"], "fails"), **{name: f"{time:.1f}" for name, time in row["times"].items()}}
    times = [cells.get(name, "") for name in ("copy", *PEERS, "ours")]
    print("|", " | ".join([row["case"], *times, *(f"{figure:.2f}" for figure in figures)]), "|", flush=True)


def machine() -> Row:
    return {"card": torch.cuda.get_device_name(), "torch": torch.__version__, "triton": triton.__version__}
