"""What the kernels that we give the dispatcher need to know about a call."""

import threading
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any, TypeVar

import torch
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad, profiler
from torch.utils._python_dispatch import TorchDispatchMode

Arguments = tuple[Any, ...]
Function = TypeVar("Function", bound=Callable[..., Any])
Counter = MutableMapping[str, int]

HOST = torch.device("cpu")
HALVES = (torch.float16, torch.bfloat16)
is_alias_of = torch._C._is_alias_of  # type: ignore[attr-defined]
uncounted = torch._C._AutoDispatchBelowADInplaceOrView  # under it, nothing is a view, and no version rises

_PLAIN_KEYS = {"CPU", "CUDA", "PrivateUse1", "BackendSelect", "ADInplaceOrView"}
_PLAIN_KEY_SETS: dict[int, bool] = {}
_has_function_mode, _dispatch_modes = torch._C._is_torch_function_mode_enabled, torch._C._len_torch_dispatch_stack
_included_keys, _keys_of, _Tensor = torch._C._dispatch_tls_local_include_set, torch._C._dispatch_keys, torch.Tensor


class _Thread(threading.local):
    inside = False  # whether one of our kernels is running
    wraps_numbers = False  # whether torch.ops has been entered again so that it wraps numbers
    queued_device = ""  # the type whose queue each of this thread's Triton launches waits for, if any
    runs: list[Any] | None = None  # see replay.py


THREAD = _Thread()


class QuietMode(TorchDispatchMode):
    """A mode whose first call does not spend seconds importing the compiler."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def never_traced(function: Function) -> Function:
    """Between two compiled graphs, torch.compile would trace any Python frame that it met, and so kernels too.

    Unlike `torch.compiler.disable`, this costs a call nothing, and does not import the compiler.
    """
    never = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)
    eval_frame.set_code_exec_strategy(function.__code__, never)
    return function


@never_traced
def run_inside(function: Callable[..., Any], arguments: Sequence[object]) -> Any:
    """While a kernel runs, every override passes calls on to the native kernel, so that none can recurse."""
    outer, THREAD.inside = THREAD.inside, True
    try:
        return function(*arguments)
    finally:
        THREAD.inside = outer


def is_plain(keys: torch.DispatchKeySet) -> bool:
    """Whether only autograd lies above a dense kernel: no subclass, mode, transform, lazy view or other layout."""
    bits = keys.raw_repr()
    if (plain := _PLAIN_KEY_SETS.get(bits)) is None:
        names = repr(keys).partition("(")[2].rstrip(")").split(", ")
        plain = _PLAIN_KEY_SETS[bits] = all(name in _PLAIN_KEYS or name.startswith("Auto") for name in names)
    return plain


def are_plain(arguments: Iterable[object]) -> bool:
    for item in arguments:
        if isinstance(item, _Tensor) and not (
            _PLAIN_KEY_SETS.get(_keys_of(item).raw_repr()) or is_plain(_keys_of(item))
        ):
            return False
    return True


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_intercepted() -> bool:
    """Whether a dispatch mode, a transform or a tracer would miss what a bare kernel computes."""
    return in_forward_mode() or not is_plain(_included_keys())


def is_watched() -> bool:
    """Whether anything that a tensor's dispatch keys do not show has to see each operator."""
    return bool(
        _has_function_mode() or _dispatch_modes() or profiler._is_profiler_enabled or forward_ad._current_level >= 0
    )


def needs_gradient(arguments: Arguments) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)


def without_gradient(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """Inductor retraces a call that writes, under `no_grad`, and fails if that adds an alias."""
    if tensor is None or not (torch.is_grad_enabled() or in_forward_mode()):
        return tensor
    return tensor.detach()


def as_dtype(enumerator: int) -> torch.dtype:
    """torch.ops gives a ScalarType as the number of its enumerator."""
    dtype: torch.dtype = torch.ops.aten.empty.memory_format([], dtype=enumerator, device="meta").dtype
    return dtype


def count(counter: Counter | None, key: str) -> None:
    if counter is not None:
        counter[key] = counter.get(key, 0) + 1
