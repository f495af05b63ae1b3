#include "data/label_summary.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "data/dataset.h"

namespace podring {
namespace {

constexpr int64_t kSummarizedBytes = 8 << 20;

bool IsOneHot(std::span<const float> row) {
  return std::ranges::count(row, 1.0F) == 1 && std::ranges::count(row, 0.0F) == std::ssize(row) - 1;
}

}  // namespace

LabelSummary SummarizeLabels(proto::DataSpec spec, int64_t sample_size) {
  spec.set_labels(proto::DataSpec::NUMBERS);
  spec.clear_validation_uri();
  // A test split without labels must not hide those of the training split.
  if (!spec.test_only()) spec.set_test_uri("none");
  const absl::StatusOr<Dataset> dataset = OpenDataset(spec);
  if (!dataset.ok() || dataset->shape().size() != sample_size) return {};
  const Reader& reader = dataset->train();
  const int64_t size = reader.target_size();
  if (const std::optional<int> classes = reader.description().classes) {
    return {.size = size, .whole = true, .classes = true, .most = *classes - 1.0};
  }

  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  LabelSummary summary = {.size = size, .whole = true, .least = kInfinity, .most = -kInfinity};
  bool one_hot = size > 1;
  int64_t bytes = 0;
  const auto take = [&](const Samples& run) {
    for (const float number : run.targets) {
      summary.whole = summary.whole && number == std::trunc(number);
      summary.least = std::min<double>(summary.least, number);
      summary.most = std::max<double>(summary.most, number);
    }
    for (int64_t first = 0; one_hot && first < std::ssize(run.targets); first += size) {
      one_hot = IsOneHot(std::span(run.targets).subspan(first, size));
    }
    bytes += std::ssize(run.values) + std::ssize(run.targets) * SizeOf(ValueType::kFloat);
    return bytes < kSummarizedBytes ? absl::OkStatus() : absl::CancelledError();
  };
  for (int64_t piece = 0; piece < reader.pieces(); ++piece) {
    if (!reader.Scan(piece, take).ok()) break;
  }
  if (bytes == 0) summary.least = summary.most = 0;
  summary.classes =
      one_hot || (size == 1 && summary.whole && summary.least >= 0 && summary.most < kMaxClasses);
  return summary;
}

}  // namespace podring
