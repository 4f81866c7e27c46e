// How a formula's tensors broadcast, and the shapes of what it gives.
#pragma once

#include <vector>

#include "register/op_impl_registry.h"
#include "tile_plan.h"

namespace opgen {

using Sizes = std::vector<int64_t>;

constexpr int64_t kUnknownSize = -1;
constexpr int64_t kUnknownRank = -2;
constexpr int64_t kInferredParts = 64;

// A backward takes a gradient for each result and then the tensors. It gives a gradient for each tensor and then, if
// its footprint has sums, a stack of partial sums for each, which stands in for the gradient of a broadcast tensor.
struct Formula {
    std::vector<int64_t> pieces;                // for each tensor, how many pieces `chunk` cuts it into
    std::vector<bool> perRow;                   // for each result, whether it has one value for each row
    std::vector<std::vector<size_t>> spanning;  // sets of tensors, each of which must cover all the columns
    bool reduces;
    bool isBackward;
    Footprint footprint;

    size_t FirstTensor() const { return isBackward ? perRow.size() : 0; }
    size_t Inputs() const { return FirstTensor() + pieces.size(); }
    size_t Outputs() const { return isBackward ? pieces.size() * (footprint.sums ? 2 : 1) : perRow.size(); }
    int64_t Pieces(size_t input) const { return input < FirstTensor() ? 1 : pieces[input - FirstTensor()]; }
    bool IsRowWise() const { return reduces || *std::max_element(pieces.begin(), pieces.end()) > 1; }
};

inline Sizes SizesOf(const gert::Shape& shape)
{
    Sizes sizes;
    for (size_t axis = 0; axis < shape.GetDimNum(); ++axis) {
        sizes.push_back(shape.GetDim(axis));
    }
    return sizes;
}

inline int64_t Product(const Sizes& sizes, size_t first = 0, size_t end = SIZE_MAX)
{
    int64_t product = 1;
    for (size_t axis = first; axis < std::min(end, sizes.size()); ++axis) {
        product *= sizes[axis];
    }
    return product;
}

// Turns each input's sizes into those of one piece at the common rank. False if they do not broadcast.
inline bool BroadcastPieces(const Formula& formula, std::vector<Sizes>& inputs, Sizes& common)
{
    common.clear();
    for (const Sizes& sizes : inputs) {
        common.resize(std::max(common.size(), sizes.size()), 1);
    }
    for (size_t input = 0; input < inputs.size(); ++input) {
        Sizes& sizes = inputs[input];
        if (const int64_t pieces = formula.Pieces(input); pieces > 1) {
            if (sizes.empty() || (sizes.back() != kUnknownSize && sizes.back() % pieces != 0)) {
                return false;
            }
            sizes.back() = sizes.back() == kUnknownSize ? kUnknownSize : sizes.back() / pieces;
        }
        sizes.insert(sizes.begin(), common.size() - sizes.size(), 1);
        for (size_t axis = 0; axis < common.size(); ++axis) {
            if (sizes[axis] != 1 && (common[axis] == 1 || common[axis] == kUnknownSize)) {
                common[axis] = sizes[axis];
            } else if (sizes[axis] != 1 && sizes[axis] != kUnknownSize && sizes[axis] != common[axis]) {
                return false;
            }
        }
    }
    return true;
}

inline Sizes ResultSizes(Sizes common, bool perRow)
{
    if (perRow && !common.empty()) {
        common.back() = 1;
    }
    return common;
}

inline ge::graphStatus InferFormulaShapes(gert::InferShapeContext* context, const Formula& formula)
{
    std::vector<Sizes> given;
    for (size_t input = 0; input < formula.Inputs(); ++input) {
        if (context->GetInputShape(input) == nullptr) {
            return ge::GRAPH_FAILED;
        }
        given.push_back(SizesOf(*context->GetInputShape(input)));
    }
    const bool ranked = std::count(given.begin(), given.end(), Sizes{kUnknownRank}) == 0;
    std::vector<Sizes> inputs = given;
    Sizes common;
    if (ranked && !BroadcastPieces(formula, inputs, common)) {
        return ge::GRAPH_FAILED;
    }
    const bool known = std::count(common.begin(), common.end(), kUnknownSize) == 0;
    for (size_t output = 0; output < formula.Outputs(); ++output) {
        Sizes sizes{kUnknownRank};
        if (ranked && !formula.isBackward) {
            sizes = ResultSizes(common, formula.perRow[output]);
        } else if (ranked && known) {
            const size_t input = formula.FirstTensor() + output % formula.pieces.size();
            const bool isDense = inputs[input] == common;
            const bool isSums = output >= formula.pieces.size();
            sizes = isDense == isSums ? Sizes{0} : isDense ? given[input] : Sizes{kInferredParts, Product(given[input])};
        }
        gert::Shape* shape = context->GetOutputShape(output);
        if (shape == nullptr) {
            return ge::GRAPH_FAILED;
        }
        shape->SetDimNum(0);
        for (const int64_t size : sizes) {
            shape->AppendDim(size);
        }
    }
    return ge::GRAPH_SUCCESS;
}

inline ge::graphStatus InferFormulaDtypes(gert::InferDataTypeContext* context, const Formula& formula)
{
    for (size_t output = 0; output < formula.Outputs(); ++output) {
        const bool isSums = formula.isBackward && output >= formula.pieces.size();
        context->SetOutputDataType(output, isSums ? ge::DT_FLOAT : context->GetInputDataType(0));
    }
    return ge::GRAPH_SUCCESS;
}

} // namespace opgen
