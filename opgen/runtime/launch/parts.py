"""A long row that several programs share. Each pass over it is then a launch, and leaves one value for each part.

PASS is the number of the pass that a launch makes, or 0 if it makes them all. `partials` has a pointer to cells of
8 bytes, each row's first cell, whether the row exists, and the number of parts. A slot has PARTS cells, and a ranking
takes as many slots as it has places.

With STRIPES, so many programs share the threads of one instead, and each thread is a part. The sums then have the same
bits as if that one program had made them, so a call may choose by its number of rows.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

from . import threads


@triton.jit
def lanes(COLUMNS: tl.constexpr, THREADS: tl.constexpr, RUN: tl.constexpr, STRIPES: tl.constexpr, HINT: tl.constexpr):
    """Those of a chunk that this program's THREADS take."""
    if STRIPES == 1:
        lane = threads.lanes(COLUMNS, HINT)
    else:
        own, stripe = tl.arange(0, COLUMNS // STRIPES)[None, :], THREADS * RUN
        lane = (own // stripe * STRIPES + tl.program_id(1)) * stripe + own % stripe
        lane = tl.max_contiguous(lane, [1, RUN]) if RUN > 1 else tl.multiple_of(lane, [1, 1])
    return lane


@triton.jit
def turns(count, PASS: tl.constexpr, OWN: tl.constexpr):
    return count if PASS == 0 or PASS == OWN else 0


@triton.jit
def _cells(partials, slot, dtype: tl.constexpr, PARTS: tl.constexpr):
    return partials[0].to(tl.pointer_type(dtype)) + (partials[1] + slot * PARTS) * (64 // dtype.primitive_bitwidth)


@triton.jit
def keep(partials, slot, value, PARTS: tl.constexpr):
    part = tl.program_id(1) * value.shape[1] + tl.arange(0, value.shape[1])[None, :]
    tl.store(_cells(partials, slot, value.dtype, PARTS) + part, value, mask=partials[2])


@triton.jit
def kept(partials, slot, like, neutral, PARTS: tl.constexpr, EACH: tl.constexpr = 1):
    """The parts' values side by side, EACH of each. They are reduced as the values of a program's threads are."""
    part = tl.arange(0, PARTS * EACH)[None, :]
    exists = partials[2] & (part < partials[3] * EACH)
    return tl.where(exists, tl.load(_cells(partials, slot, like.dtype, PARTS) + part, mask=exists), neutral)


@triton.jit
def before_own(values):
    """Zeros in the places of this program's part and of the later ones."""
    return tl.where(tl.arange(0, values.shape[1])[None, :] < tl.program_id(1), values, 0)
