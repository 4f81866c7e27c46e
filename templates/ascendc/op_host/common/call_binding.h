// From the tensors that a caller gives to the layouts of a plan. It needs nothing of CANN.
#pragma once

#include "tile_plan.h"

namespace opgen {

// A backward takes the gradient of each result and of each written argument, and then the arguments. It gives a gradient
// for each argument. A forward gives its results, and then names the written arguments again.
struct Signature {
    size_t arguments, results;
    std::vector<size_t> written;
    std::vector<size_t> gradients;  // the arguments that have one
    bool isBackward;
    bool checks;  // whether the last output is a flag for an index out of range

    size_t Incoming() const { return isBackward ? results + written.size() : 0; }
    size_t Inputs() const { return Incoming() + arguments; }
    size_t Outputs() const { return (isBackward ? gradients.size() : results + written.size()) + checks; }
};

struct Attributes {
    Sizes integers;
    std::vector<float> reals;
    Sizes layout{};
};

// `Formula` is generated. It has its `Size`, and the functions `Listed`, `Infer`, `MaySum` and `Describe`.
template <typename Formula>
std::vector<Sizes> InferOutputs(Call& call, typename Formula::Size& size, const std::vector<Shaped>& inputs, const Attributes& attributes)
{
    const Signature signature = Formula::Listed();
    call.arguments.assign(inputs.begin() + signature.Incoming(), inputs.end());
    Formula::Infer(call, size, attributes.integers);
    call.results.resize(signature.results);
    std::vector<Sizes> shapes;
    for (size_t result = 0; !signature.isBackward && result < signature.results; ++result) {
        shapes.push_back(call.results[result].shape);
    }
    for (const size_t argument : signature.isBackward ? signature.gradients : signature.written) {
        shapes.push_back(call.arguments[argument].shape);
    }
    shapes.resize(signature.Outputs(), Sizes{1});
    return shapes;
}

// Contiguous tensors in their own shapes. An output that the caller does not want is empty.
template <typename Formula>
void BindShapes(Plan& plan, typename Formula::Size& size, const std::vector<Shaped>& inputs, const std::vector<Shaped>& outputs,
    const Attributes& attributes)
{
    const Signature signature = Formula::Listed();
    Call& call = plan.call;
    const std::vector<Sizes> shapes = InferOutputs<Formula>(call, size, inputs, attributes);
    if (!call.refusal.empty()) {
        return;
    }
    call.Fold();
    const auto bindDense = [&](size_t tensor, const Shaped& given, const Shaped& like, const char* reason) {
        const Sizes sizes = call.FoldedSizes(like);
        call.Require(Product(given.shape) == Product(sizes), reason);
        plan.Bind(tensor, given.dtype, Role::kPlain, sizes, DenseStrides(sizes));
    };
    for (size_t index = 0; index < signature.Incoming(); ++index) {
        const Shaped& like = index < signature.results ? call.results[index] : call.arguments[signature.written[index - signature.results]];
        if (Product(like.shape) == 0 && Product(inputs[index].shape) == 0 && index >= signature.results) {  // it was not given
            plan.Bind(index, inputs[index].dtype, Role::kUnwanted, {}, {});
        } else {
            bindDense(index, inputs[index], like, "an incoming gradient does not have the shape of its result");
        }
    }
    for (size_t index = 0; index < signature.arguments; ++index) {
        const Shaped& argument = call.arguments[index];
        plan.Bind(signature.Incoming() + index, argument.dtype, Role::kPlain, call.FoldedSizes(argument), call.FoldedStrides(argument));
    }
    for (size_t index = 0; index < outputs.size(); ++index) {
        const size_t tensor = inputs.size() + index;
        const Shaped& output = outputs[index];
        const bool isFlag = signature.checks && index + 1 == outputs.size();
        if (!signature.isBackward && index < signature.results) {
            bindDense(tensor, output, call.results[index], "an output does not have the size of its result");
        } else if (!signature.isBackward && !isFlag && Product(output.shape) > 0) {
            const Shaped& argument = call.arguments[signature.written[index - signature.results]];
            bindDense(tensor, argument, argument, "an argument that is written cannot be broadcast");
        } else if (isFlag || Product(output.shape) == 0) {
            plan.Bind(tensor, output.dtype, Product(output.shape) == 0 ? Role::kUnwanted : Role::kPlain, {}, {});
        } else {
            const Shaped& argument = call.arguments[signature.gradients[index]];
            const Sizes sizes = call.FoldedSizes(argument), strides = call.FoldedStrides(argument);
            const bool isRow = !sizes.empty() && Product(output.shape) == sizes.back() && Product(argument.shape) == sizes.back();
            if (Product(output.shape) != Product(sizes) && isRow && (sizes.back() == 1 || strides.back() == 1) && Formula::MaySum(tensor, attributes.integers)) {
                plan.Bind(tensor, output.dtype, Role::kSummed, sizes, strides);
            } else {
                bindDense(tensor, output, argument, "the gradient of a broadcast tensor that is no row needs the broadcast shape");
            }
        }
    }
}

// Tensors of any dtypes and strides, each given as its bytes. `layout` lists the formula's sizes, and then for each
// tensor its dtype, its role, its rank, its folded sizes and their strides.
template <typename Size>
void BindBytes(Plan& plan, Size& size, const std::vector<Shaped>& tensors, const Sizes& layout)
{
    size_t read = 0;
    const auto take = [&](size_t count, int64_t largest = INT64_MAX) {
        Sizes taken(count);
        for (int64_t& number : taken) {
            const bool isValid = read < layout.size() && layout[read] >= 0 && layout[read] <= largest;
            plan.call.Require(isValid, "the attribute layout does not describe these tensors");
            number = isValid ? layout[read++] : 0;
        }
        return taken;
    };
    std::memcpy(&size, take(sizeof(Size) / sizeof(int64_t)).data(), sizeof(Size));
    for (size_t tensor = 0; tensor < tensors.size(); ++tensor) {
        const auto dtype = static_cast<Dtype>(take(1, static_cast<int64_t>(Dtype::kFloat8E5m2))[0]);
        const auto role = static_cast<Role>(take(1, static_cast<int64_t>(Role::kSummed))[0]);
        const size_t rank = take(1, kMostDimensions)[0];
        const Sizes sizes = take(rank), strides = take(rank);
        int64_t reach = 1;
        for (size_t axis = 0; axis < rank; ++axis) {
            reach += (sizes[axis] - 1) * strides[axis];
        }
        reach = role == Role::kSummed && rank > 0 ? sizes.back() : role == Role::kUnwanted || Product(sizes) == 0 ? 0 : reach;
        const int64_t given = Product(tensors[tensor].shape) * BytesOf(tensors[tensor].dtype);
        plan.call.Require(reach * BytesOf(dtype) <= given, "a layout reaches outside its tensor");
        plan.Bind(tensor, dtype, role, sizes, strides);
    }
}

// The plan has a refusal if the call does not fit.
template <typename Formula>
Plan PlanCall(const std::vector<Shaped>& inputs, const std::vector<Shaped>& outputs, const Attributes& attributes,
    const Settings& settings, const Chip& chip)
{
    Plan plan;
    typename Formula::Size size{};
    if (attributes.layout.empty()) {
        BindShapes<Formula>(plan, size, inputs, outputs, attributes);
    } else {
        std::vector<Shaped> tensors = inputs;
        tensors.insert(tensors.end(), outputs.begin(), outputs.end());
        BindBytes(plan, size, tensors, attributes.layout);
    }
    if (plan.call.refusal.empty()) {
        plan.sizes.resize(sizeof(size) / sizeof(int64_t));
        std::memcpy(plan.sizes.data(), &size, sizeof(size));
        plan.integers = attributes.integers;
        plan.reals = attributes.reals;
        Formula::Describe(plan, size, attributes.integers);
        plan.Settle(settings, chip);
    }
    return plan;
}

} // namespace opgen
