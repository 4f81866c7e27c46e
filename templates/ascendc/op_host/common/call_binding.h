// From the tensors that a caller gives to the layouts of a plan. It needs nothing of CANN.
#pragma once

#include "tile_plan.h"

namespace opgen {

// A backward takes the gradient of each result and of each written argument, and then the arguments. It gives a gradient
// for each argument. A forward gives its results, and then names the written arguments again. The numbers that it saves
// follow its outputs and the backward's inputs.
struct Signature {
    size_t arguments, results;
    std::vector<size_t> written;
    std::vector<size_t> gradients;  // the arguments that have one
    size_t saved;
    bool isBackward;
    bool checks;  // whether the last output is a flag for an index out of range

    size_t Incoming() const { return isBackward ? results + written.size() : 0; }
    size_t Inputs() const { return Incoming() + arguments + (isBackward ? saved : 0); }
    size_t Outputs() const { return (isBackward ? gradients.size() : results + written.size() + saved) + checks; }
};

struct Attributes {
    Sizes integers;
    std::vector<float> reals;
    Sizes layout{};
};

// `Formula` is generated. It has its `Size`, and the functions `Listed`, `Infer` and `Describe`.
template <typename Formula>
std::vector<Sizes> InferOutputs(Call& call, typename Formula::Size& size, const std::vector<Shaped>& inputs, const Attributes& attributes)
{
    const Signature signature = Formula::Listed();
    call.arguments.assign(inputs.begin() + signature.Incoming(), inputs.begin() + signature.Incoming() + signature.arguments);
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
    const auto bindNumber = [&](size_t tensor, const Shaped& given) {
        plan.Bind(tensor, given.dtype, Product(given.shape) == 0 ? Role::kUnwanted : Role::kPlain, {}, {});
    };
    for (size_t index = signature.Incoming() + signature.arguments; index < inputs.size(); ++index) {
        bindNumber(index, inputs[index]);
    }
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
        const bool isNumber = index >= (signature.isBackward ? signature.gradients.size() : signature.results + signature.written.size());
        if (!signature.isBackward && index < signature.results) {
            bindDense(tensor, output, call.results[index], "an output does not have the size of its result");
        } else if (!signature.isBackward && !isNumber && Product(output.shape) > 0) {
            const Shaped& argument = call.arguments[signature.written[index - signature.results]];
            bindDense(tensor, argument, argument, "an argument that is written cannot be broadcast");
        } else if (isNumber || Product(output.shape) == 0) {
            bindNumber(tensor, output);
        } else {
            const Shaped& argument = call.arguments[signature.gradients[index]];
            const Sizes full = call.FullShape(argument), strides = call.Strides(argument);
            if (Product(output.shape) == Product(full) || Product(output.shape) != Product(argument.shape)) {
                bindDense(tensor, output, argument, "a gradient has neither the shape of its tensor nor the broadcast one");
                continue;
            }
            Extents extents;
            for (size_t axis = 0; axis < full.size(); ++axis) {
                extents.push_back({full[axis], strides[axis] == 0});
            }
            plan.BindSum(tensor, output.dtype, call.FoldedSizes(argument), extents);
        }
    }
}

// Tensors of any dtypes and strides, each given as its bytes. `layout` lists the formula's sizes, and then for each
// tensor its dtype, its role, its rank, how many dimensions are unfolded, and the sizes and then the strides of all those.
// A summed gradient goes on with a count of extents, their sizes, and a 1 for each that is summed.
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
        const size_t unfolded = take(1, rank > 0 ? kMostDimensions - rank : 0)[0];
        const Sizes sizes = take(rank + unfolded), strides = take(rank + unfolded);
        const bool isWhole = unfolded == 0 || (role == Role::kPlain && sizes[0] > 0 && sizes[0] == Product({sizes.begin() + rank, sizes.end()}));
        plan.call.Require(isWhole, "the attribute layout does not describe these tensors");
        int64_t reach = 1;
        for (size_t axis = 0; axis < sizes.size(); ++axis) {
            reach += (sizes[axis] - 1) * strides[axis];
        }
        reach = role == Role::kUnwanted || Product(sizes) == 0 ? 0 : reach;
        plan.Bind(tensor, dtype, role, sizes, strides, unfolded);
        if (role == Role::kSummed) {
            const Sizes lengths = take(take(1, kMostDimensions)[0]);
            Extents extents;
            for (const int64_t length : lengths) {
                extents.push_back({length, take(1, 1)[0] == 1});
            }
            plan.call.Require(Product(lengths) == Product(sizes), "the attribute layout does not describe these tensors");
            plan.BindSum(tensor, dtype, sizes, extents);
            reach = KeptCount(extents);
        }
        const int64_t given = Product(tensors[tensor].shape) * BytesOf(tensors[tensor].dtype);
        plan.call.Require(reach * BytesOf(dtype) <= given, "a layout reaches outside its tensor");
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
        plan.formulaSizes.resize(sizeof(size) / sizeof(int64_t));
        std::memcpy(plan.formulaSizes.data(), &size, sizeof(size));
        plan.integers = attributes.integers;
        plan.reals = attributes.reals;
        Formula::Describe(plan, size, attributes.integers);
        plan.Settle(settings, chip);
    }
    return plan;
}

} // namespace opgen
