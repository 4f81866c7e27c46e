// A formula's call as rows by columns. Every shape is checked, so the kernel stays inside its tensors.
#pragma once

#include "formula_shapes.h"
#include "tile_launch.h"

namespace opgen {

// With the dimensions before `split` as rows. False if an input is broadcast over only a part of either.
inline bool FindLayouts(const std::vector<Sizes>& inputs, const Sizes& common, size_t split, uint32_t* layouts)
{
    for (size_t input = 0; input < inputs.size(); ++input) {
        const int64_t rows = Product(inputs[input], 0, split);
        const int64_t columns = Product(inputs[input], split);
        const bool hasRows = rows == Product(common, 0, split);
        const bool hasColumns = columns == Product(common, split);
        if ((!hasRows && rows != 1) || (!hasColumns && columns != 1)) {
            return false;
        }
        layouts[input] = (hasRows ? kHasRows : 0) | (hasColumns ? kHasColumns : 0);
    }
    return true;
}

// These two return why the call is refused, or null.
inline const char* ArrangeInputs(const Formula& formula, std::vector<Sizes> inputs, Work& work, uint32_t* layouts)
{
    Sizes common;
    if (!BroadcastPieces(formula, inputs, common)) {
        return "the inputs do not broadcast, or a last dimension does not split into equal pieces";
    }
    // The first split that works has the longest rows, so inputs of one shape become a single row.
    const size_t last = common.empty() ? 0 : common.size() - 1;
    size_t split = formula.IsRowWise() ? last : 0;
    while (!FindLayouts(inputs, common, split, layouts)) {
        if (++split > last) {
            return "an input is broadcast over only some of the rows; expand it first";
        }
    }
    work.rows = Product(common, 0, split);
    work.columns = Product(common, split);
    work.mostColumnGroups = formula.reduces ? 1 : INT64_MAX;
    const auto isWide = [&](size_t tensor) { return (layouts[formula.FirstTensor() + tensor] & kHasColumns) != 0; };
    for (const std::vector<size_t>& tensors : formula.spanning) {
        if (std::none_of(tensors.begin(), tensors.end(), isWide)) {
            return "a reduction, a piece or a result is narrower than the other inputs";
        }
    }
    for (size_t result = 0; result < formula.perRow.size(); ++result) {
        if (formula.isBackward && inputs[result] != ResultSizes(common, formula.perRow[result])) {
            return "an incoming gradient does not have the shape of its result";
        }
        if (formula.isBackward && formula.perRow[result]) {
            layouts[result] = kHasRows;  // also when there is one column, which would make it look dense
        }
        if (formula.perRow[result] && work.columns == 0 && work.rows > 0) {
            return "the rows are empty, so there is nothing to reduce";
        }
    }
    return nullptr;
}

inline const char* ArrangeOutputs(const Formula& formula, const Sizes& counts, Work& work, uint32_t* layouts)
{
    uint32_t* outputs = layouts + formula.Inputs();
    for (size_t result = 0; !formula.isBackward && result < formula.perRow.size(); ++result) {
        outputs[result] = formula.perRow[result] ? kHasRows : kDense;
        if (counts[result] != work.rows * (formula.perRow[result] ? 1 : work.columns)) {
            return "an output does not have the size of its result";
        }
    }
    for (size_t tensor = 0; formula.isBackward && tensor < formula.pieces.size(); ++tensor) {
        const uint32_t layout = layouts[formula.FirstTensor() + tensor];
        const int64_t width = (layout & kHasColumns) != 0 ? work.columns * formula.pieces[tensor] : 1;
        const int64_t size = ((layout & kHasRows) != 0 ? work.rows : 1) * width;
        const int64_t dense = counts[tensor];
        const int64_t sums = formula.footprint.sums ? counts[formula.pieces.size() + tensor] : 0;
        outputs[tensor] = dense + sums == 0 ? kUnwanted : layout;
        if (dense + sums > 0 && (layout == kDense ? dense != size || sums > 0 : dense > 0 || size == 0 || sums % size != 0)) {
            return "give a gradient of the tensor's size, or for a broadcast tensor a stack of partial sums";
        }
        if (sums > 0) {
            int64_t& most = layout == kHasColumns ? work.mostRowGroups
                          : layout == kHasRows    ? work.mostColumnGroups
                                                  : work.mostGroups;
            most = std::min(most, sums / size);
        }
    }
    return nullptr;
}

template <typename TilingData>
ge::graphStatus TileFormula(gert::TilingContext* context, TilingData tiling, const Formula& formula, const Settings& settings)
{
    std::vector<Sizes> inputs;
    Sizes counts;
    for (size_t input = 0; input < formula.Inputs() && context->GetInputShape(input) != nullptr; ++input) {
        inputs.push_back(SizesOf(context->GetInputShape(input)->GetStorageShape()));
    }
    for (size_t output = 0; output < formula.Outputs() && context->GetOutputShape(output) != nullptr; ++output) {
        counts.push_back(context->GetOutputShape(output)->GetStorageShape().GetShapeSize());
    }
    if (inputs.size() != formula.Inputs() || counts.size() != formula.Outputs() || context->GetInputDesc(0) == nullptr) {
        return Refuse(context, "a tensor is missing");
    }
    Work work;
    work.elementBytes = ge::GetSizeByDataType(context->GetInputDesc(0)->GetDataType());
    const char* reason = ArrangeInputs(formula, inputs, work, tiling.layouts);
    reason = reason != nullptr ? reason : ArrangeOutputs(formula, counts, work, tiling.layouts);
    return reason != nullptr ? Refuse(context, reason) : PlanLaunch(context, tiling, work, formula.footprint, settings);
}

} // namespace opgen
