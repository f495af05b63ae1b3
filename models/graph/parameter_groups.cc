#include "models/graph/parameter_groups.h"

#include <absl/strings/str_replace.h>
#include <fnmatch.h>

#include <algorithm>
#include <string>

namespace podring {

bool Matches(std::string_view pattern, const proto::Variable& variable) {
  // A module's name may have brackets, which fnmatch would take for a set.
  const std::string escaped = absl::StrReplaceAll(pattern, {{"\\", "\\\\"}, {"[", "\\["}});
  const auto fits = [&](const std::string& name) {
    return fnmatch(escaped.c_str(), name.c_str(), 0) == 0;
  };
  return fits(variable.name()) || std::ranges::any_of(variable.aliases(), fits);
}

int GroupOf(const proto::OptimizerSpec& optimizer, const proto::Variable& variable) {
  for (int group = 0; group < optimizer.groups_size(); ++group) {
    for (const std::string& pattern : optimizer.groups(group).parameters()) {
      if (Matches(pattern, variable)) return group;
    }
  }
  return -1;
}

proto::OptimizerSpec SettingsOf(const proto::OptimizerSpec& optimizer,
                                const proto::ParameterGroup& group) {
  const proto::OptimizerSpec& own = group.settings();
  if (own.has_kind() && own.kind() != optimizer.kind()) return own;
  proto::OptimizerSpec settings = optimizer;
  settings.clear_groups();
  settings.MergeFrom(own);
  return settings;
}

std::vector<double> GivenRates(const proto::OptimizerSpec& optimizer) {
  std::vector<double> rates = {optimizer.learning_rate()};
  for (const proto::ParameterGroup& group : optimizer.groups()) {
    rates.push_back(group.settings().has_learning_rate() ? group.settings().learning_rate()
                                                         : optimizer.learning_rate());
  }
  return rates;
}

std::vector<double> FirstRates(const proto::TrainingSpec& training) {
  const auto& changed = training.origin().rates();
  return changed.size() == training.optimizer().groups_size() + 1
             ? std::vector(changed.begin(), changed.end())
             : GivenRates(training.optimizer());
}

proto::OptimizerSpec::Kind KindFor(const proto::OptimizerSpec& optimizer,
                                   const proto::Variable& variable) {
  const int group = GroupOf(optimizer, variable);
  const bool has_own = group >= 0 && optimizer.groups(group).settings().has_kind();
  return has_own ? optimizer.groups(group).settings().kind() : optimizer.kind();
}

bool IsAdam(proto::OptimizerSpec::Kind kind) {
  return kind == proto::OptimizerSpec::ADAM || kind == proto::OptimizerSpec::ADAMW ||
         kind == proto::OptimizerSpec::SPARSE_ADAM;
}

int MomentsOf(const proto::OptimizerSpec& settings) {
  if (IsAdam(settings.kind())) return 2;
  return (settings.kind() != proto::OptimizerSpec::SGD ? 1 : 0) +
         (settings.momentum() != 0 ? 1 : 0);
}

}  // namespace podring
