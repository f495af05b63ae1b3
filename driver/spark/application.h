#pragma once

#include <absl/status/statusor.h>

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace podring::spark {

struct Application {
  std::vector<std::string> words;  // A podring command, and its arguments in podring's spelling.
  std::vector<std::string> ignored_flags;
  bool starts_job = true;     // As opposed to looking at one, or ending it.
  bool is_script = false;     // If so, `words` are a Python script and its arguments, as they came.
  bool traces_model = false;  // Whether the command may run a model.py, which has use for modules.
};

// From the words after spark-submit's options. Values are never changed, and any flag but the
// `switches` takes one.
absl::StatusOr<Application> TranslateApplication(std::span<const std::string> words,
                                                 const std::set<std::string>& switches);

// Refuses a script that was written for Spark, BigDL or TensorFlow, and says what replaces them.
absl::Status CheckImports(std::string_view name, std::string_view script);

}  // namespace podring::spark
