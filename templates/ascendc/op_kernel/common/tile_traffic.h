// The traffic between global memory and a core's UB.
//
// All inputs share one queue and all results another, so their number is not bound by the eight events of a pair of
// pipes. A dtype is a field of the tiling data, which costs a scalar branch for each tile and lets any of them meet.
#pragma once

#include "tile_share.h"
#include "tile_ub.h"

namespace opgen {

// An input on its way into UB.
struct Fetched {
    enum Form { kWhole, kFirstRow, kOneColumn, kStepped, kKept };

    Window window;
    Bytes bytes;
    Form form;
    int32_t home;
};

// A result in its tensor's dtype, on its way out.
struct Staged {
    Bytes bytes;
    bool isWanted;
};

class Traffic {
public:
    __aicore__ inline explicit Traffic(Ub& ub) : ub_(ub), stage_(ub.stage)
    {
        GetTPipePtr()->InitBuffer(inputQueue_, static_cast<uint8_t>(stage_.buffers), stage_.inputBytes);
        GetTPipePtr()->InitBuffer(resultQueue_, static_cast<uint8_t>(stage_.buffers), stage_.resultBytes);
    }

    // Starts the copy of a tile, unless it is in UB already. `step` is the column stride that there is room for.
    __aicore__ inline Fetched Fetch(const Window& window, const Tile& tile, int32_t home = kNoHome, int32_t step = 1)
    {
        const Layout& layout = *window.layout;
        Fetched fetched{window, {}, Fetched::kWhole, home};
        // Float32 holds every value of these, so they may be rearranged once they are widened.
        const bool isNarrow = layout.elementBytes <= 2 || layout.dtype == Dtype::kFloat32;
        if (isNarrow && window.columnStride == 0 && window.first <= 0 && window.end >= tile.columns) {
            fetched.form = Fetched::kOneColumn;
        } else if (ub_.HasHome(home) && !stage_.inPasses) {
            fetched.form = Fetched::kKept;
        } else if (ub_.HasHome(home)) {
            fetched.bytes = ub_.Home(home).ReinterpretCast<uint8_t>()[tile.column * layout.elementBytes];
            if (!Claim(home, window, tile)) {
                Handover<HardEvent::V_MTE2>();
                TakeInput(0);
                CopyIn(fetched.bytes, window, tile, tile.rows);
            }
        } else if (step > 1 && window.columnStride == step && isNarrow && layout.elementBytes > 1 && window.first <= 0) {
            Window span = window;
            span.end = (Smaller(window.end, tile.columns) - 1) * step + 1;
            span.columnStride = 1;
            fetched = {window, TakeInput(step * layout.elementBytes), Fetched::kStepped, home};
            CopyRowsIn(fetched.bytes, span, tile.rows, tile.columns * step, tile.pitch * step);
        } else {
            fetched.form = isNarrow && window.rowStride == 0 && tile.rows > 1 ? Fetched::kFirstRow : Fetched::kWhole;
            fetched.bytes = TakeInput(layout.elementBytes);
            CopyIn(fetched.bytes, window, tile, fetched.form == Fetched::kFirstRow ? 1 : tile.rows);
        }
        return fetched;
    }

    // For rows that lie anywhere: `function` gives the window of each.
    template <typename Function>
    __aicore__ inline Fetched FetchRows(const Tensor& tensor, const Tile& tile, const Function& function)
    {
        const Fetched fetched{tensor.At(), TakeInput(tensor.layout->elementBytes), Fetched::kWhole, kNoHome};
        for (int32_t row = 0; row < tile.rows; ++row) {
            CopyIn(fetched.bytes[row * tile.pitch * tensor.layout->elementBytes], function(tile.row + row), tile, 1);
        }
        return fetched;
    }

    // An input in float32: in `dst`, or where it already lies so. That lasts until `Release`.
    __aicore__ inline Values Load(const Values& dst, const Fetched& fetched, const Tile& tile)
    {
        AwaitInputs();
        if (fetched.form == Fetched::kKept) {
            return Kept(fetched, tile, dst);
        }
        if (fetched.form == Fetched::kWhole && fetched.window.layout->dtype == Dtype::kFloat32) {
            return fetched.bytes.ReinterpretCast<float>();
        }
        return LoadInto(dst, fetched, tile);
    }

