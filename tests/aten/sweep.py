"""Holds each override of a workspace to the native operator, on OpInfo's samples and errors. It needs no opgen.

    opgen simulate cambricon tests/aten/sweep.py [OPERATOR...]
    PYTHONPATH=generated python tests/aten/sweep.py --device cuda --processes 16 --seconds 100

Every overload gets every call, so the in-place and `out=` ones are tried on the functional one's samples.
"""

import argparse
import importlib
import itertools
import multiprocessing
import os
import random
import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import samples
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import ops
from opgen_runtime.checks.overloads import as_taken_by
from opgen_runtime.rehearsal import heard

TOLERANCES = {torch.float32: (2e-5, 1e-5), torch.float16: (2e-3, 1e-4), torch.bfloat16: (1.6e-2, 1e-3)}
RANKINGS = ("aten::topk", "aten::sort")


def outcome(overload, arguments, device, wide=False, context=nullcontext):
    """The results and the arguments afterwards, or the error."""

    def placed(tensor):
        if wide:  # and dense, since a few of the CPU's kernels ignore the strides of an `out`
            return tensor.to(torch.float64 if tensor.is_floating_point() else None, copy=True).contiguous()
        return samples.twin(tensor, device)

    given = tree_map_only(torch.device, lambda _: torch.empty(0, device=device).device, arguments)
    given = tree_map_only(torch.Tensor, placed, given)
    try:
        with context():
            results = tree_leaves(heard(partial(overload.call, *given)))
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        return error
    if overload.written:
        assert all(result is given[at] for result, at in zip(results, overload.written, strict=True))
    return [item for item in (*results, *tree_leaves(given)) if torch.is_tensor(item)]


def form(tensor):
    strides = [
        stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and tensor.numel()
    ]
    return tuple(tensor.shape), tensor.dtype, strides


def difference(overload, arguments, ours, native):
    if isinstance(native, Exception) or isinstance(ours, Exception):
        is_same = type(ours) is type(native) and str(ours).splitlines()[0] == str(native).splitlines()[0]
        if is_same or _is_in_the_data(overload, arguments, str(native)):
            return ""
        return f"{ours!r:.200}, and natively {native!r:.200}"
    exact = None
    for place, (one, other) in enumerate(zip(ours, native, strict=True)):
        if form(one) != form(other):
            return f"tensor {place} is {form(one)}, and natively {form(other)}"
        one, other = one.cpu(), other.cpu()
        if overload.name.startswith(RANKINGS) and (one.dtype == torch.int64 or place == 0):
            one, other = (_ranked(overload, arguments, item, place, len(ours)) for item in (one, other))
        relative, absolute = TOLERANCES.get(one.dtype, (0, 0))
        close = partial(torch.isclose, one, rtol=relative, atol=absolute, equal_nan=True)
        is_right = close(other) if one.is_floating_point() else one == other
        # Whether a slope at NaN is NaN differs even between one CPU kernel's loops, and a formula's NaN has no sign.
        if "_backward" in overload.name or "copysign" in overload.name:
            is_right |= sum(item.isnan().expand(one.shape) for item in arguments if _stretches(item, one.shape)) > 0
        if not is_right.all():
            # A native kernel may round more often than ours.
            exact = exact or outcome(overload, arguments, "cpu", wide=True)
            if not isinstance(exact, Exception) and exact[place].shape == one.shape:
                is_right |= close(exact[place].to(one.dtype))
        if not is_right.all():
            at = tuple((~is_right).nonzero()[0].tolist())
            inputs = [item.expand(one.shape)[at].item() for item in arguments if _stretches(item, one.shape)]
            return f"tensor {place} has {one[at].item()} at {at}, and natively {other[at].item()}, from {inputs}"
    return ""


def _is_in_the_data(overload, arguments, message):
    """Only the host could raise for what a tensor holds: a divisor of 0, or too large a value to fill with."""
    if "ZeroDivision" in message:
        return torch.is_tensor(arguments[1])
    return "overflow" in message and "masked_fill" in overload.name and torch.is_tensor(arguments[2])


def _stretches(item, shape):
    with suppress(RuntimeError):
        return torch.is_tensor(item) and item.expand(shape) is not None
    return False


def _ranked(overload, arguments, result, place, count):
    """Torch promises no order among equal values, nor any at all without `sorted`."""
    given = dict(zip((item.name for item in overload.parameters), arguments, strict=True))
    is_index = place == 1 or (overload.outs and place == count - 1)
    if is_index and result.dim():
        result = given["self"].gather(given["dim"], result).double()
    return result if given.get("sorted", True) or not result.dim() else result.sort(given["dim"]).values


def described(item):
    if isinstance(item, list | tuple):
        return f"[{', '.join(map(described, item))}]"
    if torch.is_tensor(item):
        return f"{str(item.dtype).removeprefix('torch.')}{list(item.shape)}/{list(item.stride())}"
    return repr(item)


def interleaved(iterators):
    return (item for items in itertools.zip_longest(*iterators) for item in items if item is not None)


