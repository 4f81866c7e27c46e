// Tensors in global memory, the windows that tiles have on them, and the scalar unit's integers.
#pragma once

#include "tile_math.h"

namespace opgen {

// These round down, as Python's do. A divisor of 0 gives 0.
__aicore__ inline int64_t Remainder(int64_t left, int64_t right)
{
    const int64_t rest = right == 0 || right == -1 ? 0 : left % right;
    return rest != 0 && (rest < 0) != (right < 0) ? rest + right : rest;
}

__aicore__ inline int64_t Quotient(int64_t left, int64_t right)
{
    return right == 0 ? 0 : right == -1 ? -left : left / right - (left % right != 0 && (left < 0) != (right < 0));
}

__aicore__ inline int64_t ShiftedLeft(int64_t value, uint64_t by) { return by > 63 ? 0 : static_cast<uint64_t>(value) << by; }
__aicore__ inline int64_t ShiftedRight(int64_t value, uint64_t by) { return value >> (by > 63 ? 63 : by); }

// The extreme of an empty row is an infinity, which no integer holds.
__aicore__ inline int64_t Whole(float value)
{
    return value >= 0x1p63f ? INT64_MAX : value > -0x1p63f ? static_cast<int64_t>(value) : INT64_MIN;
}

// As an integer dtype would hold it.
__aicore__ inline int64_t Wrapped(int64_t value, Dtype dtype)
{
    switch (dtype) {
        case Dtype::kInt8: return static_cast<int8_t>(value);
        case Dtype::kUint8: return static_cast<uint8_t>(value);
        case Dtype::kInt16: return static_cast<int16_t>(value);
        case Dtype::kInt32: return static_cast<int32_t>(value);
        case Dtype::kBool: return value != 0;
        default: return value;
    }
}

// A float of fewer bits: a sign, an exponent, and `fraction` more.
__aicore__ inline float Decoded(uint32_t bits, int32_t exponent, int32_t fraction, bool hasInfinity)
{
    union {
        uint32_t bits;
        float value;
    } wide, scale;
    const uint32_t all = (1u << (exponent + fraction)) - 1, size = bits & all;
    const bool isFinite = hasInfinity ? size >> fraction != all >> fraction : size != all;
    wide.bits = (bits > all ? 0x80000000u : 0) | size << (23 - fraction) | (isFinite ? 0 : 0x7F800000u);
    scale.bits = (255u - (1u << (exponent - 1))) << 23;  // the difference between the exponents' biases
    return wide.value * scale.value;
}

template <typename T>
__aicore__ inline GlobalTensor<T> GlobalAt(GM_ADDR address)
{
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address));
    return tensor;
}

// An element, and the way from there down a tile's rows and along its columns. Nothing outside the tensor is touched.
struct Window {
    __aicore__ inline Window Down(int32_t dimension, int64_t step = 1) const
    {
        Window window = *this;
        window.rowStride += step * layout->strides[dimension];
        return window;
    }

    __aicore__ inline Window Along(int32_t dimension, int64_t step = 1) const
    {
        Window window = *this;
        window.columnStride += step * layout->strides[dimension];
        if (step > 0) {
            window.outside &= ~(1u << dimension);
            window.first = Larger(first, -Quotient(positions[dimension], step));
            window.end = Smaller(end, -Quotient(positions[dimension] - layout->sizes[dimension], step));
        }
        return window;
    }

    __aicore__ inline Window If(bool isWanted) const
    {
        Window window = *this;
        window.outside |= isWanted ? 0 : 1u << kMostDimensions;
        return window;
    }

    __aicore__ inline bool Has(int64_t column) const { return outside == 0 && first <= column && column < end; }

    // Some rows and columns further on.
    __aicore__ inline Window Moved(int64_t rows, int64_t columns) const
    {
        Window window = *this;
        window.offset += rows * rowStride + columns * columnStride;
        window.first -= columns;
        window.end -= columns;
        return window;
    }