    __aicore__ inline Values LoadInto(const Values& dst, const Fetched& fetched, const Tile& tile)
    {
        const Window& window = fetched.window;
        const Dtype dtype = window.layout->dtype;
        AwaitInputs();
        if (fetched.form == Fetched::kKept) {
            CopyValues(dst, Kept(fetched, tile, dst), tile.count);
        } else if (fetched.form == Fetched::kFirstRow) {
            Widen(dst, fetched.bytes, dtype, tile.pitch, ub_.Spare(0));
            RepeatFirstRow(dst, tile.rows, tile.pitch);
        } else if (fetched.form == Fetched::kOneColumn && window.rowStride == 0) {
            Duplicate(dst, window.Float(), tile.count);
        } else if (fetched.form == Fetched::kOneColumn) {
            const Tile rows{0, 0, 0, tile.rows, 1, 1, kMostRows};
            Tabulate(ub_.Scratch(), rows, [&](int64_t row, int64_t) { return window.Moved(row, 0).Float(); });
            SpreadRows(dst, ub_.Scratch(), tile, ub_.LateScratch());
            PipeBarrier<PIPE_V>();
        } else if (fetched.form == Fetched::kStepped) {
            NumberBytes(ub_.Spare(0), window.columnStride * window.layout->elementBytes, tile.count);
            GatherBits(ub_.Spare(1).ReinterpretCast<uint8_t>(), fetched.bytes, ub_.Spare(0), window.layout->elementBytes, tile.count);
            Widen(dst, ub_.Spare(1).ReinterpretCast<uint8_t>(), dtype, tile.count, ub_.Spare(0));
            PipeBarrier<PIPE_V>();
        } else {
            Widen(dst, fetched.bytes, dtype, tile.count, ub_.Spare(0));
        }
        return dst;
    }

    __aicore__ inline Staged Put(const Tensor& tensor, const Values& values, const Tile& tile)
    {
        const Staged staged = TakeResult(tensor, tile);
        if (staged.isWanted) {
            Narrow(staged.bytes, values, tensor.Type(), tile.count, ub_.Spare(0));
        }
        return staged;
    }

    // An input as it is, which is exact in any dtype. `values` is room for one that has to be converted.
    __aicore__ inline Staged Move(const Tensor& tensor, const Fetched& fetched, const Values& values, const Tile& tile)
    {
        if (fetched.form != Fetched::kWhole || fetched.window.layout->dtype != tensor.Type()) {
            const Values loaded = Load(values, fetched, tile);
            PipeBarrier<PIPE_V>();
            return Put(tensor, loaded, tile);
        }
        const Staged staged = TakeResult(tensor, tile);
        AwaitInputs();
        if (staged.isWanted) {
            CopyBits(staged.bytes, fetched.bytes, tile.count * tensor.layout->elementBytes);
        }
        return staged;
    }

    // Integers from the scalar unit.
    template <typename Function>
    __aicore__ inline Staged PutEach(const Tensor& tensor, const Tile& tile, const Function& function)
    {
        const Staged staged = TakeResult(tensor, tile);
        if (staged.isWanted) {
            FillBits(staged.bytes, tensor.layout->elementBytes, tile, function);
        }
        return staged;
    }

