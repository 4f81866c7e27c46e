"""A program's kernels and its reference, held to torch: values, dtypes, shapes, writes, errors and gradients."""

import inspect
import os
import re
from collections import Counter
from functools import cached_property

import torch
from oracle import execute, seed_from

from opgen_runtime.target import Unfused, Unsupported

_HALVES = (torch.float16, torch.bfloat16)
_REFUSALS = (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError, AssertionError)
# Torch refuses these, and a kernel gives what one would expect.
_EXCUSES = (
    *("dtype", "scalar type", "not implemented for", "without overflow", "and stride"),
    *(
        "same number of dimensions",
        "at least 1-dimensional",
        "source tensor with dim",
    ),  # a tensor lacks a dimension of 1
    *("to be equal size", "must match self", "size than src"),  # or has one that torch would not stretch there
    "non-zero size",  # `amax(x)` of empty rows
    "ZeroDivisionError",
)


# Torch takes these, and a kernel says why not: uneven pieces, a dimension of a scalar, an empty index that is too wide.
_DECLINED = r"equal pieces|chunk\(|a rank of at least 1|(gather|scatter).* = 0"


def as_list(results):
    return [] if results is None else list(results) if isinstance(results, tuple) else [results]


class Expected:
    """In the call's own dtypes, torch shows only those of the outputs. Their values come from a run in float32."""

    def __init__(self, program, call, written):
        self.call, self.written, self._text = call, written, program.in_torch or program.text
        self.error = None
        try:
            self.native = self.run(self._execute)
        except _REFUSALS as error:
            self.error = error

    def run(self, function, **replaced):
        """The results, and then the written arguments."""
        given = self.call.arguments | replaced
        arguments = {name: item.clone() if torch.is_tensor(item) else item for name, item in given.items()}
        return [*as_list(function(**arguments)), *(arguments[name] for name in self.written)]

    def _execute(self, **arguments):
        return execute(self._text, arguments, self.call.sizes)

    @cached_property
    def leaves(self):
        keeps_dtypes = "finfo" in self._text or "nan_to_num" in self._text  # which tell them apart
        return {
            name: (item if keeps_dtypes else item.float()).detach().requires_grad_()
            for name, item in self.call.arguments.items()
            if torch.is_tensor(item) and item.is_floating_point() and item.itemsize > 1
        }

    @cached_property
    def wide(self):
        try:
            return self.run(self._execute, **self.leaves)
        except RuntimeError:  # autograd follows no write to one of several views
            with torch.no_grad():
                return self.run(self._execute, **self.leaves)

    @cached_property
    def tolerance(self):
        tensors = [*self.call.arguments.values(), *self.native]
        dtypes = {getattr(item, "dtype", None) for item in tensors}
        if torch.bfloat16 in dtypes or "bfloat16" in self._text:
            return 2e-2
        return 3e-3 if torch.float16 in dtypes or "half" in self._text or "float16" in self._text else 3e-5

    def gradients(self, incoming):
        """None if torch has none, since the text overwrites what it has saved."""
        pairs = [
            (output, grad.to(output.dtype))
            for output, grad in zip(self.wide, incoming, strict=True)
            if grad is not None and output.requires_grad
        ]
        if not pairs:
            return None
        try:
            outputs, grads = zip(*pairs, strict=True)
            found = torch.autograd.grad(outputs, list(self.leaves.values()), grads, True, allow_unused=True)
        except RuntimeError:
            return None
        return dict(zip(self.leaves, found, strict=True))


def is_close(actual, wanted, tolerance):
    if not actual.is_floating_point():
        return actual == wanted
    actual, wanted = actual.double(), wanted.detach().double()
    scale = max(wanted.nan_to_num(0, 0, 0).abs().max().item(), 1) if wanted.numel() else 1
    return torch.isclose(actual, wanted, 0, tolerance * scale, equal_nan=True)


def assert_same(label, actual, like, candidates, tolerance):
    actual = actual.cpu()
    found, wanted = (f"{item.dtype}{list(item.shape)}" for item in (actual, like))
    assert found == wanted, f"{label} is {found}, and torch's is {wanted}"
    misses = [~is_close(actual, item.detach().to(like.dtype), tolerance) for item in candidates]
    if all(miss.any() for miss in misses):
        places = misses[0].nonzero()
        at = tuple(places[0].tolist())
        raise AssertionError(
            f"{label} differs in {len(places)} of {actual.numel()}: at {at} it is {actual[at]}, not {candidates[0][at]}"
        )


def can_save(kernel):
    return "saved" in inspect.signature(kernel.forward).parameters


def device_of(kernel):
    return "cpu" if kernel.TARGET.kernel == "torch" else os.environ["OPGEN_DEVICE"]


