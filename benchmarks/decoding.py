"""What sizes that keep changing cost on the host, as they do in decoding: `python benchmarks/decoding.py`."""

import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import torch
import triton
from kernel_cases import normal
from scratch import generate

_ROUNDS, _BURST = 5, 1000


def microseconds(norm: object, inputs: list[torch.Tensor], weight: torch.Tensor) -> float:
    """The mean, so that any planning counts."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for x in inputs:
        norm(x, weight)
    return 1e6 * (time.perf_counter() - start) / len(inputs)


def new_row_counts() -> None:
    norm, weight = import_module("ops.rms_norm").rms_norm, normal(256)
    whole = normal((_ROUNDS + 1) * _BURST + 2, 256)
    bursts = [[whole[: 2 + turn + place * (_ROUNDS + 1)] for place in range(_BURST)] for turn in range(_ROUNDS + 1)]
    microseconds(norm, bursts[0], weight)  # which compiles
    times = [
        (microseconds(norm, burst, weight), microseconds(norm, burst[1:2] * _BURST, weight)) for burst in bursts[1:]
    ]
    new, same = map(min, zip(*times, strict=True))
    print(f"rms_norm: {same:.1f} µs for the same row count, and {new:.1f} µs for a new one; {new / same:.2f} times")


def growing_row() -> None:
    softmax, compiled = import_module("ops.softmax").softmax, list[object]()
    triton.knobs.runtime.jit_post_compile_hook = lambda **details: compiled.append(details["key"])
    start = time.perf_counter()
    for length in range(1, 2049):
        scores = normal(8, 32, 1, length)
        torch.testing.assert_close(softmax(scores), scores.softmax(-1))
    print(f"softmax of rows from 1 to 2048: {len(compiled)} compilations, {time.perf_counter() - start:.1f} s in all")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        generate(Path(folder), {"rms_norm": None, "softmax": None})
        sys.path.insert(0, f"{folder}/generated")
        new_row_counts()
        growing_row()
