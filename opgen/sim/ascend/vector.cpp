// The vector instructions: their results, and the operands that each chip takes.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core.h"

namespace model {
namespace {

constexpr int64_t kLanes = 64;
constexpr int64_t kBlockFloats = 8;
constexpr int64_t kMostRepeats = 255;
constexpr int64_t kLongestCopyStride = 4095;
constexpr const char* kMathNames[] = {"Add", "Sub", "Mul", "Div", "Max", "Min", "Adds", "Muls", "Maxs", "Mins", "Exp", "Ln",
    "Sqrt", "Abs", "Duplicate", "CreateVecIndex"};

int64_t SizeOf(Dtype dtype)
{
    constexpr int64_t sizes[] = {4, 2, 2, 1, 1, 1, 1, 2, 2, 4, 8, 4};
    return sizes[static_cast<int>(dtype)];
}

bool IsInteger(Dtype dtype) { return dtype >= Dtype::kInt8; }

template <typename T>
const T& At(const uint8_t* data, int64_t index) { return reinterpret_cast<const T*>(data)[index]; }

// A double holds every value but the largest of int64, and those are only ever rounded to float.
double Get(const uint8_t* data, Dtype dtype, int64_t index)
{
    switch (dtype) {
        case Dtype::kFloat: return At<float>(data, index);
        case Dtype::kInt8: return At<int8_t>(data, index);
        case Dtype::kUint8: return data[index];
        case Dtype::kInt16: return At<int16_t>(data, index);
        case Dtype::kInt32: return At<int32_t>(data, index);
        case Dtype::kInt64: return static_cast<float>(At<int64_t>(data, index));
        default: return Widen(dtype, SizeOf(dtype) == 1 ? data[index] : At<uint16_t>(data, index));
    }
}

// An integer saturates, and NaN becomes 0.
void Set(uint8_t* data, Dtype dtype, int64_t index, double value)
{
    if (dtype == Dtype::kFloat) {
        reinterpret_cast<float*>(data)[index] = value;
        return;
    }
    const double end = dtype == Dtype::kUint8 ? 256 : std::ldexp(1, 8 * SizeOf(dtype) - 1), lowest = dtype == Dtype::kUint8 ? 0 : -end;
    const int64_t bits = !IsInteger(dtype) ? Narrow(dtype, value)
                       : std::isnan(value) ? 0
                       : value >= end      ? static_cast<uint64_t>(end) - 1
                                           : static_cast<int64_t>(std::max(value, lowest));
    std::memcpy(data + index * SizeOf(dtype), &bits, SizeOf(dtype));
}

// As the vendor's tables of boundary values have it, a maximum and a minimum pass NaN on.
double Evaluate(Math math, double left, double right)
{
    switch (math) {
        case Math::Add: case Math::Adds: return left + right;
        case Math::Sub: return left - right;
        case Math::Mul: case Math::Muls: return left * right;
        case Math::Div: return left / right;
        case Math::Max: case Math::Maxs: return left > right || std::isnan(left) ? left : right;
        case Math::Min: case Math::Mins: return left < right || std::isnan(left) ? left : right;
        case Math::Exp: return std::exp(static_cast<float>(left));
        case Math::Ln: return std::log(static_cast<float>(left));
        case Math::Sqrt: return std::sqrt(left);
        case Math::Abs: return std::fabs(left);
        default: return right;
    }
}

double Rounded(Rounding rounding, double value)
{
    switch (rounding) {
        case Rounding::CAST_FLOOR: return std::floor(value);
        case Rounding::CAST_CEIL: return std::ceil(value);
        case Rounding::CAST_TRUNC: return std::trunc(value);
        default: return std::nearbyint(value);
    }
}

// The pairs that opgen's dtypes have in the vendor's table for `Cast`, with the modes that each takes.
bool MayCast(Dtype from, Dtype to, Rounding rounding)
{
    using D = Dtype;
    const bool isNewer = CurrentChip().regbase, isPlain = rounding == Rounding::CAST_NONE;
    const auto is = [&](D source, std::initializer_list<D> targets) { return from == source && std::count(targets.begin(), targets.end(), to) > 0; };
    const bool widens = is(D::kInt8, {D::kHalf}) || is(D::kUint8, {D::kHalf}) || is(D::kInt16, {D::kFloat}) || is(D::kHalf, {D::kFloat})
                     || is(D::kBfloat16, {D::kFloat}) || is(D::kInt32, {D::kInt16, D::kInt64}) || is(D::kInt64, {D::kInt32})
                     || (isNewer && (is(D::kE4m3, {D::kFloat}) || is(D::kE5m2, {D::kFloat})));
    const bool rounds = is(D::kFloat, {D::kFloat, D::kBfloat16, D::kInt16, D::kInt32, D::kInt64}) || is(D::kHalf, {D::kInt16, D::kInt32})
                     || is(D::kBfloat16, {D::kInt32}) || is(D::kInt64, {D::kFloat})
                     || (isNewer && (is(D::kHalf, {D::kBfloat16}) || is(D::kBfloat16, {D::kHalf})));
    const bool roundsOnTheNewer = is(D::kHalf, {D::kInt8, D::kUint8}) || is(D::kInt16, {D::kHalf}) || is(D::kInt32, {D::kFloat});
    return (widens && isPlain) || (rounds && !isPlain) || (roundsOnTheNewer && !(isPlain && isNewer)) || is(D::kFloat, {D::kHalf})
        || (isNewer && rounding == Rounding::CAST_RINT && is(D::kFloat, {D::kE4m3, D::kE5m2}));
}

bool Holds(Comparison mode, float left, float right)
{
    switch (mode) {
        case Comparison::LT: return left < right;
        case Comparison::GT: return left > right;
        case Comparison::LE: return left <= right;
        case Comparison::GE: return left >= right;
        case Comparison::EQ: return left == right;
        default: return left != right;
    }
}

void RequireDtype(const Instruction& instruction, Dtype dtype, bool takesBfloat16, bool takesIntegers = false)
{
    const bool isLegal = dtype == Dtype::kFloat || dtype == Dtype::kHalf || (dtype == Dtype::kBfloat16 && takesBfloat16)
                      || ((dtype == Dtype::kInt16 || dtype == Dtype::kInt32) && takesIntegers);
    instruction.Require(isLegal, "this chip does not have it for this dtype");
}

// A source is the destination itself or lies apart from it.
const uint8_t* Source(const Instruction& instruction, const View* src, int64_t bytes, View dst, int64_t dstBytes)
{
    if (src == nullptr) {
        return nullptr;
    }
    const uint8_t* data = instruction.Read(*src, 0, bytes);
    const bool isApart = src->begin + bytes <= dst.begin || dst.begin + dstBytes <= src->begin;
    instruction.Require(isApart || (src->begin == dst.begin && bytes == dstBytes), "the operands overlap in part");
    return data;
}

// The older chips take a count of 0 for no work.
void RequireCount(const Instruction& instruction, int64_t count)
{
    instruction.Require(count > 0 || !CurrentChip().regbase, "a count of 0 is not sure to do nothing on this chip");
}

void RequireRepeats(const Instruction& instruction, int64_t lanes, int64_t repeats)
{
    instruction.Require(lanes >= 1 && lanes <= kLanes, "the mask is from 1 to 64 floats");
    instruction.Require(repeats >= 1 && repeats <= kMostRepeats, "repeatTime is from 1 to 255");
    trace::Repeat(repeats);
}

int64_t BlockAt(Strides strides, int64_t repeat, int64_t lane)
{
    return (repeat * strides.repeat + lane / kBlockFloats * strides.block) * kDataBlock;
}

} // namespace

float Widen(Dtype dtype, uint16_t bits)
{
    if (dtype == Dtype::kE5m2) {
        return Widen(Dtype::kHalf, bits << 8);
    }
    if (dtype == Dtype::kE4m3) {
        return (bits & 0x7F) == 0x7F ? NAN : Widen(Dtype::kHalf, (bits & 0x80) << 8 | (bits & 0x7F) << 7) * 256;
    }
    uint32_t wide = uint32_t{bits} << 16;
    if (dtype == Dtype::kHalf) {
        const bool isFinite = (bits & 0x7C00) != 0x7C00;
        wide = (wide & 0x80000000) | (bits & 0x7FFF) << 13 | (isFinite ? 0 : 0x7F800000);
    }
    float value;
    std::memcpy(&value, &wide, sizeof(value));
    return dtype == Dtype::kHalf ? value * 0x1p112f : value;  // the difference between the exponents' biases
}

// To the nearest even.
uint16_t Narrow(Dtype dtype, float value)
{
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof(bits));
    if (std::isnan(value)) {
        return 0x7FFF;
    }
    if (SizeOf(dtype) == 1) {  // what is too large becomes infinity, or NaN where there is none
        const int fraction = dtype == Dtype::kE4m3 ? 3 : 2, lowest = dtype == Dtype::kE4m3 ? -6 : -14;
        const int exponent = std::clamp(std::ilogb(value), lowest, 20);
        const double code = std::nearbyint(std::ldexp(std::fabs(value), fraction - exponent)) + ((exponent - lowest) << fraction);
        return (bits >> 24 & 0x80) | static_cast<int>(std::min<double>(code, dtype == Dtype::kE4m3 ? 0x7F : 0x7C));
    }
    if (dtype == Dtype::kBfloat16) {
        return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    }
    const uint32_t sign = bits >> 16 & 0x8000;
    if (std::fabs(value) < 0x1p-14f) {
        return sign | static_cast<uint32_t>(std::nearbyint(std::fabs(value) * 0x1p24f));
    }
    const uint32_t rebased = (bits & 0x7FFFFFFF) - (112 << 23);
    return sign | std::min<uint32_t>((rebased + 0xFFF + (rebased >> 13 & 1)) >> 13, 0x7C00);
}

