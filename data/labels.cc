#include "data/labels.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <vector>

namespace podring {
namespace {

// Any subset of a ten-class dataset is plausible, however few its samples or classes.
constexpr int kAlwaysPlausibleClasses = 10;
constexpr int64_t kWellUsedSamples = 20;

}  // namespace

absl::Status CheckLabels(std::span<const int32_t> labels, int classes) {
  const auto bad =
      std::ranges::find_if(labels, [&](int32_t label) { return label < 0 || label >= classes; });
  if (bad == labels.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "label %d of sample %d is out of range 0 to %d; correct it or download the file again", *bad,
      bad - labels.begin(), classes - 1));
}

absl::StatusOr<int> CountClasses(std::span<const int32_t> labels) {
  ABSL_RETURN_IF_ERROR(CheckLabels(labels, kMaxClasses));
  const auto largest = std::ranges::max_element(labels);
  const int classes = *largest + 1;
  if (classes <= kAlwaysPlausibleClasses) return classes;

  std::vector<int64_t> counts(classes);
  for (const int32_t label : labels) ++counts[label];
  std::erase(counts, 0);
  const int64_t used = std::ssize(counts);
  const bool sparse = classes > 2 * used && std::ssize(labels) >= 2 * used;
  const bool lone = used > 1 && counts.back() == 1 &&
                    std::ranges::min(std::span(counts).first(used - 1)) >= kWellUsedSamples;
  if (!sparse && !lone) return classes;
  return absl::InvalidArgumentError(absl::StrFormat(
      "label %d of sample %d is out of range: it would make %d classes, %s; correct it, or number "
      "the classes from 0 without gaps",
      *largest, largest - labels.begin(), classes,
      sparse ? "most with no sample" : "the last with no other sample"));
}

}  // namespace podring
