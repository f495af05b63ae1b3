#pragma once

#include <absl/strings/str_cat.h>

#include <cstddef>
#include <functional>
#include <string>

#include "common/text/quoted.h"

namespace podring {

// The names of the first few items, for a message.
template <typename Items, typename NameOf = std::identity>
std::string NameList(const Items& items, const NameOf& name_of = {}) {
  constexpr size_t kMaxListed = 5;
  std::string list;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i == kMaxListed) return list + ", ...";
    absl::StrAppend(&list, i == 0 ? "" : ", ", Quoted(name_of(items[i])));
  }
  return list;
}

}  // namespace podring
