// How a unit test in ops-nn runs an operator's tiling.
#pragma once

#include <algorithm>
#include <memory>

#include "model/host.h"

namespace Ops::NN {

struct AnyValue {
    template <typename T>
    static AnyValue CreateFrom(const T& value) { return {{std::is_integral_v<T>, static_cast<int64_t>(value), static_cast<float>(value)}}; }
    model::Attribute attribute;
};

} // namespace Ops::NN

namespace gert {

struct TilingContextPara {
    using TensorDescription = model::Tensor;
    struct OpAttr {
        std::string name;
        Ops::NN::AnyValue value;
    };
    std::string type;
    std::vector<TensorDescription> inputs, outputs;
    std::vector<OpAttr> attributes;
    void* compileInfo;
    uint64_t cores, ubSize;
};

} // namespace gert

struct TilingInfo {
    std::unique_ptr<uint8_t[]> tilingData;
    size_t tilingDataSize = 0;
    size_t blockNum = 0;
};

inline bool ExecuteTiling(const gert::TilingContextPara& call, TilingInfo& info)
{
    gert::TilingContext context{{call.inputs, call.outputs}, {model::CurrentChip()}};
    context.platform.chip.cores = call.cores;
    // The platform takes what it withholds off the size that it is given, without a sign.
    context.platform.chip.queriedUbSize = call.ubSize - (model::CurrentChip().ubSize - model::CurrentChip().queriedUbSize);
    for (const auto& attribute : call.attributes) {
        context.attributes.values.push_back(attribute.value.attribute);
    }
    if (model::registered.tiling(&context) != ge::GRAPH_SUCCESS) {
        return false;
    }
    info = {std::make_unique<uint8_t[]>(context.data.size()), context.data.size(), context.cores};
    std::copy(context.data.begin(), context.data.end(), info.tilingData.get());
    return true;
}
