"""A long row that several programs share. Each pass over it is then a launch, and leaves one value for each part.

PASS is the number of the pass that a launch makes, or 0 if it makes them all. `partials` has a pointer to cells of
8 bytes, each row's first cell, whether the row exists, and the number of parts.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def turns(count, PASS: tl.constexpr, OWN: tl.constexpr):
    return count if PASS == 0 or PASS == OWN else 0


@triton.jit
def _cells(partials, slot, dtype: tl.constexpr, PARTS: tl.constexpr):
    return partials[0].to(tl.pointer_type(dtype)) + (partials[1] + slot * PARTS) * (64 // dtype.primitive_bitwidth)


@triton.jit
def keep(partials, slot, value, PARTS: tl.constexpr):
    tl.store(_cells(partials, slot, value.dtype, PARTS) + tl.program_id(1), value, mask=partials[2])


@triton.jit
def kept(partials, slot, like, neutral, PARTS: tl.constexpr):
    """The parts' values side by side. They are reduced as the values of a program's threads are."""
    part = tl.arange(0, PARTS)[None, :]
    exists = partials[2] & (part < partials[3])
    return tl.where(exists, tl.load(_cells(partials, slot, like.dtype, PARTS) + part, mask=exists), neutral)
