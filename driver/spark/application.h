#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <vector>

namespace podring::spark {

struct Application {
  std::vector<std::string> words;  // A podring command, and its arguments in podring's spelling.
  std::vector<std::string> ignored_flags;
  bool starts_job = true;  // As opposed to looking at one, or ending it.
};

// From the words after spark-submit's options. Values are never changed.
absl::StatusOr<Application> TranslateApplication(std::span<const std::string> words);

}  // namespace podring::spark
