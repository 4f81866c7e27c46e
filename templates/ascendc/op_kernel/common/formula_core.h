// A formula's UB and its traffic. All inputs share one queue and all results another, so their number is not bound
// by the eight events that a pair of pipes has.
#pragma once

#include "tile_math.h"

namespace opgen {

// A tensor, or one of the equal pieces that `chunk` cuts its last dimension into.
template <typename T>
struct Operand {
    __aicore__ inline void Init(GM_ADDR address, uint32_t bits, int32_t slotInQueue, int32_t index = 0, int32_t count = 1)
    {
        data.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address));
        layout = bits;
        slot = slotInQueue;
        piece = index;
        pieces = count;
    }

    // Where the gradient goes, in float32, when the tensor is broadcast.
    __aicore__ inline void SumInto(GM_ADDR address)
    {
        sums.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(address));
        mayBeSummed = true;
    }

    __aicore__ inline bool Has(uint32_t bit) const { return (layout & bit) != 0; }
    __aicore__ inline bool IsSummed() const { return mayBeSummed && layout != kDense; }

    GlobalTensor<T> data;
    GlobalTensor<float> sums;
    uint32_t layout;
    int32_t slot, piece, pieces;
    bool mayBeSummed = false;
};

template <typename T, int32_t kElementValues, int32_t kRowValues>
class FormulaCore : public Share {
public:
    template <typename TilingData>
    __aicore__ inline void Init(TPipe& pipe, const TilingData& tiling)
    {
        Share::Init(tiling, sizeof(T));
        rows_ = tiling.rows;
        columns_ = tiling.columns;
        columnGroups_ = tiling.columnGroups;
        resultSlotBytes_ = tiling.resultSlotBytes;
        pipe.InitBuffer(inputQueue_, static_cast<uint8_t>(tiling.buffers), tiling.inputBytes);
        pipe.InitBuffer(resultQueue_, static_cast<uint8_t>(tiling.buffers), tiling.resultBytes);
        pipe.InitBuffer(work_, tiling.workBytes);
    }

    // The work buffer holds the scratch, the values of rows, the values of elements and their masks, in that order.
    __aicore__ inline Values Scratch() { return work_.Get<float>(); }
    __aicore__ inline Values Rows(int32_t index) { return Scratch()[kScratchFloats + index * kMostRows]; }
    __aicore__ inline Values Elements(int32_t index) { return Rows(kRowValues)[index * block]; }
    __aicore__ inline Mask RowMask(int32_t index) { return Rows(index).template ReinterpretCast<uint8_t>(); }
    __aicore__ inline Mask ElementMask(int32_t index)
    {
        return Elements(kElementValues).template ReinterpretCast<uint8_t>()[index * RoundUp(block / 8, kDataBlock)];
    }

    template <typename... Inputs>
    __aicore__ inline void Fetch(const Tile& tile, const Inputs&... inputs)
    {
        inputs_ = inputQueue_.AllocTensor<T>();
        (CopyIn(inputs, tile), ...);
        inputQueue_.EnQue(inputs_);
        inputs_ = inputQueue_.DeQue<T>();
    }

    // An input in float32 at every element of the tile: in `dst`, or in the queue if it is already so there.
    __aicore__ inline Values Load(const Values& dst, const Operand<T>& input, const Tile& tile)
    {
        const LocalTensor<T> fetched = inputs_[input.slot * block];
        if (input.layout == kDense) {
            if constexpr (sizeof(T) == sizeof(float)) {
                return fetched;
            }
            Convert(dst, fetched, tile.count);
        } else if (input.Has(kHasColumns)) {
            Convert(dst, fetched, tile.pitch);
            RepeatFirstRow(dst, tile);
        } else {
            Convert(dst, fetched, kMostRows);
            const bool varies = input.Has(kHasRows);
            SpreadRows(dst, dst, varies ? tile.rows : 1, varies ? tile.pitch : tile.count, Scratch());
        }
        return dst;
    }

    __aicore__ inline void LoadRows(const Values& dst, const Operand<T>& input)
    {
        Convert(dst, inputs_[input.slot * block], kMostRows);
    }

    __aicore__ inline void Release() { inputQueue_.FreeTensor(inputs_); }

    __aicore__ inline void Spread(const Values& dst, const Values& src, const Tile& tile)
    {
        SpreadRows(dst, src, tile.rows, tile.pitch, Scratch());
    }

    __aicore__ inline void RowSum(const Values& dst, const Values& src, const Tile& tile)
    {
        Reduce<Reduction::kSum>(dst, src, tile);
    }

