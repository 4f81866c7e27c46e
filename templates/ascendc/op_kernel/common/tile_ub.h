// The part of UB that a core computes in, as the host's plan has laid it out.
#pragma once

#include "tile_math.h"

namespace opgen {

constexpr int32_t kNoHome = -1;

class Ub {
public:
    __aicore__ inline explicit Ub(const Stage& planned) : stage(planned) { GetTPipePtr()->InitBuffer(work_, stage.workBytes); }

    __aicore__ inline Values Scratch() { return Work(0); }
    __aicore__ inline Values LateScratch() { return Work(stage.lateScratch); }
    __aicore__ inline Values Staging() { return Work(stage.staging); }
    __aicore__ inline Values Rows(int32_t index) { return Work(stage.rowValues)[index * kMostRows]; }
    __aicore__ inline Values Elements(int32_t index) { return Work(stage.elementValues)[index * stage.block]; }
    // Only bytes are cast through a spare. Without any, its place may be the buffer's end, where no tensor may start.
    __aicore__ inline Values Spare(int32_t index) { return stage.spares < stage.masks ? Work(stage.spares)[index * stage.block] : Values(); }
    __aicore__ inline Values Home(int32_t home) { return Work(stage.homes[home]); }
    __aicore__ inline bool HasHome(int32_t home) const { return home != kNoHome && stage.homes[home] != 0; }
    __aicore__ inline Mask RowMask(int32_t index) { return Rows(index).ReinterpretCast<uint8_t>(); }
    __aicore__ inline Mask ElementMask(int32_t index)
    {
        return Work(stage.masks).ReinterpretCast<uint8_t>()[index * RoundUp(stage.block / 8, kDataBlock)];
    }

    // These work in the scratch.
    template <ReduceType type>
    __aicore__ inline void Reduce(const Values& dst, const Values& src, const Tile& tile)
    {
        ReduceRows<type>(dst, src, tile, Scratch(), LateScratch());
    }

    template <Math math, bool isMirrored = false>
    __aicore__ inline void ByRow(const Values& dst, const Values& src, const Values& ofRows, const Tile& tile)
    {
        WithRows<math, isMirrored>(dst, src, ofRows, tile, Scratch());
    }

    __aicore__ inline void Spread(const Values& dst, const Values& ofRows, const Tile& tile)
    {
        SpreadRows(dst, ofRows, tile, Scratch());
    }

    const Stage& stage;

private:
    __aicore__ inline Values Work(uint32_t start) { return work_.Get<float>()[start / sizeof(float)]; }

    TBuf<TPosition::VECCALC> work_;
};

} // namespace opgen