void Compute(Math math, Dtype dtype, View dst, const View* left, const View* right, double scalar, int64_t count, Site site)
{
    const Instruction instruction(kMathNames[static_cast<int>(math)], kVector, site);
    const bool isArithmetic = math != Math::Div && math <= Math::Mins;
    RequireDtype(instruction, dtype, math == Math::Duplicate || (isArithmetic && CurrentChip().regbase), isArithmetic || math >= Math::Duplicate);
    RequireCount(instruction, count);
    const int64_t bytes = count * SizeOf(dtype);
    const uint8_t* first = Source(instruction, left, bytes, dst, bytes);
    const uint8_t* second = Source(instruction, right, bytes, dst, bytes);
    uint8_t* out = instruction.Write(dst, 0, bytes);
    for (int64_t index = 0; index < count; ++index) {
        const double other = second ? Get(second, dtype, index) : math == Math::CreateVecIndex ? scalar + index : scalar;
        Set(out, dtype, index, Evaluate(math, first ? Get(first, dtype, index) : 0, other));
    }
}

// A repeat may write exactly where it reads. One that reads what an earlier one wrote fails the test of order.
void ComputeStrided(Math math, const View (&operands)[3], const Strides (&strides)[3], int64_t lanes, int64_t repeats, Site site)
{
    const Instruction instruction(kMathNames[static_cast<int>(math)], kVector, site);
    RequireRepeats(instruction, lanes, repeats);
    instruction.Require(strides[0].block > 0, "the destination's block stride cannot be 0");
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
        for (int64_t lane = 0; lane < lanes; lane += kBlockFloats) {
            const int64_t count = std::min(kBlockFloats, lanes - lane), bytes = count * sizeof(float);
            const uint8_t* left = instruction.Read(operands[1], BlockAt(strides[1], repeat, lane), bytes);
            const uint8_t* right = instruction.Read(operands[2], BlockAt(strides[2], repeat, lane), bytes);
            uint8_t* out = instruction.Write(operands[0], BlockAt(strides[0], repeat, lane), bytes);
            for (int64_t index = 0; index < count; ++index) {
                Set(out, Dtype::kFloat, index, Evaluate(math, At<float>(left, index), At<float>(right, index)));
            }
        }
    }
}

