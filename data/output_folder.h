// The folder that --output names. podring/podring.h states the rules, at CheckOutput and Save.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <string_view>

namespace podring {

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kGraphFile = "model.podring";

struct OutputFiles {
  std::string model;
  std::string metrics;
  std::string summary;
  std::string graph;
  std::string page;
  std::string events;
  std::string trace;  // Empty for none.
};

// A folder that is `shared` with checkpoints need not be empty.
absl::Status CheckOutputFolder(std::string_view uri, bool overwrite, bool shared = false);

absl::Status WriteOutputFolder(std::string_view uri, bool overwrite, const OutputFiles& files);

// For a command whose --output is one file. It leaves nothing behind.
absl::Status CheckOutputFile(std::string_view uri, bool overwrite);

}  // namespace podring
