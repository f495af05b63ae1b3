#include "driver/job/recipe_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cstdint>

#include "common/text/counted.h"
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

}  // namespace

std::vector<std::string> RecipeLines(const proto::TrainingSpec& training, const Model& model) {
  int64_t trained = 0;
  int64_t frozen = 0;
  for (const Variable& variable : model.variables()) {
    if (variable.trained()) trained += WeightsIn(variable.dims);
    // A graph does not tell a frozen parameter from a buffer that never changes.
    if (variable.kind == proto::Variable::FIXED && variable.in_state &&
        !model.declaration(variable).unsaved()) {
      frozen += WeightsIn(variable.dims);
    }
  }
  return {absl::StrCat("optimizer ", OptimizerText(training)),
          absl::StrCat("normalization ", NormalizationText(training.normalization()), "; ",
                       Counted(training.replicas(), "replica"), "; ", trained,
                       " weights trained and ", frozen, " frozen")};
}

}  // namespace podring
