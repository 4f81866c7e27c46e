// Vector work that takes more than one instruction. Whatever loops ends with a barrier, so its result can be read.
#pragma once

#include "tile_walk.h"

namespace opgen {

using Values = LocalTensor<float>;
using Mask = LocalTensor<uint8_t>;  // one bit for each value

constexpr int32_t kBlockFloats = kDataBlock / sizeof(float);
constexpr int32_t kRepeatBlocks = kLanes / kBlockFloats;
constexpr int32_t kWordBits = 16;

__aicore__ inline void MaskNot(const Mask& dst, const Mask& src, int32_t count)
{
    Not(dst.ReinterpretCast<uint16_t>(), src.ReinterpretCast<uint16_t>(), count / kWordBits);
}

__aicore__ inline void MaskAnd(const Mask& dst, const Mask& left, const Mask& right, int32_t count)
{
    And(dst.ReinterpretCast<uint16_t>(), left.ReinterpretCast<uint16_t>(), right.ReinterpretCast<uint16_t>(),
        count / kWordBits);
}

__aicore__ inline void MaskOr(const Mask& dst, const Mask& left, const Mask& right, int32_t count)
{
    Or(dst.ReinterpretCast<uint16_t>(), left.ReinterpretCast<uint16_t>(), right.ReinterpretCast<uint16_t>(),
        count / kWordBits);
}

// Between float32 and a tensor's dtype. Widening is exact, and narrowing rounds to the nearest even.
template <typename To, typename From>
__aicore__ inline void Convert(const LocalTensor<To>& dst, const LocalTensor<From>& src, int32_t count)
{
    if constexpr (sizeof(To) == sizeof(From)) {
        Muls(dst, src, 1.0f, count);
    } else {
        Cast(dst, src, sizeof(To) > sizeof(From) ? RoundMode::CAST_NONE : RoundMode::CAST_RINT, count);
    }
    PipeBarrier<PIPE_V>();
}

// Fills each row of `dst` with its one value. Repeats run down the rows or along them, whichever takes fewer calls.
__aicore__ inline void SpreadRows(const Values& dst, const Values& src, int32_t rows, int32_t pitch, const Values& scratch)
{
    Brcb(scratch, src, static_cast<uint8_t>(RoundUp(rows, kRepeatBlocks) / kRepeatBlocks), {1, kRepeatBlocks});
    PipeBarrier<PIPE_V>();
    const int32_t whole = (pitch - 1) / kLanes;
    const CopyRepeatParams down(1, 0, static_cast<uint16_t>(pitch / kBlockFloats), 1);
    if (whole > rows) {
        for (int32_t row = 0; row < rows; ++row) {
            Copy(dst[row * pitch], scratch[row * kBlockFloats], static_cast<uint64_t>(kLanes),
                static_cast<uint8_t>(whole), {1, 0, kRepeatBlocks, 0});
        }
    }
    for (int32_t column = whole > rows ? whole * kLanes : 0; column < pitch; column += kLanes) {
        Copy(dst[column], scratch, static_cast<uint64_t>(Smaller(kLanes, pitch - column)), static_cast<uint8_t>(rows), down);
    }
    PipeBarrier<PIPE_V>();
}

// Copies the first row into the others, doubling their number each time.
__aicore__ inline void RepeatFirstRow(const Values& values, const Tile& tile)
{
    for (int32_t done = 1; done < tile.rows; done *= 2) {
        Convert(values[done * tile.pitch], values, static_cast<int32_t>(Smaller(done, tile.rows - done)) * tile.pitch);
    }
}

// Adds the other rows into the first, halving their number each time.
__aicore__ inline void SumIntoFirstRow(const Values& values, const Tile& tile)
{
    for (int32_t rows = tile.rows; rows > 1; rows -= rows / 2) {
        Add(values, values, values[(rows - rows / 2) * tile.pitch], rows / 2 * tile.pitch);
        PipeBarrier<PIPE_V>();
    }
}

enum class Reduction { kSum, kMax, kMin };

// One value from the first `lanes` of each repeat. Repeats start `stride` elements apart.
template <Reduction kind>
__aicore__ inline void ReduceLanes(const Values& dst, const Values& src, int32_t lanes, int32_t repeats, int32_t stride)
{
    if constexpr (kind == Reduction::kSum) {
        WholeReduceSum(dst, src, lanes, repeats, 1, 1, stride / kBlockFloats);
    } else if constexpr (kind == Reduction::kMax) {
        WholeReduceMax(dst, src, lanes, repeats, 1, 1, stride / kBlockFloats, ReduceOrder::ORDER_ONLY_VALUE);
    } else {
        WholeReduceMin(dst, src, lanes, repeats, 1, 1, stride / kBlockFloats, ReduceOrder::ORDER_ONLY_VALUE);
    }
    PipeBarrier<PIPE_V>();
}

template <Reduction kind>
__aicore__ inline void Accumulate(const Values& total, const Values& part)
{
    if constexpr (kind == Reduction::kSum) {
        Add(total, total, part, kMostRows);
    } else if constexpr (kind == Reduction::kMax) {
        Max(total, total, part, kMostRows);
    } else {
        Min(total, total, part, kMostRows);
    }
    PipeBarrier<PIPE_V>();
}

// One value from each row. Only a row's true columns are read, never its filler. It leaves the end of `scratch` alone.
template <Reduction kind>
__aicore__ inline void ReduceRows(const Values& dst, const Values& src, const Tile& tile, const Values& scratch)
{
    if ((tile.columns - 1) / kLanes <= tile.rows) {
        for (int32_t column = 0; column < tile.columns; column += kLanes) {
            const int32_t lanes = static_cast<int32_t>(Smaller(kLanes, tile.columns - column));
            ReduceLanes<kind>(column == 0 ? dst : scratch, src[column], lanes, tile.rows, tile.pitch);
            if (column > 0) {
                Accumulate<kind>(dst, scratch);
            }
        }
        return;
    }
    // Few rows, and long ones: a tree over each, 64 values into one at each level.
    for (int32_t row = 0; row < tile.rows; ++row) {
        Values level = src[row * tile.pitch];
        int32_t count = tile.columns;
        for (int32_t offset = 0; count > kLanes; offset += kScratchFloats / 2) {
            const int32_t whole = (count - 1) / kLanes;
            ReduceLanes<kind>(scratch[offset], level, kLanes, whole, kLanes);
            ReduceLanes<kind>(scratch[offset + whole], level[whole * kLanes], count - whole * kLanes, 1, kLanes);
            level = scratch[offset];
            count = whole + 1;
        }
        ReduceLanes<kind>(dst[row], level, count, 1, kLanes);
    }
}

} // namespace opgen
