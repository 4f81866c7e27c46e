// The plan of a call: which stages it needs, the plan of each, and its workspace. It needs nothing of CANN.
#pragma once

#include <cstring>
#include <map>
#include <numeric>

#include "stage_plan.h"

namespace opgen {

constexpr int64_t kSmallestShare = 1024;  // elements; less is not worth starting a core for
constexpr int64_t kLargestWhole = 1 << 24;
constexpr int64_t kLongestSegment = 1024;  // of a scatter's keys

struct Chip {
    uint64_t ubSize;
    uint32_t cores;
};

// A dimension of what is added up.
struct Extent {
    int64_t size;
    bool isSummed;
};

using Extents = std::vector<Extent>;

// Without those of size 1, and with neighbours of a kind as one.
inline Extents Merged(const Extents& extents)
{
    Extents merged;
    for (const Extent& extent : extents) {
        if (!merged.empty() && merged.back().isSummed == extent.isSummed) {
            merged.back().size *= extent.size;
        } else if (extent.size != 1) {
            merged.push_back(extent);
        }
    }
    return merged;
}

inline int64_t KeptCount(const Extents& extents)
{
    int64_t count = 1;
    for (const Extent& extent : extents) {
        count *= extent.isSummed ? 1 : extent.size;
    }
    return count;
}

// The operator's `Describe` lists its temporaries and its nests here, once the caller's tensors are known.
class Plan {
public:
    void Bind(int32_t tensor, Dtype dtype, Role role, const Sizes& shape, const Sizes& strides, uint16_t unfolded = 0)
    {
        tensors.resize(std::max<size_t>(tensors.size(), tensor + 1));
        Layout& layout = tensors[tensor] = Layout{{}, {}, -1, dtype, role, BytesOf(dtype), static_cast<uint16_t>(shape.size() - unfolded), unfolded};
        std::copy_n(shape.begin(), std::min<size_t>(shape.size(), kMostDimensions), layout.sizes);
        std::copy_n(strides.begin(), std::min<size_t>(strides.size(), kMostDimensions), layout.strides);
    }

    void Temporary(int32_t tensor, Dtype dtype, const Sizes& shape)
    {
        Bind(tensor, dtype, Role::kUnwanted, shape, DenseStrides(shape));
        temporaries_.push_back(tensor);
    }

    // The gradient of a broadcast tensor. Kernels write it with `sizes`, which `extents` cut up in the same order.
    void BindSum(int32_t tensor, Dtype dtype, const Sizes& sizes, const Extents& extents)
    {
        Bind(tensor, dtype, Role::kSummed, sizes, DenseStrides(sizes));
        summed_[tensor] = Merged(extents);
        call.Require(summed_[tensor].size() <= kMostDimensions, "a gradient is summed over too many separate dimensions");
    }

    // A number that the forward gives and the backward takes. If the caller has left it out, each works it out for itself.
    void Saved(int32_t tensor, bool isTaken)
    {
        if (!IsWanted(tensor)) {
            Temporary(tensor, tensors[tensor].dtype, {});
        } else if (isTaken) {
            tensors[tensor].role = Role::kGiven;
        }
    }

    // The vector unit holds counts and positions in float32.
    void RequireExact(int64_t largest) { call.Require(largest < kLargestWhole, "a count or a position is too large for float32"); }

    void Add(const Nest& nest)
    {
        nests_.push_back(nest);
        for (const Sum& sum : nest.sums) {
            const int64_t width = nest.lanes[sum.lane];
            const Extents own = sum.isAlways ? Extents{{width, false}} : ExtentsOf(sum.tensor);
            const bool isRow = !own.empty() && !own.back().isSummed && own.back().size == width && KeptCount(own) == width;
            Bind(sum.parts, Dtype::kFloat32, Role::kUnwanted, {}, {});
            if (isRow || (!own.empty() && KeptCount(own) == 1)) {
                Temporary(sum.parts, Dtype::kFloat32, {});
                summed_[sum.parts] = {{0, true}, {width, !isRow}};  // the rows follow from the grid of cores
            }
            if (sum.isAlways) {
                AddUp(sum.tensor, sum.parts, sum.parts);
            }
        }
    }

    // After all that writes a gradient whose tensor a call may broadcast. `total` is the caller's memory. Unless a nest
    // has summed its columns into `parts`, the gradient is written whole into the workspace, and `parts` is a view of that.
    void Total(int32_t gradient, int32_t parts, int32_t total)
    {
        const bool isSummed = tensors[gradient].role == Role::kSummed, isWhole = isSummed && summed_.count(parts) == 0;
        const Extents own = ExtentsOf(gradient);
        Bind(total, tensors[gradient].dtype, isSummed ? Role::kPlain : Role::kUnwanted, {KeptCount(own)}, {1});
        if (isWhole) {
            Temporary(parts, Dtype::kFloat32, {});  // it takes no room, so it starts where the next one does
            Temporary(gradient, Dtype::kFloat32, SizesOf(gradient));
            summed_[parts] = own;
        }
        if (!isSummed) {
            Bind(parts, Dtype::kFloat32, Role::kUnwanted, {}, {});
        }
        summed_.erase(gradient);
        AddUp(total, parts, isWhole ? gradient : parts);
    }