    __aicore__ inline void RowMax(const Values& dst, const Values& src, const Tile& tile)
    {
        Reduce<Reduction::kMax>(dst, src, tile);
    }

    __aicore__ inline void RowMin(const Values& dst, const Values& src, const Tile& tile)
    {
        Reduce<Reduction::kMin>(dst, src, tile);
    }

    __aicore__ inline void Reserve() { results_ = resultQueue_.AllocTensor<uint8_t>(); }

    __aicore__ inline void Store(const Operand<T>& result, const Values& values, const Tile& tile)
    {
        if (result.Has(kUnwanted)) {
            return;
        }
        if (!result.IsSummed()) {
            Convert(Slot<T>(result), values, result.Has(kHasColumns) ? tile.count : kMostRows);
        } else if (result.Has(kHasColumns)) {
            Convert(Slot<float>(result), values, tile.count);
            SumIntoFirstRow(Slot<float>(result), tile);
        } else if (result.Has(kHasRows)) {
            ReduceRows<Reduction::kSum>(Slot<float>(result), values, tile, Scratch());
        } else {
            ReduceRows<Reduction::kSum>(Spare(), values, tile, Scratch());
            ReduceLanes<Reduction::kSum>(Slot<float>(result), Spare(), tile.rows, 1, kLanes);
        }
    }

    template <typename... Results>
    __aicore__ inline void Send(const Tile& tile, const Results&... results)
    {
        resultQueue_.EnQue(results_);
        results_ = resultQueue_.DeQue<uint8_t>();
        (CopyOut(results, tile), ...);
        resultQueue_.FreeTensor(results_);
    }

private:
    // The part of a tensor that a tile covers.
    struct Window {
        int64_t offset, stride;
        int32_t rows, columns;
    };

    __aicore__ inline Window WindowOf(const Operand<T>& operand, const Tile& tile) const
    {
        const int64_t row = operand.Has(kHasRows) ? tile.row : 0;
        const int32_t rows = operand.Has(kHasRows) ? tile.rows : 1;
        if (!operand.Has(kHasColumns)) {
            return Window{row, 0, 1, rows};
        }
        const int64_t stride = operand.pieces * columns_;
        return Window{row * stride + operand.piece * columns_ + tile.column, stride, rows, tile.columns};
    }

    // A later chunk of a long row adds to what the earlier ones left in `dst`.
    template <Reduction kind>
    __aicore__ inline void Reduce(const Values& dst, const Values& src, const Tile& tile)
    {
        ReduceRows<kind>(tile.column == 0 ? dst : Spare(), src, tile, Scratch());
        if (tile.column > 0) {
            Accumulate<kind>(dst, Spare());
        }
    }

    __aicore__ inline Values Spare() { return Scratch()[kScratchFloats - kMostRows]; }

    template <typename U>
    __aicore__ inline LocalTensor<U> Slot(const Operand<T>& result) const
    {
        return results_[result.slot * resultSlotBytes_].template ReinterpretCast<U>();
    }

    __aicore__ inline void CopyIn(const Operand<T>& input, const Tile& tile)
    {
        const Window window = WindowOf(input, tile);
        CopyRowsIn(inputs_[input.slot * block], input.data[window.offset], window.rows, window.columns, window.stride);
    }

    __aicore__ inline void CopyOut(const Operand<T>& result, const Tile& tile)
    {
        if (result.Has(kUnwanted)) {
            return;
        }
        const Window window = WindowOf(result, tile);
        if (!result.IsSummed()) {
            CopyRowsOut(result.data[window.offset], Slot<T>(result), window.rows, window.columns, window.stride);
            return;
        }
        // No two cores add to one address, and the barrier keeps this core's additions in order.
        const int64_t down = result.Has(kHasRows) ? 0 : rowGroup;
        const int64_t part = result.Has(kHasColumns) ? down : down * columnGroups_ + columnGroup;
        const int64_t size = (result.Has(kHasRows) ? rows_ : 1) * (result.Has(kHasColumns) ? window.stride : 1);
        PipeBarrier<PIPE_MTE3>();
        SetAtomicAdd<float>();
        CopyRowsOut(result.sums[part * size + window.offset], Slot<float>(result), 1, window.columns, 0);
        SetAtomicNone();
    }

    TQue<TPosition::VECIN, 1> inputQueue_;
    TQue<TPosition::VECOUT, 1> resultQueue_;
    TBuf<TPosition::VECCALC> work_;
    LocalTensor<T> inputs_;
    LocalTensor<uint8_t> results_;
    int64_t rows_, columns_, columnGroups_;
    int32_t resultSlotBytes_;
};

} // namespace opgen
