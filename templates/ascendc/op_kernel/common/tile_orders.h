// What depends on the order along a row: running sums, and the best few.
#pragma once

#include "tile_ub.h"

namespace opgen {

// Running sums or products. In each round an element takes in the one that lies twice as far back as in the last.
// The vector unit cannot read off a data block, so a gather shifts them. It takes four spares.
template <Math math>
__aicore__ inline void Scan(Ub& ub, const Values& dst, const Values& src, Tile tile)
{
    const Values columns = ub.Spare(0), earlier = ub.Spare(1);
    const LocalTensor<int32_t> offsets = ub.Spare(2).ReinterpretCast<int32_t>();
    const Mask hasEarlier = ub.Spare(3).ReinterpretCast<uint8_t>();
    tile.column = 0;
    CopyValues(dst, src, tile.count);
    CreateVecIndex(offsets, 0, tile.count);
    NumberColumns(columns, tile);
    PipeBarrier<PIPE_V>();
    Muls(offsets, offsets, 4, tile.count);
    for (int32_t gap = 1; gap < tile.columns; gap *= 2) {
        PipeBarrier<PIPE_V>();
        Adds(offsets, offsets, -4 * (gap - gap / 2), tile.count);
        Compares(hasEarlier, columns, static_cast<float>(gap), CMPMODE::GE, tile.count);
        PipeBarrier<PIPE_V>();
        Maxs(offsets, offsets, 0, tile.count);
        PipeBarrier<PIPE_V>();
        Gather(earlier, dst, offsets.ReinterpretCast<uint32_t>(), 0, tile.count);
        PipeBarrier<PIPE_V>();
        Select(earlier, hasEarlier, earlier, math == Math::kMul ? 1.0f : -0.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, tile.count);
        PipeBarrier<PIPE_V>();
        Apply<math>(dst, dst, earlier, tile.count);
    }
    PipeBarrier<PIPE_V>();
}

__aicore__ inline void ColumnOfRows(const Values& dst, const Values& src, const Tile& tile, int32_t column)
{
    Tabulate(dst, Tile{0, 0, 0, tile.rows, 1, 1, kMostRows}, [&](int64_t row, int64_t) { return src.GetValue(row * tile.pitch + column); });
}

// The last value of each row, or `otherwise` if it has none.
__aicore__ inline void LastOfRows(const Values& dst, const Values& src, const Tile& tile, float otherwise)
{
    tile.columns > 0 ? ColumnOfRows(dst, src, tile, tile.columns - 1) : Duplicate(dst, otherwise, kMostRows);
}

// NaN ranks as an infinity whose column is moved by this much: before every other if it is the best, or after them.
constexpr float kNanShift = 0x1p23f;

// `dst` gets the columns of the best values of each row, in order. Of equal ones the first wins, and NaN is the largest.
// A later chunk of a long row competes with the winners so far, which stay in `bestKeys` and `bestColumns`.
// It takes six spares.
__aicore__ inline void Rank(Ub& ub, const Values& dst, const Values& bestKeys, const Values& bestColumns,
    const Values& src, const Tile& tile, const Tile& places, bool isLargest)
{
    if (places.columns == 0) {
        return;
    }
    const Values keys = ub.Spare(0), columns = ub.Spare(1), work = ub.Spare(2), best = ub.Spare(3);
    const Mask chosen = ub.Spare(4).ReinterpretCast<uint8_t>();
    const Values first = ub.Spare(5);
    const int32_t carried = tile.column > 0 ? places.pitch : 0;
    Tile all = tile;
    all.columns += carried;
    all.pitch += carried;
    all.count = RoundUp(all.rows * all.pitch, kLanes);
    Compare(chosen, src, src, CMPMODE::EQ, tile.count);
    Muls(keys[carried], src, isLargest ? 1.0f : -1.0f, tile.count);
    NumberColumns(columns[carried], tile);
    PipeBarrier<PIPE_V>();
    Select(keys[carried], chosen, keys[carried], isLargest ? kInfinity : -kInfinity, SELMODE::VSEL_TENSOR_SCALAR_MODE, tile.count);
    Adds(work, columns[carried], isLargest ? -kNanShift : kNanShift, tile.count);
    PipeBarrier<PIPE_V>();
    Select(columns[carried], chosen, columns[carried], work, SELMODE::VSEL_TENSOR_TENSOR_MODE, tile.count);
    if (carried > 0) {
        CopyValues(keys, bestKeys, carried);
        CopyValues(columns, bestColumns, carried);
    } else {
        Duplicate(bestKeys, -kInfinity, places.count);
        Duplicate(bestColumns, kInfinity, places.count);
    }
    for (int32_t place = 0; place < places.columns; ++place) {
        PipeBarrier<PIPE_V>();
        ub.Reduce<ReduceType::MAX>(best, keys, all);
        PipeBarrier<PIPE_V>();
        ub.Spread(work, best, all);
        PipeBarrier<PIPE_V>();
        Compare(chosen, keys, work, CMPMODE::EQ, all.count);
        PipeBarrier<PIPE_V>();
        Select(work, chosen, columns, kInfinity, SELMODE::VSEL_TENSOR_SCALAR_MODE, all.count);
        PipeBarrier<PIPE_V>();
        ub.Reduce<ReduceType::MIN>(first, work, all);
        Handover<HardEvent::V_S>();
        for (int32_t row = 0; row < tile.rows; ++row) {
            const float column = first.GetValue(row);
            bestKeys.SetValue(row * places.pitch + place, best.GetValue(row));
            bestColumns.SetValue(row * places.pitch + place, column);
            dst.SetValue(row * places.pitch + place, column < 0 ? column + kNanShift : column < kNanShift ? column : column - kNanShift);
        }
        Handover<HardEvent::S_V>();
        if (place + 1 < places.columns) {
            PipeBarrier<PIPE_V>();
            ub.Spread(work, first, all);
            PipeBarrier<PIPE_V>();
            Compare(chosen, columns, work, CMPMODE::NE, all.count);
            PipeBarrier<PIPE_V>();
            Select(keys, chosen, keys, -kInfinity, SELMODE::VSEL_TENSOR_SCALAR_MODE, all.count);
            Select(columns, chosen, columns, kInfinity, SELMODE::VSEL_TENSOR_SCALAR_MODE, all.count);
        }
    }
    PipeBarrier<PIPE_V>();
}

} // namespace opgen
