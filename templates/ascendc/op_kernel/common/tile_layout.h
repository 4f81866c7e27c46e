// The figures that the host's plan and the kernels both rely on.
#pragma once

#include <cstdint>

namespace opgen {

constexpr int32_t kDataBlock = 32;       // bytes; every operand in UB starts on a multiple of it
constexpr int32_t kLanes = 64;           // the floats in one repeat of a vector instruction
constexpr int32_t kMostRows = kLanes;    // in a tile, so that one value for each row is one repeat
constexpr int32_t kColumnUnit = 256;     // cores share a row in multiples of this, so their bursts stay aligned
constexpr int32_t kScratchFloats = 512;  // for reductions, and for spreading a row's value over its columns

// A call is rows by columns. These bits say which of the two a tensor has; over the other it is broadcast.
constexpr uint32_t kHasRows = 1;
constexpr uint32_t kHasColumns = 2;
constexpr uint32_t kDense = kHasRows | kHasColumns;
constexpr uint32_t kUnwanted = 4;  // a gradient that the caller has no use for

} // namespace opgen
