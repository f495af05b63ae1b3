#include "data/discovery/find.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <utility>
#include <vector>

#include "common/text/quoted.h"
#include "data/discovery/logged_tables.h"
#include "data/discovery/manifest.h"
#include "data/discovery/masked_layout.h"
#include "data/discovery/open_files.h"
#include "data/discovery/partitions.h"
#include "data/discovery/prepared_layout.h"
#include "data/discovery/split_names.h"
#include "data/formats/cifar/cifar.h"
#include "data/formats/idx/idx.h"
#include "data/formats/images/folder.h"
#include "data/formats/label_names.h"
#include "data/formats/numpy/names.h"
#include "data/formats/numpy/numpy.h"
#include "models/files/output_folder.h"

namespace podring {
namespace {

using storage::Entry;
using Entries = std::vector<Entry>;

// Enough for OUTPUT/csv/train, with room for the folders that archives add. It also ends a loop of
// links.
constexpr int kMaxDepth = 6;

template <typename Predicate>
Entries Where(const Entries& entries, const Predicate& predicate) {
  Entries chosen;
  std::ranges::copy_if(entries, std::back_inserter(chosen), predicate);
  return chosen;
}

absl::StatusOr<Found> FoundIn(absl::StatusOr<Splits> splits) {
  if (!splits.ok()) return splits.status();
  Found found = {.train = {std::move(splits->train)}, .test = {std::move(splits->test)}};
  if (!splits->open_validation) return found;
  found.open_validation = [open = splits->open_validation]() -> absl::StatusOr<FoundSplit> {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Source> source, open());
    return FoundSplit{std::move(source)};
  };
  return found;
}

std::string NameSome(const Entries& entries) {
  const std::string first = Quoted(entries.front().uri);
  return entries.size() == 1 ? first : absl::StrCat(first, " and ", entries.size() - 1, " more");
}

absl::StatusOr<bool> HoldsImages(const Entry& folder) {
  ABSL_ASSIGN_OR_RETURN(const Entries listing, storage::List(folder.uri));
  return std::ranges::any_of(listing, IsImageName, &Entry::name);
}

bool IsTableName(std::string_view name) {
  return name.ends_with(".csv") || name.ends_with(".parquet");
}

// Going by the first folder within it.
absl::StatusOr<bool> HoldsClasses(const Entry& folder) {
  ABSL_ASSIGN_OR_RETURN(const Entries listing, storage::List(folder.uri));
  const auto first = std::ranges::find_if(
      listing, [](const Entry& entry) { return entry.folder && !IsAside(entry); });
  return first == listing.end() ? false : HoldsImages(*first);
}

// Whether it is what `data prepare` has written, or is about to write, within its input.
absl::StatusOr<bool> IsPreparedOutput(const Entry& folder) {
  ABSL_ASSIGN_OR_RETURN(const Entries listing, storage::List(folder.uri));
  const Entries contents = Where(listing, std::not_fn(IsAside));
  if (contents.empty()) return true;
  return std::ranges::count(listing, kSuccessName, &Entry::name) > 0 &&
         std::ranges::all_of(contents, IsFormatFolder, &Entry::name);
}

// Walks down from a URI until it meets the files of a split.
struct Search {
  ReadOptions options;
  const Description* training = nullptr;  // Set while looking for a test split.
  bool want_test = false;
  bool guessed = false;  // Whether only its name speaks for the split, which may have no labels.
  int depth = 0;
  Entries* files = nullptr;

  void Note(const Entries& entries) const {
    files->insert(files->end(), entries.begin(), entries.end());
  }

  absl::StatusOr<Found> OpenParts(const Entries& parts) const {
    Note(parts);
    if (std::ranges::all_of(parts, IsCifarFile)) {
      ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Source> batches, OpenCifar(parts, options));
      return Found{.train = {std::move(batches)}};
    }
    ABSL_ASSIGN_OR_RETURN(Found found, FoundIn(OpenFiles(parts, options)));
    if (const int shards = ShardCountIn(parts.front().name()); shards > std::ssize(parts)) {
      found.notes.push_back(
          absl::StrCat("only ", parts.size(), " of ", shards, " shards are read"));
    }
    return found;
  }

