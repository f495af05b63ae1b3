#include "executor/collective/probe.h"

#include <gtest/gtest.h>

#include "tests/data/status_matchers.h"

namespace podring {
namespace {

class LyingLink final : public Link {
 public:
  bool TrySend(const Frame& /*frame*/) override { return true; }
  std::optional<Frame> Peek() override { return Frame{.header = {.floats = 1}, .values = &lie_}; }
  void Pop() override {}
  bool Flush() override { return true; }
  absl::Status Wait(Interest /*interest*/, absl::Duration /*timeout*/) override {
    return absl::OkStatus();
  }

 private:
  float lie_ = 42;
};

TEST(Probe, NoticesAWrongSum) {
  LyingLink link;
  EXPECT_THAT(Probe({}, {.placement = {0, 2, 2}, .link = &link}),
              FailsWith(absl::StatusCode::kDataLoss, "wrong sum", ""));
}

}  // namespace
}  // namespace podring
