#include "data/dataset.h"

#include <absl/log/absl_check.h>
#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "common/text/quoted.h"
#include "data/discovery/find.h"
#include "storage/uri.h"

namespace podring {
namespace {

constexpr std::string_view kNoTestSplit = "none";
constexpr std::string_view kNoLabelColumn = "none";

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
                              std::string_view role, std::vector<std::string>& notes) {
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
  notes.push_back(
      absl::StrCat("the ", role, " split ", difference, "; they are taken to be the same"));
  return absl::OkStatus();
}

absl::Status CheckSameClasses(const Description& train, const Description& test) {
  const auto [ours, theirs] = std::ranges::mismatch(test.class_names, train.class_names);
  if (ours == test.class_names.end() || theirs == train.class_names.end()) return absl::OkStatus();
  return storage::BadFile(
      test.uri, absl::StrCat("has the class ", Quoted(*ours), " where the training split has ",
                             Quoted(*theirs), "; prepare both splits in one run"));
}

ReadOptions OptionsOf(const proto::DataSpec& spec, std::span<const int> wanted) {
  ReadOptions options = {.label_column = spec.label_column()};
  if (spec.labels() == proto::DataSpec::NUMBERS) options.labels = LabelKind::kNumbers;
  if (spec.labels() == proto::DataSpec::UNUSED) options.labels = LabelKind::kSkipped;
  if (spec.label_column() == kNoLabelColumn) options = {.labels = LabelKind::kAbsent};
  options.classes_as_text = spec.class_order() == proto::DataSpec::TEXT;
  if (spec.test_only()) {
    options.split = spec.test_uri().empty() ? WantedSplit::kTest : WantedSplit::kAny;
  }
  if (!wanted.empty()) options.features = ValuesIn(wanted);
  return options;
}

// The split whose reading the log explains, and that the others must be like.
absl::StatusOr<Reader> ReadFirst(FoundSplit split, std::span<const int> wanted, LabelKind labels,
                                 std::vector<std::string>& notes) {
  const Description description = split.Describe();
  notes.insert(notes.end(), description.assumptions.begin(), description.assumptions.end());
  ABSL_ASSIGN_OR_RETURN(const Arrangement arrangement, ArrangeSplit(split, wanted));
  if (arrangement.guessed) {
    notes.push_back(absl::StrCat("each sample is taken for an image of ", arrangement.shape,
                                 "; --shape overrides that"));
  }
  return Reader(std::move(split.source), description, arrangement, labels);
}

absl::StatusOr<Reader> ReadLike(const Reader& train, FoundSplit split, std::string_view role,
                                std::span<const int> wanted, const ReadOptions& options,
                                std::vector<std::string>& notes) {
  constexpr std::string_view kFix = "; take both splits from the same dataset";
  const Description description = split.Describe();
  ABSL_ASSIGN_OR_RETURN(const Arrangement arrangement, ArrangeSplit(split, wanted));
  Reader reader(std::move(split.source), description, arrangement, options.labels);
  if (reader.shape() != train.shape()) {
    return storage::BadFile(description.uri,
                            absl::StrCat("has samples of ", reader.shape(),
                                         ", but the training samples are ", train.shape(), kFix));
  }
  if (reader.target_size() != train.target_size()) {
    return storage::BadFile(
        description.uri,
        absl::StrCat("has labels of size ", reader.target_size(),
                     ", but the training labels are of size ", train.target_size(), kFix));
  }
  if (const int bits = train.description().image_bits;
      bits != 0 && description.image_bits != 0 && description.image_bits != bits) {
    return storage::BadFile(
        description.uri,
        absl::StrCat("has ", description.image_bits, "-bit images, but the training images are ",
                     bits, "-bit", kFix));
  }
  ABSL_RETURN_IF_ERROR(CheckSameColumns(train.description(), description, role, notes));
  if (options.labelled()) {
    ABSL_RETURN_IF_ERROR(CheckSameClasses(train.description(), description));
  }
  return reader;
}

std::vector<const Reader*> ReadersOf(const Dataset& dataset) {
  std::vector<const Reader*> readers;
  readers.reserve(dataset.splits.size() + 1);
  for (const Reader& reader : dataset.splits) readers.push_back(&reader);
  if (dataset.validation) readers.push_back(&*dataset.validation);
  return readers;
}

// The formats of arrays find files by themselves, such as the labels beside the features.
void AddDescribedFiles(Dataset& dataset) {
  for (const Reader* reader : ReadersOf(dataset)) {
    for (const std::string& uri : {reader->description().uri, reader->description().labels_uri}) {
      if (uri.empty() || std::ranges::count(dataset.files, uri, &storage::Entry::uri) > 0) continue;
      absl::StatusOr<storage::Entry> entry = storage::Stat(uri);
      if (entry.ok() && !entry->folder) dataset.files.push_back(*std::move(entry));
    }
  }
}

}  // namespace

