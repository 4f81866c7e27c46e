#include "trace.h"

#include <algorithm>
#include <vector>

namespace model::trace {
namespace {

constexpr int64_t kRepeatBytes = 256;

// As `_Step` in model.py.
struct Step {
    const char* name;  // null for a barrier
    int64_t core, pipe, repeats, bytes;
    std::array<uint32_t, kPipes> awaited;
};

bool isOn = false;
std::vector<Step> steps;

} // namespace

void Issue(const char* name, Pipe pipe, const std::array<uint32_t, kPipes>& awaited)
{
    if (isOn) {
        steps.push_back({name, CoreIndex(), pipe, 0, 0, awaited});
    }
}

void Barrier(Pipe pipe) { Issue(nullptr, pipe, {}); }
void Touch(int64_t bytes) { Repeat((bytes + kRepeatBytes - 1) / kRepeatBytes); }

void Repeat(int64_t repeats)
{
    if (!steps.empty()) {
        steps.back().repeats = std::max(steps.back().repeats, repeats);
    }
}

void Move(int64_t bytes)
{
    if (!steps.empty()) {
        steps.back().bytes += bytes;
    }
}

extern "C" void model_trace(bool enabled)
{
    isOn = enabled;
    steps.clear();
}

extern "C" const void* model_steps(size_t* count)
{
    *count = steps.size();
    return steps.data();
}

} // namespace model::trace
