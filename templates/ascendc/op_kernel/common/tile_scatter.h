// Rows that are added to the rows of a table which their keys name, in float32 and in the order of the keys.
//
// Each group of cores owns a range of the table's rows. One stage deals the keys out to their owners, a segment of them
// at a time, so that no core reads all of them. In the next, each core chains the addends of its rows, and sums each once.
#pragma once

#include "tile_sums.h"

namespace opgen {

// An entry is a row of its owner's range and a place in its segment, in as few bytes as those take.
struct Dealt {
    __aicore__ inline int64_t Owners() const { return starts.layout->sizes[1] - 1; }
    __aicore__ inline int64_t Segments() const { return entries.layout->sizes[0]; }
    __aicore__ inline int32_t Length() const { return entries.layout->sizes[1]; }
    __aicore__ inline int32_t EntryBytes() const { return entries.layout->sizes[2]; }

    __aicore__ inline int64_t Entry(int64_t segment, int32_t index) const
    {
        const GlobalTensor<uint8_t> bytes = entries.At(segment, index).Start();
        int64_t entry = 0;
        for (int32_t byte = 0; byte < EntryBytes(); ++byte) {
            entry |= static_cast<int64_t>(bytes.GetValue(byte)) << 8 * byte;
        }
        return entry;
    }

    const Tensor& starts;   // for each segment, where each owner's entries start, and where the last one's end
    const Tensor& entries;  // by segment, owner and place
};

// `function` gives the key at each place. One outside the table's `rows` is skipped.
template <typename Function>
__aicore__ inline void DealKeys(const Stage& stage, const Dealt& dealt, int64_t count, int64_t rows, const Function& function)
{
    const Share share(stage);
    Ub ub(stage);
    const LocalTensor<int64_t> keys = ub.Elements(0).ReinterpretCast<int64_t>();
    const LocalTensor<uint16_t> starts = ub.Scratch().ReinterpretCast<uint16_t>();
    const Bytes entries = ub.Elements(2).ReinterpretCast<uint8_t>();
    const int64_t owners = dealt.Owners();
    const auto ownerOf = [&](int64_t key) { return ((key + 1) * owners - 1) / rows; };  // as `Share` cuts the rows
    for (int64_t segment = share.firstRow; segment < share.endRow; ++segment) {
        const int32_t length = Smaller(dealt.Length(), count - segment * dealt.Length());
        for (int32_t owner = 0; owner <= owners; ++owner) {
            starts.SetValue(owner, 0);
        }
        for (int32_t place = 0; place < length; ++place) {
            const int64_t key = function(0, segment * dealt.Length() + place);
            keys.SetValue(place, key < rows ? key : -1);
            if (0 <= key && key < rows) {
                starts.SetValue(ownerOf(key), starts.GetValue(ownerOf(key)) + 1);
            }
        }
        for (int32_t owner = 1; owner <= owners; ++owner) {  // the ends, which count down to the starts
            starts.SetValue(owner, starts.GetValue(owner) + starts.GetValue(owner - 1));
        }
        for (int32_t place = length - 1; place >= 0; --place) {
            if (const int64_t key = keys.GetValue(place); key >= 0) {
                const int64_t owner = ownerOf(key), entry = (key - rows * owner / owners) * dealt.Length() + place;
                const uint16_t index = starts.GetValue(owner) - 1;
                starts.SetValue(owner, index);
                for (int32_t byte = 0; byte < dealt.EntryBytes(); ++byte) {
                    entries.SetValue(index * dealt.EntryBytes() + byte, static_cast<uint8_t>(entry >> 8 * byte));
                }
            }
        }
        const int32_t used = starts.GetValue(owners) * dealt.EntryBytes();
        Handover<HardEvent::S_MTE3>();
        CopyRowsOut(dealt.starts.At(segment), starts.ReinterpretCast<uint8_t>(), 1, owners + 1, 0);
        CopyRowsOut(dealt.entries.At(segment), entries, 1, used, 0);
        Handover<HardEvent::MTE3_S>();
    }
}

// For each of a core's rows, the places of its addends. A word for each row names its first link, and a link is a place
// and the next link. They are in UB as far as there is room, and then in the core's own row of `overflow`.
class Chains {
public:
    static constexpr int32_t kEnd = -1;

