"""The way of one kind of call from an aten overload to a formula's kernel, and of its results back."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import torch

from ..dispatch import HALVES, HOST, Arguments, uncounted
from ..gradients import as_tuple, unpacked
from ..overlap import require_apart
from ..overloads import Overload
from ..programs.call import Call, Operand, describe
from ..programs.dtypes import promote
from ..rehearsal import Form, rehearse
from ..target import Target, Unsupported
from .arrangement import Arrangement, Step
from .destinations import make_room, require_device, require_own_memory
from .strides import Shape, dense_strides, lie_alike

if TYPE_CHECKING:
    from .covered_formula import CoveredFormula

_REAL = (bool, int, float)
_WHOLE = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_EXACT_IN_FLOAT32 = 2**24

Kernel = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Usage:
    """What picks a variant and its results' dtypes, beside the tensors."""

    numbers: frozenset[str] = frozenset()  # the tensors that Python's numbers stand for
    is_whole: bool = False  # whether all its numbers are
    dtypes: tuple[torch.dtype | None, ...] = ()  # of the native results, to which floating ones are rounded


usage_of = cache(Usage)  # so that equal ones are one, and quick to look up


class Route:
    def __init__(
        self, recipe: "CoveredFormula", overload: Overload, target: Target, takes_usage: bool, arguments: Arguments
    ) -> None:
        """A kernel that does not take a `usage` gets only what its formula would, as it is written."""
        self._recipe, self._overload, self._target = recipe, overload, target
        given = overload.as_defined(arguments)
        self._device = device = _device_of(given)
        self._check_settings(given)
        along = recipe.along
        kept = given[along.argument] if along and along.counts else recipe.divided
        is_cpu = device == HOST or target.profile.simulated
        self._forms = rehearse(overload, arguments, int(not recipe.indexes), kept, on_accelerator=not is_cpu)
        if not any(self._forms):
            raise Unsupported("no result is asked for")
        self._dtype = next(form.dtype for form in self._forms if form)  # of the first result
        self._arrangement = along and Arrangement(along, given)
        self._steps: list[tuple[int, Step]] = []
        # The position of the tensor that the formula writes, if this overload has to leave that as it is.
        is_copied = recipe.written and overload.written in ([], overload.outs)
        self._fresh = recipe.positions[recipe.written[0]] if is_copied else None
        self._destinations = overload.written
        require_device([arguments[at] for at in self._destinations], device)
        call, self._usage = self._inferred(given)
        self._results = call.results
        pairs = [] if recipe.written else list(zip(call.results, self._forms, strict=True))
        self._readings = [None if form is None else self._reading(result.operand, form) for result, form in pairs]
        has_native_shapes = all(form and tuple(result.operand.shape) == form.shape for result, form in pairs)
        self.is_as_written = has_native_shapes and not (self._steps or self._usage.numbers)
        self._keywords: dict[str, Any] = {"usage": self._usage} if takes_usage else {}
        if not takes_usage:
            self._require_plain(given)
        self._padding = tuple(item.default_value for item in overload.defined.arguments)
        places = [len(arguments) + place if at is None else at for place, at in enumerate(overload.sources)]
        self._pick = None if places == list(range(len(arguments))) else itemgetter(*places, 0)
        self._inputs = [at for at in overload.tensor_positions if at not in overload.written]
        self.follow = self._way(arguments, takes_usage)

    def _check_settings(self, given: Sequence[Any]) -> None:
        recipe, parameters = self._recipe, self._overload.defined.arguments
        first = given[recipe.positions[0]]
        for position, values in recipe.served.items():
            if not any(holds(given[position], value, first) for value in values):
                raise Unsupported(f"the spec does not cover this value of `{parameters[position].name}`")
        for item, parameter in zip(given, parameters, strict=True):
            dtype = torch.complex128 if isinstance(item, complex) else getattr(item, "dtype", item)
            if isinstance(dtype, torch.dtype) and not (dtype.is_floating_point or dtype in _WHOLE):
                raise Unsupported(f"no kernel takes {dtype}")
            is_elsewhere = isinstance(item, torch.device) and item != self._device
            if is_elsewhere or (parameter.name == "pin_memory" and item):
                raise Unsupported("the result is asked for on another device")
            if isinstance(item, torch.layout) and item != torch.strided:
                raise Unsupported("the result is asked for in another layout")
            if parameter.name == "memory_format" and item in (torch.channels_last, torch.channels_last_3d):
                raise Unsupported("the result is asked for in another memory format")

    def _inferred(self, given: list[Any]) -> tuple[Call, Usage]:
        recipe = self._recipe
        operands = [self._operand(position, given) for position in recipe.positions]
        pairs = zip(recipe.names, recipe.positions, operands, strict=True)
        names = frozenset(name for name, position, item in pairs if not item and given[position] is not None)
        numbers = [given[position] for position in recipe.numbers if type(given[position]) in _REAL]
        is_floating = self._dtype.is_floating_point and any(item and item.dtype.is_floating_point for item in operands)
        is_whole = not is_floating and not any(isinstance(number, float) for number in numbers)
        if not self._dtype.is_floating_point:
            _require_exact(numbers, {item.dtype for item in operands if item}, self._dtype)
        for position in recipe.deciding:
            if isinstance(given[position], list) and recipe.along:  # a shape, of which the formula reads one size
                size = given[position] = given[position][given[recipe.along.argument]]
                self._steps.append((position, partial(_constant, size)))
        usage = usage_of(names, is_whole, tuple(form and form.dtype for form in self._forms))
        return recipe.check(self._target, tuple(operands), (*(given[at] for at in recipe.deciding), usage)), usage

    def _operand(self, position: int, given: Sequence[Any]) -> Operand | None:
        """What the formula sees in the place of one of its tensors."""
        recipe, item = self._recipe, given[position]
        if "ScalarType" in str(self._overload.defined.arguments[position].real_type):
            dtype = item or self._dtype
            item = torch.empty((), dtype=dtype, device=self._device)
            self._steps.append((position, partial(_constant, item)))
            return Operand((), (), dtype, self._device)
        if type(item) in _REAL and position not in recipe.numbers:
            step = partial(_as_tensor, self._dtype_of_number(item, given))
            self._steps.append((position, step))
            item = step(item)
        if not isinstance(item, torch.Tensor):
            return None
        operand = Operand(*describe([item])[0])
        common = self._common_dtype(given) if item is given[position] and item.dtype != torch.bool else None
        if common and common != operand.dtype:
            self._steps.append((position, partial(torch.Tensor.to, dtype=common)))
            operand = operand._replace(strides=torch.empty_like(item, device="meta").stride(), dtype=common)
        if position == self._fresh:
            operand = self._start(operand)
        if self._arrangement and position in self._arrangement.along.tensors and item is given[position]:
            is_written = recipe.positions.index(position) in recipe.written
            operand, arrange = self._arrangement.arranged(position, operand, is_written)
            self._steps += [(position, arrange)] if arrange else []
        return operand

    def _common_dtype(self, given: Sequence[Any]) -> torch.dtype | None:
        """Torch converts a pointwise operator's tensors first. That shows where integers wrap, and in a comparison."""
        tensors = [item for item in given if isinstance(item, torch.Tensor)]
        if not self._recipe.is_elementwise or not tensors:
            return None
        common, rank = tensors[0].dtype, tensors[0].dim()
        for item in tensors[1:]:
            common, rank = promote(common, item.dtype, rank, item.dim()), max(rank, item.dim())
        is_compared = common in HALVES and self._dtype == torch.bool
        may_wrap = not (common.is_floating_point or self._dtype.is_floating_point)
        return common if is_compared or may_wrap else None

    def _start(self, operand: Operand) -> Operand:
        """A formula that writes to its first tensor is given a copy, which becomes the result."""
        (form,) = self._forms
        assert form
        if (form.shape, form.dtype) != (tuple(operand.shape), operand.dtype):
            raise Unsupported("the result differs from the tensor that it starts as")
        return operand._replace(strides=form.strides)

    def _dtype_of_number(self, number: Any, given: Sequence[Any]) -> torch.dtype:
        """Torch rounds a number to a tensor's dtype for a comparison, and not for arithmetic."""
        dtype = torch.result_type(next(item for item in given if isinstance(item, torch.Tensor)), number)
        is_compared = any(form and form.dtype == torch.bool for form in self._forms)
        return torch.float32 if dtype in HALVES and not is_compared else dtype

    def _reading(self, result: Operand, form: Form) -> Shape:
        """The strides at which a result reads in the native one's shape."""
        shape, strides, dtype, _ = result
        # Such an operator also computes in its operands' dtype, and only then converts to its destination's.
        casts_last = self._destinations and self._recipe.is_elementwise
        if dtype != form.dtype and (dtype.is_floating_point or not casts_last):
            raise Unsupported(f"the formula gives {dtype} here, and the native operator {form.dtype}")
        if not self._arrangement and tuple(shape) == form.shape:
            return strides
        is_dense = lie_alike(shape, strides, dense_strides(shape))
        if is_dense and math.prod(shape) == math.prod(form.shape) and not self._recipe.is_elementwise:
            if self._arrangement:
                return self._arrangement.strides_of(form)
            if [size for size in shape if size != 1] == [size for size in form.shape if size != 1]:
                return dense_strides(form.shape)
        raise Unsupported("the formula gives another shape here than the native operator")

    def _require_plain(self, given: Sequence[Any]) -> None:
        dtypes = {item.dtype for item in given if isinstance(item, torch.Tensor)} - {torch.bool}
        is_floating = len(dtypes) == 1 and dtypes.pop().is_floating_point
        if not (is_floating and self.is_as_written and self._lies_as_native()):
            raise Unsupported("this kernel takes tensors of one floating dtype, and works along their last dimension")

    def _lies_as_native(self) -> bool:
        return all(
            form and reading is not None and lie_alike(form.shape, reading, form.strides)
            for form, reading in zip(self._forms, self._readings, strict=False)
        )

    def _way(self, arguments: Arguments, takes_usage: bool) -> Callable[[Kernel, Arguments, Arguments], Any]:
        if self._recipe.written:
            return self._writing
        pairs = list(zip(self._results, self._forms, strict=True))
        if not self._destinations:
            if all(form and result.operand[:3] == form for result, form in pairs) and self._lies_as_native():
                return self._computed
            return self._returning
        (result, form), destination = pairs[0], arguments[self._destinations[0]]
        assert form and self._readings[0] is not None
        is_same = (destination.shape, destination.dtype) == (form.shape, result.dtype) and takes_usage
        fits = is_same and lie_alike(form.shape, self._readings[0], destination.stride())
        # A kernel may write over what it reads only if each element depends on no other.
        is_safe = self._recipe.is_elementwise or self._overload.outs
        return self._storing if fits and is_safe and len(pairs) == 1 else self._delivering

    def _prepared(self, arguments: Arguments, first: torch.Tensor | None = None) -> Sequence[Any]:
        values: Any = self._pick(arguments + self._padding)[:-1] if self._pick else arguments
        if self._steps or first is not None:
            values = list(values)
            if first is not None:
                values[self._recipe.positions[self._recipe.written[0]]] = first
            with uncounted():
                for position, step in self._steps:
                    values[position] = step(values[position])
        return values  # type: ignore[no-any-return]

    def _computed(self, kernel: Kernel, arguments: Arguments, saved: Arguments) -> Any:
        values = self._prepared(arguments) if self._pick or self._steps else arguments
        return kernel(self._target, *values, *saved, **self._keywords)

    def _read(self, results: Any) -> list[Any]:
        """In the native shapes."""
        read = []
        for result, form, strides in zip(as_tuple(results), self._forms, self._readings, strict=True):
            is_ready = form is None or not self._keywords or (result.shape == form.shape and result.stride() == strides)
            read.append(form and (result if is_ready else result.as_strided_(form.shape, strides)))
        return read

    def _returning(self, kernel: Kernel, arguments: Arguments, saved: Arguments) -> Any:
        results = self._computed(kernel, arguments, saved)
        if not self._keywords:
            return results
        with uncounted():
            read = self._read(results)
            for place, (form, strides) in enumerate(zip(self._forms, self._readings, strict=True)):
                if form and strides != form.strides:
                    read[place] = _laid_out(read[place], form)
        return unpacked(read)

    def _storing(self, kernel: Kernel, arguments: Arguments, saved: Arguments) -> Any:
        destination = arguments[self._destinations[0]]
        require_own_memory(destination, map(arguments.__getitem__, self._inputs), self._recipe.is_elementwise)
        result = kernel(self._target, *self._prepared(arguments), usage=self._usage, into=destination)
        if result is not destination:  # not every kind of kernel can
            with uncounted():
                destination.copy_(self._read(result)[0])
        return destination

    def _rooms(self, arguments: Arguments) -> list[torch.Tensor]:
        destinations = [arguments[at] for at in self._destinations]
        for place, (destination, form) in enumerate(zip(destinations, self._forms, strict=True)):
            assert form
            others = [*(arguments[at] for at in self._inputs), *destinations[:place]]
            require_apart([destination], (0,))  # a few native kernels write to one that repeats its elements
            require_own_memory(destination, others, self._recipe.is_elementwise)
            with uncounted():
                make_room(destination, form)
        return destinations

    def _delivering(self, kernel: Kernel, arguments: Arguments, saved: Arguments) -> Any:
        destinations = self._rooms(arguments)
        results = self._computed(kernel, arguments, saved)
        with uncounted():
            for destination, result in zip(destinations, self._read(results), strict=True):
                destination.copy_(result)
        return unpacked(destinations)

    def _writing(self, kernel: Kernel, arguments: Arguments, saved: Arguments) -> Any:
        if self._fresh is None:
            result = arguments[self._destinations[0]]
            require_apart([result, *(arguments[at] for at in self._inputs)], (0,))
            kernel(self._target, *self._prepared(arguments), **self._keywords)
            return result
        destinations, form = self._rooms(arguments) if self._destinations else [], self._forms[0]
        assert form
        with uncounted():
            result = Operand(*form, self._device).empty().copy_(arguments[self._fresh])
            kernel(self._target, *self._prepared(arguments, result), **self._keywords)
            return destinations[0].copy_(result) if destinations else result


