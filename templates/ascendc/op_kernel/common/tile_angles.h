// Angles too large for the short range reduction of sin and cos.
#pragma once

#include "tile_ub.h"

namespace opgen {

constexpr float kLargestPlainAngle = 1e5f;

// turns += the fraction of `part` times `factor`. Both have 12 bits, so the product and its fraction are exact.
__aicore__ inline void AddTurns(
    const Values& turns, const Values& part, float factor, const Values& product, const Values& whole, int32_t count)
{
    Muls(product, part, factor, count);
    PipeBarrier<PIPE_V>();
    Cast(whole, product, RoundMode::CAST_RINT, count);
    PipeBarrier<PIPE_V>();
    Sub(product, product, whole, count);
    PipeBarrier<PIPE_V>();
    Add(turns, turns, product, count);
    PipeBarrier<PIPE_V>();
    Cast(whole, turns, RoundMode::CAST_RINT, count);
    PipeBarrier<PIPE_V>();
    Sub(turns, turns, whole, count);
    PipeBarrier<PIPE_V>();
}

// Replaces each large angle by the same one within half a turn. A tile that has none pays for one comparison.
__aicore__ inline void WrapAngles(Ub& ub, const Values& dst, const Values& angles, const Values& high, const Values& low,
    const Values& product, const Values& whole, const Mask& isLarge, int32_t count)
{
    Abs(high, angles, count);
    PipeBarrier<PIPE_V>();
    Compares(isLarge, high, kLargestPlainAngle, CMPMODE::GT, count);
    PipeBarrier<PIPE_V>();
    Select(high, isLarge, high, 0.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, count);
    PipeBarrier<PIPE_V>();
    ub.Reduce<ReduceType::MAX>(low, high, Tile{0, 0, 0, 1, count, count, count});
    Handover<HardEvent::V_S>();
    if (low.GetValue(0) == 0.0f) {
        CopyValues(dst, angles, count);
        return;
    }
    // Scaled down so that nothing overflows, and split into two halves of 12 bits.
    Muls(low, angles, 0x1p-40f, count);
    Muls(high, angles, 0x1p-40f * 4097.0f, count);
    Duplicate(dst, 0.0f, count);
    PipeBarrier<PIPE_V>();
    Sub(product, high, low, count);
    PipeBarrier<PIPE_V>();
    Sub(high, high, product, count);
    PipeBarrier<PIPE_V>();
    Sub(low, low, high, count);
    PipeBarrier<PIPE_V>();
    // 1 / 2π in base 4096, to as many digits as the largest float needs.
    const float digits[] = {2607, 2435, 1764, 3652, 338, 2556, 629, 2001, 3923, 1245, 3085, 2914, 2393};
    float weight = 0x1p40f / 4.0f;
    for (const float digit : digits) {
        weight /= 4096.0f;
        AddTurns(dst, high, digit * weight, product, whole, count);
        AddTurns(dst, low, digit * weight, product, whole, count);
    }
    Muls(dst, dst, 6.2831855f, count);
    PipeBarrier<PIPE_V>();
    Select(dst, isLarge, dst, angles, SELMODE::VSEL_TENSOR_TENSOR_MODE, count);
    PipeBarrier<PIPE_V>();
}

} // namespace opgen
