// How a unit test in ops-nn runs an operator's shape inference.
#pragma once

#include "gtest/gtest.h"
#include "tiling_case_executor.h"

namespace gert {

struct InfershapeContextPara {
    using TensorDescription = model::Tensor;
    using OpAttr = TilingContextPara::OpAttr;
    std::string type;
    std::vector<TensorDescription> inputs, outputs;
    std::vector<OpAttr> attributes;
};

} // namespace gert

inline void ExecuteTestCase(
    gert::InfershapeContextPara& call, ge::graphStatus status, const std::vector<std::vector<int64_t>>& shapes = {})
{
    gert::InferShapeContext context{{call.inputs, call.outputs}};
    for (const auto& attribute : call.attributes) {
        context.attributes.values.push_back(attribute.value.attribute);
    }
    EXPECT_EQ(model::registered.inferShape(&context), status);
    for (size_t index = 0; index < shapes.size(); ++index) {
        EXPECT_EQ(context.outputs.at(index).storage.shape.sizes, shapes[index]);
    }
}
