"""Functions in fewer instructions than the vendor's library takes, for a chip with warps.

Each keeps under 1e-5 relative error, and torch's results for NaN, infinity and -0.0.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

_INVERSE_PI = tl.constexpr(0.3183098861837907)
_WHOLE = tl.constexpr(1.5 * 2**23)  # a sum with this has no fraction, and its last bit says whether it is odd
_FAR = tl.constexpr(2.0**17)  # from there on, 72 bits of pi are too few


@triton.jit
def exp(x):
    """Three machine instructions, where `tl.exp` takes five. `exp2` flushes subnormals, but squaring keeps them."""
    root = tl.exp2(x * 0.7213475204444817)  # half of log2(e)
    return root * root


@triton.jit
def sigmoid(x):
    """A division takes eight instructions, and the root of a square two. The scale keeps that square in range."""
    scale: tl.constexpr = 2.0**-63
    divisor = tl.fma(tl.exp2(x * -1.4426950408889634), scale, scale)
    return tl.rsqrt(divisor * divisor) * scale


@triton.jit
def rounded(x):
    """To the nearest whole number, and ties to even, as an addition rounds. `tl.floor` runs on a far slower unit."""
    size = tl.abs(x)
    whole = (size + 8388608.0) - 8388608.0  # from 2²³ on, a float32 has no fraction
    return tl.where((size > 0) & (size < 8388608.0), tl.where(x < 0, -1.0 * whole, whole), x)


@triton.jit
def tanh(x):
    square = x * x
    series = x * _polynomial(square, (-0.0526, 0.13333333, -0.33333333, 1.0))
    root = tl.rsqrt(tl.exp2(x * 2.8853900817779268) + 1.0)  # squared, it is cheaper than a division
    return tl.where(square < 0.0625, series, tl.fma(-2.0 * root, root, 1.0))


@triton.jit
def erf(x):
    """1 - erf is 2 to the power of a polynomial, which falls for ever."""
    size = tl.abs(x)
    power = _polynomial(size, (-5.25300379e-05, 0.000503993532, -0.00167719104, -0.000471528552))
    power = _polynomial(size, (power, 0.0279933156, -0.148366284, -0.918439502, -1.62790715))
    far = 1.0 - tl.exp2(size * power)
    return tl.where(size < 0.06, x * (1.12837917 - 0.376 * x * x), tl.where(x < 0, -1.0 * far, far))


@triton.jit
def sin(x):
    shifted = tl.fma(x, _INVERSE_PI, _WHOLE)
    wave = _wave(x, shifted - _WHOLE, shifted)
    if _largest(tl.abs(x)) > _FAR:
        wave = tl.where(tl.abs(x) > _FAR, tl.sin(x), wave)
    return wave


@triton.jit
def cos(x):
    shifted = tl.fma(x, _INVERSE_PI, 0.5) + _WHOLE
    wave = _wave(x, shifted - _WHOLE - 0.5, shifted)
    if _largest(tl.abs(x)) > _FAR:
        wave = tl.where(tl.abs(x) > _FAR, tl.cos(x), wave)
    return wave


@triton.jit
def _wave(x, turns, shifted):
    """The sine of what is left of x after so many times pi, which comes in three parts. An odd `shifted` negates it."""
    rest = tl.fma(turns, -3.141592502593994, x)
    rest = tl.fma(turns, -1.078060505991553e-14, tl.fma(turns, -1.5099578831723193e-07, rest))
    wave = rest * _polynomial(rest * rest, (2.6035239e-06, -0.00019808588, 0.008333034, -0.16666655, 1.0))
    return (wave.to(tl.int32, bitcast=True) ^ shifted.to(tl.int32, bitcast=True) << 31).to(tl.float32, bitcast=True)


@triton.jit
def _largest(tile):
    """The library tests each element for being far out, which keeps a thread from working on several at once."""
    return tl.max(tile) if len(tile.shape) > 0 else tile


@triton.jit
def _polynomial(x, coefficients):
    """The highest power comes first. Its steps are fused even in a kernel that rounds its own products."""
    total = coefficients[0]
    for place in tl.static_range(1, len(coefficients)):
        total = tl.fma(total, x, coefficients[place])
    return total
