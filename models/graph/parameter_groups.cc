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

}  // namespace podring
