// Vector work on a tile of float32. As after one instruction, a barrier must come before the result is read.
#pragma once

#include "kernel_operator.h"
#include "tile_layout.h"

namespace opgen {
using namespace AscendC;

using Values = LocalTensor<float>;
using Bytes = LocalTensor<uint8_t>;
using Mask = LocalTensor<uint8_t>;  // one bit for each value

constexpr int32_t kBlockFloats = kDataBlock / sizeof(float);
constexpr int32_t kRepeatBlocks = kLanes / kBlockFloats;
constexpr int32_t kMostRepeats = 255;
constexpr int32_t kLongestStride = 255;  // in data blocks, from one repeat to the next
constexpr int32_t kWordBits = 16;
constexpr float kInfinity = __builtin_inff();

__aicore__ inline int32_t RoundUp(int32_t value, int32_t unit) { return (value + unit - 1) / unit * unit; }
__aicore__ inline int64_t Smaller(int64_t left, int64_t right) { return left < right ? left : right; }
__aicore__ inline int64_t Larger(int64_t left, int64_t right) { return left < right ? right : left; }

// Several short rows, or one chunk of a long row. In UB each row starts on a data block, and the rest is filler.
// One value for each row is a tile too, with a pitch of 1.
struct Tile {
    __aicore__ inline int32_t Place(int64_t atRow, int64_t atColumn) const
    {
        return static_cast<int32_t>((atRow - row) * pitch + atColumn - column);
    }