def laid_out(values, generator, device):
    """The same values on the device, in a random layout with rubbish in its gaps."""
    if not torch.is_tensor(values):
        return values
    if not values.dim() or generator.random() < 0.4:
        return values.to(device, copy=True)
    order = generator.sample(range(values.dim()), values.dim()) if generator.random() < 0.5 else range(values.dim())
    step, padding = generator.choice([(1, 0), (1, 0), (1, 3), (2, 0)])
    permuted = values.permute(*order)
    rubbish = torch.nan if values.is_floating_point() else 99
    storage = torch.full((*permuted.shape[:-1], permuted.shape[-1] * step + padding), rubbish).to(values.dtype)
    storage[..., : permuted.shape[-1] * step : step] = permuted
    back = sorted(range(values.dim()), key=list(order).__getitem__)
    return storage.to(device)[..., : permuted.shape[-1] * step : step].permute(*back)


class Comparison:
    def __init__(self, program, reference, written, generator, counts=None):
        self.program, self.reference, self.written, self.generator = program, reference, written, generator
        self.counts = Counter() if counts is None else counts
        self.unfused = []

    def expect(self, call):
        """What torch gives, once the reference has given the same."""
        expected = Expected(self.program, call, self.written)
        if expected.error is None:
            outputs = expected.run(lambda **arguments: self.reference(*arguments.values()))
            self._compare("the reference's output", outputs, expected)
        return expected

    def _compare(self, label, outputs, expected):
        assert len(outputs) == len(expected.native), f"there are {len(outputs)} outputs"
        for place, (output, native, wide) in enumerate(zip(outputs, expected.native, expected.wide, strict=True)):
            if native is not None:
                assert_same(f"{label} {place}", output, native, [wide, native], expected.tolerance)

    def check(self, kernel, expected):
        given = expected.call.arguments
        arguments = {name: laid_out(item, self.generator, device_of(kernel)) for name, item in given.items()}
        saves = can_save(kernel) and self.generator.random() < 0.7
        options = {"saved": {}} if saves else {}
        try:
            results = as_list(kernel.forward(*arguments.values(), **options))
        except Unfused as refusal:
            self.unfused += [] if expected.error else [f"{expected.call}: {refusal}"]
            self.counts["errors" if expected.error else "unfused calls"] += 1
            return
        except (Unsupported, IndexError) as error:
            if not (expected.error or re.search(_DECLINED, str(error))) or "out of bounds" in str(error):
                raise
            self.counts["errors" if expected.error else "calls that only a kernel refuses"] += 1
            return
        if expected.error:
            is_excused = any(words in str(expected.error) for words in _EXCUSES)
            is_excused |= "too many indices" in str(expected.error) and "bool[..." in str(self.program)  # a mask
            assert is_excused, f"there is no error, and torch's is {expected.error}"
            self.counts["calls that only torch refuses"] += 1
            return
        self._compare("output", [*results, *(arguments[name] for name in expected.written)], expected)
        for name in given.keys() - {*expected.written, *self.program.scalars}:
            if given[name] is not None:
                assert_same(f"the argument {name}", arguments[name], given[name], [given[name]], 0)
        self.counts[f"{kernel.TARGET.kernel} forwards"] += 1
        if all(leaf.isfinite().all() for leaf in expected.leaves.values()):
            self._check_gradients(kernel, expected, options)

    def _check_gradients(self, kernel, expected, options):
        generator, given = self.generator, expected.call.arguments
        seed_from(generator)
        incoming = [
            (torch.randint(-8, 9, output.shape) / 4).to(output.dtype)
            if getattr(output, "dtype", None) in (torch.float32, *_HALVES)
            and (len(expected.native) == 1 or generator.random() < 0.85)
            else None
            for output in expected.native
        ]
        wanted = expected.gradients(incoming)
        if wanted is None or not all(item is None or item.isfinite().all() for item in wanted.values()):
            return
        needs = {name: name in wanted and generator.random() < 0.85 for name in self.program.tensors}
        if not any(needs.values()):
            return
        gradients = kernel.backward(
            tuple(needs.values()),
            *(laid_out(item, generator, device_of(kernel)) for item in (*incoming, *given.values())),
            **options,
        )
        for name, gradient in zip(needs, gradients, strict=True):
            if needs[name]:
                zeros = torch.zeros_like(given[name])
                actual, exact = (zeros if item is None else item for item in (gradient, wanted[name]))
                assert_same(f"the gradient of {name}", actual, zeros, [exact], 3 * expected.tolerance)
        self.counts[f"{kernel.TARGET.kernel} backwards"] += 1

    def run(self, kernels, calls):
        """Every second call is an odd one. Interpreted kernels are slow, so they get only the first two."""
        for turn in range(calls):
            call, name = self.program.draw(self.generator, is_odd=turn % 2 == 1), "the reference"
            try:
                expected = self.expect(call)
                for name in kernels:
                    if turn < 2 or kernels[name].TARGET.kernel != "triton":
                        self.check(kernels[name], expected)
            except Exception as error:
                raise AssertionError(f"{name}, with {call}\n{self.program}") from error
