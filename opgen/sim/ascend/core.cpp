// A vector core's UB, queues and pipes.
//
// Instructions run at once and in program order, so order on the chip is tracked beside them with vector clocks: each
// pipe numbers its instructions, and knows up to which number each pipe is sure to have finished.

#include "core.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <exception>
#include <memory>
#include <vector>

namespace model {
namespace {

constexpr int64_t kLargestUb = 1 << 20;
constexpr int64_t kScratchBytes = 8 << 10;
constexpr size_t kMostBuffers = 64;
constexpr int kEvents = 8;
constexpr const char* kPipeNames[] = {"scalar", "vector", "MTE2", "MTE3"};

using Clock = std::array<uint32_t, kPipes>;

struct Block {
    Clock written, read;
};

enum class State { kPlain, kFree, kHeld, kQueued };

struct Buffer {
    View view;
    int queue;
    State state;
    Site site;  // where it was last taken
    Pipe waiter = kScalar;
    Clock signal = {};
};

struct Queue {
    Position position;
    size_t depth;
    std::vector<int> free, queued;
};

struct Flag {
    bool isSet;
    Clock signal;
};

struct Core {
    int64_t index = 0;
    int64_t used = 0;
    bool maySync = false, mayBeStale = false;
    Clock issued = {};
    std::array<Clock, kPipes> finished = {};
    std::vector<Block> blocks;
    std::vector<Buffer> buffers;
    std::vector<Queue> queues;
    Flag flags[kPipes][kPipes][kEvents] = {};
};

// A core that waits for the others keeps its stack here, and its state while another has the UB.
struct Fiber {
    static constexpr size_t kStackBytes = 1 << 20;
    std::unique_ptr<char[]> stack{new char[kStackBytes]};
    ucontext_t context, caller;
    const std::function<void()>* kernel;
    std::exception_ptr failure;
    bool isBatch, isWaiting = false;
    Site site;  // of its wait
    Core core;
    std::vector<uint8_t> ub;
};

Chip chip;
Core core;
Fiber* running = nullptr;
alignas(kDataBlock) uint8_t ub[kLargestUb];

Clock Signal(Pipe pipe)
{
    Clock clock = core.finished[pipe];
    clock[pipe] = core.issued[pipe];
    return clock;
}

void Await(Pipe pipe, const Clock& signal)
{
    for (int other = 0; other < kPipes; ++other) {
        core.finished[pipe][other] = std::max(core.finished[pipe][other], signal[other]);
    }
}

View Reserve(int64_t bytes, int queue, Site site)
{
    const int64_t end = core.used + (bytes + kDataBlock - 1) / kDataBlock * kDataBlock;
    if (end > std::min<int64_t>(chip.ubSize, kLargestUb)) {
        Fail(site, "InitBuffer: %lld bytes are more than the %u of UB on %s", (long long)end, chip.ubSize, chip.soc);
    }
    if (bytes <= 0 || core.buffers.size() == kMostBuffers) {
        Fail(site, "InitBuffer: a pipe has at most %zu buffers, and none is empty", kMostBuffers);
    }
    const View view{static_cast<int>(core.buffers.size()), core.used, end};
    core.buffers.push_back({view, queue, queue < 0 ? State::kPlain : State::kFree, site});
    core.blocks.resize(std::max<size_t>(core.blocks.size(), end / kDataBlock));
    core.used = end;
    return view;
}

Queue& QueueAt(int queue, Site site)
{
    if (queue < 0) {
        Fail(site, "the queue is used before its InitBuffer");
    }
    return core.queues[queue];
}

Buffer& Held(const char* name, int queue, View view, Site site)
{
    if (view.buffer < 0 || core.buffers[view.buffer].queue != queue || core.buffers[view.buffer].state != State::kHeld) {
        Fail(site, "%s: the tensor is not one that this queue has handed out", name);
    }
    return core.buffers[view.buffer];
}

Buffer& TakeFirst(std::vector<int>& line, Site site)
{
    Buffer& buffer = core.buffers[line.front()];
    line.erase(line.begin());
    buffer.state = State::kHeld;
    buffer.site = site;
    return buffer;
}

Flag& FlagAt(Pipe from, Pipe to, int event, Site site)
{
    if (event < 0 || event >= kEvents) {
        Fail(site, "an event is from 0 to %d, not %d", kEvents - 1, event);
    }
    return core.flags[from][to][event];
}

void RunFiber()
{
    try {
        (*running->kernel)();
        FinishCore();
    } catch (...) {
        running->failure = std::current_exception();
    }
}

void Resume(Fiber& fiber)
{
    running = &fiber;
    fiber.isWaiting = false;
    swapcontext(&fiber.caller, &fiber.context);
    running = nullptr;
    if (fiber.failure) {
        std::rethrow_exception(fiber.failure);
    }
}

} // namespace

void Fail(Site site, const char* format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    throw Fault{std::string(site.file) + ":" + std::to_string(site.line) + ": " + text};
}

// NaN and huge values of both signs, in every floating dtype, so that garbage spoils a sum, a maximum and a minimum.
void FillWithGarbage(uint8_t* bytes, int64_t count)
{
    static const std::vector<uint16_t> garbage = [] {
        const uint16_t kinds[] = {0x7B7B, 0xFB7B, 0x7FFF};
        std::vector<uint16_t> words(kLargestUb / 2 + 3);
        for (size_t index = 0; index < words.size(); ++index) {
            words[index] = kinds[index % 3];
        }
        return words;
    }();
    static unsigned turn = 0;
    std::memcpy(bytes, &garbage[++turn % 3], count);
}

void UseChip(const Chip& next) { chip = next; }
const Chip& CurrentChip() { return chip; }
int64_t CoreIndex() { return core.index; }
void Trap(Site site) { Fail(site, "the kernel trapped"); }

View Slice(View view, int64_t bytes, Site site)
{
    if (view.begin + bytes >= view.end) {
        Fail(site, "a tensor may not start at or past the end of its buffer, even if nothing uses it");
    }
    return {view.buffer, view.begin + bytes, view.end};
}

void StartCore(int64_t index)
{
    core = Core();
    core.index = index;
    SetAtomicAdd(false);
}

void FinishCore()
{
    for (const Buffer& buffer : core.buffers) {
        if (buffer.state == State::kHeld || buffer.state == State::kQueued) {
            Fail(buffer.site, "the kernel ends without FreeTensor for the tensor that is taken here");
        }
    }
}

void RunCores(int64_t count, bool isBatch, const std::function<void()>& kernel)
{
    std::vector<std::unique_ptr<Fiber>> waiting;
    ForgetLines();
    for (int64_t index = 0; index < count; ++index) {
        Fiber& fiber = *waiting.emplace_back(new Fiber);
        fiber.kernel = &kernel;
        fiber.isBatch = isBatch || count == 1;
        getcontext(&fiber.context);
        fiber.context.uc_stack = {fiber.stack.get(), 0, Fiber::kStackBytes};
        fiber.context.uc_link = &fiber.caller;
        makecontext(&fiber.context, RunFiber, 0);
        StartCore(index);
        Resume(fiber);
        waiting.resize(waiting.size() - !fiber.isWaiting);
    }
    while (!waiting.empty()) {
        if (static_cast<int64_t>(waiting.size()) < count) {
            Fail(waiting[0]->site, "SyncAll: another core ends without it, so this one would hang");
        }
        ForgetLines();
        for (const auto& fiber : waiting) {
            Resume(*fiber);
        }
        waiting.erase(std::remove_if(waiting.begin(), waiting.end(), [](const auto& fiber) { return !fiber->isWaiting; }), waiting.end());
    }
}

void DeclareTaskType(bool maySync) { core.maySync = maySync; }
bool MayBeStale() { return core.mayBeStale; }
void CleanCache() { core.mayBeStale = false; }

void SyncCores(Site site)
{
    if (!core.maySync || running == nullptr || !running->isBatch) {
        Fail(site, "SyncAll: it needs the task type MIX_AIV_1_0, and the schedule mode in which all cores start at once");
    }
    Barrier(kPipes);
    Fiber& fiber = *running;
    fiber.isWaiting = true;
    fiber.site = site;
    fiber.ub.assign(ub, ub + core.used);
    fiber.core = std::move(core);
    swapcontext(&fiber.context, &fiber.caller);
    core = std::move(fiber.core);
    std::copy(fiber.ub.begin(), fiber.ub.end(), ub);
    core.mayBeStale = true;
}

// What still uses the old buffers keeps its place in the order, so a new one over them must wait for it.
void ResetPipe()
{
    FinishCore();
    core.buffers.clear();
    core.queues.clear();
    core.used = 0;
}

void RequireFreeScratch(const char* name, Site site)
{
    if (!chip.regbase && core.used > chip.ubSize - kScratchBytes) {
        Fail(site, "%s works in the last 8 KiB of UB on %s, and a buffer lies there", name, chip.soc);
    }
}

View NewBuffer(int64_t bytes, Site site)
{
    const View view = Reserve(bytes, -1, site);
    FillWithGarbage(ub + view.begin, view.end - view.begin);
    return view;
}

int NewQueue(Position position, int depth, int buffers, int64_t bytes, Site site)
{
    const int queue = core.queues.size();
    core.queues.push_back({position, static_cast<size_t>(depth), {}, {}});
    for (int count = 0; count < buffers; ++count) {
        core.queues.back().free.push_back(Reserve(bytes, queue, site).buffer);
    }
    const auto isRival = [&](const Buffer& other) { return other.queue >= 0 && core.queues[other.queue].position == position; };
    if (std::count_if(core.buffers.begin(), core.buffers.end(), isRival) > kEvents) {
        Fail(site, "InitBuffer: the queues of one position have %d events, and so at most that many buffers", kEvents);
    }
    return queue;
}

View Allocate(int queue, Site site)
{
    if (QueueAt(queue, site).free.empty()) {
        Fail(site, "AllocTensor: the queue has no free buffer, so the core would hang");
    }
    const Buffer& buffer = TakeFirst(core.queues[queue].free, site);
    Await(buffer.waiter, buffer.signal);
    FillWithGarbage(ub + buffer.view.begin, buffer.view.end - buffer.view.begin);
    return buffer.view;
}

void Enqueue(int queue, View view, Pipe from, Site site)
{
    Queue& line = QueueAt(queue, site);
    Buffer& buffer = Held("EnQue", queue, view, site);
    if (line.queued.size() == line.depth) {
        Fail(site, "EnQue: the queue is full at its depth of %zu", line.depth);
    }
    buffer.state = State::kQueued;
    buffer.signal = Signal(from);
    line.queued.push_back(view.buffer);
}

View Dequeue(int queue, Pipe to, Site site)
{
    if (QueueAt(queue, site).queued.empty()) {
        Fail(site, "DeQue: the queue is empty, so the core would hang");
    }
    const Buffer& buffer = TakeFirst(core.queues[queue].queued, site);
    Await(to, buffer.signal);
    return buffer.view;
}

void Free(int queue, View view, Pipe reader, Pipe writer, Site site)
{
    Queue& line = QueueAt(queue, site);
    Buffer& buffer = Held("FreeTensor", queue, view, site);
    buffer.state = State::kFree;
    buffer.signal = Signal(reader);
    buffer.waiter = writer;
    line.free.push_back(view.buffer);
}

void Barrier(Pipe pipe)
{
    trace::Barrier(pipe == kPipes ? kVector : pipe);
    for (int waiter = 0; waiter < kPipes; ++waiter) {
        if (pipe == kPipes || pipe == waiter) {
            Await(Pipe(waiter), pipe == kPipes ? core.issued : Signal(pipe));
        }
    }
}

void SetFlag(Pipe from, Pipe to, int event, Site site)
{
    Flag& flag = FlagAt(from, to, event, site);
    if (flag.isSet) {
        Fail(site, "SetFlag: the flag is set already");
    }
    flag = {true, Signal(from)};
}

void WaitFlag(Pipe from, Pipe to, int event, Site site)
{
    Flag& flag = FlagAt(from, to, event, site);
    if (!flag.isSet) {
        Fail(site, "WaitFlag: nothing has set the flag, so the core would hang");
    }
    flag.isSet = false;
    Await(to, flag.signal);
}

Instruction::Instruction(const char* name, Pipe pipe, Site site) : name_(name), pipe_(pipe), site_(site)
{
    Clock awaited = core.finished[pipe];
    for (int other = 0; other < kPipes; ++other) {  // the scalar unit issues it, so its waits count too
        awaited[other] = std::max(awaited[other], core.finished[kScalar][other]);
    }
    trace::Issue(name, pipe, awaited);
    ++core.issued[pipe];
    core.finished[kScalar][kScalar] = core.issued[kScalar];  // the scalar unit keeps its own order
}

void Instruction::Require(bool holds, const char* rule) const
{
    if (!holds) {
        Fail(site_, "%s: %s", name_, rule);
    }
}

int64_t Instruction::Locate(View view, int64_t offset, int64_t bytes, int64_t alignment) const
{
    Require(view.buffer >= 0 && view.buffer < static_cast<int>(core.buffers.size()), "an operand has no buffer");
    const State state = core.buffers[view.buffer].state;
    Require(state == State::kPlain || state == State::kHeld, "an operand is used after its EnQue or FreeTensor");
    Require(view.begin % alignment == 0, "an operand in UB is not aligned to 32 bytes");
    Require(bytes >= 0 && view.begin + offset + bytes <= view.end, "an operand runs past the end of its buffer");
    trace::Touch(bytes);
    return view.begin + offset;
}

const uint8_t* Instruction::Read(View view, int64_t offset, int64_t bytes, int64_t alignment) const
{
    const int64_t begin = Locate(view, offset, bytes, alignment);
    for (int64_t index = begin / kDataBlock; index * kDataBlock < begin + bytes; ++index) {
        Block& block = core.blocks[index];
        for (int writer = 0; writer < kPipes; ++writer) {
            if (block.written[writer] > core.finished[pipe_][writer]) {
                Fail(site_, "%s: no queue, flag or barrier orders this read after the %s pipe's write", name_, kPipeNames[writer]);
            }
        }
        block.read[pipe_] = pipe_ == kScalar ? 0 : core.issued[pipe_];  // a scalar read is over before the next issue
    }
    return ub + begin;
}

uint8_t* Instruction::Write(View view, int64_t offset, int64_t bytes, int64_t alignment) const
{
    const int64_t begin = Locate(view, offset, bytes, alignment);
    for (int64_t index = begin / kDataBlock; index * kDataBlock < begin + bytes; ++index) {
        Block& block = core.blocks[index];
        for (int other = 0; other < kPipes; ++other) {
            if (other != pipe_ && std::max(block.read[other], block.written[other]) > core.finished[pipe_][other]) {
                Fail(site_, "%s: no queue or flag orders this write after the %s pipe's use", name_, kPipeNames[other]);
            }
        }
        block.written = {};
        block.written[pipe_] = core.issued[pipe_];
    }
    return ub + begin;
}

} // namespace model