    __aicore__ inline GlobalTensor<uint8_t> Start() const { return GlobalAt<uint8_t>(data)[offset * layout->elementBytes]; }

    __aicore__ inline uint64_t Bits() const
    {
        switch (Has(0) ? layout->elementBytes : 0) {
            case 1: return GlobalAt<uint8_t>(data).GetValue(offset);
            case 2: return GlobalAt<uint16_t>(data).GetValue(offset);
            case 4: return GlobalAt<uint32_t>(data).GetValue(offset);
            case 8: return GlobalAt<uint64_t>(data).GetValue(offset);
            default: return 0;
        }
    }

    __aicore__ inline int64_t Integer() const { return Wrapped(Bits(), layout->dtype); }

    __aicore__ inline float Float() const
    {
        switch (layout->dtype) {
            case Dtype::kFloat32: return Decoded(Bits(), 8, 23, true);
            case Dtype::kFloat16: return Has(0) ? static_cast<float>(GlobalAt<half>(data).GetValue(offset)) : 0.0f;
            case Dtype::kBfloat16: return Decoded(Bits(), 8, 7, true);
            case Dtype::kFloat8E4m3fn: return Decoded(Bits(), 4, 3, false);
            case Dtype::kFloat8E5m2: return Decoded(Bits(), 5, 2, true);
            default: return static_cast<float>(Integer());
        }
    }

    GM_ADDR data;
    const Layout* layout;
    int64_t positions[kMostDimensions];
    int64_t offset = 0, rowStride = 0, columnStride = 0;
    int64_t first = 0, end = INT32_MAX;  // the columns that lie inside
    uint32_t outside = 0;                // a bit for each position that does not
};

struct Tensor {
    __aicore__ inline void Init(GM_ADDR given, GM_ADDR workspace, const Layout& described)
    {
        data = described.start < 0 ? given : workspace + described.start;
        layout = &described;
    }

    template <typename... Positions>
    __aicore__ inline Window At(Positions... positions) const
    {
        Window window{data, layout, {static_cast<int64_t>(positions)...}};
        for (uint32_t dimension = 0; dimension < sizeof...(positions); ++dimension) {
            const int64_t position = window.positions[dimension];
            window.offset += Offset(dimension, position);
            window.outside |= position < 0 || position >= layout->sizes[dimension] ? 1u << dimension : 0;
        }
        return window;
    }

    // The element that has this place in row-major order, and the way to the next ones as far as they lie evenly.
    __aicore__ inline Window Flat(int64_t place) const
    {
        Window window = At();
        bool isLast = true;
        for (int32_t dimension = layout->rank - 1; dimension >= 0; --dimension) {
            if (const int64_t size = layout->sizes[dimension]; size > 1) {
                window.columnStride = isLast ? layout->strides[dimension] : window.columnStride;
                window.offset += Offset(dimension, place % size);
                place /= size;
                isLast = false;
            }
        }
        return window;
    }

    __aicore__ inline int64_t Offset(int32_t dimension, int64_t position) const
    {
        int64_t offset = position * layout->strides[dimension];
        for (int32_t inner = layout->rank + layout->unfolded - 1; dimension == 0 && inner >= layout->rank; --inner) {
            offset += position % layout->sizes[inner] * layout->strides[inner];
            position /= layout->sizes[inner];
        }
        return offset;
    }

    __aicore__ inline Dtype Type() const { return layout->dtype; }

    GM_ADDR data;
    const Layout* layout;
};

// An integer for each row of a tile, which is read once however often it is used.
class RowIntegers {
public:
    template <typename Function>
    __aicore__ inline RowIntegers(const Tile& rows, const Function& function) : first_(rows.row)
    {
        for (int32_t row = 0; row < rows.rows; ++row) {
            values_[row] = function(rows.row + row);
        }
    }

    __aicore__ inline int64_t operator[](int64_t row) const { return values_[row - first_]; }

private:
    int64_t first_, values_[kMostRows];
};

