#include "driver/job/recipe_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "common/text/counted.h"
#include "common/text/grouped.h"
#include "driver/job/settings.h"
#include "models/graph/calls.h"
#include "models/graph/parameter_groups.h"

namespace podring {
namespace {

std::string FlagSpelling(std::string_view enum_name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(enum_name), {{"_", "-"}});
}

std::string OptimizerText(const proto::TrainingSpec& training) {
  const proto::OptimizerSpec& spec = training.optimizer();
  std::string text = absl::StrCat(FlagSpelling(proto::OptimizerSpec::Kind_Name(spec.kind())),
                                  ", lr ", FirstRates(training).front());
  if (spec.keras()) text.insert(0, "Keras's ");
  if (spec.momentum() != 0) absl::StrAppend(&text, ", momentum ", spec.momentum());
  if (spec.nesterov()) text += ", nesterov";
  if (spec.weight_decay() != 0) absl::StrAppend(&text, ", weight decay ", spec.weight_decay());
  const int64_t groups = std::ranges::count_if(spec.groups(), [&](const auto& group) {
    proto::OptimizerSpec own = group.settings();
    if (own.learning_rate() == spec.learning_rate()) own.clear_learning_rate();
    return own.ByteSizeLong() > 0;
  });
  if (groups > 0) absl::StrAppend(&text, ", other settings for ", Counted(groups, "group"));

  if (std::ranges::any_of(spec.groups(), &proto::ParameterGroup::has_rate_curve)) {
    text += ", the model's scheduler after each batch";
  } else if (!spec.groups().empty() && !spec.groups().rbegin()->rate_factors().empty()) {
    text += ", the model's scheduler after each epoch";
  } else if (const auto kind = training.schedule().kind(); kind != proto::ScheduleSpec::CONSTANT) {
    absl::StrAppend(&text, ", schedule ", FlagSpelling(proto::ScheduleSpec::Kind_Name(kind)));
  }
  return text;
}

std::string NormalizationText(const proto::Normalization& spec) {
  if (spec.mean().empty() || spec.kind() == proto::Normalization::AUTO ||
      spec.kind() == proto::Normalization::NONE) {
    return FlagSpelling(proto::Normalization::Kind_Name(spec.kind()));
  }
  constexpr int kMostListed = 4;
  if (std::max(spec.mean_size(), spec.std_size()) > kMostListed) {
    return "by a given mean and std for each channel";
  }
  return absl::StrCat(absl::StrJoin(spec.mean(), ","), "/", absl::StrJoin(spec.std(), ","));
}

struct WeightCounts {
  int64_t trained = 0;
  int64_t frozen = 0;
};

WeightCounts CountWeights(const Model& model) {
  WeightCounts counts;
  for (const Variable& variable : model.variables()) {
    if (variable.trained()) counts.trained += WeightsIn(variable.dims);
    // A graph does not tell a frozen parameter from a buffer that never changes.
    if (variable.kind == proto::Variable::FIXED && variable.in_state &&
        !model.declaration(variable).unsaved()) {
      counts.frozen += WeightsIn(variable.dims);
    }
  }
  return counts;
}

// Those with a flag to themselves that differ from a job's without flags.
std::vector<SettingValue> FurtherSettings(const proto::TrainingSpec& training) {
  constexpr auto kToldAlready = std::to_array<std::string_view>(
      {"--replicas", "--batch-size", "--seed", "--optimizer", "--lr", "--momentum", "--nesterov",
       "--weight-decay", "--betas", "--schedule", "--loss", "--precision"});
  proto::TrainingSpec plain;
  plain.set_shuffle(true);
  const std::vector<SettingValue> defaults = SettingValues(plain);
  const std::vector<SettingValue> values = SettingValues(training);
  std::vector<SettingValue> further;
  for (size_t i = 0; i < values.size(); ++i) {
    const SettingValue& setting = values[i];
    if (setting.shown && setting.value != defaults[i].value &&
        !absl::StrContains(setting.name, ' ') &&
        std::ranges::count(kToldAlready, setting.name) == 0) {
      further.push_back(setting);
    }
  }
  return further;
}

}  // namespace

std::vector<std::string> RecipeLines(const proto::TrainingSpec& training, const Model& model) {
  const auto [trained, frozen] = CountWeights(model);
  return {absl::StrCat("optimizer ", OptimizerText(training)),
          absl::StrCat("normalization ", NormalizationText(training.normalization()), "; ",
                       Counted(training.replicas(), "replica"), "; ", trained,
                       " weights trained and ", frozen, " frozen")};
}

std::vector<std::pair<std::string, std::string>> RecipeSettings(const proto::TrainingSpec& training,
                                                                const Model& model) {
  const proto::OptimizerSpec& optimizer = training.optimizer();
  const auto [trained, frozen] = CountWeights(model);
  std::vector<std::pair<std::string, std::string>> settings = {
      {"weights", absl::StrCat(Grouped(trained), " trained, ", Grouped(frozen), " frozen")},
      {"loss", FlagSpelling(proto::LossSpec::Kind_Name(training.loss().kind()))},
      {"optimizer", OptimizerText(training)},
      {"epochs", absl::StrCat(training.epochs())},
      {"batch size", absl::StrCat(training.batch_size())},
      {"replicas", absl::StrCat(training.replicas())},
      {"seed", absl::StrCat(training.seed())},
      {"normalization", NormalizationText(training.normalization())},
      {"precision", FlagSpelling(proto::TrainingSpec::Precision_Name(training.precision()))}};
  if (training.max_steps() > 0) settings.emplace_back("max steps", Grouped(training.max_steps()));
  if (optimizer.has_beta1()) {
    settings.emplace_back("betas", absl::StrCat(optimizer.beta1(), ", ", optimizer.beta2()));
  } else if (optimizer.has_beta2()) {
    settings.emplace_back("alpha", absl::StrCat(optimizer.beta2()));
  }
  if (!training.loss().class_weights().empty()) {
    settings.emplace_back("class weights", absl::StrJoin(training.loss().class_weights(), ", "));
  }
  if (training.augmentation().has_color_jitter()) {
    const proto::ColorJitter& jitter = training.augmentation().color_jitter();
    settings.emplace_back("color jitter", absl::StrJoin({jitter.brightness(), jitter.contrast(),
                                                         jitter.saturation(), jitter.hue()},
                                                        ", "));
  }
  for (const SettingValue& setting : FurtherSettings(training)) {
    settings.emplace_back(absl::StrReplaceAll(setting.name, {{"--", ""}, {"-", " "}}),
                          setting.value);
  }
  return settings;
}

}  // namespace podring
