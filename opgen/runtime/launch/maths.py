"""What Triton lacks, or does otherwise than torch. These branch on dtypes, which are known when a kernel compiles.

Huawei's compiler is Triton 3.2. There a `constexpr` dtype has no methods, `and` and `or` take only two operands, and
what a tensor's dtype tells is a plain Python value, which cannot stand to the left of them or of a `constexpr`.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

from ..target import Target


def cast_gaps(target: Target, rounds_to_float8: bool = False) -> int:
    """A kernel's CASTS: 1 if casts to bfloat16 are wrong, 2 if those to bytes need a flat tile, and 4 for the flag."""
    return target.lacks("bfloat16_casts") + 2 * target.lacks("byte_casts") + 4 * rounds_to_float8


@triton.jit
def converted(values, dtype: tl.constexpr, CASTS: tl.constexpr):
    """As torch casts."""
    if dtype == tl.int1:
        if values.dtype.is_fp8():
            values = values.to(tl.float32)
        values = values != 0
    elif dtype != values.dtype:
        if dtype == tl.float8e4nv and CASTS >= 4:
            values = values.to(tl.float32)
        elif dtype == tl.float8e4nv or dtype == tl.float8e5:
            values = _to_float8(values.to(tl.float32), dtype)
        elif dtype == tl.bfloat16 and CASTS % 2 == 1:
            values = _to_bfloat16(values.to(tl.float32))
        elif (dtype == tl.float16 or dtype == tl.bfloat16) or values.dtype.is_fp8():
            values = values.to(tl.float32)
        if ((dtype == tl.int8 or dtype == tl.uint8) or dtype == tl.int16) and values.dtype.is_floating():
            values = values.to(tl.int32)  # so that a value out of range wraps
        if (dtype == tl.int8 or dtype == tl.uint8) and CASTS % 4 >= 2:
            values = _to_bytes(values, dtype)
        values = values.to(dtype)
    return values


@triton.jit
def _to_bytes(values, dtype: tl.constexpr):
    """The compiler pads a tile to 32 rows to narrow it, unless it has one dimension."""
    if values.numel > 1:  # noqa: SIM102 - a scalar has no first size, and `and` may look at both sides
        if values.shape[0] == 1:
            values = tl.reshape(tl.reshape(values, [values.numel]).to(dtype), values.shape)
    return values


@triton.jit
def _to_bfloat16(values):
    bits = values.to(tl.int32, bitcast=True)
    nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return tl.where(values != values, 0x7FC0, nearest).to(tl.int16).to(tl.bfloat16, bitcast=True)


@triton.jit
def _to_float8(values, dtype: tl.constexpr):
    """Rounded once, to the nearest even. Triton's own cast may go through float16, and so round twice."""
    DIGITS: tl.constexpr = dtype.fp_mantissa_width
    BIAS: tl.constexpr = dtype.exponent_bias
    bits = values.to(tl.int32, bitcast=True)
    size = bits & 0x7FFFFFFF
    normal = ((size + (1 << (22 - DIGITS)) - 1 + ((size >> (23 - DIGITS)) & 1)) >> (23 - DIGITS)) - (
        (127 - BIAS) << DIGITS
    )
    # Added to this power of two, a subnormal is rounded by the hardware into the lowest bits.
    LIFT: tl.constexpr = 151 - BIAS - DIGITS
    lifted = tl.abs(values) + tl.full([], LIFT << 23, tl.int32).to(tl.float32, bitcast=True)
    code = tl.where(size < ((128 - BIAS) << 23), lifted.to(tl.int32, bitcast=True) - (LIFT << 23), normal)
    code = tl.minimum(code, 0x7E if DIGITS == 3 else 0x7C)  # e4m3 stops at its largest, and e5m2 has infinity
    code = tl.where(values != values, 0x7F, code) | ((bits >> 24) & 0x80)
    return code.to(tl.uint8).to(dtype, bitcast=True)


@triton.jit
def scalar_if_single(index):
    """Huawei's compiler stops at a tile of one loaded row index, and at a sum of one element."""
    if index.numel == 1:
        index = tl.sum(tl.where(tl.arange(0, 8)[None, :] == 0, index, 0))
    return index


@triton.jit
def remainder(left, right):
    """With the sign of the divisor."""
    left, right = _alike(left, right)
    rest = _truncated_rest(left, right)
    return tl.where((rest != 0) & ((rest < 0) != (right < 0)), rest + right, rest)


@triton.jit
def floor_divide(left, right):
    left, right = _alike(left, right)
    rest = _truncated_rest(left, right)
    is_below = (rest != 0) & ((rest < 0) != (right < 0))
    if left.dtype.is_floating():
        nearly = (left - rest) / right - is_below.to(left.dtype)
        quotient = tl.floor(nearly)
        quotient += (nearly - quotient > 0.5).to(left.dtype)
        quotient = tl.where(
            (right == 0) | (quotient == 0), tl.where(right == 0, left / right, 0.0 * (left / right)), quotient
        )
    else:
        quotient = left // right - is_below.to(left.dtype)
    return quotient


