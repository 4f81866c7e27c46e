"""The calls of an override's overloads that PyTorch's OpInfo samples lead to, forward and backward."""

import itertools
import math
import re
import warnings
from contextlib import suppress

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DTYPES = [torch.float32, torch.bfloat16, torch.int64, torch.float16, torch.bool, torch.int8, torch.uint8, torch.int32]
NUMBERS = [0, 1, -1, 3, True, 300, -129, 2**31, -(2**40) - 1, 0.1, -0.0, 2.0, -2.5, 7e4, math.inf, math.nan]
LARGEST = 20_000  # elements
_NEVER_SERVED = (torch.float64, torch.complex32, torch.complex64, torch.complex128)
MOST_SAMPLES = 150  # of one entry, in one dtype

# The entries that reach an operator, where its name does not say.
ENTRIES = {
    "_safe_softmax": ["torch.ops.aten._safe_softmax.default"],
    "_to_copy": ["to", "float", "half", "bfloat16", "long", "bool", "int"],
    "embedding_dense_backward": ["embedding"],
    "linalg_vector_norm": ["vector_norm"],
    "native_dropout_backward": ["native_dropout_backward"],
    "slice_backward": ["slice", "narrow"],
    "threshold_backward": ["threshold", "relu"],
    "zero_": ["zero_"],
}


def entries_of(operator):
    name = operator.own.name.removeprefix("aten::").partition(".")[0]
    plain = re.sub(r"^special_|_(backward|forward|kernel).*", "", name).strip("_")
    wanted = ENTRIES.get(name, [plain])
    return [
        entry
        for entry in op_db
        if (entry.name in wanted or entry.name.rpartition(".")[2] in wanted) and not entry.name.startswith("masked.")
    ]


class Recording(TorchDispatchMode):
    def __init__(self, operator):
        super().__init__()
        self.overloads, self.own, self.calls = operator.overloads, operator.own, []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        overload = self.overloads.get(function.name())
        if not overload and [item.name for item in function._schema.arguments] == self._names(function):
            overload = self.own  # as `clamp.Tensor` is to `clamp`
        if overload:
            arguments = tree_map_only(torch.Tensor, twin, overload.bind(*args, **(kwargs or {})))
            if not any(getattr(item, "dtype", item) in _NEVER_SERVED for item in tree_leaves(arguments)):
                self.calls.append(overload.as_defined(arguments))
        return function(*args, **(kwargs or {}))

    def _names(self, function):
        return function._schema.name == self.own.defined.name and [item.name for item in self.own.parameters]


def twin(tensor, device="cpu", dtype=None):
    """A copy with the same strides, even where elements share memory."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    span = 1 + sum((size - 1) * stride for size, stride in pairs) if tensor.numel() else 0
    memory = tensor.detach().as_strided((span,), (1,)).to(device, dtype, copy=True)
    return memory.as_strided(tensor.shape, tensor.stride()) if span else memory.new_empty_strided(*_layout(tensor))


def _layout(tensor):
    return tensor.shape, tensor.stride()


def overlaps_itself(tensor):
    """In a way that torch does not detect, and so leaves undefined. It refuses a stride of 0."""
    if not torch.is_tensor(tensor) or not tensor.numel() or 0 in tensor.stride():
        return False
    places = torch.arange(1 + sum(size * stride for size, stride in zip(*_layout(tensor), strict=True)))
    return places.as_strided(*_layout(tensor)).unique().numel() < tensor.numel()


def _cropped(sample):
    """The large values of a function of one tensor are at the start of a million others."""
    if torch.is_tensor(sample.input) and sample.input.dim() == 2 and sample.input.numel() > LARGEST and not sample.args:
        sample.input = sample.input.detach()[:2].requires_grad_(sample.input.requires_grad)
    return sample


def _is_usable(sample):
    tensors = [item for item in tree_leaves((sample.input, sample.args, sample.kwargs)) if torch.is_tensor(item)]
    return all(item.numel() <= LARGEST and item.layout == torch.strided for item in tensors)


def calls_of(operator, dtype, random):
    """The arguments of each, on the host and as the spec's schema takes them, in a seeded order."""
    needs_gradient = "backward" in operator.own.name and dtype.is_floating_point
    samples = []
    for entry in entries_of(operator):
        if dtype in entry.supported_dtypes("cpu"):
            torch.manual_seed(random.randrange(1000))
            found = entry.reference_inputs("cpu", dtype, requires_grad=needs_gradient and entry.supports_autograd)
            usable = filter(_is_usable, map(_cropped, found))
            samples += [(entry, sample) for sample in itertools.islice(usable, MOST_SAMPLES)]
    random.shuffle(samples)
    for entry, sample in samples:
        with Recording(operator) as recording, warnings.catch_warnings(), suppress(RuntimeError, IndexError):
            warnings.simplefilter("ignore")
            results = tree_leaves(entry.op(sample.input, *sample.args, **sample.kwargs))
            for result in (item for item in results if torch.is_tensor(item) and item.requires_grad):
                result.backward(torch.randn_like(result), retain_graph=True)
        yield from recording.calls


def with_other_dtype(given, random):
    """OpInfo's samples seldom mix dtypes."""
    places = [place for place, item in enumerate(given) if torch.is_tensor(item) and item.dtype != torch.int64]
    if len(places) < 2:
        return given
    place = random.choice(places)
    wider = [torch.float32, torch.float16, torch.bfloat16] + [torch.int32] * (not given[place].is_floating_point())
    return [twin(item, dtype=random.choice(wider)) if at == place else item for at, item in enumerate(given)]


def with_other_number(given, places, random):
    """Nor do they have numbers at the edges of a dtype."""
    place = random.choice(places)
    return [random.choice(NUMBERS) if at == place and item is not None else item for at, item in enumerate(given)]


def room_for(result, random):
    """An `out`: one that fits, one without elements, or one with gaps."""
    spaced = torch.zeros(*result.shape, 2, dtype=result.dtype)[..., 0]
    return random.choice([torch.zeros_like(result), result.new_empty(0), spaced])
