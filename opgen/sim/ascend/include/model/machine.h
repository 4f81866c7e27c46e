// The modelled vector core, as the API's headers call it. A broken rule throws a `Fault` that names the caller's line.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#pragma GCC visibility push(default)
namespace model {

enum class Dtype { kFloat, kHalf, kBfloat16, kE4m3, kE5m2, kInt8, kUint8, kInt16, kWord, kInt32, kInt64, kOther };
enum Pipe { kScalar, kVector, kCopyIn, kCopyOut, kPipes };
enum class Position { VECIN, VECOUT, VECCALC };
enum class Rounding { CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_TRUNC };
enum class Comparison { LT, GT, EQ, LE, GE, NE };
enum class Math { Add, Sub, Mul, Div, Max, Min, Adds, Muls, Maxs, Mins, Exp, Ln, Sqrt, Abs, Duplicate, CreateVecIndex };
enum class Logic { And, Or, Not };

constexpr size_t kSystemWorkspace = 16 << 20;  // bytes at the start of a workspace, which the framework keeps

struct Site {
    Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
    const char* file;
    int line;
};

// An index that knows its caller's line, since `operator[]` can have no further argument.
struct Offset {
    Offset(uint32_t value, Site site = {}) : value(value), site(site) {}
    uint32_t value;
    Site site;
};

// A stretch of UB that ends where its buffer does.
struct View {
    int buffer = -1;
    int64_t begin = 0;
    int64_t end = 0;
};

// An address in global memory, and the one that it was derived from, which says what tensor it has to stay in.
struct Address {
    uint8_t* origin = nullptr;
    int64_t offset = 0;
};

struct Burst {
    int64_t blocks, bytes, globalGap, localGap, elementBytes, leftPadding = 0;
};

struct Strides {
    int64_t block, repeat;
};

struct Chip {
    const char* soc;        // as in CMake: ascend910b
    const char* shortName;  // as the platform reports it: Ascend910B
    bool regbase;
    uint32_t ubSize;
    uint32_t queriedUbSize;
    uint32_t cores;
};

float Widen(Dtype dtype, uint16_t bits);
uint16_t Narrow(Dtype dtype, float value);

int64_t CoreIndex();
[[noreturn]] void Trap(Site site);
View Slice(View view, int64_t bytes, Site site);
int NewQueue(Position position, int depth, int buffers, int64_t bytes, Site site);
View NewBuffer(int64_t bytes, Site site);
View Allocate(int queue, Site site);
void Enqueue(int queue, View view, Pipe from, Site site);
View Dequeue(int queue, Pipe to, Site site);
void Free(int queue, View view, Pipe reader, Pipe writer, Site site);
void Barrier(Pipe pipe);  // `kPipes` stands for all of them
void ResetPipe();
void SyncCores(Site site);
void CleanCache();
void SetFlag(Pipe from, Pipe to, int event, Site site);
void WaitFlag(Pipe from, Pipe to, int event, Site site);
void SetAtomicAdd(bool enabled);

void ReadLocal(void* value, View view, int64_t bytes, Site site);
void WriteLocal(View view, const void* value, int64_t bytes, Site site);
void WriteGlobal(Address address, const void* value, int64_t bytes, Site site);
void ReadGlobal(void* value, Address address, int64_t bytes, Site site);
void CopyIn(View dst, Address src, Burst burst, Site site);
void CopyOut(Address dst, View src, Burst burst, Dtype dtype, Site site);

// Where an operand is missing, `scalar` stands for it.
void Compute(Math math, Dtype dtype, View dst, const View* left, const View* right, double scalar, int64_t count, Site site);
void ComputeStrided(Math math, const View (&operands)[3], const Strides (&strides)[3], int64_t lanes, int64_t repeats, Site site);
void Combine(Logic logic, Dtype dtype, View dst, View left, View right, int64_t count, Site site);
void Cast(View dst, Dtype to, View src, Dtype from, Rounding rounding, int64_t count, Site site);
void Compare(View dst, Dtype dtype, View left, const View* right, float scalar, Comparison mode, int64_t count, Site site);
void Select(View dst, Dtype dtype, View mask, View left, const View* right, float scalar, int64_t count, Site site);
void Brcb(View dst, View src, int64_t repeats, Strides strides, Site site);
void Copy(View dst, View src, int64_t lanes, int64_t repeats, Strides to, Strides from, Site site);
void Gather(View dst, Dtype dtype, View src, View offsets, int64_t count, Site site);
void Reduce(Math math, bool byBlock, View dst, View src, int64_t lanes, int64_t repeats, int64_t step, Strides from, Site site);

// Running a kernel: its tensors are declared, and then each core runs it in turn.
const Chip& CurrentChip();
void DeclareTensor(void* data, int64_t bytes, bool writable);
void ForgetTensor(void* data);
void StartCore(int64_t index);
void DeclareTaskType(bool maySync);
void FinishCore();
// Each core runs until it ends or waits for the others. Only a batch is sure to have them all running at once.
void RunCores(int64_t count, bool isBatch, const std::function<void()>& kernel);

} // namespace model
#pragma GCC visibility pop