void Combine(Logic logic, Dtype dtype, View dst, View left, View right, int64_t count, Site site)
{
    const Instruction instruction(logic == Logic::And ? "And" : logic == Logic::Or ? "Or" : "Not", kVector, site);
    instruction.Require(dtype == Dtype::kWord || (dtype == Dtype::kUint8 && CurrentChip().regbase),
        "this chip does not have it for this dtype");
    const int64_t bytes = count * (dtype == Dtype::kWord ? 2 : 1);
    const uint8_t* first = Source(instruction, &left, bytes, dst, bytes);
    const uint8_t* second = Source(instruction, &right, bytes, dst, bytes);
    uint8_t* out = instruction.Write(dst, 0, bytes);
    for (int64_t index = 0; index < bytes; ++index) {
        out[index] = logic == Logic::And ? first[index] & second[index] : logic == Logic::Or ? first[index] | second[index] : ~first[index];
    }
}

void Cast(View dst, Dtype to, View src, Dtype from, Rounding rounding, int64_t count, Site site)
{
    const Instruction instruction("Cast", kVector, site);
    instruction.Require(MayCast(from, to, rounding), "this chip does not have this rounding mode for these dtypes");
    const bool isWhole = from == to || IsInteger(to);
    instruction.Require(rounding <= Rounding::CAST_RINT || isWhole, "the model narrows only to the nearest even");
    RequireCount(instruction, count);
    const uint8_t* in = Source(instruction, &src, count * SizeOf(from), dst, count * SizeOf(to));
    uint8_t* out = instruction.Write(dst, 0, count * SizeOf(to));
    for (int64_t index = 0; index < count; ++index) {
        const double value = Get(in, from, index);
        Set(out, to, index, isWhole ? Rounded(rounding, value) : value);
    }
}