def _require_exact(numbers: Sequence[Any], dtypes: Collection[torch.dtype], result: torch.dtype) -> None:
    """Where the result is not floating, what torch makes of a number that the tensors cannot hold is its own affair."""
    ranges = [torch.iinfo(dtype) for dtype in dtypes if dtype in _WHOLE[1:]]
    for number in numbers:
        if isinstance(number, float):
            is_odd = torch.bool in dtypes and number not in (0, 1)
            fits = not is_odd if result == torch.bool else abs(number) < _EXACT_IN_FLOAT32
        else:
            fits = all(limits.min <= number <= limits.max for limits in ranges)
        if not fits:
            raise Unsupported("a number does not fit the integers or truth values that it meets")


def _device_of(arguments: Sequence[Any]) -> torch.device:
    return next((item.device for item in arguments if isinstance(item, torch.Tensor) and not item.is_cpu), HOST)


def _laid_out(result: torch.Tensor, form: Form) -> torch.Tensor:
    if lie_alike(form.shape, result.stride(), form.strides):
        return result.as_strided_(form.shape, form.strides)
    return result.new_empty_strided(form.shape, form.strides).copy_(result)


def holds(value: Any, wanted: Any, first: Any) -> bool:
    shape: Shape = getattr(first, "shape", ())
    if wanted == "last_dimension":
        return bool(shape) and frozen(value) in (-1, len(shape) - 1, (-1,), (len(shape) - 1,))
    if wanted == "last_size":
        return bool(shape) and frozen(value) in (shape[-1], (shape[-1],))
    return not isinstance(value, torch.Tensor) and bool(frozen(value) == frozen(wanted))


def frozen(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return tuple(torch.Tensor if isinstance(item, torch.Tensor) else item for item in value)


def _constant(value: Any, _: Any) -> Any:
    return value


def _as_tensor(dtype: torch.dtype, number: Any) -> torch.Tensor:
    return torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else None, device=HOST).to(dtype)
