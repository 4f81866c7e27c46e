"""Triton's front end, run once for each operation and set of types, as its compiler does.

The interpreter runs it at every step of every program, to promote, broadcast and choose the builder's calls. None of
that depends on values. So it runs once on placeholders, and after that the builder just gets the same calls.
"""

import struct
from collections.abc import Callable, Hashable, Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import partial, wraps
from operator import itemgetter
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

# With the operators of a tensor, these do nothing but call the builder.
_LOWERED = {
    *("arange", "full", "num_programs", "program_id", "load", "store", "cast", "to", "where", "dot"),
    *("broadcast_to", "expand_dims", "join", "permute", "reshape", "trans"),
    *("abs", "ceil", "cos", "div_rn", "exp", "exp2", "floor", "fma", "log", "log2", "maximum", "minimum"),
    *("rsqrt", "sin", "sqrt", "sqrt_rn", "umulhi"),
}
_MOST_REMEMBERED = 20_000  # for one operation; each value of a loop's counter makes an entry
_BUILDER, _Tensor = interpreter.interpreter_builder, tl.tensor


class _NotLowered(Exception):
    """The front end has to see the call itself."""


class _Placeholder:
    """Stands for a handle, and has no values that the front end could look at."""

    def __bool__(self) -> bool:
        raise _NotLowered


@dataclass(frozen=True)
class _Lowering:
    """Its values are the constants, the handles of the call's tensors, and then what each step has given."""

    constants: list[Any]
    steps: list[tuple[str, Callable[[list[Any]], Sequence[Any]]]]  # a method of the builder, and its arguments
    result: int
    attributes: dict[str, Any]  # of the resulting tensor

    def run(self, handles: list[Any]) -> Any:
        values = self.constants + handles
        for method, arguments in self.steps:
            values.append(getattr(_BUILDER, method)(*arguments(values)))
        tensor = object.__new__(_Tensor)
        tensor.__dict__ = {**self.attributes, "handle": values[self.result]}
        return tensor


class _Recorder:
    """A builder that notes the calls which make values, and makes none."""

    def __init__(self) -> None:
        self._inputs: list[_Placeholder] = []
        self._calls: list[tuple[str, tuple[Any, ...], _Placeholder]] = []

    def __getattr__(self, name: str) -> Any:
        member = getattr(_BUILDER, name)
        makes_values = name.startswith(("create_", "get_")) and not name.endswith(("_ty", "_policy"))
        return partial(self._note, name) if makes_values else member

    def _note(self, method: str, *arguments: Any) -> _Placeholder:
        self._calls.append((method, arguments, result := _Placeholder()))
        return result

    def blank(self, argument: Any) -> Any:
        if type(argument) is not _Tensor:
            return argument
        self._inputs.append(handle := _Placeholder())
        return _Tensor(handle, argument.type)

    def lowering(self, result: Any) -> _Lowering:
        constants = [item for _, items, _ in self._calls for item in items if not isinstance(item, _Placeholder)]
        values = [*constants, *self._inputs, *(handle for *_, handle in self._calls)]
        places = {id(value): place for place, value in enumerate(values)}
        steps = [(method, _picker([places[id(item)] for item in items])) for method, items, _ in self._calls]
        return _Lowering(constants, steps, places[id(result.handle)], vars(result))


def _picker(places: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """For one place, `itemgetter` would give the item and no sequence."""
    return itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))


def _truth(tensor: Any) -> bool:
    """As the interpreter has it: only a single element is ever false."""
    if tensor.numel.value == 1:
        raise _NotLowered
    return True


def _lower(builtin: Callable[..., Any], positional: Sequence[Any], named: dict[str, Any]) -> _Lowering | None:
    """None if the front end refuses the call, or needs its values. It then gets the real one, every time."""
    recorder, truth = _Recorder(), _Tensor.__bool__
    blanks = [recorder.blank(item) for item in positional]
    options = {name: recorder.blank(item) for name, item in named.items()}
    _Tensor.__bool__ = _truth
    try:
        result = builtin(*blanks, **options, _semantic=type(interpreter.interpreter_semantic)(recorder))
        return recorder.lowering(result)
    except Exception:
        return None
    finally:
        _Tensor.__bool__ = truth


def _constant_key(value: Any) -> Hashable:
    """Unlike the values themselves, it keeps 1 apart from True and 1.0, and 0.0 from -0.0."""
    kind: Any = type(value)
    if kind is int or value is None:
        return value  # type: ignore[no-any-return]
    if kind is float:
        return struct.pack("d", value)
    if kind is tl.constexpr:
        return kind, _constant_key(value.value)
    if kind is slice:
        return kind, _constant_key(value.start), _constant_key(value.stop), _constant_key(value.step)
    if kind in (tuple, list, tl.tuple):
        return kind, *map(_constant_key, value)
    if kind in (bool, str, tl.PropagateNan):
        return kind, value
    if kind in (tl.dtype, tl.pointer_type):
        return kind, value.name
    raise _NotLowered


def _split(arguments: Iterable[Any]) -> tuple[tuple[Hashable, ...] | None, list[Any]]:
    """What the front end sees of them, unless that has no key; and the handles, which it only passes on."""
    seen: list[Hashable] = []
    handles = []
    try:
        for argument in arguments:
            if type(argument) is _Tensor:
                seen.append(argument.type.name)
                handles.append(argument.handle)
            else:
                seen.append(_constant_key(argument))
    except _NotLowered:
        return None, handles
    return tuple(seen), handles


def _interpreted(builtin: Callable[..., Any], is_lowered: bool, patched: Sized) -> Callable[..., Any]:
    known: dict[Hashable, _Lowering | None] = {}

    @wraps(builtin)
    def call(*positional: Any, _semantic: Any = None, **named: Any) -> Any:
        if _semantic is not None or not patched:  # from another builtin; or from the host, which Triton refuses
            return builtin(*positional, **named, _semantic=_semantic)
        seen, handles = _split((*positional, *named.values())) if is_lowered else (None, [])
        if seen is not None:
            if (key := (seen, *named)) not in known:
                if len(known) >= _MOST_REMEMBERED:
                    known.clear()
                known[key] = _lower(builtin, positional, named)
            if lowering := known[key]:
                return lowering.run(handles)
        return builtin(*positional, **named, _semantic=interpreter.interpreter_semantic)

    return call


def lower_once(patched: Sized) -> None:
    """Wraps the builtins for good, which the interpreter does anew for each launch. `patched` is empty outside one."""
    for owner in (tl, tl.core, tl.math, _Tensor, tl.core.tensor_descriptor_base):
        for name, member in list(vars(owner).items()):
            if tl.core.is_builtin(member):
                setattr(owner, name, _interpreted(member, name in _LOWERED or name.startswith("__"), patched))
    interpreter._patch_builtin = lambda *arguments: None