void Compare(View dst, Dtype dtype, View left, const View* right, float scalar, Comparison mode, int64_t count, Site site)
{
    const Instruction instruction("Compare", kVector, site);
    RequireDtype(instruction, dtype, CurrentChip().regbase);
    const int64_t bytes = count * SizeOf(dtype);
    instruction.Require(bytes % (kLanes * sizeof(float)) == 0, "the count must cover whole repeats of 256 bytes");
    const uint8_t* first = Source(instruction, &left, bytes, dst, count / 8);
    const uint8_t* second = Source(instruction, right, bytes, dst, count / 8);
    uint8_t* out = instruction.Write(dst, 0, count / 8);
    std::memset(out, 0, count / 8);
    for (int64_t index = 0; index < count; ++index) {
        out[index / 8] |= Holds(mode, Get(first, dtype, index), second ? Get(second, dtype, index) : scalar) << index % 8;
    }
}

void Select(View dst, Dtype dtype, View mask, View left, const View* right, float scalar, int64_t count, Site site)
{
    const Instruction instruction("Select", kVector, site);
    RequireDtype(instruction, dtype, CurrentChip().regbase);
    RequireFreeScratch("Select", site);
    const int64_t bytes = count * SizeOf(dtype);
    const uint8_t* bits = Source(instruction, &mask, (count + 7) / 8, dst, bytes);
    const uint8_t* first = Source(instruction, &left, bytes, dst, bytes);
    const uint8_t* second = Source(instruction, right, bytes, dst, bytes);
    uint8_t* out = instruction.Write(dst, 0, bytes);
    for (int64_t index = 0; index < count; ++index) {
        const bool isChosen = bits[index / 8] >> index % 8 & 1;
        Set(out, dtype, index, isChosen ? Get(first, dtype, index) : second ? Get(second, dtype, index) : scalar);
    }
}

// The strided instructions read as they write, so operands that overlap fail the test of order.
void Brcb(View dst, View src, int64_t repeats, Strides strides, Site site)
{
    const Instruction instruction("Brcb", kVector, site);
    RequireRepeats(instruction, kLanes, repeats);
    const uint8_t* in = Source(instruction, &src, repeats * kDataBlock, dst, repeats * kBlockFloats * kDataBlock);
    for (int64_t index = 0; index < repeats * kBlockFloats; ++index) {
        const int64_t offset = BlockAt(strides, index / kBlockFloats, index % kBlockFloats * kBlockFloats);
        std::fill_n(reinterpret_cast<float*>(instruction.Write(dst, offset, kDataBlock)), kBlockFloats, Get(in, Dtype::kFloat, index));
    }
}

