// The PyTorch binding. build.py lists the operators in operators.inc.
#include <array>
#include <vector>

#include <torch/library.h>

#include "namespace.h"
#include "npu_cpp_extension.h"

namespace {

// EXEC_NPU_CMD_EXT makes both aclnn calls on torch_npu's current stream and through its task queue.
#define OPERATOR(entry, aclnn, inputCount, attributeCount, outputCount, ...)                                          \
    void entry(at::TensorList inputs, at::ArrayRef<at::Scalar> attributes, at::TensorList outputs)                    \
    {                                                                                                                 \
        TORCH_CHECK(inputs.size() == inputCount && attributes.size() >= attributeCount && outputs.size() == outputCount, \
            "wrong number of arguments");                                                                             \
        const c10::OptionalDeviceGuard guard(at::device_of(inputs[0]));                                               \
        std::array<int64_t, attributeCount> integers{};                                                               \
        std::array<double, attributeCount> reals{};                                                                   \
        for (size_t index = 0; index < attributeCount; ++index) {                                                     \
            integers[index] = attributes[index].isIntegral(true) ? attributes[index].toLong() : 0;                    \
            reals[index] = attributes[index].toDouble();                                                              \
        }                                                                                                             \
        std::vector<int64_t> rest;                                                                                    \
        for (const at::Scalar& number : attributes.slice(attributeCount)) {                                           \
            rest.push_back(number.toLong());                                                                          \
        }                                                                                                             \
        const at::IntArrayRef layout(rest);                                                                           \
        EXEC_NPU_CMD_EXT(aclnn, __VA_ARGS__);                                                                         \
    }
#include "operators.inc"
#undef OPERATOR

} // namespace

#define OPERATOR(entry, ...)                                                                 \
    library.def(#entry "(Tensor[] inputs, Scalar[] attributes, Tensor(a!)[] outputs) -> ()"); \
    library.impl(#entry, c10::DispatchKey::PrivateUse1, &entry);
#define LIBRARY(name) TORCH_LIBRARY(name, library)  // expands the name first

LIBRARY(NAMESPACE)
{
#include "operators.inc"
}
