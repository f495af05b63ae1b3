// How the flags and a model's own recipe come together.

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include "driver/job/job_spec.h"
#include "models/graph/parameter_groups.h"
#include "models/zoo/zoo.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

using Optimizer = FitOptions::Optimizer;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr const char* kTwoGroups = R"(optimizer {
  kind: ADAM learning_rate: 0.003 weight_decay: 0.1 beta1: 0.8
  groups { parameters: ["fc1.weight", "fc2.weight", "fc3.weight"] rate_factors: [1, 0.5, 0.25] }
  groups { parameters: ["fc1.bias", "fc2.bias", "fc3.bias"] rate_factors: [1, 0.5, 0.25]
           settings { weight_decay: 0 } }
})";

class RecipeTest : public testing::Test {
 protected:
  absl::Status Merge(const std::string& recipe, const FitOptions& flags) {
    *source_.saved.mutable_graph() = ZooModel("mlp", {.channels = 4}, 3)->graph();
    EXPECT_TRUE(
        google::protobuf::TextFormat::ParseFromString(recipe, source_.saved.mutable_recipe()));
    const auto notes = CompleteJobSpec(flags, source_, spec_);
    notes_ = notes.value_or(std::vector<std::string>());
    return notes.status();
  }

  const proto::OptimizerSpec& optimizer() const { return spec_.training().optimizer(); }

  // With every setting that applies to the parameter.
  proto::ParameterGroup GroupFor(const std::string& name) const {
    proto::Variable variable;
    variable.set_name(name);
    const int index = GroupOf(optimizer(), variable);
    proto::ParameterGroup group;
    *group.mutable_settings() = optimizer();
    if (index >= 0) group.MergeFrom(optimizer().groups(index));
    return group;
  }

  ModelSource source_ = {.name = "model.py"};
  proto::JobSpec spec_;
  std::vector<std::string> notes_;
};

TEST_F(RecipeTest, AFlagReplacesOnlyItsOwnSetting) {
  ASSERT_THAT(Merge(kTwoGroups, {.epochs = 2, .weight_decay = 0.5}), IsOk());
  EXPECT_EQ(optimizer().kind(), proto::OptimizerSpec::ADAM);
  EXPECT_EQ(optimizer().learning_rate(), 0.003);
  EXPECT_EQ(optimizer().beta1(), 0.8);
  EXPECT_EQ(optimizer().beta2(), 0.999);
  EXPECT_EQ(GroupFor("fc1.weight").settings().weight_decay(), 0.5);
  EXPECT_EQ(GroupFor("fc1.bias").settings().weight_decay(), 0);
  EXPECT_THAT(GroupFor("fc1.bias").rate_factors(), ElementsAre(1, 0.5));
  EXPECT_THAT(notes_, ElementsAre(HasSubstr("--weight-decay does not reach 1 of")));
}

TEST_F(RecipeTest, AnotherOptimizerKeepsOnlyTheSchedule) {
  ASSERT_THAT(Merge(kTwoGroups, {.epochs = 3, .optimizer = Optimizer::kSgd}), IsOk());
  EXPECT_EQ(optimizer().learning_rate(), 0.01);
  EXPECT_FALSE(optimizer().has_beta1());
  EXPECT_THAT(GroupFor("fc2.weight").rate_factors(), ElementsAre(1, 0.5, 0.25));
  EXPECT_THAT(notes_, ElementsAre(HasSubstr("replaces")));
}

TEST_F(RecipeTest, AParameterGroupGoesOverTheModelsGroups) {
  ASSERT_THAT(
      Merge(kTwoGroups, {.parameter_groups = {{.parameters = {"fc3.*"}, .learning_rate = 1}}}),
      IsOk());
  for (const std::string layer : {"fc2", "fc3"}) {
    for (const std::string part : {".weight", ".bias"}) {
      const proto::ParameterGroup group = GroupFor(layer + part);
      EXPECT_EQ(group.settings().learning_rate(), layer == "fc3" ? 1 : 0.003);
      EXPECT_EQ(group.settings().weight_decay(), part == ".bias" ? 0 : 0.1);
      EXPECT_THAT(group.rate_factors(), ElementsAre(1));
    }
  }
}

TEST_F(RecipeTest, AFlagNeverComesToNothing) {
  const auto with_rates = [](const std::string& first, const std::string& second) {
    return "optimizer { groups { parameters: 'fc1.*' settings { learning_rate: " + first +
           " } } groups { parameters: '*' settings { learning_rate: " + second + " } } }";
  };
  ASSERT_THAT(Merge(with_rates("0.1", "0.1"), {.learning_rate = 2}), IsOk());
  EXPECT_EQ(GroupFor("fc1.bias").settings().learning_rate(), 2);
  EXPECT_THAT(Merge(with_rates("0.1", "0.2"), {.learning_rate = 2}),
              IsRefused("--lr", "no effect"));
}

TEST_F(RecipeTest, WhatCannotBeHonouredNeedsAFlagToReplaceIt) {
  const std::string amsgrad = "optimizer_fault: 'amsgrad'";
  EXPECT_THAT(Merge(amsgrad, {.learning_rate = 1}), IsRefused("model.py: amsgrad", "--optimizer"));
  EXPECT_THAT(Merge(amsgrad, {.optimizer = Optimizer::kAdam}), IsOk());

  const ScheduleOptions cosine = {.kind = ScheduleOptions::Kind::kCosine};
  const std::string plateau = "schedule_fault: 'ReduceLROnPlateau'";
  EXPECT_THAT(Merge(plateau, {}), IsRefused("ReduceLROnPlateau", "--schedule"));
  EXPECT_THAT(Merge(plateau, {.schedule = cosine}), IsOk());

  EXPECT_THAT(Merge(kTwoGroups, {.epochs = 4}), IsRefused("after epoch 3", "--schedule"));
  ASSERT_THAT(Merge(kTwoGroups, {.epochs = 4, .schedule = cosine}), IsOk());
  EXPECT_THAT(GroupFor("fc1.bias").rate_factors(), ElementsAre());
}

TEST_F(RecipeTest, ASettingIsJudgedByTheModelsOptimizerAndLoss) {
  EXPECT_THAT(Merge(kTwoGroups, {.eps = 1e-3}), IsOk());
  EXPECT_THAT(Merge(kTwoGroups, {.momentum = 0.5}), IsRefused("--momentum"));
  EXPECT_THAT(Merge("loss { kind: MSE target: NUMBERS }", {.loss = {.label_smoothing = 0.1}}),
              IsRefused("--label-smoothing"));
}

TEST_F(RecipeTest, TheLossDecidesTheLabelsAndTheMonitor) {
  ASSERT_THAT(Merge("loss { kind: MSE target: INPUT } normalization { kind: NONE }", {}), IsOk());
  EXPECT_EQ(spec_.data().labels(), proto::DataSpec::UNUSED);
  EXPECT_EQ(spec_.training().selection().monitor(), proto::Metric::LOSS);
  EXPECT_EQ(spec_.training().normalization().kind(), proto::Normalization::NONE);

  ASSERT_THAT(Merge("loss { label_smoothing: 0.1 }", {.loss = {.kind = LossOptions::Kind::kMse}}),
              IsOk());
  EXPECT_EQ(spec_.data().labels(), proto::DataSpec::NUMBERS);
  EXPECT_EQ(spec_.training().loss().label_smoothing(), 0);
}

}  // namespace
}  // namespace podring
