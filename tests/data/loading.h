#pragma once

#include <absl/status/status_macros.h>

#include <numeric>
#include <string>
#include <vector>

#include "data/sampling/load.h"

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
  Samples joined = {.type = data.type};
  for (const Sample& sample : samples) {
    joined.values.insert(joined.values.end(), sample.values, sample.values + data.sample_bytes());
    joined.labels.push_back(sample.label);
    joined.targets.insert(joined.targets.end(), sample.target, sample.target + data.target_size);
  }
  return joined;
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
      .shape = data.shape, .classes = data.classes, .class_names = data.class_names};
  ABSL_ASSIGN_OR_RETURN(contents.train, all_of(*data.train));
  ABSL_ASSIGN_OR_RETURN(contents.validation, all_of(*data.validation));
  ABSL_ASSIGN_OR_RETURN(contents.test, all_of(*data.test));
  return contents;
}

}  // namespace podring
