// One call of a formula: its tensors as the caller gives them, and as kernels see them. It needs nothing of CANN.
//
// The operator's `Infer` fills it in. That is the function that checks a call from PyTorch too, printed in C++.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "../../op_kernel/common/tile_layout.h"

namespace opgen {

using Sizes = std::vector<int64_t>;

inline int64_t Product(const Sizes& sizes)
{
    int64_t product = 1;
    for (const int64_t size : sizes) {
        product *= size;
    }
    return product;
}

inline Sizes Joined(Sizes first, const Sizes& second)
{
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

// With no gaps. With `broadcasts`, a dimension of 1 has a stride of 0.
inline Sizes DenseStrides(const Sizes& sizes, bool broadcasts = false)
{
    Sizes strides(sizes.size());
    int64_t step = 1;
    for (size_t axis = sizes.size(); axis-- > 0; step *= std::max<int64_t>(sizes[axis], 1)) {
        strides[axis] = broadcasts && sizes[axis] == 1 ? 0 : step;
    }
    return strides;
}

// These round down, as Python's do. A divisor of 0 gives 0.
inline int64_t FloorMod(int64_t left, int64_t right) { return right == 0 ? 0 : (left % right + right) % right; }
inline int64_t FloorDiv(int64_t left, int64_t right) { return right == 0 ? 0 : (left - FloorMod(left, right)) / right; }
inline int64_t Least(int64_t left, int64_t right) { return std::min(left, right); }

inline uint32_t BytesOf(Dtype dtype)
{
    constexpr uint32_t bytes[] = {4, 2, 2, 1, 1, 2, 4, 8, 1, 1, 1};
    return bytes[static_cast<uint32_t>(dtype)];
}

struct Shaped {
    int64_t Rank() const { return shape.size(); }
    // Counted from the end. A dimension that it lacks is 1.
    int64_t Size(int64_t place) const { return Rank() >= -place ? shape[Rank() + place] : 1; }
    Sizes Leading() const { return {shape.begin(), shape.end() - std::min(shape.size(), sizes.size())}; }

    Sizes shape;
    Dtype dtype = Dtype::kFloat32;
    Sizes sizes{};   // that kernels stretch its last dimensions to
    int group = -1;  // that its leading dimensions broadcast in
};

// Leading dimensions that broadcast together. They are folded into as many as there are `names`.
struct Group {
    std::vector<int64_t*> names;
    Sizes shape;
    Sizes folded{};
};

class Call {
public:
    void Require(bool holds, const std::string& reason)
    {
        refusal = refusal.empty() && !holds ? reason : refusal;
    }

    void Expect(const Shaped& tensor, int64_t rank, bool isExact, const std::string& reason)
    {
        Require(isExact ? tensor.Rank() == rank : tensor.Rank() >= rank, reason);
    }

    // Its last dimensions have these sizes. The first few may be 1 instead.
    void Cover(Shaped& tensor, const Sizes& sizes, int64_t stretching = 0)
    {
        tensor.sizes = sizes;
        for (int64_t axis = 0; axis < static_cast<int64_t>(sizes.size()); ++axis) {
            const int64_t own = tensor.Size(axis - static_cast<int64_t>(sizes.size()));
            Require(own == sizes[axis] || (axis < stretching && own == 1), "the sizes of the inputs do not agree");
        }
    }

    int64_t Common(const Sizes& sizes)
    {
        Sizes common{1};
        for (const int64_t size : sizes) {
            common = Broadcast(common, {size});
        }
        return common[0];
    }

    int64_t Split(int64_t size, int64_t pieces)
    {
        Require(size % pieces == 0, "a dimension does not split into equal pieces");
        return size / pieces;
    }

    int64_t Count(const std::vector<Shaped*>& tensors) { return Product(LeadingOf(tensors)); }
    int64_t Copies(int64_t whole, int64_t own) { return own == 0 ? 1 : whole / own; }

    void Lead(const std::vector<int64_t*>& names, const std::vector<Shaped*>& tensors)
    {
        for (Shaped* tensor : tensors) {
            tensor->group = groups.size();
        }
        groups.push_back({names, LeadingOf(tensors), {}});
        for (int64_t* name : names) {
            *name = name == names.back() ? Product(groups.back().shape) : 1;
        }
    }

    // A result has all the leading dimensions of the tensor that it follows.
    void Give(const Sizes& sizes, const Shaped* like = nullptr)
    {
        Shaped result{{}, Dtype::kFloat32, sizes, like == nullptr ? -1 : like->group};
        result.shape = FullShape(result);
        results.push_back(result);
    }

    Sizes FullShape(const Shaped& tensor) const { return Joined(tensor.group < 0 ? Sizes{} : groups[tensor.group].shape, tensor.sizes); }

    // Merges each group's dimensions wherever all its tensors allow it, and gives the group's names their sizes.
    void Fold()
    {
        for (size_t index = 0; index < groups.size(); ++index) {
            Group& group = groups[index];
            size_t last = group.shape.size();
            for (size_t axis = 0; axis < group.shape.size(); ++axis) {
                const auto follows = [&](const Shaped& tensor) {
                    return tensor.group != static_cast<int>(index) || Strides(tensor)[last] == group.shape[axis] * Strides(tensor)[axis];
                };
                if (group.shape[axis] == 1) {
                    continue;
                }
                if (last < axis && (Product(group.shape) == 0 || std::all_of(arguments.begin(), arguments.end(), follows))) {
                    group.folded.back() *= group.shape[axis];
                } else {
                    group.folded.push_back(group.shape[axis]);
                }
                last = axis;
            }
            Require(group.folded.size() <= group.names.size(), "the inputs broadcast over too many separate dimensions; expand one first");
            group.folded.insert(group.folded.begin(), group.names.size() - std::min(group.folded.size(), group.names.size()), 1);
            for (size_t name = 0; name < group.names.size(); ++name) {
                *group.names[name] = group.folded[name];
            }
        }
    }

    Sizes FoldedSizes(const Shaped& tensor) const { return Joined(tensor.group < 0 ? Sizes{} : groups[tensor.group].folded, tensor.sizes); }

    // Along its full shape.
    Sizes Strides(const Shaped& tensor) const
    {
        const size_t rank = FullShape(tensor).size();
        const Sizes strides = Joined(Sizes(rank), DenseStrides(tensor.shape, true));
        return {strides.end() - rank, strides.end()};
    }

    // A folded dimension has the stride of the innermost one in it.
    Sizes FoldedStrides(const Shaped& tensor) const
    {
        const Sizes full = FullShape(tensor), strides = Strides(tensor);
        Sizes sizes = FoldedSizes(tensor), folded(sizes.size());
        size_t axis = full.size();
        for (size_t place = sizes.size(); place-- > 0;) {
            for (int64_t covered = 1; covered < sizes[place] && axis > 0; covered *= full[axis]) {
                --axis;
                folded[place] = covered == 1 ? strides[axis] : folded[place];
            }
        }
        return folded;
    }

    std::vector<Shaped> arguments;
    std::vector<Shaped> results;
    std::vector<Group> groups;
    std::string refusal;  // the first reason, if there is one

private:
    Sizes Broadcast(Sizes left, Sizes right)
    {
        left.insert(left.begin(), right.size() - std::min(left.size(), right.size()), 1);
        right.insert(right.begin(), left.size() - right.size(), 1);
        for (size_t axis = 0; axis < left.size(); ++axis) {
            Require(left[axis] == right[axis] || left[axis] == 1 || right[axis] == 1, "the inputs do not broadcast");
            left[axis] = left[axis] == 1 ? right[axis] : left[axis];
        }
        return left;
    }

    Sizes LeadingOf(const std::vector<Shaped*>& tensors)
    {
        Sizes shape;
        for (const Shaped* tensor : tensors) {
            shape = Broadcast(shape, tensor->Leading());
        }
        return shape;
    }
};

} // namespace opgen
