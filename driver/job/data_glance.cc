#include "driver/job/data_glance.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <vector>

#include "data/dataset.h"
#include "data/label_summary.h"

namespace podring {
namespace {

constexpr int64_t kGlanceBytes = 64 << 20;

int ClassesAtLeast(const Reader& reader) {
  if (reader.description().classes) return *reader.description().classes;
  int classes = 0;
  int64_t bytes = 0;
  const auto take = [&](const Samples& run) {
    classes = std::max(classes, std::ranges::max(run.labels) + 1);
    bytes += std::ssize(run.values);
    return bytes < kGlanceBytes ? absl::OkStatus() : absl::CancelledError();
  };
  // A fault in the files is for the executors to report.
  for (int64_t piece = 0; piece < reader.pieces(); ++piece) {
    if (!reader.Scan(piece, take).ok()) break;
  }
  return classes;
}

}  // namespace

absl::StatusOr<std::optional<Shape>> GivenShape(const proto::DataSpec& spec) {
  if (spec.shape().empty()) return std::optional<Shape>();
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> dims, ParseDims(spec.shape()));
  const Description flat = {.dims = {static_cast<int>(ValuesIn(dims))}};
  ABSL_ASSIGN_OR_RETURN(const Arrangement arrangement, Arrange(flat, dims));
  return std::optional(arrangement.shape);
}

absl::StatusOr<Shape> GlanceAtShape(proto::DataSpec spec) {
  spec.set_labels(proto::DataSpec::UNUSED);
  ABSL_ASSIGN_OR_RETURN(const Dataset dataset, OpenDataset(spec));
  return dataset.shape();
}

absl::StatusOr<proto::DataInfo> GlanceAtData(const proto::DataSpec& spec) {
  ABSL_ASSIGN_OR_RETURN(const Dataset dataset, OpenDataset(spec));
  proto::DataInfo info;
  *info.mutable_shape() = dataset.shape().ToProto();
  info.set_target_size(dataset.train().target_size());
  if (spec.measures_labels()) {
    info.set_unused_label_size(SummarizeLabels(spec, dataset.shape().size()).size);
  }
  if (spec.labels() == proto::DataSpec::CLASSES) {
    info.set_classes(ClassesAtLeast(dataset.train()));
    info.set_ambiguous_classes(dataset.ambiguous_classes);
    info.mutable_class_names()->Add(dataset.class_names().begin(), dataset.class_names().end());
  }
  return info;
}

}  // namespace podring
