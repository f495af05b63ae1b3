#include "models/files/checkpoint.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <thread>

#include "models/files/checkpoint_folder.h"
#include "tests/data/scratch_folder.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

std::string CheckpointOf(int64_t steps) {
  std::vector<float> weights(40, static_cast<float>(steps));
  std::vector<float> moment = {1, 2, 3};
  const std::array<std::span<float>, 2> arrays = {weights, moment};
  proto::CheckpointHeader header;
  header.mutable_train_state()->mutable_latest()->set_steps(steps);
  header.set_arrays_crc32c(Crc32cOf(arrays));
  return std::string(EncodeCheckpoint(header, arrays));
}

TEST(Checkpoint, GivesBackItsArraysOnlyToThoseOfTheirSize) {
  const std::string file = CheckpointOf(7);
  const Checkpoint checkpoint = DecodeCheckpoint(absl::Cord(file)).value();
  std::vector<float> weights(40);
  std::vector<float> moment(3);
  using Arrays = std::array<std::span<float>, 2>;
  EXPECT_TRUE(absl::IsDataLoss(checkpoint.CopyTo(Arrays{moment, weights}, {})));
  EXPECT_THAT(weights, testing::Each(0));
  ASSERT_THAT(checkpoint.CopyTo(Arrays{weights, moment}, {}), IsOk());
  EXPECT_THAT(weights, testing::Each(7));
  EXPECT_THAT(moment, testing::ElementsAre(1, 2, 3));
}

TEST(Checkpoint, NoticesEveryFlippedBitAndEveryLength) {
  const std::string whole = CheckpointOf(7);
  const auto is_damaged = [](const std::string& file) {
    return absl::IsDataLoss(DecodeCheckpoint(absl::Cord(file)).status());
  };
  for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string file = whole;
    file[bit / 8] ^= static_cast<char>(1 << bit % 8);
    ASSERT_TRUE(is_damaged(file)) << bit;
  }
  for (size_t size = 0; size < whole.size(); ++size) ASSERT_TRUE(is_damaged(whole.substr(0, size)));
  EXPECT_TRUE(is_damaged(whole + std::string(4, '\0')));
}

class CheckpointFolderTest : public ScratchFolderTest {
 protected:
  CheckpointFolder Open(const std::string& lineage, int keep = 2) {
    proto::CheckpointSpec spec;
    spec.set_dir(root_);
    spec.set_keep(keep);
    return {spec, lineage, [this](const std::string& warning) { warnings_.push_back(warning); }};
  }

  static void Put(CheckpointFolder& folder, std::initializer_list<int64_t> all_steps) {
    for (const int64_t steps : all_steps) {
      folder.Put(steps, [&] { return absl::Cord(CheckpointOf(steps)); });
      ASSERT_THAT(folder.Flush(), IsOk());
    }
  }

  std::vector<std::string> warnings_;
};

TEST_F(CheckpointFolderTest, KeepsTheLastFewAndTouchesNothingElse) {
  Write("notes.checkpoint", "");
  Write("step-0000000001-other.checkpoint", CheckpointOf(1));
  Write("step-0000000098-own.checkpoint", "damaged");
  Write("step-0000000099-own.checkpoint", "damaged");
  CheckpointFolder folder = Open("own");
  Put(folder, {2, 3, 10});
  EXPECT_THAT(Names(), testing::UnorderedElementsAre(
                           "notes.checkpoint", "step-0000000001-other.checkpoint",
                           "step-0000000003-own.checkpoint", "step-0000000010-own.checkpoint",
                           "step-0000000098-own.checkpoint", "step-0000000099-own.checkpoint"));
  EXPECT_TRUE(folder.Newest().value() == CheckpointOf(10));
  EXPECT_THAT(warnings_, testing::ElementsAre(testing::HasSubstr("99"), testing::HasSubstr("98")));
  EXPECT_EQ(FindCheckpoints(root_)->headers_size(), 2);
}

TEST_F(CheckpointFolderTest, RefusesALaterFormat) {
  std::string file = CheckpointOf(1);
  file[8] = 2;
  const uint32_t crc32c = Crc32cOf(std::string_view(file).substr(0, 20));
  std::memcpy(&file[20], &crc32c, sizeof(crc32c));
  Write("step-0000000001-own.checkpoint", file);
  EXPECT_THAT(FindCheckpoints(root_),
              FailsWith(absl::StatusCode::kInvalidArgument, "format version 2", "own.checkpoint"));
}

TEST_F(CheckpointFolderTest, AlwaysHasAWholeOneWhileTwoWritersRace) {
  CheckpointFolder ahead = Open("own", /*keep=*/1);
  CheckpointFolder behind = Open("own", /*keep=*/1);
  Put(ahead, {1});
  const auto write = [](CheckpointFolder* folder, int64_t stride) {
    for (int64_t i = 1; i <= 50; ++i) Put(*folder, {i * stride});
  };
  {
    const std::jthread one(write, &ahead, 3);
    const std::jthread other(write, &behind, 2);
    for (int64_t newest = 0; newest < 150;) {
      const proto::Checkpoints found = FindCheckpoints(root_).value();
      ASSERT_EQ(found.headers_size(), 1);
      ASSERT_THAT(found.warnings(), testing::IsEmpty());
      newest = found.headers(0).train_state().latest().steps();
    }
  }
  EXPECT_THAT(warnings_, testing::IsEmpty());
}

}  // namespace
}  // namespace podring
