// What a launch did, instruction by instruction, for cost.py to price.
#pragma once

#include <array>

#include "model/machine.h"

namespace model::trace {

// `awaited` is how many instructions of each pipe must have ended before this one starts.
void Issue(const char* name, Pipe pipe, const std::array<uint32_t, kPipes>& awaited);
void Barrier(Pipe pipe);

// These are about the last instruction. A vector one takes a repeat for each 256 bytes of its longest operand, unless
// its call gives the repeats.
void Touch(int64_t bytes);
void Repeat(int64_t repeats);
void Move(int64_t bytes);

} // namespace model::trace
