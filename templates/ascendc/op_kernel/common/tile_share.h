// How a launch is divided: into stages, and each stage among the cores.
#pragma once

#include "tile_tensor.h"

namespace opgen {

// The stages of a kernel, in turn.
template <bool hasSeveral>
class Stages {
public:
    __aicore__ inline Stages(const Stage* planned, GM_ADDR workspace) : next_(planned), workspace_(workspace) {}

    // False if the call does not need it. What one stage wrote, every core may read in the next: by a copy, or through
    // the scalar unit's cache.
    __aicore__ inline bool Next()
    {
        const Stage& stage = *next_++;
        const bool isNeeded = stage.rowGroups > 0;
        if constexpr (hasSeveral) {
            if (isNeeded && hasRun_) {
                PipeBarrier<PIPE_ALL>();
                if (stage.waits != 0) {
                    SyncAll();
                    DataCacheCleanAndInvalid<uint8_t, CacheLine::ENTIRE_DATA_CACHE>(GlobalAt<uint8_t>(workspace_));
                }
                GetTPipePtr()->Reset();
            }
        }
        hasRun_ = hasRun_ || isNeeded;
        return isNeeded;
    }

    __aicore__ inline const Stage& operator*() const { return next_[-1]; }
    __aicore__ inline bool InPasses() const { return next_[-1].inPasses != 0; }

private:
    const Stage* next_;
    GM_ADDR workspace_;
    bool hasRun_ = false;
};

// This core's rows and columns in one stage, and the tiles that cover them.
class Share {
public:
    __aicore__ inline explicit Share(const Stage& planned) : stage(planned)
    {
        const int64_t groups = stage.rowGroups, all = stage.batches * stage.rows;
        const int64_t units = Larger((stage.columns + kColumnUnit - 1) / kColumnUnit, 1);
        const int64_t columnGroup = GetBlockIdx() % stage.columnGroups;
        rowGroup = GetBlockIdx() / stage.columnGroups;
        // Shares differ by one row, or one unit of columns, at most. A core outside the grid has neither.
        firstRow = Smaller(all * rowGroup / groups, all);
        endRow = Smaller(all * (rowGroup + 1) / groups, all);
        firstColumn = units * columnGroup / stage.columnGroups * kColumnUnit;
        endColumn = Smaller(units * (columnGroup + 1) / stage.columnGroups * kColumnUnit, Larger(stage.columns, 1));
        endColumn = rowGroup < groups ? endColumn : 0;
        chunk = stage.chunk;
    }

    // The rows of a tile, which never leave their batch. There are none after the last.
    __aicore__ inline Tile FirstRows() const { return RowsFrom(firstRow); }
    __aicore__ inline Tile NextRows(const Tile& rows) const { return RowsFrom(rows.batch * stage.rows + rows.row + rows.rows); }

    __aicore__ inline Tile Whole(const Tile& rows, int64_t width) const { return Columns(rows, 0, width); }

    __aicore__ inline Tile Chunk(const Tile& rows, int64_t column, int64_t width) const
    {
        return Columns(rows, column, Smaller(chunk, width - column));
    }

    // The chunk at `column` of this core's share of the columns.
    __aicore__ inline Tile Own(const Tile& rows, int64_t column) const
    {
        return Chunk(rows, column, Smaller(endColumn, stage.columns));
    }

    const Stage& stage;
    int64_t rowGroup, firstRow, endRow;  // rows count through all the batches
    int64_t firstColumn, endColumn, chunk;

private:
    __aicore__ inline Tile RowsFrom(int64_t first) const
    {
        const int64_t length = Larger(stage.rows, 1), row = first % length;
        const int32_t rows = Smaller(stage.tileRows, Smaller(endRow - first, length - row));
        return {first / length, row, 0, rows, 1, 1, kMostRows};
    }

    __aicore__ inline Tile Columns(const Tile& rows, int64_t column, int32_t columns) const
    {
        const int32_t pitch = RoundUp(Larger(columns, 1), stage.alignment);
        return {rows.batch, rows.row, column, rows.rows, columns, pitch, RoundUp(rows.rows * pitch, kLanes)};
    }
};

} // namespace opgen
