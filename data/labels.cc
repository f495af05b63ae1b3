#include "data/labels.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>

#include "storage/uri.h"

namespace podring {
namespace {

// Any subset of a ten-class dataset is plausible, however few its samples or classes.
constexpr int kAlwaysPlausibleClasses = 10;
constexpr int64_t kWellUsedSamples = 20;

absl::Status Blame(const Description& split, const absl::Status& fault) {
  return storage::BadFile(split.labels_uri.empty() ? split.uri : split.labels_uri, fault.message());
}

}  // namespace

void LabelCounts::Add(std::span<const int32_t> labels) {
  for (const int32_t label : labels) {
    if (label >= std::ssize(counts_)) first_of_largest_ = samples_;
    Add(label, 1);
  }
}

void LabelCounts::Add(int32_t label, int64_t samples) {
  if (label >= std::ssize(counts_)) counts_.resize(label + 1);
  counts_[label] += samples;
  samples_ += samples;
}

absl::Status LabelCounts::CheckBelow(int classes) const {
  if (std::ssize(counts_) <= classes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is out of range 0 to %d, the training split's classes; correct it",
                      DescribeLargest(), classes - 1));
}

absl::StatusOr<int> LabelCounts::CountClasses() const {
  const auto classes = static_cast<int>(counts_.size());
  if (classes <= kAlwaysPlausibleClasses) return classes;

  std::vector<int64_t> counts = counts_;
  std::erase(counts, 0);
  const int64_t used = std::ssize(counts);
  const bool sparse = classes > 2 * used && samples_ >= 2 * used;
  const bool lone = used > 1 && counts.back() == 1 &&
                    std::ranges::min(std::span(counts).first(used - 1)) >= kWellUsedSamples;
  if (!sparse && !lone) return classes;
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is out of range: it would make %d classes, %s; correct it, or number the "
                      "classes from 0 without gaps",
                      DescribeLargest(), classes,
                      sparse ? "most with no sample" : "the last with no other sample"));
}

std::string LabelCounts::DescribeLargest() const {
  std::string text = absl::StrCat("label ", counts_.size() - 1);
  if (first_of_largest_ >= 0) absl::StrAppend(&text, " of sample ", first_of_largest_);
  return text;
}

absl::StatusOr<int> ClassesOf(const Description& train, const LabelCounts& labels) {
  if (labels.samples() == 0) {
    return storage::BadFile(train.uri, "is empty; give a dataset with something to train on");
  }
  const absl::StatusOr<int> classes = train.classes ? *train.classes : labels.CountClasses();
  if (!classes.ok()) return Blame(train, classes.status());
  ABSL_RETURN_IF_ERROR(CheckLabels(train, labels, *classes));
  return *classes;
}

absl::Status CheckLabels(const Description& split, const LabelCounts& labels, int classes) {
  const absl::Status fault = labels.CheckBelow(classes);
  return fault.ok() ? fault : Blame(split, fault);
}

}  // namespace podring
