// Between CANN's contexts and the plan.
#pragma once

#include "call_binding.h"
#include "log/log.h"
#include "platform/platform_infos_def.h"
#include "register/op_impl_registry.h"
#include "tiling/platform/platform_ascendc.h"

namespace opgen {

constexpr int64_t kUnknownRank = -2;

// `GetSocVersion` cannot tell an Ascend910_93 from an Ascend910B.
inline bool RunsOn(gert::TilingContext* context, const std::string& soc)
{
    std::string found;
    return context->GetPlatformInfo()->GetPlatformResWithLock("version", "Short_SoC_version", found) && found == soc;
}

template <typename Context>
ge::graphStatus Refuse(Context* context, const std::string& reason)
{
    OP_LOGE(context->GetNodeName(), "%s", reason.c_str());
    return ge::GRAPH_FAILED;
}

inline Shaped Described(const gert::Shape& shape, ge::DataType dtype = ge::DT_FLOAT)
{
    // In the order of `Dtype`.
    constexpr ge::DataType dtypes[] = {ge::DT_FLOAT, ge::DT_FLOAT16, ge::DT_BF16, ge::DT_INT8, ge::DT_UINT8, ge::DT_INT16,
        ge::DT_INT32, ge::DT_INT64, ge::DT_BOOL, ge::DT_FLOAT8_E4M3FN, ge::DT_FLOAT8_E5M2};
    Shaped tensor{{}, static_cast<Dtype>(std::find(std::begin(dtypes), std::end(dtypes) - 1, dtype) - dtypes)};
    for (size_t axis = 0; axis < shape.GetDimNum(); ++axis) {
        tensor.shape.push_back(shape.GetDim(axis));
    }
    return tensor;
}

// `kinds` has an `i` or an `f` for each attribute before `layout`. False if one is missing.
inline bool ReadAttributes(const gert::RuntimeAttrs* given, const std::string& kinds, Attributes& attributes)
{
    for (size_t index = 0; index < kinds.size(); ++index) {
        if (given != nullptr && kinds[index] == 'i' && given->GetInt(index) != nullptr) {
            attributes.integers.push_back(*given->GetInt(index));
        } else if (given != nullptr && kinds[index] == 'f' && given->GetFloat(index) != nullptr) {
            attributes.reals.push_back(*given->GetFloat(index));
        } else {
            return false;
        }
    }
    if (const auto* layout = given != nullptr && given->GetAttrNum() > kinds.size() ? given->GetListInt(kinds.size()) : nullptr) {
        attributes.layout.assign(layout->GetData(), layout->GetData() + layout->GetSize());
    }
    return true;
}

template <typename Formula>
ge::graphStatus InferShapes(gert::InferShapeContext* context)
{
    const Signature signature = Formula::Listed();
    std::vector<Shaped> inputs;
    Attributes attributes;
    bool isKnown = true;
    for (size_t input = 0; input < signature.Inputs() && context->GetInputShape(input) != nullptr; ++input) {
        inputs.push_back(Described(*context->GetInputShape(input)));
        isKnown = isKnown && std::all_of(inputs.back().shape.begin(), inputs.back().shape.end(), [](int64_t size) { return size >= 0; });
    }
    if (inputs.size() != signature.Inputs() || !ReadAttributes(context->GetAttrs(), Formula::kAttributes, attributes)) {
        return Refuse(context, "a tensor or an attribute is missing");
    }
    Call call;
    typename Formula::Size size{};
    std::vector<Sizes> shapes(signature.Outputs(), Sizes{kUnknownRank});
    shapes = isKnown && attributes.layout.empty() ? InferOutputs<Formula>(call, size, inputs, attributes) : shapes;
    for (size_t output = 0; output < shapes.size() && call.refusal.empty(); ++output) {
        gert::Shape* shape = context->GetOutputShape(output);
        if (shape == nullptr) {
            return Refuse(context, "an output is missing");
        }
        shape->SetDimNum(0);
        for (const int64_t length : shapes[output]) {
            shape->AppendDim(length);
        }
    }
    return call.refusal.empty() ? ge::GRAPH_SUCCESS : Refuse(context, call.refusal);
}

template <typename Formula, typename TilingData>
ge::graphStatus PlanLaunch(gert::TilingContext* context, const Settings& settings)
{
    const Signature signature = Formula::Listed();
    std::vector<Shaped> inputs, outputs;
    Attributes attributes;
    for (size_t at = 0; at < signature.Inputs() && context->GetInputShape(at) != nullptr && context->GetInputDesc(at) != nullptr; ++at) {
        inputs.push_back(Described(context->GetInputShape(at)->GetStorageShape(), context->GetInputDesc(at)->GetDataType()));
    }
    for (size_t at = 0; at < signature.Outputs() && context->GetOutputShape(at) != nullptr && context->GetOutputDesc(at) != nullptr; ++at) {
        outputs.push_back(Described(context->GetOutputShape(at)->GetStorageShape(), context->GetOutputDesc(at)->GetDataType()));
    }
    const bool isWhole = inputs.size() == signature.Inputs() && outputs.size() == signature.Outputs();
    if (!isWhole || !ReadAttributes(context->GetAttrs(), Formula::kAttributes, attributes)) {
        return Refuse(context, "a tensor or an attribute is missing");
    }
    const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
    Chip chip{0, platform.GetCoreNumAiv()};
    platform.GetCoreMemSize(platform_ascendc::CoreMemType::UB, chip.ubSize);
    const Plan plan = PlanCall<Formula>(inputs, outputs, attributes, settings, chip);
    if (!plan.call.refusal.empty()) {
        return Refuse(context, plan.call.refusal);
    }
    TilingData* data = context->GetTilingData<TilingData>();
    size_t* workspaces = context->GetWorkspaceSizes(1);
    if (data == nullptr || workspaces == nullptr) {
        return Refuse(context, "the context has no room for the tiling data");
    }
    *data = plan.Filled<TilingData>();
    workspaces[0] = 0;
    if (sizeof(data->stages) > sizeof(Stage)) {  // cores wait for each other, so they must all start at once
        workspaces[0] = platform.GetLibApiWorkSpaceSize() + plan.workspaceBytes;
        context->SetScheduleMode(1);
    }
    context->SetTilingKey(0);
    return context->SetBlockDim(plan.cores);
}

} // namespace opgen
