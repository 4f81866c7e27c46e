// What the parts of the model share.
#pragma once

#include <string>

#include "model/machine.h"
#include "trace.h"

namespace model {

constexpr int64_t kDataBlock = 32;

struct Fault {
    std::string message;
};

[[noreturn]] __attribute__((format(printf, 2, 3))) void Fail(Site site, const char* format, ...);
void UseChip(const Chip& chip);
void FillWithGarbage(uint8_t* bytes, int64_t count);
bool MayBeStale();   // this core's cache
void ForgetLines();  // that scalar units have written
// The 8 KiB in which some instructions of the older chips work must not hold a buffer.
void RequireFreeScratch(const char* name, Site site);

// One instruction on one pipe. It reaches UB only through here, which checks place, ownership and order.
class Instruction {
public:
    Instruction(const char* name, Pipe pipe, Site site);
    const uint8_t* Read(View view, int64_t offset, int64_t bytes, int64_t alignment = kDataBlock) const;
    uint8_t* Write(View view, int64_t offset, int64_t bytes, int64_t alignment = kDataBlock) const;
    void Require(bool holds, const char* rule) const;

private:
    int64_t Locate(View view, int64_t offset, int64_t bytes, int64_t alignment) const;
    const char* name_;
    Pipe pipe_;
    Site site_;
};

} // namespace model
