"""`--case`: narrowing the checks to one case, which then meets just what it meets in a full run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .cases import Case

_WANTED: ContextVar[str | None] = ContextVar("wanted", default=None)


class CaseNotRun(LookupError):
    """The check has no use for the wanted case."""

    def __init__(self, wanted: str, known: list[str]) -> None:
        super().__init__(f"it does not run the case {wanted}")
        self.known = known


@contextmanager
def only(case_id: str | None) -> Iterator[None]:
    token = _WANTED.set(case_id)
    try:
        yield
    finally:
        _WANTED.reset(token)


def is_narrowed() -> bool:
    return _WANTED.get() is not None


def selected(cases: Iterable[Case]) -> list[Case]:
    """A check passes all the cases that it is about to run through here, in one call, derived ones included.

    So nothing that it does with a case may depend on the case's place in the result.
    """
    offered, wanted = list(cases), _WANTED.get()
    if wanted is None:
        return offered
    if found := [case for case in offered if case.id == wanted]:
        return found
    raise CaseNotRun(wanted, [case.id for case in offered])