  absl::StatusOr<Found> OpenPartitioned(const Entries& folders) const {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Source> table, OpenPartitions(folders, options, *files));
    return Found{.train = {std::move(table)}};
  }

  absl::StatusOr<Found> Open(const Entries& entries) const {
    if (entries.size() > 1 || !entries.front().folder) return OpenContents(entries);
    const std::string& folder = entries.front().uri;
    if (depth == kMaxDepth) return Found{};
    ABSL_ASSIGN_OR_RETURN(Entries listing, storage::List(folder));
    ABSL_ASSIGN_OR_RETURN(const std::optional<proto::Manifest> manifest, ReadManifest(listing));
    if (!manifest) {
      ABSL_RETURN_IF_ERROR(RefuseLoggedTable(folder, listing));
    }
    std::erase_if(listing, IsAside);
    if (!manifest) return Deeper().OpenListing(listing);

    if (std::ssize(listing) != manifest->parts()) {
      return storage::BadFile(
          folder, absl::StrCat("has ", listing.size(), " parts, but ", manifest->parts(),
                               " were prepared; prepare it again, or remove ", kManifestName,
                               " if that is meant"));
    }
    Note(listing);
    ReadOptions known = options;
    if (known.label_column.empty()) known.label_column = manifest->label_column();

    ABSL_ASSIGN_OR_RETURN(Found found, FoundIn(OpenFiles(listing, known)));
    found.train.manifest = manifest;
    return found;
  }

  // A split may be both a folder and a table, as train/ and train.csv. Loose images need the table
  // for their labels, and class folders need no list of what they hold.
  absl::StatusOr<Found> OpenEitherForm(const Entries& split) const {
    const Entries folders = Where(split, std::mem_fn(&Entry::folder));
    if (folders.size() != 1 || split.size() == 1) return Open(split);
    ABSL_ASSIGN_OR_RETURN(const bool loose, HoldsImages(folders.front()));
    if (loose) {
      Search search = *this;
      if (options.image_folder.empty()) search.options.image_folder = folders.front().uri;
      return search.Open(Where(split, std::not_fn(&Entry::folder)));
    }
    ABSL_ASSIGN_OR_RETURN(const bool by_class, HoldsClasses(folders.front()));
    return Open(by_class ? folders : split);
  }

  absl::StatusOr<FoundSplit> OpenTest(const Entries& entries, const Description* of,
                                      bool by_name) const {
    Search search = {
        .options = options, .training = of, .guessed = by_name, .depth = depth, .files = files};
    search.options.split = WantedSplit::kTest;
    ABSL_ASSIGN_OR_RETURN(Found found, search.OpenEitherForm(entries));
    return std::move(found.test.source != nullptr ? found.test : found.train);
  }

  // Adds those of the named splits that are not for training.
  absl::StatusOr<Found> WithTest(Found found, const NamedSplits& named) const {
    std::optional<Description> of;
    if (found.train.source != nullptr) of = found.train.Describe();
    const auto open = [search = *this, of](const Entries& entries) {
      return search.OpenTest(entries, of ? &*of : nullptr, /*by_name=*/true);
    };
    if (!named.validation.empty()) found.open_validation = std::bind_front(open, named.validation);
    if (!want_test || named.test.empty()) return found;
    absl::StatusOr<FoundSplit> test = open(named.test);
    if (!test.ok()) return AsGuess(test.status());
    found.test = *std::move(test);
    found.notes.push_back("the test split is " + NameSome(named.test));
    return found;
  }

  Search Deeper() const {
    Search deeper = *this;
    ++deeper.depth;
    return deeper;
  }

  // They may have a file of remarks among them, and any words in their names.
  bool AreLooseImages(const Entries& entries) const {
    return (!options.labelled || guessed) && std::ranges::none_of(entries, &Entry::folder) &&
           2 * std::ranges::count_if(entries, IsImageName, &Entry::name) > std::ssize(entries);
  }

  // The one folder in which a split without labels keeps its images, as in test/images. Loaders of
  // class folders need one.
  std::optional<Entry> FolderOfNoClass(const Entries& listing) const {
    const Entries folders = Where(listing, std::mem_fn(&Entry::folder));
    if (!guessed || folders.size() != 1 || (options.labelled && training == nullptr))
      return std::nullopt;
    const std::string name = folders.front().name();
    const bool no_class =
        IsNamed(name, {"images", "unknown", "unlabeled", "unlabelled"}) &&
        (training == nullptr || std::ranges::count(training->class_names, name) == 0) &&
        std::ranges::none_of(listing, IsTableName, &Entry::uri);
    return no_class ? std::optional(folders.front()) : std::nullopt;
  }

  absl::StatusOr<Found> OpenListing(Entries listing) const {
    // An archive is often left beside what was unpacked from it.
    if (!std::ranges::all_of(listing, IsArchive)) std::erase_if(listing, IsArchive);
    if (Entries batches = Where(listing, IsCifarFile); !batches.empty())
      listing = std::move(batches);
    ABSL_ASSIGN_OR_RETURN(const MaskedSplits masked, FindMaskedSplits(listing));
    if (masked.train || masked.test) return OpenMasked(masked);
    if (const std::optional<Entry> folder = FolderOfNoClass(listing)) return Open({*folder});
    if (AreLooseImages(listing) ||
        (!listing.empty() && std::ranges::all_of(listing, IsPartitionFolder)))
      return OpenContents(listing);
    Note(Where(listing, [](const Entry& entry) {
      return IsIdxName(entry.name()) || (!entry.folder && IsNamedAsSplitArray(entry.name()));
    }));
    ABSL_ASSIGN_OR_RETURN(Found idx, FoundIn(OpenIdxFolder(listing, options)));
    if (idx.train.source != nullptr || idx.test.source != nullptr || listing.empty()) return idx;
    const auto is_npy = [](const Entry& entry) {
      return absl::EndsWithIgnoreCase(entry.uri, ".npy");
    };
    if (std::ranges::any_of(listing, is_npy)) return FoundIn(OpenNpyFolder(listing, options));

    NamedSplits named = SortBySplit(listing);
    if (named.train.empty() && named.test.empty()) return OpenContents(listing);

    // A train may be a class, beside the bus and the tram.
    if (const Entry& first = (named.train.empty() ? named.test : named.train).front();
        first.folder && std::ranges::any_of(named.others, &Entry::folder)) {
      ABSL_ASSIGN_OR_RETURN(const bool is_class, HoldsImages(first));
      if (is_class) return OpenContents(listing);
    }
    if (named.train.empty()) named.train = named.others;
    // The labels of loose images to train on need not say that they are for training.
    const auto labels = std::ranges::find(named.others, "labels.csv", &Entry::name);
    if (named.train.size() == 1 && named.train.front().folder && labels != named.others.end()) {
      ABSL_ASSIGN_OR_RETURN(const bool loose, HoldsImages(named.train.front()));
      if (loose) named.train.push_back(*labels);
    }
    return OpenNamed(std::move(named));
  }

  absl::StatusOr<Found> OpenMasked(const MaskedSplits& splits) const {
    const auto open = [search = *this](const MaskedImages& folders) -> absl::StatusOr<FoundSplit> {
      search.Note({folders.images, folders.masks.value_or(folders.images)});
      ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Source> source,
                            OpenMaskedImages(folders, search.options));
      return FoundSplit{std::move(source)};
    };
    Found found;
    if (splits.validation) found.open_validation = std::bind_front(open, *splits.validation);
    if (splits.train && (!splits.test || options.split != WantedSplit::kTest)) {
      ABSL_ASSIGN_OR_RETURN(found.train, open(*splits.train));
    }
    if (!splits.test || (!want_test && splits.train && found.train.source != nullptr)) return found;
    absl::StatusOr<FoundSplit> test = open(*splits.test);
    if (!test.ok()) return AsGuess(test.status());
    (splits.train ? found.test : found.train) = *std::move(test);
    if (splits.train)
      found.notes.push_back("the test split is " +
                            NameSome({splits.test->list.value_or(splits.test->images)}));
    return found;
  }

  // As labels.csv beside images/. Nothing if the one file there names no image.
  absl::StatusOr<Found> OpenTableBeside(const Entries& entries) const {
    const Entries tables =
        Where(entries, [](const Entry& entry) { return !entry.folder && IsTableName(entry.uri); });
    if (tables.size() != 1) return Found{};
    ABSL_ASSIGN_OR_RETURN(Found found, OpenParts(tables));
    const bool of_images =
        found.train.source != nullptr && !found.train.source->ImageName(0).empty();
    return of_images ? std::move(found) : Found{};
  }

  absl::StatusOr<Found> OpenClasses(const Entries& folders) const {
    Note(folders);
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Source> images,
                          OpenImageFolder(folders, training, options));
    return Found{.train = {std::move(images)}};
  }

  absl::StatusOr<Found> OpenNamed(NamedSplits named) const {
    for (const Entries* split : {&named.train, &named.test, &named.validation}) Note(*split);
    const Entries& train = named.train;
    const Entries& test = named.test;
    if (train.empty() || (training != nullptr && !test.empty())) return OpenEitherForm(test);
    const bool only_tests = options.split == WantedSplit::kTest && !test.empty();
    // Only a folder has classes that number those of the test split.
    if (only_tests && !(train.front().folder && options.labelled)) {
      Search search = *this;
      search.want_test = true;
      return search.WithTest({}, named);
    }

    ABSL_ASSIGN_OR_RETURN(Found found, OpenEitherForm(train));
    // A folder such as seg_train/seg_train has been named already.
    constexpr std::string_view kIs = "the training split is ";
    const auto names_it = [&](const std::string& note) { return note.starts_with(kIs); };
    if (!only_tests && std::ranges::none_of(found.notes, names_it))
      found.notes.push_back(absl::StrCat(kIs, NameSome(train)));
    if (found.train.source == nullptr) return found;
    return WithTest(std::move(found), named);
  }

  // A job may keep its output within its data. Looking for that takes a listing of each folder, so
  // it is done only if something is in the way.
  absl::StatusOr<Found> OpenContents(const Entries& entries) const {
    const size_t noted = files->size();
    absl::StatusOr<Found> found = OpenSplit(entries);
    if (!absl::IsInvalidArgument(found.status())) return found;
    const Entries rest = Where(entries, std::not_fn(HoldsOnlyOutputs));
    if (rest.empty() || rest.size() == entries.size()) return found;
    files->resize(noted);
    return OpenSplit(rest);
  }

  // Entries that make one split: its parts, its classes, or a folder with either.
  absl::StatusOr<Found> OpenSplit(const Entries& entries) const {
    if (AreLooseImages(entries)) {
      Note(Where(entries, [](const Entry& entry) { return IsImageName(entry.name()); }));
      ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Source> images, OpenLooseImages(entries, training));
      return Found{.train = {std::move(images)}};
    }
    const Entries folders = Where(entries, [](const Entry& entry) { return entry.folder; });
    if (folders.empty()) return OpenParts(entries);

    for (const Entry& folder : folders) {
      ABSL_ASSIGN_OR_RETURN(const bool is_class, HoldsImages(folder));
      if (!is_class) continue;
      if (folders.size() > 1) return OpenClasses(folders);
      ABSL_ASSIGN_OR_RETURN(Found listed, OpenTableBeside(entries));
      return listed.train.source != nullptr ? std::move(listed) : OpenClasses(folders);
    }
    if (std::ranges::all_of(entries, IsPartitionFolder)) return OpenPartitioned(entries);
    if (entries.size() == 1) return Open(entries);
    if (folders.size() == 1) {
      ABSL_ASSIGN_OR_RETURN(const bool is_output, IsPreparedOutput(folders.front()));
      if (is_output) return OpenParts(Where(entries, std::not_fn(&Entry::folder)));
    } else {
      ABSL_ASSIGN_OR_RETURN(const bool are_classes, AreNestedClasses(folders));
      if (are_classes) return OpenClasses(folders);
    }

    const std::string parent = storage::Parent(folders.front().uri);
    const std::string second = entries[entries.front().uri == folders.front().uri ? 1 : 0].name();
    return storage::BadFile(
        parent, absl::StrCat("holds more than one thing, such as ", folders.front().name(), " and ",
                             second, "; name the file or folder to read"));
  }
};