    int64_t batch;
    int64_t row;
    int64_t column;
    int32_t rows;
    int32_t columns;
    int32_t pitch;  // elements from one row to the next in UB
    int32_t count;  // elements in whole repeats, filler included
};

template <HardEvent event>
__aicore__ inline void Handover()
{
    const TEventID id = GetTPipePtr()->FetchEventID(event);
    SetFlag<event>(id);
    WaitFlag<event>(id);
}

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

__aicore__ inline void CopyBits(const Bytes& dst, const Bytes& src, int32_t bytes)
{
    MaskOr(dst, src, src, bytes * 8);
}

__aicore__ inline void CopyValues(const Values& dst, const Values& src, int32_t count) { Muls(dst, src, 1.0f, count); }

// The scalar unit fills a tile, from a function of the row and the column.
template <typename T, typename Function>
__aicore__ inline void Fill(const LocalTensor<T>& dst, const Tile& tile, const Function& function)
{
    for (int64_t row = tile.row; row < tile.row + tile.rows; ++row) {
        for (int64_t column = tile.column; column < tile.column + tile.columns; ++column) {
            dst.SetValue(tile.Place(row, column), static_cast<T>(function(row, column)));
        }
    }
}

template <typename Function>
__aicore__ inline void Tabulate(const Values& dst, const Tile& tile, const Function& function)
{
    Handover<HardEvent::V_S>();
    Fill(dst, tile, function);
    Handover<HardEvent::S_V>();
}

// Copies the first row into the others, doubling their number each time.
__aicore__ inline void RepeatFirstRow(const Values& values, int32_t rows, int32_t pitch)
{
    for (int32_t done = 1; done < rows; done *= 2) {
        PipeBarrier<PIPE_V>();
        CopyValues(values[done * pitch], values, Smaller(done, rows - done) * pitch);
    }
}

// Adds the other rows into the first, halving their number each time.
__aicore__ inline void SumIntoFirstRow(const Values& values, int32_t rows, int32_t pitch)
{
    for (; rows > 1; rows -= rows / 2) {
        PipeBarrier<PIPE_V>();
        Add(values, values, values[(rows - rows / 2) * pitch], rows / 2 * pitch);
    }
}

// Each element gets its column.
__aicore__ inline void NumberColumns(const Values& dst, const Tile& tile)
{
    CreateVecIndex(dst, static_cast<float>(tile.column), tile.pitch);
    RepeatFirstRow(dst, tile.rows, tile.pitch);
}

enum class Math { kAdd, kSub, kMul, kDiv, kMax, kMin };

template <Math math, typename... Operands>
__aicore__ inline void Apply(const Operands&... operands)
{
    if constexpr (math == Math::kAdd) {
        Add(operands...);
    } else if constexpr (math == Math::kSub) {
        Sub(operands...);
    } else if constexpr (math == Math::kMul) {
        Mul(operands...);
    } else if constexpr (math == Math::kDiv) {
        Div(operands...);
    } else if constexpr (math == Math::kMax) {
        Max(operands...);
    } else {
        Min(operands...);
    }
}

// One instruction's part of a tile. Its repeats run down the rows, or along one.
struct Run {
    int32_t row, column, lanes, repeats;
    bool isDown;
};

// Covers the first `columns` of each row with as few instructions as it can. None depends on another.
template <typename Function>
__aicore__ inline void ForEachRun(int32_t rows, int32_t columns, int32_t pitch, const Function& function)
{
    const bool mayRunDown = pitch / kBlockFloats <= kLongestStride;
    const int32_t along = mayRunDown && columns / kLanes <= rows ? 0 : columns / kLanes * kLanes;
    for (int32_t row = 0; row < rows; ++row) {
        for (int32_t column = 0; column < along; column += kMostRepeats * kLanes) {
            function(Run{row, column, kLanes, static_cast<int32_t>(Smaller(kMostRepeats, (along - column) / kLanes)), false});
        }
        if (!mayRunDown && along < columns) {
            function(Run{row, along, columns - along, 1, false});
        }
    }
    for (int32_t column = along; mayRunDown && column < columns; column += kLanes) {
        function(Run{0, column, static_cast<int32_t>(Smaller(kLanes, columns - column)), rows, true});
    }
}

// A data block for each row, filled with its value. An instruction reads that with a stride of 0.
__aicore__ inline void FillBlocks(const Values& blocks, const Values& ofRows, int32_t rows)
{
    Brcb(blocks, ofRows, static_cast<uint8_t>(RoundUp(rows, kRepeatBlocks) / kRepeatBlocks), {1, kRepeatBlocks});
    PipeBarrier<PIPE_V>();
}

// Between each element and the value of its row, which is the right operand unless `isMirrored`.
template <Math math, bool isMirrored = false>
__aicore__ inline void WithRows(const Values& dst, const Values& src, const Values& ofRows, const Tile& tile, const Values& scratch)
{
    FillBlocks(scratch, ofRows, tile.rows);
    ForEachRun(tile.rows, tile.pitch, tile.pitch, [&](const Run& run) {
        const int32_t at = run.row * tile.pitch + run.column;
        const uint8_t stride = run.isDown ? tile.pitch / kBlockFloats : kRepeatBlocks, next = run.isDown;
        const uint64_t lanes = run.lanes;
        const uint8_t repeats = run.repeats;
        const Values blocks = scratch[run.row * kBlockFloats];
        if constexpr (isMirrored) {
            Apply<math>(dst[at], blocks, src[at], lanes, repeats, BinaryRepeatParams(1, 0, 1, stride, next, stride));
        } else {
            Apply<math>(dst[at], src[at], blocks, lanes, repeats, BinaryRepeatParams(1, 1, 0, stride, stride, next));
        }
    });
}

// Each element gets the value of its row. Only a comparison, a choice or a store needs that.
__aicore__ inline void SpreadRows(const Values& dst, const Values& ofRows, const Tile& tile, const Values& scratch)
{
    FillBlocks(scratch, ofRows, tile.rows);
    ForEachRun(tile.rows, tile.pitch, tile.pitch, [&](const Run& run) {
        const uint16_t stride = run.isDown ? tile.pitch / kBlockFloats : kRepeatBlocks;
        Copy(dst[run.row * tile.pitch + run.column], scratch[run.row * kBlockFloats], static_cast<uint64_t>(run.lanes),
            static_cast<uint8_t>(run.repeats), CopyRepeatParams(1, 0, stride, run.isDown));
    });
}

// One value from each row. Only its true columns are read. Reducing a repeat takes seven cycles and reducing its blocks
// takes one, so rows shrink to an eighth, into one scratch and then the other, until they fit in a repeat.
template <ReduceType type>
__aicore__ inline void ReduceRows(const Values& dst, const Values& src, const Tile& tile, const Values& early, const Values& late)
{
    constexpr float neutral = type == ReduceType::SUM ? 0.0f : type == ReduceType::MAX ? -kInfinity : kInfinity;
    constexpr int32_t kManyRows = 16;  // for which two more steps of an eighth beat one of a repeat
    Values from = src;
    int32_t columns = tile.columns, pitch = tile.pitch;
    bool isEarly = true;
    if (columns == 0) {
        Duplicate(dst, neutral, kMostRows);
        return;
    }
    for (; columns > kLanes; isEarly = !isEarly) {
        const Values to = isEarly ? early : late;
        const int32_t shrunk = RoundUp(columns, kLanes) / kBlockFloats;
        const bool isDense = columns == pitch && pitch % kLanes == 0;
        const int32_t length = isDense ? tile.rows * pitch : columns;
        ForEachRun(isDense ? 1 : tile.rows, length, isDense ? length : pitch, [&](const Run& run) {
            ReduceDataBlock<type>(to[run.row * shrunk + run.column / kBlockFloats], from[run.row * pitch + run.column],
                run.lanes, run.repeats, run.isDown ? shrunk / kBlockFloats : 1, 1, run.isDown ? pitch / kBlockFloats : kRepeatBlocks);
        });
        PipeBarrier<PIPE_V>();
        from = to;
        columns = RoundUp(columns, kBlockFloats) / kBlockFloats;
        pitch = shrunk;
    }
    if (tile.rows < kManyRows) {
        ReduceRepeat<type>(dst, from, columns, tile.rows, 1, 1, pitch / kBlockFloats, ReduceOrder::ORDER_ONLY_VALUE);
        return;
    }
    const Values blocks = isEarly ? early : late;
    Duplicate(blocks, neutral, kMostRows * kBlockFloats);  // the older chips write nothing for a block outside the mask
    PipeBarrier<PIPE_V>();
    ReduceDataBlock<type>(blocks, from, columns, tile.rows, 1, 1, pitch / kBlockFloats);
    PipeBarrier<PIPE_V>();
    ReduceDataBlock<type>(dst, blocks, kLanes, RoundUp(tile.rows, kRepeatBlocks) / kRepeatBlocks, 1, 1, kRepeatBlocks);
}

__aicore__ inline void FirstOfRows(const Values& dst, const Values& src, const Tile& tile)
{
    ReduceRepeat<ReduceType::SUM>(dst, src, 1, tile.rows, 1, 1, tile.pitch / kBlockFloats, ReduceOrder::ORDER_ONLY_VALUE);
}

// To float32, which is exact up to 24 bits. Bytes go by way of float16, in `spare`.
__aicore__ inline void Widen(const Values& dst, const Bytes& src, Dtype dtype, int32_t count, const Values& spare)
{
    switch (dtype) {
        case Dtype::kFloat32: return CopyValues(dst, src.ReinterpretCast<float>(), count);
        case Dtype::kFloat16: return Cast(dst, src.ReinterpretCast<half>(), RoundMode::CAST_NONE, count);
        case Dtype::kBfloat16: return Cast(dst, src.ReinterpretCast<bfloat16_t>(), RoundMode::CAST_NONE, count);
        case Dtype::kInt16: return Cast(dst, src.ReinterpretCast<int16_t>(), RoundMode::CAST_NONE, count);
        case Dtype::kInt32: return Cast(dst, src.ReinterpretCast<int32_t>(), RoundMode::CAST_RINT, count);
        case Dtype::kInt64: return Cast(dst, src.ReinterpretCast<int64_t>(), RoundMode::CAST_RINT, count);
#if defined(__NPU_ARCH__) && __NPU_ARCH__ == 3510
        case Dtype::kFloat8E4m3fn: return Cast(dst, src.ReinterpretCast<fp8_e4m3fn_t>(), RoundMode::CAST_NONE, count);
        case Dtype::kFloat8E5m2: return Cast(dst, src.ReinterpretCast<fp8_e5m2_t>(), RoundMode::CAST_NONE, count);
#endif
        case Dtype::kInt8: Cast(spare.ReinterpretCast<half>(), src.ReinterpretCast<int8_t>(), RoundMode::CAST_NONE, count); break;
        default: Cast(spare.ReinterpretCast<half>(), src, RoundMode::CAST_NONE, count);
    }
    PipeBarrier<PIPE_V>();
    Cast(dst, spare.ReinterpretCast<half>(), RoundMode::CAST_NONE, count);
    PipeBarrier<PIPE_V>();
}

// From float32, to the nearest even. Values for an integer dtype are whole already.
__aicore__ inline void Narrow(const Bytes& dst, const Values& src, Dtype dtype, int32_t count, const Values& spare)
{
    switch (dtype) {
        case Dtype::kFloat32: return CopyValues(dst.ReinterpretCast<float>(), src, count);
        case Dtype::kFloat16: return Cast(dst.ReinterpretCast<half>(), src, RoundMode::CAST_RINT, count);
        case Dtype::kBfloat16: return Cast(dst.ReinterpretCast<bfloat16_t>(), src, RoundMode::CAST_RINT, count);
        case Dtype::kInt16: return Cast(dst.ReinterpretCast<int16_t>(), src, RoundMode::CAST_RINT, count);
        case Dtype::kInt32: return Cast(dst.ReinterpretCast<int32_t>(), src, RoundMode::CAST_RINT, count);
        case Dtype::kInt64: return Cast(dst.ReinterpretCast<int64_t>(), src, RoundMode::CAST_RINT, count);
#if defined(__NPU_ARCH__) && __NPU_ARCH__ == 3510
        case Dtype::kFloat8E4m3fn: return Cast(dst.ReinterpretCast<fp8_e4m3fn_t>(), src, RoundMode::CAST_RINT, count);
        case Dtype::kFloat8E5m2: return Cast(dst.ReinterpretCast<fp8_e5m2_t>(), src, RoundMode::CAST_RINT, count);
#endif
        default: Cast(spare.ReinterpretCast<half>(), src, RoundMode::CAST_RINT, count);
    }
    PipeBarrier<PIPE_V>();
    if (dtype == Dtype::kInt8) {
        Cast(dst.ReinterpretCast<int8_t>(), spare.ReinterpretCast<half>(), RoundMode::CAST_RINT, count);
    } else {
        Cast(dst, spare.ReinterpretCast<half>(), RoundMode::CAST_RINT, count);
    }
    PipeBarrier<PIPE_V>();
}

// As a floating dtype would hold them.
__aicore__ inline void RoundTo(const Values& dst, const Values& src, Dtype dtype, const Values& narrow, int32_t count)
{
    Narrow(narrow.ReinterpretCast<uint8_t>(), src, dtype, count, narrow);
    PipeBarrier<PIPE_V>();
    Widen(dst, narrow.ReinterpretCast<uint8_t>(), dtype, count, narrow);
}

} // namespace opgen
