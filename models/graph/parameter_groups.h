// Which of an optimizer's groups a parameter belongs to.
#pragma once

#include <string_view>
#include <vector>

#include "proto/graph.pb.h"
#include "proto/job.pb.h"

namespace podring {

// Whether `pattern` is the variable's whole name, or one of its aliases. In it, * stands for any
// run of characters and ? for any one.
bool Matches(std::string_view pattern, const proto::Variable& variable);

// "layer1.conv" for "layer1.conv.weight". A variable of the outermost module stands for itself.
inline std::string_view ModuleOf(std::string_view variable) {
  return variable.substr(0, variable.rfind('.'));
}

// The index of the first group that matches the variable, or -1.
int GroupOf(const proto::OptimizerSpec& optimizer, const proto::Variable& variable);

// The group's own, over those of the optimizer if that is of its kind.
proto::OptimizerSpec SettingsOf(const proto::OptimizerSpec& optimizer,
                                const proto::ParameterGroup& group);

// The learning rates that it is given, in the order of a RateChange.
std::vector<double> GivenRates(const proto::OptimizerSpec& optimizer);
// Those that a job starts with.
std::vector<double> FirstRates(const proto::TrainingSpec& training);

// The kind of optimizer that updates the variable.
proto::OptimizerSpec::Kind KindFor(const proto::OptimizerSpec& optimizer,
                                   const proto::Variable& variable);

bool IsAdam(proto::OptimizerSpec::Kind kind);

// How many floats the optimizer keeps for each weight, at the least.
int MomentsOf(const proto::OptimizerSpec& settings);

}  // namespace podring
