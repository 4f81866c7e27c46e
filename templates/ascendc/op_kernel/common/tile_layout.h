// What the host's plan tells a kernel, and the figures that both rely on.
#pragma once

#include <cstdint>

namespace opgen {

constexpr int32_t kDataBlock = 32;     // bytes; every operand in UB starts on a multiple of it
constexpr int32_t kLanes = 64;         // the floats in one repeat of a vector instruction
constexpr int32_t kMostRows = kLanes;  // in a tile, so that one value for each row is one repeat
constexpr int32_t kColumnUnit = 256;   // cores share a row in multiples of this, so their bursts stay aligned
constexpr int32_t kMostDimensions = 6;
constexpr int32_t kMostHomes = 32;
constexpr int32_t kLinksHome = 2;     // of a scatter's chains, after those of its two inputs
constexpr int32_t kMostStaged = 512;  // the elements of a strided row that come in at once, each on a data block
constexpr int32_t kCacheLine = 64;  // bytes; the scalar units of two cores must not write to the same one

enum class Dtype : uint32_t {
    kFloat32, kFloat16, kBfloat16, kInt8, kUint8, kInt16, kInt32, kInt64, kBool, kFloat8E4m3fn, kFloat8E5m2
};

// A summed tensor is the gradient of a broadcast one. A given one is what the forward has saved, so no stage writes it.
enum class Role : uint32_t { kUnwanted, kPlain, kSummed, kGiven };

// A tensor with its leading dimensions folded. Its stride is 0 along a dimension that it is broadcast over.
struct Layout {
    int64_t sizes[kMostDimensions];
    int64_t strides[kMostDimensions];
    int64_t start;  // in the workspace; -1 for a tensor of the caller
    Dtype dtype;
    Role role;
    uint32_t elementBytes;
    uint16_t rank;
    uint16_t unfolded;  // the dimensions that its first stands for, if they do not merge; they follow the others
};

// One step of a kernel, which all its cores finish before any starts the next.
struct Stage {
    int64_t batches;
    int64_t rows;        // in each batch
    int64_t columns;     // that the cores share, if nothing reads a whole row
    uint32_t rowGroups;  // the cores form a grid of row groups by column groups; 0 if nothing needs the stage
    uint32_t columnGroups;
    uint32_t waits;     // whether it reads what the last stage has written
    uint32_t inPasses;  // whether a row is too wide for a tile
    uint32_t block;     // the elements that a buffer holds
    uint32_t tileRows;
    uint32_t chunk;      // the most columns in a tile
    uint32_t alignment;  // the elements that fill a data block in the narrowest dtype
    uint32_t buffers;
    uint32_t inputBytes;
    uint32_t resultBytes;
    uint32_t workBytes;
    // Where each part of the work buffer starts, in bytes. The scratch comes first.
    uint32_t lateScratch;
    uint32_t rowValues;
    uint32_t elementValues;
    uint32_t spares;
    uint32_t masks;
    uint32_t staging;  // for strided rows; 0 if the call has none
    // A home is where a sum, or an input that would be fetched again, stays in UB. It is 0 if there is none.
    uint32_t homes[kMostHomes];
};

} // namespace opgen
