// The tiling plan: how large a tile UB holds, and how the cores share the rows and columns. It needs nothing of CANN.
#pragma once

#include <algorithm>
#include <cstdint>

#include "../../op_kernel/common/tile_layout.h"

namespace opgen {

constexpr int64_t kSmallestShare = 1024;  // elements; less is not worth starting a core for

// The spec's `ub` and `tiling` for one SoC.
struct Settings {
    uint64_t ubSize;  // 0 takes what the platform reports
    uint64_t ubReserve;
    uint32_t buffers;
    uint32_t largestBlock;
    uint32_t mostCores;  // 0 takes them all
};

struct Chip {
    uint64_t ubSize;
    uint32_t cores;
};

// What a kernel keeps in UB, counted in values.
struct Footprint {
    uint32_t inputs;
    uint32_t results;
    uint32_t elementValues;
    uint32_t elementMasks;
    uint32_t rowValues;
    uint32_t scratchFloats;
    bool sums;  // whether a result may be a partial sum, which is float32
};

struct Work {
    int64_t rows = 0;
    int64_t columns = 0;
    uint32_t elementBytes = 0;
    // A reduction keeps a row on one core, and a partial sum has room for only so many groups.
    int64_t mostRowGroups = INT64_MAX;
    int64_t mostColumnGroups = INT64_MAX;
    int64_t mostGroups = INT64_MAX;
};

inline int64_t CeilDiv(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }

template <typename TilingData>
bool FitTile(TilingData& tiling, const Footprint& footprint, const Settings& settings, uint32_t elementBytes)
{
    tiling.buffers = settings.buffers;
    for (uint32_t block = settings.largestBlock; block >= kLanes; block -= kLanes) {
        const uint32_t maskBytes = CeilDiv(block / 8, kDataBlock) * kDataBlock;
        const uint32_t floats = footprint.scratchFloats + footprint.rowValues * kMostRows + footprint.elementValues * block;
        tiling.block = block;
        tiling.inputBytes = footprint.inputs * block * elementBytes;
        tiling.resultSlotBytes = block * (footprint.sums ? sizeof(float) : elementBytes);
        tiling.resultBytes = footprint.results * tiling.resultSlotBytes;
        tiling.workBytes = floats * sizeof(float) + footprint.elementMasks * maskBytes;
        if (uint64_t{tiling.buffers} * (tiling.inputBytes + tiling.resultBytes) + tiling.workBytes <= tiling.maxUbSize) {
            return true;
        }
    }
    return false;
}

// Of all grids, the one whose busiest core has the least to do. At a tie, rows stay whole.
template <typename TilingData>
void ShareWork(TilingData& tiling, const Work& work, int64_t cores)
{
    const int64_t units = CeilDiv(work.columns, kColumnUnit);
    int64_t least = INT64_MAX;
    tiling.rowGroups = 1;
    tiling.columnGroups = 1;
    cores = std::min({cores, work.mostGroups, CeilDiv(work.rows * work.columns, kSmallestShare)});
    for (int64_t down = std::min({cores, work.rows, work.mostRowGroups}); down >= 1; --down) {
        const int64_t across = std::min({cores / down, units, work.mostColumnGroups});
        const int64_t load = CeilDiv(work.rows, down) * std::min(CeilDiv(units, across) * kColumnUnit, work.columns);
        if (load < least) {
            least = load;
            tiling.rowGroups = down;
            tiling.columnGroups = across;
        }
    }
}

// False if not even the smallest tile fits. The usable UB and the path are decided here alone; the kernel reads them.
template <typename TilingData>
bool PlanTiles(TilingData& tiling, const Work& work, const Footprint& footprint, const Settings& settings, const Chip& chip)
{
    const uint64_t size = settings.ubSize == 0 ? chip.ubSize : std::min(settings.ubSize, chip.ubSize);
    tiling.maxUbSize = size - std::min(size, settings.ubReserve);
    if (chip.cores == 0 || !FitTile(tiling, footprint, settings, work.elementBytes)) {
        return false;
    }
    tiling.rows = work.columns == 0 ? 0 : work.rows;
    tiling.columns = work.columns;
    tiling.longRows = work.columns > tiling.block;
    const int64_t alignment = kDataBlock / work.elementBytes;
    const int64_t pitch = CeilDiv(std::max<int64_t>(work.columns, 1), alignment) * alignment;
    tiling.tileRows = tiling.longRows ? 1 : std::min<int64_t>(tiling.block / pitch, kMostRows);
    ShareWork(tiling, work, settings.mostCores == 0 ? chip.cores : std::min(chip.cores, settings.mostCores));
    return true;
}

} // namespace opgen
