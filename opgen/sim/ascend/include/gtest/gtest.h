// As much of GoogleTest as the generated unit tests use. The first failure ends its test.
#pragma once

#include <cmath>
#include <stdexcept>
#include <string>
#include <vector>

namespace model {

struct Test {
    const char* name;
    void (*run)();
};

inline std::vector<Test> tests;

inline void Expect(bool holds, const char* text, const char* file, int line)
{
    if (!holds) {
        throw std::runtime_error(std::string(file) + ":" + std::to_string(line) + ": expected " + text);
    }
}

} // namespace model

#define TEST(Suite, Name)                                                                                      \
    static void Suite##Name();                                                                                 \
    static const bool listed##Suite##Name = (model::tests.push_back({#Suite "." #Name, Suite##Name}), true);   \
    static void Suite##Name()
#define GTEST_SKIP() return
#define ASSERT_TRUE(condition) model::Expect(condition, #condition, __FILE__, __LINE__)
#define EXPECT_TRUE ASSERT_TRUE
#define EXPECT_FALSE(condition) ASSERT_TRUE(!(condition))
#define EXPECT_EQ(left, right) ASSERT_TRUE((left) == (right))
#define EXPECT_LE(left, right) ASSERT_TRUE((left) <= (right))
#define EXPECT_NEAR(left, right, error) ASSERT_TRUE(std::fabs((left) - (right)) <= (error))

extern "C" __attribute__((visibility("default"), weak)) const model::Test* model_test(size_t index)
{
    return index < model::tests.size() ? &model::tests[index] : nullptr;
}
