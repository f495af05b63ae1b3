// The options of training, as proto/job.proto declares them on the fields of a TrainingSpec.
#pragma once

#include <absl/status/status.h>

#include <map>
#include <string>
#include <vector>

#include "proto/job.pb.h"

namespace podring {

// One that goes from its flag to its field with no code between.
struct PlainSetting {
  std::string name;         // Without dashes.
  std::string placeholder;  // Empty if it takes no value.
  std::string help;
  std::string group;
};

std::vector<PlainSetting> PlainSettings();

// Takes their values as text, by name. INVALID_ARGUMENT for an unknown name or a bad value.
absl::Status ApplySettings(const std::map<std::string, std::string>& settings,
                           proto::TrainingSpec& spec);

struct SettingValue {
  std::string name;  // As a message calls it: "--lr".
  std::string value;
  bool shown = true;  // Or else the value means nothing to a reader.
};

// Of every setting, plain or not, in the order of their declarations.
std::vector<SettingValue> SettingValues(const proto::TrainingSpec& spec);

}  // namespace podring