// An element of a row that is in UB anyway.
__aicore__ inline float Pick(const Values& values, const Tile& tile, int64_t row, int64_t column)
{
    return column >= 0 && column < tile.columns ? values.GetValue(tile.Place(row, column)) : 0.0f;
}

// The scalar unit writes the bits of each element, of any size.
template <typename Function>
__aicore__ inline void FillBits(const Bytes& dst, uint32_t elementBytes, const Tile& tile, const Function& function)
{
    PipeBarrier<PIPE_ALL>();
    switch (elementBytes) {
        case 1: Fill(dst, tile, function); break;
        case 2: Fill(dst.ReinterpretCast<uint16_t>(), tile, function); break;
        case 4: Fill(dst.ReinterpretCast<uint32_t>(), tile, function); break;
        default: Fill(dst.ReinterpretCast<uint64_t>(), tile, function);
    }
    PipeBarrier<PIPE_ALL>();
}

// How many of the rows one copy can take: the gap between them is never negative, and has 32 bits.
__aicore__ inline int32_t RowsAtOnce(const Window& window, int32_t rows, int64_t columns)
{
    const int64_t gap = (window.rowStride - columns) * window.layout->elementBytes;
    return gap >= 0 && gap <= UINT32_MAX ? rows : 1;
}

// Rows of neighbouring elements, which lie `pitch` apart in UB.
__aicore__ inline void CopyRowsIn(const Bytes& dst, const Window& window, int32_t rows, int32_t columns, int32_t pitch)
{
    const int64_t size = window.layout->elementBytes, length = Smaller(columns, window.end) - window.first;
    if (window.outside != 0 || length <= 0) {
        return;
    }
    const int32_t together = RowsAtOnce(window, rows, length), padding = window.first * size % kDataBlock;
    const uint32_t gap = together > 1 ? (window.rowStride - length) * size : 0;
    const uint32_t filler = (pitch * size - RoundUp(padding + length * size, kDataBlock)) / kDataBlock;
    const DataCopyExtParams params{static_cast<uint16_t>(together), static_cast<uint32_t>(length * size), gap, filler, 0};
    for (int32_t row = 0; row < rows; row += together) {
        DataCopyPad(dst[(row * pitch + window.first) * size - padding], window.Moved(row, window.first).Start(), params,
            DataCopyPadExtParams<uint8_t>{false, static_cast<uint8_t>(padding), 0, 0});
    }
}

// `Gather` takes elements of two or four bytes, and the gap in a copy has 32 bits.
__aicore__ inline bool MayGather(const Window& window)
{
    const int64_t size = window.layout->elementBytes;
    return (size == 2 || size == 4) && window.columnStride > 1 && window.columnStride * size <= UINT32_MAX;
}

// `offsets` gets the multiples of `step`, in bytes.
__aicore__ inline void NumberBytes(const Values& offsets, int32_t step, int32_t count)
{
    CreateVecIndex(offsets.ReinterpretCast<int32_t>(), 0, count);
    PipeBarrier<PIPE_V>();
    Muls(offsets.ReinterpretCast<int32_t>(), offsets.ReinterpretCast<int32_t>(), step, count);
    PipeBarrier<PIPE_V>();
}

__aicore__ inline void GatherBits(const Bytes& dst, const Bytes& src, const Values& offsets, int32_t elementBytes, int32_t count)
{
    if (elementBytes == sizeof(float)) {
        Gather(dst.ReinterpretCast<float>(), src.ReinterpretCast<float>(), offsets.ReinterpretCast<uint32_t>(), 0, count);
    } else {
        Gather(dst.ReinterpretCast<uint16_t>(), src.ReinterpretCast<uint16_t>(), offsets.ReinterpretCast<uint32_t>(), 0, count);
    }
    PipeBarrier<PIPE_V>();
}

