// Sums over rows, and over the copies of a broadcast tensor. They are in float32, and their order is fixed.
#pragma once

#include "tile_traffic.h"

namespace opgen {

// The sum of all rows. Each group of cores adds up its own into one row of `parts`, and `AddUp` adds up those.
class ColumnSum {
public:
    __aicore__ inline ColumnSum(const Share& share, Ub& ub, const Tensor& parts, int32_t home, int64_t width)
        : share_(share), ub_(ub), parts_(parts), width_(width), home_(home),
          isWanted_(parts.layout->role != Role::kUnwanted && share.firstRow < share.endRow)
    {
        if (isWanted_ && ub.HasHome(home)) {
            const int64_t tile = Smaller(ub.stage.block, kMostRows * RoundUp(Smaller(width, ub.stage.block), kDataBlock));
            Duplicate(ub.Home(home), 0.0f, ub.stage.inPasses ? RoundUp(width, kLanes) : tile);
            PipeBarrier<PIPE_V>();
        }
    }

    __aicore__ inline void Add(const Values& values, const Tile& tile)
    {
        if (isWanted_ && ub_.HasHome(home_)) {
            const Values sums = ub_.Home(home_)[ub_.stage.inPasses ? tile.column : 0];
            AscendC::Add(sums, sums, values, tile.rows * tile.pitch);
        } else if (isWanted_) {  // the row is too long for UB; no other core adds to these addresses
            Write(values, tile.column, tile.columns, tile.batch * ub_.stage.rows + tile.row > share_.firstRow);
        }
    }

    // `tile` has the columns that were added.
    __aicore__ inline void Finish(const Tile& tile)
    {
        if (isWanted_ && ub_.HasHome(home_)) {
            SumIntoFirstRow(ub_.Home(home_), ub_.stage.tileRows, tile.pitch);
            Write(ub_.Home(home_), tile.column, tile.columns, false);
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
            DataCopyPad(GlobalAt<float>(parts_.data)[share_.rowGroup * width_ + column], values, params);
        }
        DisableDmaAtomic();
        Handover<HardEvent::MTE3_V>();
    }

    const Share& share_;
    Ub& ub_;
    const Tensor& parts_;
    int64_t width_;
    int32_t home_;
    bool isWanted_;
};

// Adds a tile of global memory to one in UB.
__aicore__ inline void AddTile(Ub& ub, Traffic& traffic, const Values& sums, const Window& window, const Tile& tile)
{
    const Values addends = traffic.Load(ub.Elements(1), traffic.Fetch(window, tile), tile);
    PipeBarrier<PIPE_V>();
    Add(sums, sums, addends, tile.rows * tile.pitch);
    PipeBarrier<PIPE_V>();
    traffic.Release();
}

// A row of `total` is the sum of many rows of `parts`: those along its even dimensions.
__aicore__ inline void AddUpRows(const Share& share, Ub& ub, Traffic& traffic, const Tensor& total, const Tensor& parts)
{
    const int64_t* sizes = parts.layout->sizes;
    const Values sums = ub.Elements(0);
    for (int64_t column = share.firstColumn; column < share.endColumn; column += share.chunk) {
        const Tile one = share.Own({0, 0, 0, 1}, column);
        const int32_t together = Larger(Smaller(Smaller(kMostRows, sizes[4]), ub.stage.block / one.pitch), 1);
        for (int64_t row = share.firstRow; row < share.endRow; ++row) {
            Duplicate(sums, 0.0f, RoundUp(together * one.pitch, kLanes));
            for (int64_t outer = 0; outer < sizes[0] * sizes[2]; ++outer) {
                for (int64_t inner = 0; inner < sizes[4]; inner += together) {
                    const Window window = parts.At(outer / sizes[2], row / sizes[3], outer % sizes[2], row % sizes[3], inner, column);
                    const Tile rows{0, 0, 0, static_cast<int32_t>(Smaller(together, sizes[4] - inner))};
                    AddTile(ub, traffic, sums, window.Down(4).Along(5), share.Own(rows, column));
                }
            }
            SumIntoFirstRow(sums, together, one.pitch);
            PipeBarrier<PIPE_V>();
            traffic.Send(traffic.Put(total, sums, one), one, total.Flat(row * sizes[5] + column));
            PipeBarrier<PIPE_V>();
            traffic.Release();
        }
    }
}

// An element of `total` is the sum of whole rows of `parts`: those along its odd dimensions.
__aicore__ inline void AddUpElements(const Share& share, Ub& ub, Traffic& traffic, const Tensor& total, const Tensor& parts)
{
    const int64_t* sizes = parts.layout->sizes;
    const Values sums = ub.Rows(0), more = ub.Rows(1);
    for (Tile rows = share.FirstRows(); rows.rows > 0; rows = share.NextRows(rows)) {
        Duplicate(sums, 0.0f, kMostRows);
        for (int64_t outer = 0; outer < sizes[1] * sizes[3]; ++outer) {
            for (int64_t column = 0; column < sizes[5]; column += share.chunk) {
                const Window window = parts.At(rows.batch / sizes[2], outer / sizes[3], rows.batch % sizes[2], outer % sizes[3], rows.row, column);
                const Tile tile = share.Chunk(rows, column, sizes[5]);
                const Values addends = traffic.Load(ub.Elements(0), traffic.Fetch(window.Down(4).Along(5), tile), tile);
                PipeBarrier<PIPE_V>();
                ub.Reduce<ReduceType::SUM>(more, addends, tile);
                PipeBarrier<PIPE_V>();
                Add(sums, sums, more, kMostRows);
                traffic.Release();
            }
        }
        Window window = total.Flat(rows.batch * sizes[4] + rows.row);
        window.rowStride = 1;
        PipeBarrier<PIPE_V>();
        traffic.Send(traffic.Put(total, sums, rows), rows, window);
        PipeBarrier<PIPE_V>();
        traffic.Release();
    }
}

// Both are dense. `parts` has six dimensions, of which every other one is summed: the last, unless cores share columns.
__aicore__ inline void AddUp(const Stage& stage, const Tensor& total, const Tensor& parts)
{
    const Share share(stage);
    Ub ub(stage);
    Traffic traffic(ub);
    stage.columns > 0 ? AddUpRows(share, ub, traffic, total, parts) : AddUpElements(share, ub, traffic, total, parts);
}

} // namespace opgen
