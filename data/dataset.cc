#include "data/dataset.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "common/quoted.h"
#include "data/find.h"
#include "data/storage/uri.h"

namespace podring {
namespace {

constexpr std::string_view kNoTestSplit = "none";

absl::StatusOr<std::vector<int>> WantedDims(const proto::DataSpec& spec) {
  if (spec.shape().empty()) return std::vector<int>();
  return ParseDims(spec.shape());
}

absl::StatusOr<Arrangement> ArrangeSplit(const FoundSplit& split, std::span<const int> wanted) {
  const Description& stored = split.source->description();
  if (!split.manifest) return Arrange(stored, wanted);

  const Shape shape = Shape::FromProto(split.manifest->shape());
  const auto plausible = [&](int64_t size) { return size > 0 && size <= stored.features(); };
  if (!plausible(shape.height) || !plausible(shape.plane()) || shape.size() != stored.features()) {
    return storage::BadFile(stored.uri, absl::StrCat("has ", stored.features(),
                                                     " values in each sample, but was prepared as ",
                                                     shape, "; prepare it again"));
  }
  Description prepared = stored;
  prepared.dims = {shape.channels, shape.height, shape.width};
  prepared.channels = Description::Channels::kFirst;
  return Arrange(prepared, wanted);
}

std::vector<std::string> SortedInLowerCase(std::vector<std::string> names) {
  for (std::string& name : names) absl::AsciiStrToLower(&name);
  std::ranges::sort(names);
  return names;
}

// Columns are matched by position.
absl::Status CheckSameColumns(const Description& train, const Description& test,
                              std::vector<std::string>& notes) {
  const auto [ours, theirs] =
      std::ranges::mismatch(test.feature_names, train.feature_names, absl::EqualsIgnoreCase);
  if (ours == test.feature_names.end() || theirs == train.feature_names.end()) {
    return absl::OkStatus();
  }
  const std::string difference = absl::StrCat("has the column ", Quoted(*ours),
                                              " where the training split has ", Quoted(*theirs));
  if (SortedInLowerCase(test.feature_names) == SortedInLowerCase(train.feature_names)) {
    return storage::BadFile(test.uri, difference + "; put the columns in the same order");
  }
  notes.push_back(absl::StrCat("the test split ", difference, "; they are taken to be the same"));
  return absl::OkStatus();
}

absl::Status CheckSameClasses(const Description& train, const Description& test) {
  const auto [ours, theirs] = std::ranges::mismatch(test.class_names, train.class_names);
  if (ours == test.class_names.end() || theirs == train.class_names.end()) return absl::OkStatus();
  return storage::BadFile(
      test.uri, absl::StrCat("has the class ", Quoted(*ours), " where the training split has ",
                             Quoted(*theirs), "; prepare both splits in one run"));
}

}  // namespace

Reader::Reader(std::shared_ptr<const Source> source, Description description,
               Arrangement arrangement)
    : source_(std::move(source)), description_(std::move(description)), arrangement_(arrangement) {}

absl::Status Reader::Scan(int64_t piece, Source::Sink sink) const {
  return source_->Scan(piece, [&](Samples run) { return sink(Normalized(std::move(run))); });
}

absl::StatusOr<Samples> Reader::Read(Range range) const {
  ABSL_ASSIGN_OR_RETURN(Samples run, table()->Read(range));
  return Normalized(std::move(run));
}

Samples Reader::Normalized(Samples samples) const {
  samples.Narrow();
  arrangement_.Apply(samples);
  return samples;
}

absl::Status CheckDataSpec(const proto::DataSpec& spec) {
  if (const double share = spec.validation_split(); !(share >= 0) || share >= 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--validation-split must be a fraction between 0 and 1, such as 0.1, not ", share));
  }
  if (spec.validation_split() > 0 && !spec.test_uri().empty()) {
    return absl::InvalidArgumentError(
        "--test-data and --validation-split each give the test split; pass one of them");
  }
  return WantedDims(spec).status();
}

absl::StatusOr<Dataset> OpenDataset(const proto::DataSpec& spec) {
  ABSL_RETURN_IF_ERROR(CheckDataSpec(spec));
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> wanted, WantedDims(spec));
  const ReadOptions options = {.label_column = spec.label_column()};
  const bool want_test = spec.test_uri().empty() && spec.validation_split() == 0;
  ABSL_ASSIGN_OR_RETURN(Found found, FindDataset(spec.uri(), options, want_test));
  const Description training = found.train.Describe();
  if (!spec.test_uri().empty() && spec.test_uri() != kNoTestSplit) {
    ABSL_ASSIGN_OR_RETURN(found.test, FindTestSplit(spec.test_uri(), options, training));
  }

  Dataset dataset = {.notes = std::move(found.notes)};
  dataset.notes.insert(dataset.notes.end(), training.assumptions.begin(),
                       training.assumptions.end());
  ABSL_ASSIGN_OR_RETURN(const Arrangement arrangement, ArrangeSplit(found.train, wanted));
  if (arrangement.guessed) {
    dataset.notes.push_back(absl::StrCat("each sample is taken for an image of ", arrangement.shape,
                                         "; --shape overrides that"));
  }
  dataset.splits.emplace_back(std::move(found.train.source), training, arrangement);
  if (found.test.source == nullptr) return dataset;

  const Description testing = found.test.Describe();
  ABSL_ASSIGN_OR_RETURN(const Arrangement test, ArrangeSplit(found.test, wanted));
  if (test.shape != arrangement.shape) {
    return storage::BadFile(
        testing.uri, absl::StrCat("has samples of ", test.shape, ", but the training samples are ",
                                  arrangement.shape, "; take both splits from the same dataset"));
  }
  ABSL_RETURN_IF_ERROR(CheckSameColumns(training, testing, dataset.notes));
  ABSL_RETURN_IF_ERROR(CheckSameClasses(training, testing));
  dataset.splits.emplace_back(std::move(found.test.source), testing, test);
  return dataset;
}

}  // namespace podring
