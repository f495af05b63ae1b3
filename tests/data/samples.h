// Datasets of one input and one label, as plain arrays.
#pragma once

#include <absl/status/status_macros.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/shape.h"
#include "data/dataset.h"
#include "data/fields.h"
#include "data/formats/batch.h"
#include "data/formats/part_writer.h"

namespace podring {

struct Samples {
  DType type = DType::kUInt8;  // Or kFloat32.
  std::vector<uint8_t> values;
  std::vector<int32_t> labels;  // 0 unless they are classes.
  std::vector<float> targets;

  int64_t size() const { return std::ssize(labels); }
  std::span<float> floats() { return {reinterpret_cast<float*>(values.data()), values.size() / 4}; }
  std::span<const float> floats() const {
    return {reinterpret_cast<const float*>(values.data()), values.size() / 4};
  }

  void Widen() {
    Values held = {.dtype = type, .bytes = std::move(values)};
    held.WidenTo(type = DType::kFloat32);
    values = std::move(held.bytes);
  }

  Batch ToBatch() const {
    Values classes = {.dtype = DType::kInt32};
    std::ranges::copy(labels, classes.Add<int32_t>(size()));
    return {.size = size(), .fields = {{.dtype = type, .bytes = values}, classes}};
  }

  static Samples Of(const Batch& batch) {
    const std::span<const int32_t> labels = batch.fields.at(1).as<int32_t>();
    return {batch.fields[0].dtype, batch.fields[0].bytes, {labels.begin(), labels.end()}};
  }
};

// What a file of such samples holds.
struct Classified {
  Shape shape;
  DType type = DType::kUInt8;
  int classes = kMaxClasses;
  int64_t samples = 0;

  PartSpec ToSpec() const {
    const TensorType input = {.dtype = type, .dims = {shape.channels, shape.height, shape.width}};
    return {.fields = {{"input", input}, {"label", {.dtype = DType::kInt32}}},
            .classes = classes,
            .samples = samples};
  }
};

// Of all features and a class.
inline absl::StatusOr<Reader> ReaderOf(const std::shared_ptr<const Source>& source,
                                       const proto::DataSpec& spec = {}) {
  ABSL_ASSIGN_OR_RETURN(Fields fields, ChooseFields(*source, source->description(), spec));
  return Reader(source, source->description(), std::move(fields));
}

inline absl::StatusOr<Reader> ReaderOf(absl::StatusOr<std::unique_ptr<Source>> source,
                                       const std::string& label_column = "",
                                       const std::vector<std::string>& ignored = {}) {
  ABSL_RETURN_IF_ERROR(source.status());
  proto::DataSpec spec;
  spec.set_label_column(label_column);
  spec.mutable_ignore_columns()->Assign(ignored.begin(), ignored.end());
  return ReaderOf(std::shared_ptr<const Source>(*std::move(source)), spec);
}

}  // namespace podring
