"""The model as the stand-in device offers it: `torch.npu.ascendc_model`."""

import ctypes
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import POINTER, byref, c_bool, c_char_p, c_float, c_int64, c_uint32, c_void_p
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opgen.sim.ascend.cost import Cost, Issued, cost_of
from opgen.sim.ascend.layout import layout_faults
from opgen.sim.ascend.sources import DTYPES, OperatorFolder, model_library

if TYPE_CHECKING:
    import torch

_ONE_CORE = threading.Lock()  # the model has one UB, and ctypes lets other threads run during a call


class ModelFault(RuntimeError):
    """The code broke a rule of the chip, or its host side refused the call."""


class _Chip(ctypes.Structure):
    _fields_ = (
        ("soc", c_char_p),
        ("short_name", c_char_p),
        ("regbase", c_bool),
        ("ub_size", c_uint32),
        ("reported_ub_size", c_uint32),
        ("cores", c_uint32),
    )


class _Argument(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("sizes", POINTER(c_int64)), ("rank", c_int64), ("dtype", c_int64))


class _Attribute(ctypes.Structure):
    _fields_ = (("is_integer", c_bool), ("integer", c_int64), ("real", c_float))


class _Test(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("run", c_void_p))


class _Step(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        *((name, c_int64) for name in ("core", "pipe", "repeats", "bytes")),
        ("awaited", c_uint32 * 4),
    )


class ChipModel:
    """One chip. `cores` and `ub_size` may be changed between calls, to try another model of the same SoC."""

    def __init__(self, chip: Mapping[str, Any], ub_size: int, cores: int) -> None:
        self.chip = chip
        self.ub_size = ub_size
        self.cores = cores
        self._costs: list[Cost] | None = None

    @cached_property
    def _library(self) -> ctypes.CDLL:
        library = ctypes.CDLL(str(model_library()), ctypes.RTLD_GLOBAL)
        library.model_launch.restype = library.model_run.restype = c_char_p
        library.model_steps.restype = POINTER(_Step)
        return library

    def open(self, library: Path) -> ctypes.CDLL:
        """Load code that was compiled against the model."""
        assert self._library
        return ctypes.CDLL(str(library))

    def load(self, folder: Path, shared: Path | None = None) -> Any:
        """The operator in `folder`, as a function of its inputs, attributes and outputs."""
        source = OperatorFolder(folder, self.chip["soc"], shared)
        library = self.open(source.library())
        library.model_operator.restype = c_void_p
        kernels = dict.fromkeys(source.binaries, library.model_kernel)
        return partial(self._launch, c_void_p(library.model_operator()), kernels)

    def run(self, function: Any) -> None:
        """Call a C++ function that takes nothing."""
        self._call(self._library.model_run, function)

    @contextmanager
    def costing(self) -> Iterator[list[Cost]]:
        """A list that gets the modelled cost of each launch inside the block."""
        self._costs = []
        try:
            yield self._costs
        finally:
            self._costs = None

    def unit_tests(self, folder: Path, shared: Path | None = None) -> Iterator[tuple[str, str]]:
        """The name of each unit test in `folder`, and why it failed if it did."""
        if (folder / "CMakeLists.txt").exists():  # a whole folder of ops-nn, such as `export` writes
            yield "the folder's layout", "; ".join(layout_faults(folder, self.chip["soc"]))
        source = OperatorFolder(folder, self.chip["soc"], shared)
        library = self.open(source.test_library(self.chip["unit_test_soc"]))
        library.model_test.restype = POINTER(_Test)
        for index in count():
            if not (test := library.model_test(ctypes.c_size_t(index))):
                return
            try:
                self.run(c_void_p(test.contents.run))
                failure = ""
            except ModelFault as fault:
                failure = str(fault)
            yield test.contents.name.decode(), failure

    def _call(self, function: Any, *arguments: Any) -> None:
        names = self.chip["soc"].encode(), self.chip["short_name"].encode()
        chip = _Chip(*names, self.chip["regbase"], self.ub_size, self.ub_size - self.chip["withheld"], self.cores)
        with _ONE_CORE:
            self._library.model_trace(c_bool(self._costs is not None))
            fault = function(byref(chip), *arguments)
            if self._costs is not None and fault is None:
                self._costs.append(cost_of(self._steps(), self.chip["regbase"], self.chip["memory_rate"]))
        if fault is not None:
            raise ModelFault(f"on the model of {self.chip['soc']}: {fault.decode()}")

    def _steps(self) -> Iterator[Issued]:
        steps = self._library.model_steps(byref(length := ctypes.c_size_t()))
        for step in steps[: length.value]:
            yield Issued((step.name or b"").decode(), step.core, step.pipe, step.repeats, step.bytes, step.awaited[:])

    def _launch(
        self,
        operator: c_void_p,
        kernels: Mapping[tuple[str, ...], Any],
        inputs: Sequence["torch.Tensor"],
        attributes: Sequence[float],
        outputs: Sequence["torch.Tensor"],
    ) -> None:
        tensors = [*inputs, *outputs]
        dtypes = tuple(str(tensor.dtype).removeprefix("torch.") for tensor in tensors)
        if dtypes not in kernels:
            raise ModelFault(f"no binary for {self.chip['soc']} takes {', '.join(dtypes)}")
        if not all(tensor.is_contiguous() for tensor in tensors):
            raise ModelFault("the model takes contiguous tensors")
        arguments = [
            _Argument(tensor.data_ptr(), _array(c_int64, tensor.shape), tensor.dim(), DTYPES.index(dtype))
            for tensor, dtype in zip(tensors, dtypes, strict=True)
        ]
        values = [
            _Attribute(isinstance(value, int), value if isinstance(value, int) else 0, value) for value in attributes
        ]
        described = _array(_Argument, arguments), len(inputs), len(outputs), _array(_Attribute, values), len(values)
        self._call(self._library.model_launch, operator, kernels[dtypes], *described)


def _array(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)