    // The even and the odd columns of a tile that is twice as wide. Only a gather can interleave them.
    __aicore__ inline Staged PutPairs(const Tensor& tensor, const Values& even, const Values& odd, const Tile& tile)
    {
        const Staged staged = TakeResult(tensor, tile, 2);
        const Values offsets = ub_.Spare(0), halves = ub_.Spare(2), pairs = ub_.Spare(4);
        const int32_t count = 2 * tile.count;
        if (!staged.isWanted) {
            return staged;
        }
        CreateVecIndex(offsets, 0.0f, count);
        CopyValues(halves, even, tile.count);
        CopyValues(halves[tile.count], odd, tile.count);
        PipeBarrier<PIPE_V>();
        Muls(offsets, offsets, 0.5f, count);
        PipeBarrier<PIPE_V>();
        Cast(pairs, offsets, RoundMode::CAST_FLOOR, count);
        PipeBarrier<PIPE_V>();
        Sub(offsets, offsets, pairs, count);
        PipeBarrier<PIPE_V>();
        Muls(offsets, offsets, static_cast<float>(count * 4), count);
        Muls(pairs, pairs, 4.0f, count);
        PipeBarrier<PIPE_V>();
        Add(pairs, pairs, offsets, count);
        PipeBarrier<PIPE_V>();
        Cast(offsets.ReinterpretCast<int32_t>(), pairs, RoundMode::CAST_RINT, count);
        PipeBarrier<PIPE_V>();
        Gather(pairs, halves, offsets.ReinterpretCast<uint32_t>(), 0, count);
        PipeBarrier<PIPE_V>();
        Narrow(staged.bytes, pairs, tensor.Type(), count, offsets);
        PipeBarrier<PIPE_V>();
        return staged;
    }

    __aicore__ inline static Tile Paired(const Tile& tile)
    {
        return {tile.batch, tile.row, 2 * tile.column, tile.rows, 2 * tile.columns, 2 * tile.pitch, 2 * tile.count};
    }

    __aicore__ inline void Send(const Staged& staged, const Tile& tile, const Window& window)
    {
        AwaitResults();
        if (!staged.isWanted) {
            return;
        }
        if (tile.pitch == 1 && (tile.rows == 1 || window.rowStride == 1)) {
            CopyRowsOut(window, staged.bytes, 1, tile.rows, 0);
        } else if (tile.pitch > 1 && (tile.columns == 1 || window.columnStride == 1) && window.first <= 0) {
            CopyRowsOut(window, staged.bytes, tile.rows, tile.columns, tile.pitch);
        } else {
            SendEach(staged, tile, [&](int64_t row, int64_t column) { return window.Moved(row - tile.row, column - tile.column); });
        }
    }

    template <typename Function>
    __aicore__ inline void SendRows(const Staged& staged, const Tile& tile, const Function& function)
    {
        Tile one = tile;
        for (one.rows = 1; one.row < tile.row + tile.rows; ++one.row) {
            const Window window = function(one.row);
            const int32_t start = tile.Place(one.row, tile.column) * window.layout->elementBytes;
            Send({staged.isWanted ? staged.bytes[start] : staged.bytes, staged.isWanted}, one, window);
        }
    }

    template <typename Function>
    __aicore__ inline void SendEach(const Staged& staged, const Tile& tile, const Function& function)
    {
        AwaitResults();
        if (staged.isWanted) {
            CopyEachOut(staged.bytes, tile, ub_.Scratch().ReinterpretCast<uint8_t>(), function);
        }
    }

    // Gives the queues' buffers back: that of the inputs, and that of the results once they are sent.
    __aicore__ inline void Release()
    {
        AwaitInputs();
        if (inputState_ == kArrived) {
            inputQueue_.FreeTensor(inputs_);
            inputState_ = kFree;
        }
        if (resultState_ == kArrived) {
            resultQueue_.FreeTensor(results_);
            resultState_ = kFree;
        }
    }

    // An index out of range sets `fault`, or stops the kernel if the caller gave none.
    template <typename Function>
    __aicore__ inline void Require(const Tensor& fault, const Tile& tile, const Function& function)
    {
        bool holds = true;
        for (int64_t row = tile.row; row < tile.row + tile.rows; ++row) {
            for (int64_t column = tile.column; column < tile.column + tile.columns; ++column) {
                holds = holds && function(row, column);
            }
        }
        if (!holds && fault.layout->role == Role::kUnwanted) {
            Trap();
        } else if (!holds) {
            const Bytes flag = ub_.Scratch().ReinterpretCast<uint8_t>();
            FillBits(flag, sizeof(int32_t), Tile{0, 0, 0, 1, 1, 1, 1}, [](int64_t, int64_t) { return 1; });
            CopyRowsOut(fault.At(), flag, 1, 1, 0);
            PipeBarrier<PIPE_ALL>();
        }
    }

private:
    enum State { kFree, kFilling, kArrived };