@triton.jit
def _truncated_rest(left, right):
    """Exact, by long division. On a GPU, `%` of floats subtracts a product of the rounded quotient."""
    if left.dtype.is_floating():
        bits, divisor = tl.broadcast(left.to(tl.int32, bitcast=True), right.to(tl.int32, bitcast=True) & 0x7FFFFFFF)
        size = bits & 0x7FFFFFFF
        exponent, unit = tl.maximum(size >> 23, 1), tl.maximum(divisor >> 23, 1)
        digits = tl.maximum(divisor - ((unit - 1) << 23), 1)
        whole, gap = (size - ((exponent - 1) << 23)) % digits, tl.maximum(exponent - unit, 0)
        for _ in range(0, tl.max(gap) if gap.numel > 1 else 254, 7):  # 24 bits leave room for 7 more
            whole, gap = (whole << tl.minimum(gap, 7)) % digits, tl.maximum(gap - 7, 0)
        scaled = whole.to(tl.float32) * 1.1920928955078125e-07 * (unit << 23).to(tl.float32, bitcast=True)
        signed = tl.where(size < divisor, bits, scaled.to(tl.int32, bitcast=True) | (bits ^ size))
        is_invalid = (size >= 0x7F800000) | (divisor == 0) | (divisor > 0x7F800000)
        rest = tl.where(is_invalid, float("nan"), signed.to(tl.float32, bitcast=True))
    else:
        rest = left % right
    return rest


@triton.jit
def exact_divide(left, right):
    """Where nothing is left over."""
    return left / right if left.dtype.is_floating() else left // right


@triton.jit
def _alike(left, right):
    if left.dtype.is_floating() | right.dtype.is_floating():
        left, right = left.to(tl.float32), right.to(tl.float32)
    else:
        if left.dtype != right.dtype:
            left, right = left.to(tl.int64), right.to(tl.int64)
        right = right + (right == 0).to(right.dtype)  # some chips trap, and the element may be one that nothing chooses
    return left, right


@triton.jit
def shift_left(values, count):
    fits = (count >= 0) & (count < values.dtype.primitive_bitwidth)
    return (values << tl.where(fits, count, 0).to(values.dtype)) * fits.to(values.dtype)


@triton.jit
def shift_right(values, count):
    """Past its width, only the sign is left."""
    WIDTH: tl.constexpr = values.dtype.primitive_bitwidth
    LAST: tl.constexpr = WIDTH - 1
    fits = (count >= 0) & (count <= LAST)
    return values >> tl.where(fits, count, LAST).to(values.dtype) >> (fits == 0).to(values.dtype)


@triton.jit
def exact_power(approximate, base, exponent):
    """`approximate` is right for floating operands. An integer to a negative power is 0, unless it is 1 or -1."""
    if base.dtype.is_int() & exponent.dtype.is_int():
        factor, bits = tl.broadcast(base.to(tl.int64), exponent.to(tl.int64))
        product = tl.where((bits < 0) & (factor != 1) & (factor != -1), 0, 1).to(tl.int64)
        for _ in range(64):
            product = tl.where((bits & 1) != 0, product * factor, product)
            factor, bits = factor * factor, bits >> 1
        approximate = product.to((base + exponent).dtype)
    return approximate


@triton.jit
def multiply(left, right):
    return left * right


@triton.jit
def require(is_valid, fault_pointer):
    """Where the chip has no assertions, the host reads the fault back."""
    if fault_pointer is None:
        tl.device_assert(is_valid, "index out of range in self")
    else:
        tl.store(fault_pointer + tl.zeros(is_valid.shape, tl.int32), 1, mask=is_valid == 0)


@triton.jit
def random_bits(key, tile, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INTERLEAVED: tl.constexpr):
    """31 bits for each element of a tile, four from each call of Philox. With INTERLEAVED, those are neighbours."""
    CALLS: tl.constexpr = (ROWS * COLUMNS + 3) // 4
    call, zeros = tl.arange(0, CALLS).to(tl.uint32), tl.zeros([CALLS], tl.uint32)
    tile = tile.to(tl.int64)
    first, second, third, fourth = tl.philox(
        key, call, zeros + tile.to(tl.uint32), zeros + (tile >> 32).to(tl.uint32), zeros
    )
    if ROWS * COLUMNS < 4:
        words = tl.where(tl.arange(0, ROWS * COLUMNS) == 0, first, second)
    elif INTERLEAVED:
        words = tl.interleave(tl.interleave(first, second), tl.interleave(third, fourth))
    else:
        line = tl.arange(0, 4)[:, None]
        words = tl.where(
            line < 2,
            tl.where(line == 0, first[None, :], second[None, :]),
            tl.where(line == 2, third[None, :], fourth[None, :]),
        )
    return (tl.reshape(words, [ROWS, COLUMNS]) >> 1).to(tl.int32)