absl::Status NoSamples(const Entry& entry) {
  if (!entry.folder) return storage::BadFile(entry.uri, "is empty; give a file with samples");
  return storage::Fault(
      absl::StatusCode::kNotFound, entry.uri,
      "has no samples; give a folder of IDX files such as train-images-idx3-ubyte, of CSV, "
      "TFRecord, NumPy or Parquet files, or of images by class, or run `podring data fetch "
      "fashion-mnist`");
}

// The likeliest entry beside `uri` that has this role, or none.
absl::StatusOr<Entries> FindBeside(const std::string& uri, SplitRole role) {
  for (const std::string& name : NamesBeside(storage::Name(uri), role)) {
    absl::StatusOr<Entry> sibling = storage::Stat(storage::Join(storage::Parent(uri), name));
    if (sibling.ok()) return Entries{*std::move(sibling)};
    // S3 denies, and does not say that a key is absent, to those who may not list it.
    const absl::Status& error = sibling.status();
    if (!absl::IsNotFound(error) && !absl::IsPermissionDenied(error)) return error;
  }
  return Entries();
}

absl::StatusOr<NamedSplits> SplitsBeside(const std::string& uri) {
  NamedSplits splits;
  ABSL_ASSIGN_OR_RETURN(splits.test, FindBeside(uri, SplitRole::kTest));
  ABSL_ASSIGN_OR_RETURN(splits.validation, FindBeside(uri, SplitRole::kValidation));
  if (splits.test.empty()) std::swap(splits.test, splits.validation);
  // An archive's folder is often unpacked into one of the same name.
  const std::string parent = storage::Parent(uri);
  const bool doubled = parent != uri && RoleOf(storage::Name(uri)) == SplitRole::kTrain &&
                       storage::Name(parent) == storage::Name(uri);
  return splits.test.empty() && doubled ? SplitsBeside(parent) : splits;
}

}  // namespace