def try_errors(package, operator, options):
    """The errors of the Python API, which lie above our kernel and below it."""
    faults, count = [], 0
    for entry in samples.entries_of(operator):
        for error in entry.error_inputs(options.device) if entry.error_inputs_func else ():
            sample = error.sample_input

            def raised(entry=entry, sample=sample):
                try:
                    entry.op(sample.input, *sample.args, **sample.kwargs)
                except Exception as found:  # noqa: BLE001
                    return type(found), str(found).partition("\n")[0]
                return None

            native = raised()
            with package.register_a1(platform=options.platform):
                ours = raised()
            count += native is not None
            if native is not None and ours != native:
                faults.append(f"{entry.name} raises {ours}, and natively {native}")
    return faults, count


def sweep(options, name):
    started, chance = time.monotonic(), random.Random(f"{options.seed}/{name}")
    package = importlib.import_module(f"ops.{name}")
    operator = package.OPERATOR
    served, reasons, (faults, errors) = Counter(), Counter(), try_errors(package, operator, options)

    @contextmanager
    def registered(overload, is_valid):
        counter = {}
        with package.register_a1(counter=counter, platform=options.platform) as registration:
            yield
        served[overload.name] += counter.get("n", 0)
        reasons.update(registration.fallbacks if is_valid else {})

    calls = interleaved(samples.calls_of(operator, dtype, chance) for dtype in samples.DTYPES[: options.dtypes])
    for given in itertools.islice(calls, options.calls):
        given = samples.with_other_dtype(given, chance) if chance.random() < 0.2 else given
        if (places := getattr(operator.recipe, "numbers", ())) and chance.random() < 0.3:
            given = samples.with_other_number(given, places, chance)
        results = []
        for overload in sorted(operator.overloads.values(), key=lambda item: bool(item.outs)):
            if overload.outs:
                functional = [item for item in operator.overloads.values() if not item.written]
                alike = [item for item in functional if _takes_alike(item, overload)] or functional
                results = outcome(alike[0], as_taken_by(alike[0], given), "cpu") if alike else []
                if isinstance(results, Exception) or not results:
                    continue
            arguments = as_taken_by(overload, given, [samples.room_for(item, chance) for item in results])
            is_race = any(samples.overlaps_itself(arguments[at]) for at in overload.written)
            if is_race or not any(map(torch.is_tensor, tree_leaves(arguments))):
                continue
            native = outcome(overload, arguments, options.device)
            is_valid = not isinstance(native, Exception)
            ours = outcome(overload, arguments, options.device, context=partial(registered, overload, is_valid))
            # Where a chip's kernel and the CPU's differ in a dtype or a layout, either is right.
            fault = difference(overload, arguments, ours, native)
            is_elsewhere = is_valid and isinstance(ours, list) and ours[0].is_cpu and not native[0].is_cpu
            if is_elsewhere or (fault and difference(overload, arguments, ours, outcome(overload, arguments, "cpu"))):
                faults.append(f"{overload.name}{described(arguments)}: {fault}")
        if time.monotonic() - started > options.share:
            break
    return served, [item for item in operator.overloads if not served[item]], reasons, errors, faults


def _takes_alike(first, second):
    return len({tuple(str(item.type) for item in each.parameters if not item.is_out) for each in (first, second)}) == 1


def report(options, name):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    try:
        return name, *sweep(options, name)
    except Exception:  # noqa: BLE001
        return name, Counter(), [], Counter(), 0, [traceback.format_exc(limit=-4)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="specs of the workspace; by default all")
    parser.add_argument("--device", default=os.environ.get("OPGEN_DEVICE"))
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="shared out among the operators")
    parser.add_argument("--calls", type=int, help="the most samples of each operator")
    parser.add_argument("--dtypes", type=int, default=len(samples.DTYPES), help="how many of them")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reasons", action="store_true", help="also say why valid calls fell back")
    options = parser.parse_args()
    options.platform = os.environ.get("OPGEN_SIMULATED", options.device)
    names = options.names or sorted(path.parent.name for path in Path(ops.__file__).parent.glob("*/definition.py"))
    options.share = options.seconds * options.processes / len(names) * 0.7  # the last call runs past its end
    deadline, totals = time.monotonic() + 1.25 * options.seconds, Counter()
    # Importing OpInfo may start CUDA, which a forked process could not use.
    with multiprocessing.get_context("spawn" if options.device == "cuda" else "fork").Pool(options.processes) as pool:
        reports = pool.imap_unordered(partial(report, options), names)
        with suppress(multiprocessing.TimeoutError):
            for _ in names:
                name, served, idle, reasons, errors, faults = reports.next(min(deadline - time.monotonic(), 3600))
                notes = [f"never served {', '.join(idle)}"] * bool(idle)
                notes += [f"{count} x {text}" for text, count in reasons.items()] if options.reasons else []
                print(f"{'FAIL' if faults else 'ok'} {name}: {served.total()} served", *notes, sep="; ", flush=True)
                print(*(f"    {fault}\n" for fault in faults[:3]), sep="", end="", flush=True)
                totals.update(specs=1, overloads=len(+served), served=served.total(), passed_on=reasons.total())
                totals.update(errors=errors, idle=len(idle), faults=len(faults))
    print(
        "{specs} specs: {served} calls of {overloads} overloads served, {passed_on} valid ones passed on, "
        "{errors} errors compared, {idle} overloads never served, {faults} faults".format_map(totals)
    )
    return bool(totals["faults"] or totals["specs"] < len(names))


if __name__ == "__main__":
    sys.exit(main())
