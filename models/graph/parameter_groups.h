// Which of an optimizer's groups a parameter belongs to.
#pragma once

#include <string_view>

#include "proto/graph.pb.h"
#include "proto/job.pb.h"

namespace podring {

// Whether `pattern` is the variable's whole name, or one of its aliases. In it, * stands for any
// run of characters and ? for any one.
bool Matches(std::string_view pattern, const proto::Variable& variable);

// The index of the first group that matches the variable, or -1.
int GroupOf(const proto::OptimizerSpec& optimizer, const proto::Variable& variable);

}  // namespace podring
