"""Functions in fewer instructions than the vendor's library takes, for a chip with warps.

Each keeps under 1e-5 relative error, and torch's results for NaN, infinity and -0.0.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def exp(x):
    """Three machine instructions, where `tl.exp` takes five. `exp2` flushes subnormals, but squaring keeps them."""
    root = tl.exp2(x * 0.7213475204444817)  # half of log2(e)
    return root * root


@triton.jit
def rounded(x):
    """To the nearest whole number, and ties to even, as an addition rounds. `tl.floor` runs on a far slower unit."""
    size = tl.abs(x)
    whole = (size + 8388608.0) - 8388608.0  # from 2²³ on, a float32 has no fraction
    return tl.where((size > 0) & (size < 8388608.0), tl.where(x < 0, -1.0 * whole, whole), x)


@triton.jit
def tanh(x):
    square = x * x
    series = x * (1.0 + square * (-0.33333333 + square * (0.13333333 + square * -0.0526)))
    root = tl.rsqrt(tl.exp2(x * 2.8853900817779268) + 1.0)  # squared, it is cheaper than a division
    return tl.where(square < 0.0625, series, 1.0 - 2.0 * root * root)


@triton.jit
def erf(x):
    """1 - erf is 2 to the power of a polynomial, which falls for ever."""
    size = tl.abs(x)
    power = -0.000471528552 + size * (-0.00167719104 + size * (0.000503993532 + size * -5.25300379e-05))
    power = -1.62790715 + size * (-0.918439502 + size * (-0.148366284 + size * (0.0279933156 + size * power)))
    far = 1.0 - tl.exp2(size * power)
    return tl.where(size < 0.06, x * (1.12837917 - 0.376 * x * x), tl.where(x < 0, -1.0 * far, far))
