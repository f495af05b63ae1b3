// The turns of a pod group that a test cluster does not readily produce.

#include "k8s/pod_group.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace podring::k8s {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class PodGroupTest : public testing::Test {
 protected:
  PodGroupTest() {
    group_.Add(0);
    group_.Add(1);
    EXPECT_THAT(group_.Place({}), ElementsAre(0, 1));
    pods_["j-exec-0"] =
        pods_["j-exec-1"] = {.phase = PodState::Phase::kRunning, .holds_place = true};
  }

  PodGroup group_{{.id = "j"}, 2};
  PodGroup::States pods_;
};

TEST_F(PodGroupTest, NamesThePodOnALostNodeThatHoldsThePlace) {
  group_.Add(2);
  EXPECT_EQ(group_.BlockerOf(2, pods_), std::nullopt);
  pods_["j-exec-1"].terminating = true;
  group_.Remove(1);
  EXPECT_THAT(group_.Place(pods_), IsEmpty());
  EXPECT_EQ(group_.BlockerOf(2, pods_), "j-exec-1");

  pods_["j-exec-1"] = {.phase = PodState::Phase::kEnded};
  EXPECT_THAT(group_.Place(pods_), ElementsAre(2));
  EXPECT_EQ(group_.name(), "j");
}

TEST_F(PodGroupTest, DoesNotWaitForLostNodesOnceNoPodIsLeft) {
  for (const int executor : {0, 1}) {
    group_.Remove(executor);
    group_.Add(executor + 2);
  }
  EXPECT_THAT(group_.Place(pods_), ElementsAre(2, 3));
  EXPECT_EQ(group_.name(), "j-2");
}

TEST_F(PodGroupTest, APodThatWasNeverCreatedHoldsItsPlaceOnlyUntilItIsGivenUp) {
  pods_.erase("j-exec-1");
  group_.Add(2);
  group_.Add(3);
  EXPECT_THAT(group_.Place(pods_), IsEmpty());
  group_.Remove(1);
  group_.Remove(2);
  EXPECT_THAT(group_.Place(pods_), ElementsAre(3));
}

}  // namespace
}  // namespace podring::k8s
