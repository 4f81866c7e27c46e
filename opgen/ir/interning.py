"""One object for each value, so that comparing or hashing it does not walk its parts."""

from threading import Lock
from typing import Any, ClassVar, TypeVar
from weakref import WeakValueDictionary

_Value = TypeVar("_Value")
_Kind = TypeVar("_Kind", bound="Interned")
_LIVING: WeakValueDictionary[object, Any] = WeakValueDictionary()
_ADDING = Lock()  # verify has threads, and two objects of one value would be unequal

living = _LIVING.get  # the object for a key, or None


def interned(key: object, new: _Value) -> _Value:
    """The new object, unless another thread has just made one for its key."""
    with _ADDING:
        found: _Value = _LIVING.setdefault(key, new)
    return found


class Interned:
    """For a frozen dataclass without `eq` and `init`, whose `__new__` calls `_of`."""

    __match_args__: ClassVar[tuple[str, ...]]

    @classmethod
    def _of(cls: type[_Kind], *fields: object) -> _Kind:
        found: _Kind | None = living(key := (cls, *fields))
        if found is None:
            vars(new := object.__new__(cls)).update(zip(cls.__match_args__, fields, strict=True))
            found = interned(key, new)
        return found

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy is the object itself, and so is what is pickled and read back."""
        return type(self), tuple(getattr(self, name) for name in self.__match_args__)
