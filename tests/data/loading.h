#pragma once

#include <absl/status/status_macros.h>

#include <cstring>
#include <numeric>
#include <string>
#include <vector>

#include "data/sampling/load.h"
#include "data/schema.h"
#include "tests/data/samples.h"

namespace podring {

inline constexpr int64_t kAmpleBytes = 1 << 30;

inline proto::DataSpec SpecOf(const std::string& uri) {
  proto::DataSpec spec;
  spec.set_uri(uri);
  return spec;
}

inline absl::Status FetchAll(const Split& split, Fetched& into) {
  std::vector<int64_t> indices(split.size());
  std::iota(indices.begin(), indices.end(), 0);
  return split.Fetch(indices, into);
}

inline Samples Joined(std::span<const Sample> samples, const LoadedData& data) {
  Samples joined = {.type = data.types[0].dtype};
  for (const Sample& sample : samples) {
    const uint8_t* values = sample.values(0, data.sample_bytes());
    joined.values.insert(joined.values.end(), values, values + data.sample_bytes());
    joined.labels.push_back(0);
    if (data.types.size() == 1) continue;
    const TensorType& label = data.types[1];
    const uint8_t* stored = sample.values(1, label.bytes());
    if (data.classes > 0) {
      std::memcpy(&joined.labels.back(), stored, sizeof(int32_t));
    } else {
      joined.targets.resize(joined.targets.size() + label.size());
      CastValues(label.dtype, stored, label.size(), DType::kFloat32,
                 &*(joined.targets.end() - label.size()));
    }
  }
  return joined;
}

// Without splits, and with a class for each sample.
inline LoadedData DataOf(const Shape& shape, DType type, int classes) {
  LoadedData data = {
      .types = {{.dtype = type, .dims = DimsOfShape(shape)}, {.dtype = DType::kInt32}},
      .classes = classes};
  data.schema.add_inputs()->mutable_dims()->Assign(data.types[0].dims.begin(),
                                                   data.types[0].dims.end());
  data.schema.mutable_inputs(0)->set_pixels(true);
  data.schema.add_labels()->set_type(proto::Field::CLASS);
  return data;
}

// A whole dataset in plain arrays.
struct Contents {
  Shape shape;
  int classes = 0;
  std::vector<std::string> class_names;
  Samples train;
  Samples validation;
  Samples test;
};

inline absl::StatusOr<Contents> LoadContents(const proto::DataSpec& spec,
                                             int64_t max_bytes = kAmpleBytes) {
  ABSL_ASSIGN_OR_RETURN(const LoadedData data,
                        LoadData(spec, {.max_bytes = max_bytes, .threads = 2}));
  const auto all_of = [&](const Split& split) -> absl::StatusOr<Samples> {
    Fetched fetched;
    ABSL_RETURN_IF_ERROR(FetchAll(split, fetched));
    return Joined(fetched.samples, data);
  };
  Contents contents = {
      .shape = ShapeOf(data.schema.inputs(0)),
      .classes = data.classes,
      .class_names = {data.schema.class_names().begin(), data.schema.class_names().end()}};
  ABSL_ASSIGN_OR_RETURN(contents.train, all_of(*data.train));
  ABSL_ASSIGN_OR_RETURN(contents.validation, all_of(*data.validation));
  ABSL_ASSIGN_OR_RETURN(contents.test, all_of(*data.test));
  return contents;
}

}  // namespace podring
