// Global memory, and the copies between it and UB.

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <vector>

#include "core.h"

namespace model {
namespace {

constexpr int64_t kMostBlocks = 4095;
constexpr uintptr_t kCacheLine = 64;
constexpr int64_t kLongestBlock = (1 << 21) - 1;

struct Region {
    uint8_t* data;
    int64_t bytes;
    bool writable;
};

std::vector<Region> tensors;
bool addsAtomically = false;
std::unordered_map<uintptr_t, int64_t> dirtyLines;  // and the core whose cache holds each

uint8_t* Reach(const Instruction& instruction, Address address, int64_t bytes, bool writes)
{
    trace::Move(bytes);
    bool isInside = false;
    for (const Region& tensor : tensors) {
        const int64_t begin = address.origin - tensor.data + address.offset;
        const bool isOrigin = tensor.data <= address.origin && address.origin < tensor.data + tensor.bytes;
        if (isOrigin && begin >= 0 && bytes <= tensor.bytes - begin) {
            if (tensor.writable || !writes) {
                return tensor.data + begin;
            }
            isInside = true;
        }
    }
    instruction.Require(false, isInside ? "it writes to an input" : "it reaches outside its tensor in global memory");
    return nullptr;
}

// The bytes that a block takes in UB.
int64_t CheckedPitch(const Instruction& instruction, Burst burst)
{
    instruction.Require(burst.blocks <= kMostBlocks, "blockCount is 4095 at most");
    instruction.Require(burst.bytes <= kLongestBlock, "blockLen is 2097151 at most");
    instruction.Require(burst.bytes % burst.elementBytes == 0, "blockLen is no multiple of the element's size");
    instruction.Require(burst.leftPadding * burst.elementBytes <= kDataBlock, "leftPadding is 32 bytes at most");
    return (burst.leftPadding * burst.elementBytes + burst.bytes + kDataBlock - 1) / kDataBlock * kDataBlock;
}

} // namespace

void DeclareTensor(void* data, int64_t bytes, bool writable)
{
    tensors.push_back({static_cast<uint8_t*>(data), bytes, writable});
}

void ForgetTensor(void* data)
{
    const auto isIt = [&](const Region& tensor) { return tensor.data == data; };
    tensors.erase(std::remove_if(tensors.begin(), tensors.end(), isIt), tensors.end());
}

void SetAtomicAdd(bool enabled) { addsAtomically = enabled; }

void ReadLocal(void* value, View view, int64_t bytes, Site site)
{
    std::memcpy(value, Instruction("GetValue", kScalar, site).Read(view, 0, bytes, bytes), bytes);
}

void WriteLocal(View view, const void* value, int64_t bytes, Site site)
{
    std::memcpy(Instruction("SetValue", kScalar, site).Write(view, 0, bytes, bytes), value, bytes);
}

// The scalar unit reaches global memory through a cache of its core, which knows nothing of the others or of copies.
void ReadGlobal(void* value, Address address, int64_t bytes, Site site)
{
    const Instruction instruction("GetValue", kScalar, site);
    const uint8_t* global = Reach(instruction, address, bytes, false);
    const auto isWritten = [&](const Region& tensor) { return tensor.writable && tensor.data <= global && global < tensor.data + tensor.bytes; };
    instruction.Require(!MayBeStale() || std::none_of(tensors.begin(), tensors.end(), isWritten), "the cache is not cleaned since SyncAll");
    std::memcpy(value, global, bytes);
}

void WriteGlobal(Address address, const void* value, int64_t bytes, Site site)
{
    const Instruction instruction("SetValue", kScalar, site);
    uint8_t* global = Reach(instruction, address, bytes, true);
    const auto [line, isNew] = dirtyLines.emplace(reinterpret_cast<uintptr_t>(global) / kCacheLine, CoreIndex());
    instruction.Require(line->second == CoreIndex(), "another core has written to this cache line, and one would undo the other");
    std::memcpy(global, value, bytes);
}

void ForgetLines() { dirtyLines.clear(); }

void CopyIn(View dst, Address src, Burst burst, Site site)
{
    const Instruction instruction("DataCopyPad", kCopyIn, site);
    const int64_t pitch = CheckedPitch(instruction, burst);
    for (int64_t block = 0; block < burst.blocks && burst.bytes > 0; ++block) {
        uint8_t* local = instruction.Write(dst, block * (pitch + burst.localGap * kDataBlock), pitch);
        const int64_t left = burst.leftPadding * burst.elementBytes;
        FillWithGarbage(local, left);
        std::memcpy(local + left, Reach(instruction, src, burst.bytes, false), burst.bytes);
        FillWithGarbage(local + left + burst.bytes, pitch - left - burst.bytes);
        src.offset += burst.bytes + burst.globalGap;
    }
}

void CopyOut(Address dst, View src, Burst burst, Dtype dtype, Site site)
{
    const Instruction instruction("DataCopyPad", kCopyOut, site);
    const int64_t pitch = CheckedPitch(instruction, burst);
    instruction.Require(!addsAtomically || dtype == Dtype::kFloat, "SetAtomicAdd<float> is still in force");
    for (int64_t block = 0; block < burst.blocks && burst.bytes > 0; ++block) {
        const uint8_t* local = instruction.Read(src, block * (pitch + burst.localGap * kDataBlock), pitch);
        uint8_t* global = Reach(instruction, dst, burst.bytes, true);
        if (addsAtomically) {
            for (size_t index = 0; index < burst.bytes / sizeof(float); ++index) {
                reinterpret_cast<float*>(global)[index] += reinterpret_cast<const float*>(local)[index];
            }
        } else {
            std::memcpy(global, local, burst.bytes);
        }
        dst.offset += burst.bytes + burst.globalGap;
    }
}

} // namespace model