absl::Status AsGuess(const absl::Status& error, std::string_view split) {
  if (!absl::IsInvalidArgument(error)) return error;
  return absl::InvalidArgumentError(
      absl::StrCat(error.message(), " (or, as its name alone made it the ", split,
                   " split, pass --", split, "-data none or another URI)"));
}

Description FoundSplit::Describe() const {
  Description description = source->description();
  if (!manifest) return description;
  description.class_names.assign(manifest->class_names().begin(), manifest->class_names().end());
  if (!description.classes && manifest->classes() > 0) description.classes = manifest->classes();
  if (manifest->has_crc32c()) description.prepared_crc32c = manifest->crc32c();
  description.label_column = manifest->label_column();
  return description;
}

absl::Status FoundSplit::RestoreDims(Description& description) const {
  if (!manifest) return absl::OkStatus();
  for (const proto::Field& prepared : manifest->columns()) {
    const auto column = std::ranges::find(description.columns, prepared.name(), &Column::name);
    if (column == description.columns.end() || column->size() != CountOf(prepared.dims())) continue;
    if (column->size() > 1) column->dims.assign(prepared.dims().begin(), prepared.dims().end());
    column->channels = Column::Channels::kFirst;
    if (prepared.sixteen_bit()) column->image_bits = 16;
  }
  if (!manifest->has_shape()) return absl::OkStatus();

  const Shape shape = Shape::FromProto(manifest->shape());
  int64_t values = -1;  // Without the class.
  for (const Column& column : description.columns) values += column.size();
  const auto plausible = [&](int64_t size) { return size > 0 && size <= values; };
  if (!plausible(shape.height) || !plausible(shape.plane()) || shape.size() != values) {
    return storage::BadFile(
        description.uri,
        absl::StrCat("has ", values, " values in each sample, but was prepared as ", shape,
                     "; prepare it again"));
  }
  description.prepared =
      Column{.dims = DimsOfShape(shape),
             .channels = Column::Channels::kFirst,
             .image_bits = static_cast<uint8_t>(manifest->sixteen_bit() ? 16 : 0)};
  return absl::OkStatus();
}

