// Sums into one place. They are in float32, and their order is fixed.
#pragma once

#include "tile_core.h"

namespace opgen {

// The sum of all rows. Each group of cores adds up its own into one row of `parts`, and `AddParts` adds up those.
class ColumnSum {
public:
    __aicore__ inline ColumnSum(Core& core, const Tensor& parts, int32_t home, int64_t width)
        : core_(core), parts_(parts), home_(home), isWanted_(parts.layout->role != Role::kUnwanted && core.firstRow < core.endRow)
    {
        if (isWanted_ && core.HasHome(home)) {
            Duplicate(core.Home(home), 0.0f, core.stage.inPasses ? RoundUp(width, kLanes) : core.stage.block);
            PipeBarrier<PIPE_V>();
        }
    }

    __aicore__ inline void Add(const Values& values, const Tile& tile)
    {
        if (isWanted_ && core_.HasHome(home_)) {
            const Values sums = core_.Home(home_)[core_.stage.inPasses ? tile.column : 0];
            AscendC::Add(sums, sums, values, tile.rows * tile.pitch);
        } else if (isWanted_) {  // the row is too long for UB; no other core adds to these addresses
            Write(values, tile.column, tile.columns, tile.batch * core_.stage.rows + tile.row > core_.firstRow);
        }
    }

    // `tile` has the columns that were added.
    __aicore__ inline void Finish(const Tile& tile)
    {
        if (isWanted_ && core_.HasHome(home_)) {
            SumIntoFirstRow(core_.Home(home_), core_.stage.tileRows, tile.pitch);
            Write(core_.Home(home_), tile.column, tile.columns, false);
        }
    }

private:
    __aicore__ inline void Write(const Values& values, int64_t column, int32_t columns, bool adds)
    {
        const DataCopyExtParams params{1, static_cast<uint32_t>(columns * sizeof(float)), 0, 0, 0};
        Handover<HardEvent::V_MTE3>();
        PipeBarrier<PIPE_MTE3>();
        if (adds) {
            SetAtomicAdd<float>();
        }
        if (columns > 0) {
            DataCopyPad(GlobalAt<float>(parts_.data)[parts_.At(core_.rowGroup, column).offset], values, params);
        }
        DisableDmaAtomic();
        Handover<HardEvent::MTE3_V>();
    }

    Core& core_;
    const Tensor& parts_;
    int32_t home_;
    bool isWanted_;
};

// Adds a row of global memory to one in UB.
__aicore__ inline void AddRow(Core& core, const Values& sums, const Window& row, const Tile& tile)
{
    const Values addends = core.Load(core.Elements(1), core.Fetch(row, tile), tile);
    PipeBarrier<PIPE_V>();
    Add(sums, sums, addends, tile.pitch);
    PipeBarrier<PIPE_V>();
    core.Release();
}

// The window on a row of a tensor whose last `rank` dimensions lie back to back.
__aicore__ inline Window RowOf(const Tensor& tensor, int32_t rank, int64_t row, int64_t column)
{
    Window window = tensor.At();
    window.offset = column;
    window.columnStride = 1;
    for (int32_t dimension = tensor.layout->rank - rank - 1; dimension >= 0; --dimension) {
        window.offset += row % tensor.layout->sizes[dimension] * tensor.layout->strides[dimension];
        row /= tensor.layout->sizes[dimension];
    }
    return window;
}

__aicore__ inline void AddParts(const Stage& stage, Tensor total, const Tensor& parts)
{
    Core core(stage);
    Layout plain = *total.layout;
    plain.role = Role::kPlain;
    total.layout = &plain;
    for (int64_t column = core.firstColumn; column < core.endColumn; column += core.chunk) {
        const Tile tile = core.Share(core.FirstRows(), column);
        Duplicate(core.Elements(0), 0.0f, tile.count);
        for (int64_t part = 0; part < parts.layout->sizes[0]; ++part) {
            AddRow(core, core.Elements(0), parts.At(part, column).Along(1), tile);
        }
        PipeBarrier<PIPE_V>();
        core.Send(core.Put(total, core.Elements(0), tile), tile, RowOf(total, plain.rank, 0, column));
        PipeBarrier<PIPE_V>();
        core.Release();
    }
}

// Each row of `values` is added to the row of `table` that its key names, and a key outside the table is skipped.
// A core owns a range of the table's rows. It chains their addends, in its own row of `chains`, and then sums each row
// once. The table's rows are its last `rank` dimensions.
__aicore__ inline void ScatterRows(const Stage& stage, const Tensor& table, const Tensor& keys, const Tensor& values,
    const Tensor& chains, int32_t rank, bool accumulates, bool averages)
{
    Core core(stage);
    if (core.firstRow == core.endRow) {
        return;
    }
    int64_t count = 1;
    for (uint32_t dimension = 0; dimension < keys.layout->rank; ++dimension) {
        count *= keys.layout->sizes[dimension];
    }
    const int32_t valuesRank = values.layout->rank - keys.layout->rank;
    GlobalTensor<int64_t> next = GlobalAt<int64_t>(chains.data)[chains.At(GetBlockIdx(), 0).offset], heads = next[count];
    for (int64_t row = core.firstRow; row < core.endRow; ++row) {
        heads.SetValue(row - core.firstRow, -1);
    }
    for (int64_t place = count - 1; place >= 0; --place) {
        if (const int64_t key = RowOf(keys, 0, place, 0).Integer(); core.firstRow <= key && key < core.endRow) {
            next.SetValue(place, heads.GetValue(key - core.firstRow));
            heads.SetValue(key - core.firstRow, place);
        }
    }
    for (int64_t column = core.firstColumn; column < core.endColumn; column += core.chunk) {
        for (Tile rows = core.FirstRows(); rows.rows > 0; rows = core.NextRows(rows)) {
            const Tile tile = core.Share(rows, column), one = core.Share({0, 0, 0, 1}, column);
            const auto isTouched = [&](int64_t row) { return heads.GetValue(row - core.firstRow) >= 0; };
            Duplicate(core.Elements(0), 0.0f, tile.count);
            for (int64_t row = tile.row; row < tile.row + tile.rows; ++row) {
                const Values sums = core.Elements(0)[tile.Place(row, column)];
                int64_t addends = 0;
                for (int64_t place = heads.GetValue(row - core.firstRow); place >= 0; place = next.GetValue(place), ++addends) {
                    AddRow(core, sums, RowOf(values, valuesRank, place, column), one);
                }
                if (averages && addends > 1) {
                    Duplicate(core.Elements(1), static_cast<float>(addends), tile.pitch);
                    PipeBarrier<PIPE_V>();
                    Div(sums, sums, core.Elements(1), tile.pitch);
                    PipeBarrier<PIPE_V>();
                }
                if (accumulates && addends > 0) {
                    AddRow(core, sums, RowOf(table, rank, row, column), one);
                }
            }
            PipeBarrier<PIPE_V>();
            core.SendRows(core.Put(table, core.Elements(0), tile), tile,
                [&](int64_t row) { return RowOf(table, rank, row, column).If(!accumulates || isTouched(row)); });
            PipeBarrier<PIPE_V>();
            core.Release();
        }
    }
    DataCacheCleanAndInvalid<int64_t, CacheLine::ENTIRE_DATA_CACHE>(next);  // so that no line is written back later
}

} // namespace opgen
