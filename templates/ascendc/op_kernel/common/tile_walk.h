// One core's share of a call, and the copies that move a tile of it between global memory and UB.
#pragma once

#include "kernel_operator.h"
#include "tile_layout.h"

namespace opgen {
using namespace AscendC;

// Several short rows, or one chunk of a long row. In UB each row starts on a data block, and the rest is filler.
struct Tile {
    int64_t row;
    int64_t column;
    int32_t rows;
    int32_t columns;
    int32_t pitch;  // elements from one row to the next in UB
    int32_t count;  // elements in whole repeats, filler included
};

__aicore__ inline int32_t RoundUp(int32_t value, int32_t unit) { return (value + unit - 1) / unit * unit; }

__aicore__ inline int64_t Smaller(int64_t left, int64_t right) { return left < right ? left : right; }

// The cores form a grid of row groups by column groups. Shares differ by one row, or one unit of columns, at most.
struct Share {
    template <typename TilingData>
    __aicore__ inline void Init(const TilingData& tiling, int32_t elementBytes)
    {
        rowGroup = GetBlockIdx() / tiling.columnGroups;
        columnGroup = GetBlockIdx() % tiling.columnGroups;
        firstRow = tiling.rows * rowGroup / tiling.rowGroups;
        endRow = tiling.rows * (rowGroup + 1) / tiling.rowGroups;
        const int64_t units = (tiling.columns + kColumnUnit - 1) / kColumnUnit;
        firstColumn = units * columnGroup / tiling.columnGroups * kColumnUnit;
        endColumn = Smaller(units * (columnGroup + 1) / tiling.columnGroups * kColumnUnit, tiling.columns);
        tileRows = tiling.tileRows;
        block = tiling.block;
        alignment = kDataBlock / elementBytes;
    }

    __aicore__ inline Tile At(int64_t row, int64_t column) const
    {
        const int32_t rows = static_cast<int32_t>(Smaller(tileRows, endRow - row));
        const int32_t columns = static_cast<int32_t>(Smaller(block, endColumn - column));
        const int32_t pitch = RoundUp(columns, alignment);
        return Tile{row, column, rows, columns, pitch, RoundUp(rows * pitch, kLanes)};
    }

    int64_t rowGroup, firstRow, endRow;
    int64_t columnGroup, firstColumn, endColumn;
    int32_t tileRows, block, alignment;
};

// Rows of `columns` elements that lie `stride` apart in global memory, and back to back on data blocks in UB.
template <typename T>
__aicore__ inline void CopyRowsIn(
    const LocalTensor<T>& dst, const GlobalTensor<T>& src, int32_t rows, int32_t columns, int64_t stride)
{
    const uint32_t bytes = static_cast<uint32_t>(columns * sizeof(T));
    const uint32_t gap = rows > 1 ? static_cast<uint32_t>((stride - columns) * sizeof(T)) : 0;
    const DataCopyExtParams params{static_cast<uint16_t>(rows), bytes, gap, 0, 0};
    DataCopyPad(dst, src, params, DataCopyPadExtParams<T>{false, 0, 0, 0});
}

template <typename T>
__aicore__ inline void CopyRowsOut(
    const GlobalTensor<T>& dst, const LocalTensor<T>& src, int32_t rows, int32_t columns, int64_t stride)
{
    const uint32_t bytes = static_cast<uint32_t>(columns * sizeof(T));
    const uint32_t gap = rows > 1 ? static_cast<uint32_t>((stride - columns) * sizeof(T)) : 0;
    const DataCopyExtParams params{static_cast<uint16_t>(rows), bytes, 0, gap, 0};
    DataCopyPad(dst, src, params);
}

} // namespace opgen
