// The vector instructions. As in the real headers, operands of different types do not compile.
#pragma once

namespace AscendC {

using CMPMODE = model::Comparison;
enum class SELMODE { VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class ReduceOrder { ORDER_ONLY_VALUE };
enum class ReduceType { SUM = int(model::Math::Add), MAX = int(model::Math::Max), MIN = int(model::Math::Min) };

// The strided instructions are modelled for float alone. Strides count data blocks.
using Floats = const LocalTensor<float>&;

struct BinaryRepeatParams {
    BinaryRepeatParams(uint8_t dstBlock, uint8_t leftBlock, uint8_t rightBlock, uint8_t dstRepeat, uint8_t leftRepeat, uint8_t rightRepeat)
        : strides{{dstBlock, dstRepeat}, {leftBlock, leftRepeat}, {rightBlock, rightRepeat}} {}
    model::Strides strides[3];
};

#define MODEL_UNARY(Name)                                                                                   \
    template <typename T>                                                                                   \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count, model::Site site = {})   \
    {                                                                                                       \
        model::Compute(model::Math::Name, model::kDtype<T>, dst.view, &src.view, nullptr, 0, count, site);  \
    }
#define MODEL_WITH_SCALAR(Name)                                                                                        \
    template <typename T>                                                                                              \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, T scalar, int32_t count, model::Site site = {})    \
    {                                                                                                                  \
        model::Compute(model::Math::Name, model::kDtype<T>, dst.view, &src.view, nullptr, float(scalar), count, site); \
    }
#define MODEL_BINARY(Name)                                                                                       \
    template <typename T>                                                                                        \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& left, const LocalTensor<T>& right, int32_t count, \
        model::Site site = {})                                                                                   \
    {                                                                                                            \
        model::Compute(model::Math::Name, model::kDtype<T>, dst.view, &left.view, &right.view, 0, count, site);  \
    }                                                                                                            \
    inline void Name(Floats dst, Floats left, Floats right, uint64_t lanes, uint8_t repeats,                     \
        const BinaryRepeatParams& params, model::Site site = {})                                                 \
    {                                                                                                            \
        model::ComputeStrided(model::Math::Name, {dst.view, left.view, right.view}, params.strides, lanes, repeats, site); \
    }
#define MODEL_LOGIC(Name)                                                                                        \
    template <typename T>                                                                                        \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& left, const LocalTensor<T>& right, int32_t count, \
        model::Site site = {})                                                                                   \
    {                                                                                                            \
        model::Combine(model::Logic::Name, model::kDtype<T>, dst.view, left.view, right.view, count, site);      \
    }

MODEL_UNARY(Exp)
MODEL_UNARY(Ln)
MODEL_UNARY(Sqrt)
MODEL_UNARY(Abs)
MODEL_WITH_SCALAR(Adds)
MODEL_WITH_SCALAR(Muls)
MODEL_WITH_SCALAR(Maxs)
MODEL_WITH_SCALAR(Mins)
MODEL_BINARY(Add)
MODEL_BINARY(Sub)
MODEL_BINARY(Mul)
MODEL_BINARY(Div)
MODEL_BINARY(Max)
MODEL_BINARY(Min)
MODEL_LOGIC(And)
MODEL_LOGIC(Or)

template <typename T>
void Not(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t count, model::Site site = {})
{
    model::Combine(model::Logic::Not, model::kDtype<T>, dst.view, src.view, src.view, count, site);
}

template <typename T>
void Duplicate(const LocalTensor<T>& dst, T scalar, int32_t count, model::Site site = {})
{
    model::Compute(model::Math::Duplicate, model::kDtype<T>, dst.view, nullptr, nullptr, float(scalar), count, site);
}

template <typename T, typename U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode, uint32_t count, model::Site site = {})
{
    model::Cast(dst.view, model::kDtype<T>, src.view, model::kDtype<U>, mode, count, site);
}

template <typename T>
void Compare(const LocalTensor<uint8_t>& dst, const LocalTensor<T>& left, const LocalTensor<T>& right, CMPMODE mode,
    uint32_t count, model::Site site = {})
{
    model::Compare(dst.view, model::kDtype<T>, left.view, &right.view, 0, mode, count, site);
}

template <typename T>
void Compares(
    const LocalTensor<uint8_t>& dst, const LocalTensor<T>& left, T right, CMPMODE mode, uint32_t count, model::Site site = {})
{
    model::Compare(dst.view, model::kDtype<T>, left.view, nullptr, float(right), mode, count, site);
}

template <typename T>
void Select(const LocalTensor<T>& dst, const LocalTensor<uint8_t>& mask, const LocalTensor<T>& chosen,
    const LocalTensor<T>& otherwise, SELMODE, uint32_t count, model::Site site = {})
{
    model::Select(dst.view, model::kDtype<T>, mask.view, chosen.view, &otherwise.view, 0, count, site);
}

template <typename T>
void Select(const LocalTensor<T>& dst, const LocalTensor<uint8_t>& mask, const LocalTensor<T>& chosen, T otherwise,
    SELMODE, uint32_t count, model::Site site = {})
{
    model::Select(dst.view, model::kDtype<T>, mask.view, chosen.view, nullptr, float(otherwise), count, site);
}

template <typename T>
void CreateVecIndex(const LocalTensor<T>& dst, T first, uint32_t count, model::Site site = {})
{
    model::Compute(model::Math::CreateVecIndex, model::kDtype<T>, dst.view, nullptr, nullptr, float(first), count, site);
}

// The offsets count bytes.
template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint32_t>& offsets, uint32_t base,
    uint32_t count, model::Site site = {})
{
    model::Gather(dst.view, model::kDtype<T>, src[base / sizeof(T)].view, offsets.view, count, site);
}

struct BrcbRepeatParams {
    uint16_t dstBlkStride, dstRepStride;
};

struct CopyRepeatParams {
    CopyRepeatParams(uint16_t dstStride, uint16_t srcStride, uint16_t dstRepeatSize, uint16_t srcRepeatSize)
        : to{dstStride, dstRepeatSize}, from{srcStride, srcRepeatSize} {}
    model::Strides to, from;
};

inline void Brcb(Floats dst, Floats src, uint8_t repeats, const BrcbRepeatParams& params, model::Site site = {})
{
    model::Brcb(dst.view, src.view, repeats, {params.dstBlkStride, params.dstRepStride}, site);
}

inline void Copy(Floats dst, Floats src, uint64_t lanes, uint8_t repeats, const CopyRepeatParams& params, model::Site site = {})
{
    model::Copy(dst.view, src.view, lanes, repeats, params.to, params.from, site);
}

template <ReduceType type>
void ReduceRepeat(Floats dst, Floats src, int32_t lanes, int32_t repeats, int32_t step, int32_t blockStride,
    int32_t repeatStride, ReduceOrder, model::Site site = {})
{
    model::Reduce(model::Math(type), false, dst.view, src.view, lanes, repeats, step, {blockStride, repeatStride}, site);
}

template <ReduceType type>
void ReduceDataBlock(Floats dst, Floats src, int32_t lanes, int32_t repeats, int32_t step, int32_t blockStride,
    int32_t repeatStride, model::Site site = {})
{
    model::Reduce(model::Math(type), true, dst.view, src.view, lanes, repeats, step, {blockStride, repeatStride}, site);
}

} // namespace AscendC