    // Whether a home holds this chunk already; if not, it is about to. A home has one row, known by where it starts.
    __aicore__ inline bool Claim(int32_t home, const Window& window, const Tile& tile)
    {
        const int64_t start = window.offset - (stage_.inPasses ? tile.column * window.columnStride : 0);
        const bool isThere = window.outside == 0 && starts_[home] == start && tile.column < ends_[home];
        if (!isThere) {
            starts_[home] = window.outside == 0 ? start : INT64_MIN;
            ends_[home] = tile.column + 1;
        }
        return isThere;
    }

    __aicore__ inline void CopyIn(const Bytes& dst, const Window& window, Tile tile, int32_t rows)
    {
        if (window.columnStride == 1 || tile.columns == 1) {
            CopyRowsIn(dst, window, rows, tile.columns, tile.pitch);
            return;
        }
        tile.rows = rows;
        if (stage_.staging != 0 && MayGather(window)) {
            GatherRowsIn(dst, window, tile, ub_.Staging(), Smaller(stage_.block, kMostStaged));
            return;
        }
        FillBits(dst, window.layout->elementBytes, tile,
            [&](int64_t row, int64_t column) { return window.Moved(row - tile.row, column - tile.column).Bits(); });
    }

    // An input that rows share is fetched, widened and repeated for a whole tile once, by way of `room`.
    __aicore__ inline Values Kept(const Fetched& fetched, const Tile& tile, const Values& room)
    {
        const Values kept = ub_.Home(fetched.home);
        if (!Claim(fetched.home, fetched.window, tile)) {
            Handover<HardEvent::V_MTE2>();
            CopyIn(room.ReinterpretCast<uint8_t>(), fetched.window, tile, 1);
            Handover<HardEvent::MTE2_V>();
            Widen(kept, room.ReinterpretCast<uint8_t>(), fetched.window.layout->dtype, tile.pitch, ub_.Spare(0));
            RepeatFirstRow(kept, stage_.tileRows, tile.pitch);
            PipeBarrier<PIPE_V>();
        }
        return kept;
    }

    __aicore__ inline Bytes TakeInput(uint32_t elementBytes)
    {
        if (inputState_ == kFree) {
            inputs_ = inputQueue_.AllocTensor<uint8_t>();
            inputState_ = kFilling;
            inputsTaken_ = 0;
        }
        const uint32_t start = elementBytes == 0 ? 0 : inputsTaken_;
        inputsTaken_ += stage_.block * elementBytes;
        return inputs_[start];
    }

    __aicore__ inline void AwaitInputs()
    {
        if (inputState_ == kFilling) {
            inputQueue_.EnQue(inputs_);
            inputs_ = inputQueue_.DeQue<uint8_t>();
            inputState_ = kArrived;
        }
    }

    __aicore__ inline Staged TakeResult(const Tensor& tensor, const Tile& tile, int32_t step = 1)
    {
        if (tensor.layout->role != Role::kPlain) {
            return {{}, false};
        }
        if (resultState_ == kFree) {
            results_ = resultQueue_.AllocTensor<uint8_t>();
            resultState_ = kFilling;
            resultsTaken_ = 0;
        }
        const Bytes bytes = results_[resultsTaken_];
        resultsTaken_ += (tile.pitch == 1 ? kMostRows : stage_.block * step) * tensor.layout->elementBytes;
        return {bytes, true};
    }

    // A result may overwrite an input that nothing has waited for.
    __aicore__ inline void AwaitResults()
    {
        AwaitInputs();
        if (resultState_ == kFilling) {
            resultQueue_.EnQue(results_);
            results_ = resultQueue_.DeQue<uint8_t>();
            resultState_ = kArrived;
        }
    }

    Ub& ub_;
    const Stage& stage_;
    TQue<TPosition::VECIN, 1> inputQueue_;
    TQue<TPosition::VECOUT, 1> resultQueue_;
    Bytes inputs_, results_;
    State inputState_ = kFree, resultState_ = kFree;
    uint32_t inputsTaken_ = 0, resultsTaken_ = 0;
    int64_t starts_[kMostHomes] = {}, ends_[kMostHomes] = {};  // of what each home holds
};

} // namespace opgen
