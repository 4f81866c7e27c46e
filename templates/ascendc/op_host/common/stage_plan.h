// The plan of one stage: how the cores share it, and how large a tile UB holds. It needs nothing of CANN.
#pragma once

#include "call_shapes.h"

namespace opgen {

constexpr int64_t kSmallestChunk = 1024;  // that is worth having, to make room for a whole row beside it
constexpr int64_t kLastChunk = 256;       // the same, if nothing is then read twice

// The spec's `ub` and `tiling` for one SoC.
struct Settings {
    uint64_t ubSize;  // 0 takes what the platform reports
    uint64_t ubReserve;
    uint32_t buffers;
    uint32_t largestBlock;
    uint32_t mostCores;  // 0 takes them all
};

// A tile that a kernel fetches or sends.
struct Access {
    int32_t tensor;
    int32_t step = 1;     // the columns of the tensor for each of the tile; 0 for one value a row
    int32_t lane = -1;    // of an input that may have a home
    uint32_t down = 0;    // a bit for each dimension whose position changes with the row
    uint32_t across = 0;  // and with the batch
};

struct Sum {
    int32_t tensor, parts, lane;
    bool isAlways;  // or else only if the call has the tensor as one row, or one element
};

// The tensors of a scatter, and its sizes.
struct Scatter {
    int32_t table, values, starts, entries, overflow;
    int64_t count, rows, width;
};

// What one function of a kernel keeps in UB. Its sums take the first homes, and its inputs the others.
struct Needs {
    uint32_t elementValues, elementMasks, rowValues, spares;
    std::vector<Access> inputs{};
    std::vector<std::vector<int32_t>> fetches{};  // the inputs that share a buffer of the queue
    std::vector<std::vector<Access>> sends{};
};

struct Nest {
    Sizes outer, lanes;
    std::vector<int32_t> reads, writes;
    bool readsRows = false;  // whether a core must own whole rows
    bool checks = false;
    Needs sweep{}, passes{};
    std::vector<int32_t> wholeLanes{};  // that a tile holds from end to end, in passes too
    std::vector<Sum> sums{};
    int64_t turns = 1;    // of the serial loops round each element
    bool yields = false;  // whether the next nest writes its results too, if that is needed
    enum Kind { kPrinted, kAddsUp, kDeals, kScatters } kind = kPrinted;
    Scatter scatter{};
};

inline int64_t CeilDiv(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
inline int64_t Aligned(int64_t value, int64_t unit) { return CeilDiv(value, unit) * unit; }

// Of all grids, the one whose busiest core has the least to do. At a tie, rows stay whole.
inline void ShareWork(Stage& stage, int64_t available)
{
    const int64_t rows = stage.batches * stage.rows, columns = std::max<int64_t>(stage.columns, 1), units = CeilDiv(columns, kColumnUnit);
    int64_t least = INT64_MAX;
    stage.rowGroups = stage.columnGroups = 1;
    for (int64_t down = std::min(available, rows); down >= 1; --down) {
        const int64_t across = std::min(available / down, units);
        const int64_t load = CeilDiv(rows, down) * std::min(CeilDiv(units, across) * kColumnUnit, columns);
        if (load < least) {
            least = load;
            stage.rowGroups = down;
            stage.columnGroups = across;
        }
    }
}

class UbPlanner {
public:
    UbPlanner(const std::vector<Layout>& tensors, const Settings& settings, uint64_t usableUb)
        : tensors_(tensors), settings_(settings), usableUb_(usableUb) {}

    // Gives each part of UB its place. `homes` has the bytes of each home.
    bool LayOut(Stage& stage, const Needs& needs, int64_t block, const Sizes& homes, size_t sums) const
    {
        int64_t narrowest = sizeof(float), inputs = kDataBlock, results = kDataBlock;
        bool isStrided = false;
        for (const std::vector<int32_t>& together : needs.fetches) {
            int64_t bytes = 0;
            for (const int32_t index : together) {
                const int64_t size = tensors_[needs.inputs[index].tensor].elementBytes;
                bytes += homes[sums + index] > 0 ? 0 : block * size * needs.inputs[index].step;
                narrowest = std::min(narrowest, size);
                isStrided = isStrided || HasStridedRows(tensors_[needs.inputs[index].tensor]);
            }
            inputs = std::max(inputs, bytes);
        }
        for (const std::vector<Access>& together : needs.sends) {
            int64_t bytes = 0;
            for (const Access& result : together) {
                const Layout& layout = tensors_[result.tensor];
                bytes += layout.role == Role::kPlain ? (result.step == 0 ? kMostRows : block * result.step) * layout.elementBytes : 0;
                narrowest = std::min<int64_t>(narrowest, layout.elementBytes);
            }
            results = std::max(results, bytes);
        }
        const int64_t value = block * sizeof(float), brcb = kMostRows * kDataBlock;
        stage.block = block;
        stage.alignment = kDataBlock / narrowest;
        stage.inputBytes = inputs;
        stage.resultBytes = results;
        stage.lateScratch = value / 8 + brcb;
        stage.rowValues = stage.lateScratch + Aligned(stage.lateScratch / 8, kDataBlock) + brcb;
        stage.elementValues = stage.rowValues + needs.rowValues * kMostRows * sizeof(float);
        stage.spares = stage.elementValues + needs.elementValues * value;
        stage.masks = stage.spares + std::max<int64_t>(needs.spares, narrowest == 1) * value;
        int64_t end = stage.masks + needs.elementMasks * Aligned(block / 8, kDataBlock);
        stage.staging = isStrided ? end : 0;
        end += isStrided ? std::min<int64_t>(block, kMostStaged) * (sizeof(int32_t) + kDataBlock) : 0;
        for (size_t home = 0; home < std::min<size_t>(homes.size(), kMostHomes); end += homes[home++]) {
            stage.homes[home] = homes[home] > 0 ? end : 0;
        }
        stage.workBytes = end;
        return stage.buffers * (inputs + results) + end <= static_cast<int64_t>(usableUb_);
    }

    // Whole rows, or for a nest that reads none, any chunk of them. What rows share is kept in float32.
    bool FitSweep(Stage& stage, const Nest& nest, int64_t width) const
    {
        const Needs& needs = nest.sweep;
        const int64_t turns = CeilDiv(stage.batches * stage.rows, stage.rowGroups);
        for (int64_t block = settings_.largestBlock; block >= kLanes; block -= kLanes) {
            Sizes homes;
            for (const Sum& sum : nest.sums) {
                const int64_t tile = std::min(block, kMostRows * Aligned(std::max<int64_t>(nest.lanes[sum.lane], 1), kDataBlock));
                homes.push_back(IsWanted(sum.parts) ? tile * sizeof(float) : 0);
            }
            for (const Access& input : needs.inputs) {
                const Layout& layout = tensors_[input.tensor];
                const bool lasts = IsShared(input, input.across) || stage.rows * width > block;  // longer than a tile
                const bool isKept = input.lane >= 0 && IsShared(input, input.down) && lasts && turns > 1 && homes.size() < kMostHomes;
                homes.push_back(isKept && (layout.elementBytes <= 2 || layout.dtype == Dtype::kFloat32) ? block * sizeof(float) : 0);
            }
            if (nest.kind == Nest::kScatters) {  // room for the chains of a core that gets twice its share of the keys
                const int64_t words = turns + 4 * CeilDiv(nest.scatter.count, stage.rowGroups) + kLanes;
                homes.push_back(Aligned(std::min<int64_t>(words * sizeof(int32_t), usableUb_ / 3), kDataBlock));
            }
            const bool fits = LayOut(stage, needs, block, homes, nest.sums.size());
            const int64_t pitch = Aligned(width, stage.alignment);
            if (nest.readsRows && pitch > block) {
                return false;
            }
            if (fits) {
                stage.chunk = std::min(block, Aligned(width, kLanes));
                stage.tileRows = std::clamp<int64_t>(block / pitch, 1, std::clamp<int64_t>(std::min(turns, stage.rows), 1, kMostRows));
                return true;
            }
        }
        return false;
    }

    // Chunks of one row. The sums, and the inputs that would be fetched again, stay in UB as far as there is room.
    bool FitPasses(Stage& stage, const Nest& nest) const
    {
        const Needs& needs = nest.passes;
        int64_t whole = 0;
        for (const int32_t lane : nest.wholeLanes) {
            whole = std::max(whole, Aligned(nest.lanes[lane], kLanes));
        }
        Sizes wanted, homes(nest.sums.size() + needs.inputs.size());
        for (const Sum& sum : nest.sums) {
            wanted.push_back(IsWanted(sum.parts) ? Aligned(nest.lanes[sum.lane], kLanes) * sizeof(float) : 0);
        }
        for (size_t index = 0; index < needs.inputs.size(); ++index) {
            const Access& input = needs.inputs[index];
            const auto has = [&](const std::vector<int32_t>& together) { return std::count(together.begin(), together.end(), index) > 0; };
            const bool isWhole = std::count(nest.wholeLanes.begin(), nest.wholeLanes.end(), input.lane) > 0;
            const bool mayStay = input.lane >= 0 && !isWhole && wanted.size() < kMostHomes;
            const bool stays = mayStay && (IsShared(input, input.down) || std::count_if(needs.fetches.begin(), needs.fetches.end(), has) > 1);
            wanted.push_back(stays ? Aligned(nest.lanes[input.lane], kLanes) * tensors_[input.tensor].elementBytes : 0);
        }
        const int64_t largest = std::max<int64_t>(settings_.largestBlock, 2 * whole + kLanes);
        const bool allStay = LayOut(stage, needs, std::min(largest, kLastChunk + whole), wanted, nest.sums.size());
        for (size_t home = 0; home < homes.size(); ++home) {
            homes[home] = wanted[home];
            homes[home] = allStay || LayOut(stage, needs, std::min(largest, kSmallestChunk + whole), homes, nest.sums.size()) ? wanted[home] : 0;
        }
        stage.inPasses = stage.tileRows = 1;
        for (int64_t block = largest; block >= whole + kLanes; block -= kLanes) {
            if (LayOut(stage, needs, block, homes, nest.sums.size())) {
                stage.chunk = block - whole;
                return true;
            }
        }
        return false;
    }

private:
    bool IsWanted(int32_t tensor) const { return tensors_[tensor].role != Role::kUnwanted; }

    // Whether the input is the same wherever those dimensions are.
    bool IsShared(const Access& input, uint32_t dimensions) const
    {
        const Layout& layout = tensors_[input.tensor];
        for (uint32_t dimension = 0; dimension < layout.rank; ++dimension) {
            const bool moves = layout.strides[dimension] != 0 || (dimension == 0 && layout.unfolded > 0);
            if ((dimensions >> dimension & 1) != 0 && moves && layout.sizes[dimension] > 1) {
                return false;
            }
        }
        return true;
    }

    static bool HasStridedRows(const Layout& layout)
    {
        uint32_t rank = layout.rank;
        while (rank > 0 && layout.sizes[rank - 1] == 1) {
            --rank;
        }
        return rank > 0 && layout.strides[rank - 1] > 1;
    }

    const std::vector<Layout>& tensors_;
    Settings settings_;
    uint64_t usableUb_;
};

} // namespace opgen
