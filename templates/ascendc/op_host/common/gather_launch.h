// A gather's shapes and plan. There is a row for each index.
#pragma once

#include "tile_launch.h"

namespace opgen {

struct Gather {
    Footprint footprint;
};

inline ge::graphStatus InferGatherShapes(gert::InferShapeContext* context, const Gather&)
{
    constexpr int64_t kUnknownRank = -2;
    const gert::Shape* table = context->GetInputShape(0);
    const gert::Shape* indices = context->GetInputShape(1);
    gert::Shape* out = context->GetOutputShape(0);
    if (table == nullptr || indices == nullptr || out == nullptr) {
        return ge::GRAPH_FAILED;
    }
    const auto isRanked = [](const gert::Shape* shape) { return shape->GetDimNum() != 1 || shape->GetDim(0) != kUnknownRank; };
    if (isRanked(table) && table->GetDimNum() != 2) {
        return ge::GRAPH_FAILED;
    }
    *out = *indices;
    if (isRanked(indices)) {
        out->AppendDim(isRanked(table) ? table->GetDim(1) : -1);
    }
    return ge::GRAPH_SUCCESS;
}

inline ge::graphStatus InferGatherDtypes(gert::InferDataTypeContext* context, const Gather&)
{
    return context->SetOutputDataType(0, context->GetInputDataType(0));
}

template <typename TilingData>
ge::graphStatus TileGather(gert::TilingContext* context, TilingData tiling, const Gather& gather, const Settings& settings)
{
    const gert::StorageShape* table = context->GetInputShape(0);
    const gert::StorageShape* indices = context->GetInputShape(1);
    const gert::StorageShape* out = context->GetOutputShape(0);
    if (table == nullptr || indices == nullptr || out == nullptr || context->GetInputDesc(0) == nullptr) {
        return Refuse(context, "a tensor is missing");
    }
    if (table->GetStorageShape().GetDimNum() != 2) {
        return Refuse(context, "the table must have two dimensions");
    }
    Work work;
    work.rows = indices->GetStorageShape().GetShapeSize();
    work.columns = table->GetStorageShape().GetDim(1);
    work.elementBytes = ge::GetSizeByDataType(context->GetInputDesc(0)->GetDataType());
    if (out->GetStorageShape().GetShapeSize() != work.rows * work.columns) {
        return Refuse(context, "the output must have one row of the table for each index");
    }
    tiling.tableRows = table->GetStorageShape().GetDim(0);
    return PlanLaunch(context, tiling, work, gather.footprint, settings);
}

} // namespace opgen
