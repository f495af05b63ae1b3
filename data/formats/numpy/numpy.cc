#include "data/formats/numpy/numpy.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "common/text/quoted.h"
#include "data/formats/array/source.h"
#include "data/formats/numpy/names.h"
#include "data/formats/numpy/npy_header.h"
#include "data/formats/numpy/npz_archive.h"

namespace podring {
namespace {

using storage::BadFile;
using storage::Entry;

// The arrays of a folder or an archive.
struct Collection {
  std::string uri;
  std::vector<std::string> names;
  std::function<absl::StatusOr<ArrayFile>(int index)> open;
};

// The parts of a split, each of which is one piece.
class Parts final : public Source {
 public:
  Parts(Description description, std::vector<std::unique_ptr<Source>> parts)
      : Source(std::move(description)), parts_(std::move(parts)) {}

  int64_t pieces() const override { return std::ssize(parts_); }
  absl::Status Scan(int64_t piece, Sink sink) const override {
    return parts_[piece]->Scan(0, sink);
  }

 private:
  std::vector<std::unique_ptr<Source>> parts_;
};

// Null if there are no parts.
absl::StatusOr<std::unique_ptr<Source>> Concatenate(std::vector<std::unique_ptr<Source>> parts,
                                                    const std::string& folder) {
  if (parts.empty()) return nullptr;
  if (parts.size() == 1) return std::move(parts.front());
  Description whole = parts.front()->description();
  for (const std::unique_ptr<Source>& part : std::span(parts).subspan(1)) {
    const Description& next = part->description();
    if (next.dims != whole.dims) {
      return BadFile(next.uri, absl::StrCat("has samples of ", absl::StrJoin(next.dims, "x"),
                                            " values, but those of ", whole.uri, " are ",
                                            absl::StrJoin(whole.dims, "x"),
                                            "; keep each dataset in a folder of its own"));
    }
    if (next.target_size != whole.target_size) {
      return BadFile(next.uri,
                     absl::StrCat("has labels of size ", next.target_size, ", but those of ",
                                  whole.uri, " are of size ", whole.target_size,
                                  "; keep each dataset in a folder of its own"));
    }
    *whole.samples += *next.samples;
    if (next.type != whole.type) whole.type.reset();
  }
  whole.uri = folder;
  whole.labels_uri.clear();
  return std::make_unique<Parts>(std::move(whole), std::move(parts));
}

Collection OfFiles(std::string uri, std::vector<Entry> files) {
  Collection arrays{.uri = std::move(uri)};
  for (const Entry& file : files) arrays.names.push_back(file.name());
  arrays.open = [files = std::move(files)](int index) {
    return ArrayFile::Open(files[index], ReadNpyHeader);
  };
  return arrays;
}

Collection OfMembers(std::string uri, std::vector<NamedArray> members) {
  Collection arrays{.uri = std::move(uri)};
  for (const NamedArray& member : members) arrays.names.push_back(member.name);
  arrays.open = [members = std::move(members)](int index) {
    return ArrayFile::Open(members[index].bytes, ReadNpyHeader);
  };
  return arrays;
}

std::vector<Entry> NpyFiles(std::vector<Entry> listing) {
  std::erase_if(listing, [](const Entry& entry) {
    const std::string name = entry.name();
    return entry.folder || name.starts_with('.') ||
           !(absl::EndsWithIgnoreCase(name, ".npy") || absl::EndsWithIgnoreCase(name, ".npy.gz"));
  });
  return listing;
}

absl::StatusOr<int64_t> FindLabelColumn(const ArrayFile& array, const std::string& wanted) {
  const bool matrix = array.dims().size() == 2 && array.row_values() > 1;
  if (matrix) {
    if (const std::optional<int64_t> column = ColumnAt(wanted, array.row_values())) return *column;
  }
  return BadFile(
      array.uri(),
      absl::StrCat("has no labels", wanted.empty() ? "" : " at " + Quoted(wanted),
                   "; name the arrays like x_train and y_train, or give --label-column the name "
                   "of the labels' array",
                   matrix
                       ? absl::StrCat(" or their column: first, last or 1 to ", array.row_values())
                       : ""));
}

absl::StatusOr<std::unique_ptr<Source>> OpenChoice(const Collection& arrays, ArrayChoice choice,
                                                   const ReadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(ArrayFile features, arrays.open(choice.features));
  LabelledArray labelled{.features = std::move(features), .kind = options.labels};
  Description description{.format = "NumPy"};
  if (std::ranges::count(arrays.names, kNpzChannelsFirst) > 0) {
    description.channels = Description::Channels::kFirst;
  }
  if (choice.labels && options.labelled()) {
    ABSL_ASSIGN_OR_RETURN(labelled.labels, arrays.open(*choice.labels));
    description.assumptions.push_back(absl::StrCat(Quoted(arrays.names[*choice.labels]),
                                                   " has the labels of ",
                                                   Quoted(arrays.names[choice.features])));
  } else if (!choice.labels && (options.labelled() || !options.label_column.empty())) {
    ABSL_ASSIGN_OR_RETURN(labelled.label_column,
                          FindLabelColumn(labelled.features, options.label_column));
  }
  return OpenArraySource(std::move(labelled), std::move(description));
}

absl::StatusOr<Splits> OpenSplits(const Collection& arrays, const ReadOptions& options) {
  const absl::StatusOr<ArrayChoices> choices = ChooseArrays(arrays.names, options.label_column);
  if (!choices.ok()) return BadFile(arrays.uri, choices.status().message());
  Splits splits;
  if (choices->train && (!choices->test || options.split != WantedSplit::kTest)) {
    ABSL_ASSIGN_OR_RETURN(splits.train, OpenChoice(arrays, *choices->train, options));
  }
  if (choices->test) {
    ABSL_ASSIGN_OR_RETURN(splits.test, OpenChoice(arrays, *choices->test, options));
  }
  return splits;
}

// The only split is trained on, whatever it is called.
absl::StatusOr<Splits> WithFirstSplit(absl::StatusOr<Splits> splits, const ReadOptions& options) {
  if (splits.ok() && splits->train == nullptr && options.split != WantedSplit::kTest)
    std::swap(splits->train, splits->test);
  return splits;
}

}  // namespace

absl::StatusOr<Splits> OpenNpyFolder(const std::vector<Entry>& listing,
                                     const ReadOptions& options) {
  return WithFirstSplit(
      OpenSplits(OfFiles(storage::Parent(listing.front().uri), NpyFiles(listing)), options),
      options);
}

absl::StatusOr<std::unique_ptr<Source>> OpenNpy(const Entry& file, const ReadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(std::vector<Entry> files, storage::List(storage::Parent(file.uri)));
  files = NpyFiles(std::move(files));
  std::erase_if(files, [&](const Entry& other) { return other.name() == file.name(); });
  files.insert(files.begin(), file);
  const Collection arrays = OfFiles(file.uri, std::move(files));
  const absl::StatusOr<ArrayChoice> choice = ChooseLabels(arrays.names, 0, options.label_column);
  if (!choice.ok()) return BadFile(file.uri, choice.status().message());
  return OpenChoice(arrays, *choice, options);
}

absl::StatusOr<Splits> OpenNpz(std::vector<Entry> parts, const ReadOptions& options) {
  const std::string folder = storage::Parent(parts.front().uri);
  std::vector<Collection> archives;
  std::vector<NamedArray> lone;  // Named after their files.
  for (const Entry& part : parts) {
    ABSL_ASSIGN_OR_RETURN(std::vector<NamedArray> members, ListNpz(part));
    if (members.size() == 1) lone.push_back({.name = part.name(), .bytes = members[0].bytes});
    archives.push_back(OfMembers(part.uri, std::move(members)));
  }
  // Some datasets, such as KMNIST, come as an archive for each array.
  if (lone.size() == parts.size() &&
      std::ranges::any_of(lone, IsNamedAsLabels, &NamedArray::name)) {
    return WithFirstSplit(OpenSplits(OfMembers(folder, std::move(lone)), options), options);
  }

  std::vector<std::unique_ptr<Source>> train;
  std::vector<std::unique_ptr<Source>> test;
  for (const Collection& archive : archives) {
    ABSL_ASSIGN_OR_RETURN(Splits part, OpenSplits(archive, options));
    if (part.train != nullptr) train.push_back(std::move(part.train));
    if (part.test != nullptr) test.push_back(std::move(part.test));
  }
  Splits splits;
  ABSL_ASSIGN_OR_RETURN(splits.train, Concatenate(std::move(train), folder));
  ABSL_ASSIGN_OR_RETURN(splits.test, Concatenate(std::move(test), folder));
  return WithFirstSplit(std::move(splits), options);
}

}  // namespace podring