absl::StatusOr<Found> FindDataset(const std::string& uri, const ReadOptions& options,
                                  bool want_test, Entries& files) {
  ABSL_ASSIGN_OR_RETURN(const Entry entry, storage::Stat(uri));
  const Search search = {.options = options, .want_test = want_test, .files = &files};
  ABSL_ASSIGN_OR_RETURN(Found found, search.Open({entry}));
  if (found.train.source == nullptr && found.test.source == nullptr) return NoSamples(entry);
  if (found.train.source == nullptr && !want_test) std::swap(found.train, found.test);
  if (!want_test) found.test = {};
  if (!want_test || found.test.source != nullptr || options.split == WantedSplit::kTest)
    return found;

  ABSL_ASSIGN_OR_RETURN(const NamedSplits beside, SplitsBeside(uri));
  return search.WithTest(std::move(found), beside);
}

absl::StatusOr<FoundSplit> FindTestSplit(const std::string& uri, const ReadOptions& options,
                                         const Description& training, Entries& files) {
  ABSL_ASSIGN_OR_RETURN(const Entry entry, storage::Stat(uri));
  const Search search = {.options = options, .files = &files};
  ABSL_ASSIGN_OR_RETURN(FoundSplit test, search.OpenTest({entry}, &training, /*by_name=*/false));
  if (test.source == nullptr) return NoSamples(entry);
  return test;
}

}  // namespace podring