std::string Dataset::Version() const {
  std::string version;
  for (const storage::Entry& file : files) {
    absl::StrAppend(&version, file.uri, " ", file.version, " ", file.ctime_nanoseconds, " ");
  }
  for (const Reader* reader : ReadersOf(*this)) {
    absl::StrAppend(&version, reader->description().file_versions_crc32c, " ");
  }
  return version;
}

Reader::Reader(std::shared_ptr<const Source> source, Description description,
               Arrangement arrangement, LabelKind labels)
    : source_(std::move(source)),
      description_(std::move(description)),
      arrangement_(arrangement),
      labels_(labels) {}

absl::Status Reader::Scan(int64_t piece, Source::Sink sink) const {
  return source_->Scan(piece, [&](Samples run) { return sink(Normalized(std::move(run))); });
}

absl::StatusOr<Samples> Reader::Read(Range range) const {
  ABSL_ASSIGN_OR_RETURN(Samples run, random_access()->Read(range));
  ABSL_CHECK_EQ(run.size(), range.size());
  return Normalized(std::move(run));
}

Samples Reader::Normalized(Samples samples) const {
  // From here on, samples are found by their sizes alone.
  ABSL_CHECK_EQ(std::ssize(samples.values), samples.size() * shape().size() * SizeOf(samples.type));
  ABSL_CHECK(samples.targets.empty()
                 ? target_size() <= 1
                 : std::ssize(samples.targets) == samples.size() * target_size());
  samples.Narrow();
  arrangement_.Apply(samples);
  if (labels_ == LabelKind::kClasses) return samples;
  // Some formats hold only classes.
  if (labels_ == LabelKind::kNumbers && samples.targets.empty()) {
    samples.targets.assign(samples.labels.begin(), samples.labels.end());
  }
  std::ranges::fill(samples.labels, 0);
  return samples;
}

absl::Status CheckDataSpec(const proto::DataSpec& spec) {
  if (const double share = spec.validation_split(); !(share >= 0) || share >= 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--validation-split must be a fraction between 0 and 1, such as 0.1, not ", share));
  }
  if (spec.validation_split() > 0 && !spec.validation_uri().empty()) {
    return absl::InvalidArgumentError(
        "--validation-data and --validation-split each give the validation split; pass one of "
        "them");
  }
  if (spec.label_column() == kNoLabelColumn && spec.labels() != proto::DataSpec::UNUSED) {
    return absl::InvalidArgumentError(
        "--label-column none says that there are no labels, but this job needs them; name their "
        "column");
  }
  return WantedDims(spec).status();
}

absl::StatusOr<Dataset> OpenDataset(const proto::DataSpec& spec) {
  ABSL_RETURN_IF_ERROR(CheckDataSpec(spec));
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> wanted, WantedDims(spec));
  const ReadOptions options = OptionsOf(spec, wanted);
  Dataset dataset;
  ABSL_ASSIGN_OR_RETURN(Found found,
                        FindDataset(spec.uri(), options, spec.test_uri().empty(), dataset.files));
  if (!spec.test_uri().empty() && spec.test_uri() != kNoTestSplit) {
    ABSL_ASSIGN_OR_RETURN(
        found.test, FindTestSplit(spec.test_uri(), options, found.train.Describe(), dataset.files));
  }
  if (spec.test_only() && found.test.source != nullptr) found.train = std::exchange(found.test, {});

  dataset.ambiguous_classes =
      spec.class_order() == proto::DataSpec::AUTO && found.train.Describe().ambiguous_classes;
  dataset.notes = std::move(found.notes);
  ABSL_ASSIGN_OR_RETURN(const Reader first,
                        ReadFirst(std::move(found.train), wanted, options.labels, dataset.notes));
  dataset.splits.push_back(first);
  if (found.test.source != nullptr) {
    ABSL_ASSIGN_OR_RETURN(Reader test, ReadLike(first, std::move(found.test), "test", wanted,
                                                options, dataset.notes));
    dataset.splits.push_back(std::move(test));
  }
  if (!spec.validation_uri().empty() && !spec.test_only()) {
    ABSL_ASSIGN_OR_RETURN(FoundSplit split, FindTestSplit(spec.validation_uri(), options,
                                                          first.description(), dataset.files));
    ABSL_ASSIGN_OR_RETURN(dataset.validation, ReadLike(first, std::move(split), "validation",
                                                       wanted, options, dataset.notes));
  }
  AddDescribedFiles(dataset);
  return dataset;
}

}  // namespace podring
