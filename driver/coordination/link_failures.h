#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

namespace podring {

// The links that have failed between live executors since training last got anywhere. A link gets a
// second try. An executor that two others have failed with gets none.
class LinkFailures {
 public:
  struct Verdict {
    int executor = 0;
    std::string message;
  };

  // Both ends may report one failure, which is that of one `generation`.
  void Add(int one, int other, int64_t generation, std::string message) {
    Link& link = links_[std::minmax(one, other)];
    if (std::exchange(link.generation, generation) != generation) ++link.failures;
    link.message = std::move(message);
  }

  void Clear() { links_.clear(); }

  // Who has to go, if anyone: the one with the most failed links, or the younger of two.
  std::optional<Verdict> FindCulprit(absl::FunctionRef<bool(int executor)> is_alive) {
    // A dead peer explains its links.
    std::erase_if(links_, [&](const auto& entry) {
      return !is_alive(entry.first.first) || !is_alive(entry.first.second);
    });
    std::map<int, int> partners;
    for (const auto& [ends, link] : links_) {
      ++partners[ends.first];
      ++partners[ends.second];
    }
    const auto guilt = [&](int executor) { return std::pair(partners[executor], executor); };
    std::optional<Verdict> verdict;
    for (const auto& [ends, link] : links_) {
      const int suspect = std::max(guilt(ends.first), guilt(ends.second)).second;
      if (link.failures < 2 && partners[suspect] < 2) continue;
      if (!verdict || guilt(suspect) > guilt(verdict->executor)) {
        verdict = {.executor = suspect, .message = link.message};
      }
    }
    return verdict;
  }

 private:
  struct Link {
    int failures = 0;
    int64_t generation = 0;
    std::string message;
  };

  std::map<std::pair<int, int>, Link> links_;
};

}  // namespace podring