// Rows whose elements are no neighbours, `room` elements at a time. Near ones come into `staging` with what lies between
// them, and far ones each on a data block of its own. A gather then closes the gaps.
__aicore__ inline void GatherRowsIn(const Bytes& dst, const Window& window, const Tile& tile, const Values& staging, int32_t room)
{
    const int64_t size = window.layout->elementBytes, stride = window.columnStride * size;
    const int64_t end = window.outside == 0 ? Smaller(tile.columns, window.end) : 0;
    const bool isNear = stride <= kDataBlock && window.first == 0;
    const int32_t step = isNear ? stride : kDataBlock, together = Larger(room / tile.pitch, 1);
    const Bytes spaced = staging[room].ReinterpretCast<uint8_t>();
    PipeBarrier<PIPE_V>();
    NumberBytes(staging, step, room);
    for (int32_t row = 0; row < tile.rows; row += together) {
        for (int64_t column = window.first / room * room; Larger(column, window.first) < end; column += room) {
            const int64_t first = Larger(column, window.first), count = Smaller(column + room, end) - first;
            const int32_t rows = Smaller(together, tile.rows - row);
            const DataCopyExtParams params{static_cast<uint16_t>(isNear ? 1 : count),
                static_cast<uint32_t>(isNear ? (count - 1) * stride + size : size), static_cast<uint32_t>(isNear ? 0 : stride - size), 0, 0};
            Handover<HardEvent::V_MTE2>();
            for (int32_t next = 0; next < rows; ++next) {
                DataCopyPad(spaced[(next * tile.pitch + first - column) * step], window.Moved(row + next, first).Start(), params,
                    DataCopyPadExtParams<uint8_t>{false, 0, 0, 0});
            }
            Handover<HardEvent::MTE2_V>();
            GatherBits(dst[(row * tile.pitch + column) * size], spaced, staging, size, (rows - 1) * tile.pitch + first - column + count);
        }
    }
}

// The window's first column must lie inside.
__aicore__ inline void CopyRowsOut(const Window& window, const Bytes& src, int32_t rows, int32_t columns, int32_t pitch)
{
    const int64_t size = window.layout->elementBytes, length = Smaller(columns, window.end);
    if (window.outside != 0 || length <= 0) {
        return;
    }
    const int32_t together = RowsAtOnce(window, rows, length);
    const uint32_t gap = together > 1 ? (window.rowStride - length) * size : 0;
    const uint32_t filler = together > 1 ? (pitch * size - RoundUp(length * size, kDataBlock)) / kDataBlock : 0;
    const DataCopyExtParams params{static_cast<uint16_t>(together), static_cast<uint32_t>(length * size), filler, gap, 0};
    for (int32_t row = 0; row < rows; row += together) {
        DataCopyPad(window.Moved(row, 0).Start(), src[row * pitch * size], params);
    }
}

// Each element goes where `function` says, from a data block of its own. `SetValue` would write a whole cache line.
template <typename Function>
__aicore__ inline void CopyEachOut(const Bytes& src, const Tile& tile, const Bytes& blocks, const Function& function)
{
    int32_t used = 0;
    PipeBarrier<PIPE_ALL>();
    for (int64_t row = tile.row; row < tile.row + tile.rows; ++row) {
        for (int64_t column = tile.column; column < tile.column + tile.columns; ++column) {
            const Window window = function(row, column);
            if (!window.Has(0)) {
                continue;
            }
            const uint32_t size = window.layout->elementBytes;
            for (uint32_t byte = 0; byte < size; ++byte) {
                blocks.SetValue(used * kDataBlock + byte, src.GetValue(tile.Place(row, column) * size + byte));
            }
            Handover<HardEvent::S_MTE3>();
            CopyRowsOut(window, blocks[used * kDataBlock], 1, 1, 0);
            if (++used == kMostRows) {
                Handover<HardEvent::MTE3_S>();
                used = 0;
            }
        }
    }
    PipeBarrier<PIPE_ALL>();
}

} // namespace opgen