void Copy(View dst, View src, int64_t lanes, int64_t repeats, Strides to, Strides from, Site site)
{
    const Instruction instruction("Copy", kVector, site);
    RequireRepeats(instruction, lanes, repeats);
    instruction.Require(std::max(to.repeat, from.repeat) <= kLongestCopyStride, "a repeat's stride is 4095 blocks at most");
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
        for (int64_t lane = 0; lane < lanes; lane += kBlockFloats) {
            const int64_t bytes = std::min(kBlockFloats, lanes - lane) * sizeof(float);
            const uint8_t* in = instruction.Read(src, BlockAt(from, repeat, lane), bytes);
            std::memmove(instruction.Write(dst, BlockAt(to, repeat, lane), bytes), in, bytes);
        }
    }
}

void Gather(View dst, Dtype dtype, View src, View offsets, int64_t count, Site site)
{
    const Instruction instruction("Gather", kVector, site);
    const int64_t size = SizeOf(dtype);
    instruction.Require(size == 2 || size == 4 || CurrentChip().regbase, "this chip does not have it for this dtype");
    RequireCount(instruction, count);
    const uint8_t* places = instruction.Read(offsets, 0, count * sizeof(uint32_t));
    uint8_t* out = instruction.Write(dst, 0, count * size);
    for (int64_t index = 0; index < count; ++index) {
        const int64_t offset = At<uint32_t>(places, index), begin = src.begin + offset;
        instruction.Require(offset % size == 0, "an offset is no multiple of the element's size");
        instruction.Require(size > 2 || offset < size << 16 || !CurrentChip().regbase, "an offset is too large for this dtype");
        instruction.Require(begin < dst.begin || begin >= dst.begin + count * size, "the operands overlap");
        std::memcpy(out + index * size, instruction.Read(src, offset, size), size);
    }
}

// To one value for each repeat, or with `byBlock` for each of its data blocks.
void Reduce(Math math, bool byBlock, View dst, View src, int64_t lanes, int64_t repeats, int64_t step, Strides from, Site site)
{
    const Instruction instruction(byBlock ? "ReduceDataBlock" : "ReduceRepeat", kVector, site);
    RequireRepeats(instruction, lanes, repeats);
    // The documents allow 4 bytes, but the vendor's debug build stops at a maximum or a minimum that is not on 8.
    const int64_t alignment = byBlock ? kDataBlock : math == Math::Add ? 4 : 8, width = byBlock ? kBlockFloats : kLanes;
    instruction.Require(byBlock || dst.begin % alignment == 0, "the destination is not aligned to 8 bytes, or for a sum to 4");
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
        float values[kLanes];
        for (int64_t lane = 0; lane < lanes; lane += kBlockFloats) {
            const int64_t bytes = std::min(kBlockFloats, lanes - lane) * sizeof(float);
            std::memcpy(values + lane, instruction.Read(src, BlockAt(from, repeat, lane), bytes), bytes);
        }
        for (int64_t gap = 1; gap < width; gap *= 2) {  // the chip adds neighbours, in a tree
            for (int64_t lane = 0; lane + gap < lanes; lane += 2 * gap) {
                values[lane] = Evaluate(math, values[lane], values[lane + gap]);
            }
        }
        // For a block outside the mask, the older chips write nothing and the newer ones what a reduction starts from.
        const float neutral = math == Math::Add ? 0 : math == Math::Max ? -INFINITY : INFINITY;
        for (int64_t lane = 0; lane < (CurrentChip().regbase ? kLanes : lanes); lane += width) {
            const int64_t place = repeat * step * (kLanes / width) + lane / width;
            std::memcpy(instruction.Write(dst, place * sizeof(float), sizeof(float), alignment), lane < lanes ? values + lane : &neutral, sizeof(float));
        }
    }
}

} // namespace model
