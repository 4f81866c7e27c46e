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
constexpr const char* kMathNames[] = {
    "Add", "Sub", "Mul", "Div", "Max", "Min", "Adds", "Muls", "Exp", "Ln", "Sqrt", "Abs", "Duplicate"};

int64_t SizeOf(Dtype dtype) { return dtype == Dtype::kFloat ? 4 : 2; }

float Get(const uint8_t* data, Dtype dtype, int64_t index)
{
    return dtype == Dtype::kFloat ? reinterpret_cast<const float*>(data)[index]
                                  : Widen(dtype, reinterpret_cast<const uint16_t*>(data)[index]);
}

void Set(uint8_t* data, Dtype dtype, int64_t index, float value)
{
    if (dtype == Dtype::kFloat) {
        reinterpret_cast<float*>(data)[index] = value;
    } else {
        reinterpret_cast<uint16_t*>(data)[index] = Narrow(dtype, value);
    }
}

// No document says what a maximum makes of NaN, so the model drops it, which is the harder case for a kernel.
float Evaluate(Math math, float left, float right)
{
    switch (math) {
        case Math::Add: case Math::Adds: return left + right;
        case Math::Sub: return left - right;
        case Math::Mul: case Math::Muls: return left * right;
        case Math::Div: return left / right;
        case Math::Max: return std::fmax(left, right);
        case Math::Min: return std::fmin(left, right);
        case Math::Exp: return std::exp(left);
        case Math::Ln: return std::log(left);
        case Math::Sqrt: return std::sqrt(left);
        case Math::Abs: return std::fabs(left);
        default: return right;
    }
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

void RequireDtype(const Instruction& instruction, Dtype dtype, bool takesBfloat16)
{
    const bool isLegal = dtype == Dtype::kFloat || dtype == Dtype::kHalf || (dtype == Dtype::kBfloat16 && takesBfloat16);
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

void Compute(Math math, Dtype dtype, View dst, const View* left, const View* right, float scalar, int64_t count, Site site)
{
    const Instruction instruction(kMathNames[static_cast<int>(math)], kVector, site);
    const bool isArithmetic = math != Math::Div && math <= Math::Muls;
    RequireDtype(instruction, dtype, math == Math::Duplicate || (isArithmetic && CurrentChip().regbase));
    const int64_t bytes = count * SizeOf(dtype);
    const uint8_t* first = Source(instruction, left, bytes, dst, bytes);
    const uint8_t* second = Source(instruction, right, bytes, dst, bytes);
    uint8_t* out = instruction.Write(dst, 0, bytes);
    for (int64_t index = 0; index < count; ++index) {
        Set(out, dtype, index, Evaluate(math, first ? Get(first, dtype, index) : 0, second ? Get(second, dtype, index) : scalar));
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
    RequireDtype(instruction, to, true);
    RequireDtype(instruction, from, true);
    const bool rounds = rounding != Rounding::CAST_NONE;
    const bool isLegal = from == Dtype::kFloat ? rounds || to == Dtype::kHalf
                       : to == Dtype::kFloat   ? !rounds
                                               : rounds && from != to && CurrentChip().regbase;
    instruction.Require(isLegal, "this chip does not have this rounding mode for these dtypes");
    instruction.Require(rounding != Rounding::CAST_FLOOR || from == to, "the model narrows only to the nearest even");
    const uint8_t* in = Source(instruction, &src, count * SizeOf(from), dst, count * SizeOf(to));
    uint8_t* out = instruction.Write(dst, 0, count * SizeOf(to));
    for (int64_t index = 0; index < count; ++index) {
        const float value = Get(in, from, index);
        Set(out, to, index, from != to ? value : rounding == Rounding::CAST_FLOOR ? std::floor(value) : std::nearbyint(value));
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

void Reduce(Math math, View dst, View src, int64_t lanes, int64_t repeats, int64_t step, Strides from, Site site)
{
    const Instruction instruction("WholeReduce", kVector, site);
    RequireRepeats(instruction, lanes, repeats);
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
        float values[kLanes];
        for (int64_t lane = 0; lane < lanes; lane += kBlockFloats) {
            const int64_t bytes = std::min(kBlockFloats, lanes - lane) * sizeof(float);
            std::memcpy(values + lane, instruction.Read(src, BlockAt(from, repeat, lane), bytes), bytes);
        }
        for (int64_t gap = 1; gap < lanes; gap *= 2) {  // the chip adds neighbours, in a tree
            for (int64_t lane = 0; lane + gap < lanes; lane += 2 * gap) {
                values[lane] = Evaluate(math, values[lane], values[lane + gap]);
            }
        }
        std::memcpy(instruction.Write(dst, repeat * step * sizeof(float), sizeof(float), sizeof(float)), values, sizeof(float));
    }
}

} // namespace model
