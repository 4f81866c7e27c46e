// One call of an operator, as CANN makes it: check the definition, infer, tile, and run each core.

#include <algorithm>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <memory>

#include "core.h"
#include "model/host.h"

namespace model {
namespace {

constexpr int64_t kLargestRank = 8;

struct Argument {
    void* data;
    const int64_t* sizes;
    int64_t rank;
    int64_t dtype;
};

// The kernel's parameters are the tensors, the workspace and the tiling data.
using Kernel = void (*)(uint8_t** parameters);

std::string logged;

void Require(bool holds, const char* fault)
{
    if (!holds) {
        throw Fault{fault + logged};
    }
}

Tensor Describe(const Argument& argument)
{
    Require(argument.rank <= kLargestRank, "aclnn takes tensors of 8 dimensions at most");
    Tensor tensor{{}, static_cast<ge::DataType>(argument.dtype), ge::FORMAT_ND};
    tensor.storage.shape.sizes.assign(argument.sizes, argument.sizes + argument.rank);
    return tensor;
}

// An output that the caller does not want is empty, and a gradient may have the broadcast shape. Bytes have no shape.
void CheckInference(const Operator& op, const Node& node)
{
    gert::InferShapeContext shapes{node};
    gert::InferDataTypeContext dtypes{node};
    Require(op.inferShape(&shapes) == ge::GRAPH_SUCCESS, "shape inference refuses the call");
    Require(op.inferDtype(&dtypes) == ge::GRAPH_SUCCESS, "dtype inference refuses the call");
    for (size_t index = 0; index < node.outputs.size() && node.attributes.list.values.empty(); ++index) {
        const int64_t given = node.outputs[index].storage.shape.GetShapeSize(), inferred = shapes.outputs[index].storage.shape.GetShapeSize();
        Require(given == inferred || (inferred > 0 && given % inferred == 0), "an output is not of the inferred shape");
        Require(dtypes.outputs[index].dtype == node.outputs[index].dtype, "an output is not of the inferred dtype");
    }
}

struct Declared {
    void Add(void* data, int64_t bytes, bool writable)
    {
        DeclareTensor(data, bytes, writable);
        addresses.push_back(static_cast<uint8_t*>(data));
    }
    ~Declared() { std::for_each(addresses.begin(), addresses.end(), ForgetTensor); }
    std::vector<uint8_t*> addresses;
};

void Launch(const Operator& op, Kernel kernel, const Node& node, const Argument* arguments)
{
    Require(op.takes && op.inferShape && op.inferDtype && op.tiling, "the host files do not register the whole operator");
    Require(op.takes(CurrentChip().soc, node), "the OpDef does not list this SoC with these dtypes and attributes");
    gert::TilingContext context{node, {CurrentChip()}};
    Require(op.tiling(&context) == ge::GRAPH_SUCCESS, "tiling refuses the call");
    Require(context.cores >= 1 && context.cores <= CurrentChip().cores, "tiling asks for no cores, or more than there are");
    CheckInference(op, node);
    Declared declared;
    for (const auto* side : {&node.inputs, &node.outputs}) {
        for (const Tensor& tensor : *side) {
            const int64_t bytes = tensor.storage.shape.GetShapeSize() * ge::GetSizeByDataType(tensor.dtype);
            declared.Add(arguments++->data, bytes, side == &node.outputs);
        }
    }
    // What a kernel has not written holds anything. The system's part is never touched here.
    const std::unique_ptr<uint8_t, decltype(&std::free)> workspace(static_cast<uint8_t*>(std::aligned_alloc(512, context.workspace / 512 * 512 + 512)), std::free);
    if (context.workspace > kSystemWorkspace) {
        std::memset(workspace.get() + kSystemWorkspace, 0xFB, context.workspace - kSystemWorkspace);
    }
    declared.Add(workspace.get(), context.workspace, true);
    declared.Add(context.data.data(), context.data.size(), false);
    RunCores(context.cores, context.scheduleMode == 1, [&] { kernel(declared.addresses.data()); });
}

// Null, or what went wrong.
template <typename Function>
const char* Attempt(const Chip& chip, Function function)
{
    static std::string message;
    logged.clear();
    UseChip(chip);
    try {
        function();
        return nullptr;
    } catch (const Fault& fault) {
        message = fault.message;
    } catch (const std::exception& error) {
        message = error.what();
    }
    return message.c_str();
}

} // namespace

void Log(const char* format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    logged += std::string(": ") + text;
}

extern "C" const char* model_launch(const Chip* chip, const Operator* op, Kernel kernel, const Argument* arguments,
    int inputs, int outputs, const Attribute* attributes, int attributeCount)
{
    return Attempt(*chip, [&] {
        Node node;
        for (int index = 0; index < inputs + outputs; ++index) {
            (index < inputs ? node.inputs : node.outputs).push_back(Describe(arguments[index]));
        }
        node.attributes.values.assign(attributes, attributes + attributeCount);
        for (size_t index = op->scalars ? op->scalars() : attributeCount; index < node.attributes.values.size(); ++index) {
            node.attributes.list.values.push_back(attributes[index].integer);
        }
        node.attributes.values.resize(node.attributes.values.size() - node.attributes.list.values.size());
        Launch(*op, kernel, node, arguments);
    });
}

extern "C" const char* model_run(const Chip* chip, void (*function)()) { return Attempt(*chip, function); }

} // namespace model
