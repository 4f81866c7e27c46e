// The plan of a call: for each stage, how large a tile UB holds and how the cores share it. It needs nothing of CANN.
#pragma once

#include <cstring>

#include "call_shapes.h"

namespace opgen {

constexpr int64_t kSmallestShare = 1024;  // elements; less is not worth starting a core for
constexpr int64_t kSmallestChunk = 1024;  // that is worth having, to make room for a whole row beside it
constexpr int64_t kLargestWhole = 1 << 24;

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
    bool isAlways;  // or else only if the call has the tensor as one row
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
    int32_t chains = -1;              // the temporary of a scatter
    Role finishes = Role::kUnwanted;  // if it adds up a sum's parts, the role for which it does
};

inline int64_t CeilDiv(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
inline int64_t Aligned(int64_t value, int64_t unit) { return CeilDiv(value, unit) * unit; }

// The operator's `Describe` lists its temporaries and its nests here, once the caller's tensors are known.
class Plan {
public:
    void Bind(int32_t tensor, Dtype dtype, Role role, const Sizes& shape, const Sizes& strides)
    {
        tensors.resize(std::max<size_t>(tensors.size(), tensor + 1));
        Layout& layout = tensors[tensor] = Layout{{}, {}, 0, dtype, role, BytesOf(dtype), static_cast<uint32_t>(shape.size())};
        std::copy_n(shape.begin(), std::min<size_t>(shape.size(), kMostDimensions), layout.sizes);
        std::copy_n(strides.begin(), std::min<size_t>(strides.size(), kMostDimensions), layout.strides);
    }

    void Temporary(int32_t tensor, Dtype dtype, const Sizes& shape)
    {
        Bind(tensor, dtype, Role::kUnwanted, shape, DenseStrides(shape));
        temporaries_.push_back(tensor);
    }

    // The vector unit holds counts and positions in float32.
    void RequireExact(int64_t largest) { call.Require(largest < kLargestWhole, "a count or a position is too large for float32"); }

    void Add(const Nest& nest)
    {
        nests_.push_back(nest);
        for (const Sum& sum : nest.sums) {
            Temporary(sum.parts, Dtype::kFloat32, {0, nest.lanes[sum.lane]});
            Nest total{{}, {nest.lanes[sum.lane]}, {sum.parts}, {sum.tensor}};
            total.sweep = {2, 0, 0, 0, {{sum.parts}}, {{0}}, {{{sum.tensor}}}};
            total.finishes = sum.isAlways ? Role::kPlain : Role::kSummed;
            nests_.push_back(total);
        }
    }

    void Scatter(int32_t table, int32_t keys, int32_t values, int32_t chains, size_t rank)
    {
        const Sizes shape = tensors[table].rank >= rank ? SizesOf(table) : Sizes(rank);  // a gradient may be left out
        const int64_t rows = Product({shape.begin(), shape.end() - rank});
        Temporary(chains, Dtype::kInt64, {0, Product(SizesOf(keys))});
        Nest nest{{rows}, {Product({shape.end() - rank, shape.end()})}, {keys, values, chains}, {table}};
        nest.sweep = {2, 0, 0, 0, {{values}, {table}}, {{0}, {1}}, {{{table}}}};
        nest.chains = chains;
        nests_.push_back(nest);
    }

    // False, with a refusal, if not even the smallest tile fits.
    bool Settle(const Settings& settings, const Chip& chip)
    {
        const uint64_t size = settings.ubSize == 0 ? chip.ubSize : std::min(settings.ubSize, chip.ubSize);
        usableUb = size - std::min(size, settings.ubReserve);
        settings_ = settings;
        call.Require(chip.cores > 0, "the platform has no vector core");
        const std::vector<bool> needed = FindNeeded();
        stages.assign(nests_.size(), Stage{});
        for (size_t index = 0; index < nests_.size() && call.refusal.empty(); ++index) {
            if (needed[index]) {
                PlanStage(stages[index], nests_[index], settings.mostCores == 0 ? chip.cores : std::min(chip.cores, settings.mostCores));
                cores = std::max(cores, stages[index].rowGroups * stages[index].columnGroups);
            }
        }
        for (const int32_t tensor : temporaries_) {
            tensors[tensor].start = workspaceBytes;
            const int64_t count = tensors[tensor].role == Role::kUnwanted ? 0 : Product(SizesOf(tensor));
            workspaceBytes += Aligned(count * tensors[tensor].elementBytes, 8 * kCacheLine);
        }
        return call.refusal.empty();
    }

    template <typename TilingData>
    TilingData Filled() const
    {
        TilingData tiling{};
        std::memcpy(&tiling.size, sizes.data(), sizeof(tiling.size));
        std::copy(tensors.begin(), tensors.end(), tiling.tensors);
        std::copy(stages.begin(), stages.end(), tiling.stages);
        std::copy(integers.begin(), integers.end(), tiling.integers);
        std::copy(reals.begin(), reals.end(), tiling.reals);
        tiling.variant = variant;
        return tiling;
    }

    Sizes SizesOf(int32_t tensor) const { return {tensors[tensor].sizes, tensors[tensor].sizes + tensors[tensor].rank}; }

    Call call;
    std::vector<Layout> tensors;
    std::vector<Stage> stages;
    Sizes sizes;
    Sizes integers;  // the attributes of each kind
    std::vector<float> reals;
    uint32_t variant = 0, cores = 1;
    uint64_t usableUb = 0, workspaceBytes = 0;

private:
    bool IsWanted(int32_t tensor) const { return tensors[tensor].role != Role::kUnwanted; }

    // From the last stage to the first: one is needed if it checks, or writes what is wanted, and then so is what it reads.
    std::vector<bool> FindNeeded()
    {
        std::vector<bool> needed(nests_.size());
        for (size_t index = nests_.size(); index-- > 0;) {
            const Nest& nest = nests_[index];
            needed[index] = nest.checks || std::any_of(nest.writes.begin(), nest.writes.end(), [&](int32_t tensor) { return IsWanted(tensor); });
            if (nest.finishes != Role::kUnwanted) {
                Role& role = tensors[nest.writes[0]].role;
                needed[index] = role == nest.finishes;
                role = needed[index] ? Role::kSummed : role;
            }
            for (const int32_t tensor : nest.reads) {
                tensors[tensor].role = needed[index] && !IsWanted(tensor) ? Role::kPlain : tensors[tensor].role;
            }
        }
        return needed;
    }

    void PlanStage(Stage& stage, const Nest& nest, int64_t available)
    {
        stage.rows = nest.outer.empty() ? 1 : nest.outer.back();
        stage.batches = nest.outer.empty() ? 1 : Product({nest.outer.begin(), nest.outer.end() - 1});
        stage.columns = nest.readsRows ? 0 : nest.lanes[0];
        stage.buffers = settings_.buffers;
        const int64_t rows = stage.batches * stage.rows;
        const int64_t widest = nest.lanes.empty() ? 1 : std::max<int64_t>(*std::max_element(nest.lanes.begin(), nest.lanes.end()), 1);
        ShareWork(stage, std::min(available, CeilDiv(rows * widest, kSmallestShare)));
        const int64_t share = nest.readsRows ? widest : std::min(widest, CeilDiv(CeilDiv(widest, kColumnUnit), stage.columnGroups) * kColumnUnit);
        call.Require(FitSweep(stage, nest, share) || (nest.readsRows && FitPasses(stage, nest)), "too little UB for the smallest tile");
        for (const Sum& sum : nest.sums) {
            tensors[sum.parts].sizes[0] = rows == 0 ? 0 : stage.rowGroups;
        }
        if (nest.chains >= 0) {
            const int64_t length = Aligned(tensors[nest.chains].sizes[1] + CeilDiv(rows, stage.rowGroups), kCacheLine);
            Bind(nest.chains, Dtype::kInt64, Role::kPlain, {stage.rowGroups * stage.columnGroups, length}, {length, 1});
        }
    }

    // Of all grids, the one whose busiest core has the least to do. At a tie, rows stay whole.
    static void ShareWork(Stage& stage, int64_t available)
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

    // Whether the input is the same wherever those dimensions are.
    bool IsShared(const Access& input, uint32_t dimensions) const
    {
        const Layout& layout = tensors[input.tensor];
        for (uint32_t dimension = 0; dimension < layout.rank; ++dimension) {
            if ((dimensions >> dimension & 1) != 0 && layout.strides[dimension] != 0 && layout.sizes[dimension] > 1) {
                return false;
            }
        }
        return true;
    }

    // Gives each part of UB its place. `homes` has the bytes of each home.
    bool LayOut(Stage& stage, const Needs& needs, int64_t block, const Sizes& homes, size_t sums) const
    {
        int64_t narrowest = sizeof(float), inputs = kDataBlock, results = kDataBlock;
        for (const std::vector<int32_t>& together : needs.fetches) {
            int64_t bytes = 0;
            for (const int32_t index : together) {
                const int64_t size = tensors[needs.inputs[index].tensor].elementBytes;
                bytes += homes[sums + index] > 0 ? 0 : block * size * needs.inputs[index].step;
                narrowest = std::min(narrowest, size);
            }
            inputs = std::max(inputs, bytes);
        }
        for (const std::vector<Access>& together : needs.sends) {
            int64_t bytes = 0;
            for (const Access& result : together) {
                const Layout& layout = tensors[result.tensor];
                // A summed tensor is sent only by the stage that adds up its parts.
                const bool isSent = layout.role == Role::kPlain || (layout.role == Role::kSummed && sums == 0);
                bytes += isSent ? (result.step == 0 ? kMostRows : block * result.step) * layout.elementBytes : 0;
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
        for (size_t home = 0; home < std::min<size_t>(homes.size(), kMostHomes); end += homes[home++]) {
            stage.homes[home] = homes[home] > 0 ? end : 0;
        }
        stage.workBytes = end;
        return stage.buffers * (inputs + results) + end <= static_cast<int64_t>(usableUb);
    }

    // Whole rows, or for a nest that reads none, any chunk of them. What rows share is kept in float32.
    bool FitSweep(Stage& stage, const Nest& nest, int64_t width) const
    {
        const Needs& needs = nest.sweep;
        const int64_t turns = CeilDiv(stage.batches * stage.rows, stage.rowGroups);
        for (int64_t block = settings_.largestBlock; block >= kLanes; block -= kLanes) {
            Sizes homes;
            for (const Sum& sum : nest.sums) {
                homes.push_back(IsWanted(sum.parts) ? block * sizeof(float) : 0);
            }
            for (const Access& input : needs.inputs) {
                const Layout& layout = tensors[input.tensor];
                const bool lasts = IsShared(input, input.across) || stage.rows * width > block;  // longer than a tile
                const bool isKept = input.lane >= 0 && IsShared(input, input.down) && lasts && turns > 1 && homes.size() < kMostHomes;
                homes.push_back(isKept && (layout.elementBytes <= 2 || layout.dtype == Dtype::kFloat32) ? block * sizeof(float) : 0);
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
            wanted.push_back(stays ? Aligned(nest.lanes[input.lane], kLanes) * tensors[input.tensor].elementBytes : 0);
        }
        const int64_t largest = std::max<int64_t>(settings_.largestBlock, 2 * whole + kLanes);
        for (size_t home = 0; home < homes.size(); ++home) {
            homes[home] = wanted[home];
            homes[home] = LayOut(stage, needs, std::min(largest, kSmallestChunk + whole), homes, nest.sums.size()) ? wanted[home] : 0;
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

    Settings settings_{};
    std::vector<Nest> nests_;
    std::vector<int32_t> temporaries_;
};

} // namespace opgen
