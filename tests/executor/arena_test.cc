// Built with the address sanitizer, whatever the preset.

#include "executor/host/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <span>

namespace podring {
namespace {

void WriteAt(std::span<float> tensor, int64_t index) {
  static_cast<volatile float*>(tensor.data())[index] = 1;
}

TEST(ArenaDeathTest, CatchesAStepPastEitherEndOfATensor) {
  for (const int64_t floats : {5, 16}) {
    Arena arena;
    arena.Allocate(1024);
    const std::span<float> tensor = arena.Allocate(floats);
    arena.Allocate(1024);
    WriteAt(tensor, 0);
    WriteAt(tensor, floats - 1);
    EXPECT_DEATH(WriteAt(tensor, floats), "use-after-poison");
    EXPECT_DEATH(WriteAt(tensor, floats + 64), "use-after-poison");
    EXPECT_DEATH(WriteAt(tensor, -1), "use-after-poison");
  }
}

TEST(ArenaTest, GuardsChangeNeitherAlignmentNorTheCountAndEndWithTheArena) {
  for (const int64_t floats : {5, 1000, 16 << 20}) {
    Arena arena;
    const std::span<float> tensor = arena.Allocate(floats);
    arena.Touch();
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data()) % 64, 0);
    EXPECT_EQ(arena.allocated_bytes(), (floats + 15) / 16 * 64);
    EXPECT_EQ(std::ranges::count(tensor, 0.0F), floats);
  }
}

}  // namespace
}  // namespace podring
