// What the first Example of a dataset says about all of them. Errors here are INVALID_ARGUMENT, and
// are to follow the place of the record.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/source.h"
#include "proto/example.pb.h"

namespace podring::tfrecord {

using Feature = proto::Example::Feature;

struct Schema {
  std::optional<std::string> label;  // If labels are read.
  LabelKind label_kind = LabelKind::kClasses;
  // One feature of many values, or many of one value each.
  std::vector<std::string> features;
  int64_t values_per_feature = 1;
  bool encoded = false;     // Whether the one feature is a PNG or JPEG file.
  Description description;  // Without its uri.
};

absl::StatusOr<Schema> GuessSchema(const proto::Example& example, const ReadOptions& options);

int64_t CountNumbers(const Feature& feature);

// The feature's only string of bytes, or null.
const std::string* OnlyBytes(const Feature& feature);

}  // namespace podring::tfrecord