    // `reads` are the tensors that its keys come from.
    void Add(const Scatter& scatter, const std::vector<int32_t>& reads)
    {
        for (const int32_t tensor : {scatter.starts, scatter.entries, scatter.overflow}) {
            Temporary(tensor, Dtype::kUint8, {});
        }
        Nest dealing{{}, {}, reads, {scatter.entries}};
        dealing.kind = Nest::kDeals;
        const int64_t run = std::gcd(EvenRun(scatter.table, scatter.width), EvenRun(scatter.values, scatter.width));
        Nest adding{{scatter.rows}, {run}, {scatter.values, scatter.starts, scatter.entries, scatter.overflow}, {scatter.table}};
        adding.sweep = {2, 0, 0, 0, {{scatter.values}, {scatter.table}}, {{0}, {1}}, {{{scatter.table}}}};
        adding.turns = CeilDiv(scatter.width, std::max<int64_t>(run, 1)) * (1 + scatter.count / std::max<int64_t>(scatter.rows, 1));
        adding.kind = Nest::kScatters;
        dealing.scatter = adding.scatter = scatter;
        nests_.insert(nests_.end(), {dealing, adding});
    }

    // False, with a refusal, if not even the smallest tile fits.
    bool Settle(const Settings& settings, const Chip& chip)
    {
        const uint64_t size = settings.ubSize == 0 ? chip.ubSize : std::min(settings.ubSize, chip.ubSize);
        usableUb = size - std::min(size, settings.ubReserve);
        settings_ = settings;
        call.Require(chip.cores > 0, "the platform has no vector core");
        for (const auto& sum : summed_) {
            call.Require(tensors[sum.first].role != Role::kSummed, "this tensor cannot be broadcast, so its gradient is not summed");
        }
        const std::vector<bool> needed = FindNeeded();
        stages.assign(nests_.size(), Stage{});
        bool hasAddedUp = false;
        for (size_t index = 0; index < nests_.size() && call.refusal.empty(); ++index) {
            if (needed[index]) {
                PlanStage(stages[index], nests_[index], settings.mostCores == 0 ? chip.cores : std::min(chip.cores, settings.mostCores));
                cores = std::max(cores, stages[index].rowGroups * stages[index].columnGroups);
                stages[index].waits = !(hasAddedUp && nests_[index].kind == Nest::kAddsUp);  // no total is made of another
                hasAddedUp = nests_[index].kind == Nest::kAddsUp;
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
        std::memcpy(&tiling.size, formulaSizes.data(), sizeof(tiling.size));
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
    Sizes formulaSizes;
    Sizes integers;  // the attributes of each kind
    std::vector<float> reals;
    uint32_t variant = 0, cores = 1;
    uint64_t usableUb = 0, workspaceBytes = 0;

private:
    UbPlanner Planner() const { return {tensors, settings_, usableUb}; }
    bool IsWanted(int32_t tensor) const { return tensors[tensor].role != Role::kUnwanted; }
    bool IsWritten(int32_t tensor) const { return IsWanted(tensor) && tensors[tensor].role != Role::kGiven; }
    Extents ExtentsOf(int32_t tensor) const { return summed_.count(tensor) > 0 ? summed_.at(tensor) : Extents{}; }

    // How many of a row's last elements lie evenly.
    int64_t EvenRun(int32_t tensor, int64_t width) const
    {
        const Layout& layout = tensors[tensor];
        int64_t run = 1, step = 0;
        for (uint32_t dimension = layout.rank; dimension-- > 0 && run < width; run *= layout.sizes[dimension]) {
            step = run == 1 ? layout.strides[dimension] : step;
            if (layout.sizes[dimension] > 1 && layout.strides[dimension] != run * step) {
                break;
            }
        }
        return std::min(run, width);
    }

    // `source` is the tensor that has to be written for `parts` to hold anything.
    void AddUp(int32_t total, int32_t parts, int32_t source)
    {
        Nest nest{{}, {}, {source}, {total}};
        nest.sweep = nest.passes = {2, 0, 2, 0, {{parts}}, {{0}}, {{{total}}}};
        nest.kind = Nest::kAddsUp;
        nests_.push_back(nest);
    }

    // From the last stage to the first: one is needed if it checks, or writes what is wanted, and then so is what it reads.
    std::vector<bool> FindNeeded()
    {
        std::vector<bool> needed(nests_.size());
        for (size_t index = nests_.size(); index-- > 0;) {
            const Nest& nest = nests_[index];
            needed[index] = nest.checks || std::any_of(nest.writes.begin(), nest.writes.end(), [&](int32_t tensor) { return IsWritten(tensor); });
            needed[index] = needed[index] && !(nest.yields && needed[index + 1]);
            needed[index] = needed[index] && !(nest.kind == Nest::kAddsUp && Product(SizesOf(nest.writes[0])) == 0);
            for (const int32_t tensor : nest.reads) {
                tensors[tensor].role = needed[index] && !IsWanted(tensor) ? Role::kPlain : tensors[tensor].role;
            }
        }
        return needed;
    }

    void PlanStage(Stage& stage, Nest& nest, int64_t available)
    {
        stage.buffers = settings_.buffers;
        if (nest.kind == Nest::kDeals) {
            return PlanDealing(stage, nest.scatter, available);
        }
        if (nest.kind == Nest::kAddsUp) {
            ShapeSum(nest);
        }
        stage.rows = nest.outer.empty() ? 1 : nest.outer.back();
        stage.batches = nest.outer.empty() ? 1 : Product({nest.outer.begin(), nest.outer.end() - 1});
        stage.columns = nest.readsRows ? 0 : nest.lanes[0];
        const int64_t rows = stage.batches * stage.rows;
        const int64_t widest = nest.lanes.empty() ? 1 : std::max<int64_t>(*std::max_element(nest.lanes.begin(), nest.lanes.end()), 1);
        ShareWork(stage, std::min(available, CeilDiv(rows * widest * std::max<int64_t>(nest.turns, 1), kSmallestShare)));
        const int64_t share = nest.readsRows ? widest : std::min(widest, CeilDiv(CeilDiv(widest, kColumnUnit), stage.columnGroups) * kColumnUnit);
        call.Require(Planner().FitSweep(stage, nest, share) || (nest.readsRows && Planner().FitPasses(stage, nest)), "too little UB for the smallest tile");
        for (const Sum& sum : nest.sums) {
            if (IsWanted(sum.parts)) {
                summed_[sum.parts][0].size = rows == 0 ? 0 : stage.rowGroups;
                Resize(sum.parts, Dtype::kFloat32, {summed_[sum.parts][0].size, nest.lanes[sum.lane]});
            }
        }
        if (nest.kind == Nest::kScatters) {
            SizeChains(stage, nest.scatter);
        }
    }

    void Resize(int32_t tensor, Dtype dtype, const Sizes& shape) { Bind(tensor, dtype, tensors[tensor].role, shape, DenseStrides(shape)); }

    // As `AddUp` in tile_sums.h takes it.
    void ShapeSum(Nest& nest)
    {
        const int32_t parts = nest.sweep.inputs[0].tensor;
        const Extents extents = Merged(summed_[parts]);
        Sizes sizes(kMostDimensions, 1);
        std::transform(extents.begin(), extents.end(), sizes.end() - extents.size(), [](const Extent& extent) { return extent.size; });
        Resize(parts, Dtype::kFloat32, sizes);
        nest.readsRows = extents.empty() || extents.back().isSummed;
        nest.outer = nest.readsRows ? Sizes{sizes[0] * sizes[2], sizes[4]} : Sizes{sizes[1] * sizes[3]};
        nest.lanes = {sizes[5]};
        nest.turns = nest.readsRows ? sizes[1] * sizes[3] : sizes[0] * sizes[2] * sizes[4];
    }

    // Its rows are the segments of keys. A key and its entry take two values each.
    void PlanDealing(Stage& stage, const Scatter& scatter, int64_t available)
    {
        int64_t length = kLongestSegment;
        while (!Planner().LayOut(stage, {4, 0, 0, 0}, length, {}, 0) && length > kLanes) {
            length /= 2;
        }
        call.Require(stage.workBytes <= usableUb, "too little UB for the smallest tile");
        stage.batches = 1;
        stage.rows = CeilDiv(scatter.count, length);
        ShareWork(stage, available);
        Resize(scatter.entries, Dtype::kUint8, {stage.rows, length});
    }

    void SizeChains(const Stage& stage, const Scatter& scatter)
    {
        const int64_t segments = tensors[scatter.entries].sizes[0], length = tensors[scatter.entries].sizes[1];
        const int64_t owned = CeilDiv(scatter.rows, stage.rowGroups);
        call.Require(owned + 2 * scatter.count <= INT32_MAX, "a scatter has too many keys for chains of 32 bits");
        int64_t bytes = 1;
        while (owned * length > int64_t{1} << 8 * bytes) {
            ++bytes;
        }
        Resize(scatter.starts, Dtype::kInt16, {segments, stage.rowGroups + 1});
        Resize(scatter.entries, Dtype::kUint8, {segments, length, bytes});
        Resize(scatter.overflow, Dtype::kInt32, {stage.rowGroups * stage.columnGroups, Aligned(owned + 2 * scatter.count, kCacheLine)});
    }

    Settings settings_{};
    std::vector<Nest> nests_;
    std::vector<int32_t> temporaries_;
    std::map<int32_t, Extents> summed_;  // of each summed gradient, and of the parts of each sum
};

} // namespace opgen