    __aicore__ inline Chains(const Share& share, Ub& ub, const Dealt& dealt, const Tensor& overflow)
        : inUb_(ub.Home(kLinksHome).ReinterpretCast<int32_t>()), room_((ub.stage.workBytes - ub.stage.homes[kLinksHome]) / sizeof(int32_t)),
          beyond_(GlobalAt<int32_t>(overflow.data)[overflow.At(GetBlockIdx()).offset]), firstRow_(share.firstRow)
    {
        int32_t used = 0;
        while (used < share.endRow - share.firstRow) {
            Set(used++, kEnd);
        }
        for (int64_t segment = dealt.Segments() - 1; segment >= 0; --segment) {
            const int32_t start = dealt.starts.At(segment, share.rowGroup).Integer();
            for (int32_t index = dealt.starts.At(segment, share.rowGroup + 1).Integer() - 1; index >= start; --index, used += 2) {
                const int64_t entry = dealt.Entry(segment, index);
                Set(used, segment * dealt.Length() + entry % dealt.Length());
                Set(used + 1, Get(entry / dealt.Length()));
                Set(entry / dealt.Length(), used);
            }
        }
        DataCacheCleanAndInvalid<int32_t, CacheLine::ENTIRE_DATA_CACHE>(beyond_);  // so that no line is written back later
    }

    __aicore__ inline int32_t First(int64_t row) const { return Get(row - firstRow_); }
    __aicore__ inline int32_t Next(int32_t link) const { return Get(link + 1); }
    __aicore__ inline int64_t Place(int32_t link) const { return Get(link); }

private:
    __aicore__ inline int32_t Get(int32_t word) const { return word < room_ ? inUb_.GetValue(word) : beyond_.GetValue(word); }
    __aicore__ inline void Set(int32_t word, int32_t value) { word < room_ ? inUb_.SetValue(word, value) : beyond_.SetValue(word, value); }

    LocalTensor<int32_t> inUb_;
    int32_t room_;
    GlobalTensor<int32_t> beyond_;
    int64_t firstRow_;
};

// What the table holds before: nothing, values to add to, or each row's addend if it has only one.
enum class Before { kNothing, kValues, kOnlyAddends };

// A row of the table and of `values` has `width` elements, in runs of the stage's columns that lie evenly in both.
__aicore__ inline void ScatterRows(const Stage& stage, const Dealt& dealt, const Tensor& overflow, const Tensor& table,
    const Tensor& values, int64_t width, Before before, bool averages)
{
    const Share share(stage);
    Ub ub(stage);
    Traffic traffic(ub);
    if (share.firstRow == share.endRow) {
        return;
    }
    const Chains chains(share, ub, dealt, overflow);
    const auto isDone = [&](int64_t row) {
        const int32_t first = chains.First(row);
        return first == Chains::kEnd ? before == Before::kValues : before == Before::kOnlyAddends && chains.Next(first) == Chains::kEnd;
    };
    for (int64_t run = 0; run < width; run += stage.columns) {
        for (int64_t column = share.firstColumn; column < share.endColumn; column += share.chunk) {
            const auto rowOf = [&](const Tensor& tensor, int64_t row) { return tensor.Flat(row * width + run + column); };
            for (Tile rows = share.FirstRows(); rows.rows > 0; rows = share.NextRows(rows)) {
                const Tile tile = share.Own(rows, column), one = share.Own({0, 0, 0, 1}, column);
                Duplicate(ub.Elements(0), 0.0f, tile.count);
                for (int64_t row = tile.row; row < tile.row + tile.rows; ++row) {
                    const Values sums = ub.Elements(0)[tile.Place(row, column)];
                    int64_t addends = 0;
                    for (int32_t link = isDone(row) ? Chains::kEnd : chains.First(row); link != Chains::kEnd; link = chains.Next(link), ++addends) {
                        AddTile(ub, traffic, sums, rowOf(values, chains.Place(link)), one);
                    }
                    if (averages && addends > 1) {
                        Duplicate(ub.Elements(1), static_cast<float>(addends), tile.pitch);
                        PipeBarrier<PIPE_V>();
                        Div(sums, sums, ub.Elements(1), tile.pitch);
                        PipeBarrier<PIPE_V>();
                    }
                    if (before == Before::kValues && addends > 0) {
                        AddTile(ub, traffic, sums, rowOf(table, row), one);
                    }
                }
                PipeBarrier<PIPE_V>();
                traffic.SendRows(traffic.Put(table, ub.Elements(0), tile), tile, [&](int64_t row) { return rowOf(table, row).If(!isDone(row)); });
                PipeBarrier<PIPE_V>();
                traffic.Release();
            }
        }
    }
}

} // namespace opgen
