"""Cases that attack a kernel, derived from the spec's own cases, the platform's plan and the running reference."""

import random
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import TYPE_CHECKING

from ..expected import is_floating
from . import forms, sizes, values
from .attack import Attack
from .base import Base, bases_of
from .sampling import is_affordable, past_caps

if TYPE_CHECKING:
    from ..subject import Subject

__all__ = ["Attack", "attacks_on"]

_LARGEST_BENCH = 1 << 19  # elements


def attacks_on(subject: "Subject") -> list[Attack]:
    """The cheap ones come first. The reference may yet refuse some."""
    bases = bases_of(subject)
    limits = sizes.Limits.of(subject.backend.TARGET)
    attacks = [*_of_values(subject, bases), *_of_forms(bases)]
    if sized := [base for base in bases if base.axes]:
        large = [*_of_sizes(subject, sized, limits), *_of_bench(subject)]
        attacks += [attack for attack in large if is_affordable(subject, attack)]
        if subject.backend.TARGET.kernel == "custom":  # generated kernels take their limits from the plan
            attacks += past_caps(sized[0])
    return list({attack.id: attack for attack in attacks}.values())


def _computes(subject: "Subject", base: Base) -> bool:
    """Whether code of ours works on the values, and each has one right outcome."""
    if subject.inputs.rule in ("metadata", "alias") or (subject.is_as_written and subject.is_delegate):
        return False
    is_cut_to_integers = base.case.floating and not all(map(is_floating, base.own_run.results))
    return subject.inputs.rule != "bitwise" or not is_cut_to_integers


def _of_values(subject: "Subject", bases: Sequence[Base]) -> Iterator[Attack]:
    dtypes = set()
    for base in bases:
        if _computes(subject, base):
            small = sizes.many_rows(base)
            yield from values.of_floats(base, small, is_thorough=base.case.dtype not in dtypes)
            yield from values.of_integers(base, small)
        dtypes.add(base.case.dtype)


def _of_forms(bases: Sequence[Base]) -> Iterator[Attack]:
    yield from forms.of_views(bases)
    for base, index in forms.of_broadcasts(bases):
        small = base.resized(base.compact | dict.fromkeys(base.axes[:1], 18))
        yield forms.broadcasts(base, small)[index].named("broadcast")
    by_scalars = {repr(base.case.each_tensor(lambda name, tensor: "")): base for base in bases}
    for base in by_scalars.values():
        yield from forms.of_scalars(base)


def _of_sizes(subject: "Subject", bases: Sequence[Base], limits: sizes.Limits) -> Iterator[Attack]:
    yield from sizes.of_widths(bases, limits)
    yield from sizes.of_heights(bases, limits)
    yield from sizes.of_tables(bases[0])
    yield from sizes.of_turns(bases, limits)
    # Views and broadcasts keep dimensions from merging, which changes how a large call is cut into tiles.
    valid = [index for _, index in forms.of_broadcasts(bases[:1])]
    for turn, attack in enumerate(islice(sizes.of_turns(bases[:1], limits), 3)):
        yield forms.in_views(bases[0], attack, (0, 5, 5)[turn]).named("turns_views")
        shapes = forms.broadcasts(bases[0], attack)
        if whole := [shapes[index] for index in valid if shapes[index].shape == attack.shape]:
            yield random.Random(turn).choice(whole).named("turns_broadcast")
    for first, base in zip((0, 7), cycle(reversed(bases))):
        if _computes(subject, base):
            yield from values.of_long_rows(base, sizes.many_rows(base), sizes.long_rows(base, limits), first)


def _of_bench(subject: "Subject") -> Iterator[Attack]:
    """A chip checks these as it times them. A stand-in times nothing, and takes those that it can afford."""
    cases = filter(subject.takes, subject.inputs.bench if subject.profile.simulated else ())
    for case in {repr([tensor["shape"] for tensor in case.tensors.values()]): case for case in cases}.values():
        if subject.work_of(case) <= _LARGEST_BENCH:
            yield Attack.on(case)
