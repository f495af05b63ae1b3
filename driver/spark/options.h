// spark-submit's command line, split into its parts.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "driver/spark/properties.h"

namespace podring::spark {

struct FlagValue {
  std::string flag;
  std::string value;
};

struct Options {
  std::map<std::string, FlagValue> flag_properties;  // By the key that the flag stands for.
  Properties conf;
  std::set<std::string> ignored_flags;
  std::optional<std::string> properties_file;
  std::optional<std::string> queue;
  std::optional<std::string> kill;
  std::optional<std::string> status;
  bool load_defaults = false;
  bool help = false;
  bool version = false;
  bool verbose = false;
  bool dry_run = false;
  bool detach = false;
  std::vector<std::string> application;  // The first bare word and all that follows it.
};

absl::StatusOr<Options> ParseOptions(std::span<const std::string> arguments);

std::string Help();

}  // namespace podring::spark
