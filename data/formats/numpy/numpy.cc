#include "data/formats/numpy/numpy.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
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
  absl::Status Scan(int64_t piece, const Selection& selection, Sink sink) const override {
    return parts_[piece]->Scan(0, selection, sink);
  }

 private:
  std::vector<std::unique_ptr<Source>> parts_;
};

// Null if there are no parts.
absl::StatusOr<std::unique_ptr<Source>> Concatenate(std::vector<std::unique_ptr<Source>> parts,
                                                    const std::string& folder) {
  if (parts.empty()) return nullptr;
  if (parts.size() == 1) return std::move(parts.front());
  constexpr std::string_view kFix = "; keep each dataset in a folder of its own";
  Description whole = parts.front()->description();
  for (const std::unique_ptr<Source>& part : std::span(parts).subspan(1)) {
    const Description& next = part->description();
    if (!std::ranges::equal(next.columns, whole.columns, {}, &Column::name, &Column::name)) {
      return BadFile(next.uri, absl::StrCat("has other arrays than ", whole.uri, kFix));
    }
    for (size_t i = 0; i < next.columns.size(); ++i) {
      Column& column = whole.columns[i];
      if (column.fault.empty()) column.fault = next.columns[i].fault;
      column.bytes = column.bytes && next.columns[i].bytes;
      if (next.columns[i].dims == column.dims || !column.fault.empty()) continue;
      return BadFile(next.uri, absl::StrCat("has samples of ", DimsText(next.columns[i].dims),
                                            " values in ", Quoted(column.name), ", but those of ",
                                            whole.uri, " are ", DimsText(column.dims), kFix));
    }
    *whole.samples += *next.samples;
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

// The place in a matrix of the column that is "first", "last" or at a position from 1.
std::optional<int64_t> ColumnAt(const ArrayFile& array, std::string_view position) {
  const int64_t columns = array.dims().size() == 2 ? array.row_values() : 0;
  int64_t number = absl::EqualsIgnoreCase(position, "first") ? 1 : columns;
  if (!absl::EqualsIgnoreCase(position, "first") && !absl::EqualsIgnoreCase(position, "last") &&
      !absl::SimpleAtoi(position, &number)) {
    return std::nullopt;
  }
  return columns > 1 && number >= 1 && number <= columns ? std::optional(number - 1) : std::nullopt;
}

absl::StatusOr<std::unique_ptr<Source>> OpenChoice(const Collection& arrays,
                                                   const ArrayChoice& choice,
                                                   const ReadOptions& options) {
  using Role = Column::Role;
  Description description{.format = "NumPy"};
  auto channels = Column::Channels::kUnknown;
  std::vector<ArrayColumn> columns;
  for (const auto& [index, name] : choice.arrays) {
    if (name == kNpzChannelsFirst) {
      channels = Column::Channels::kFirst;
      continue;
    }
    const Role role = index == choice.features ? Role::kSamples
                      : index == choice.labels ? Role::kLabel
                                               : Role::kUnsaid;
    absl::StatusOr<ArrayFile> array = arrays.open(index);
    // A folder or an archive may also hold what is no part of the samples, such as their names.
    const bool needed = columns.empty() || (role == Role::kLabel && options.labelled);
    if (!array.ok() && needed) return array.status();
    if (!array.ok() || (!needed && array->rows() != columns.front().array.rows())) continue;
    columns.push_back({.array = *std::move(array), .name = name, .role = role});
  }
  if (choice.labels && choice.features && options.labelled) {
    description.assumptions.push_back(absl::StrCat(Quoted(arrays.names[*choice.labels]),
                                                   " has the labels of ",
                                                   Quoted(arrays.names[*choice.features])));
  }
  if (!choice.labels && choice.features) {
    ArrayColumn label = columns.front();
    label.label_at = columns.front().label_at = ColumnAt(label.array, options.label_column);
    if (label.label_at) {
      label.name.clear();
      label.role = Role::kLabel;
      columns.push_back(std::move(label));
    } else if (columns.size() == 1 && options.labelled) {
      return BadFile(
          label.array.uri(),
          "has no labels; name the arrays like x_train and y_train, or give --label-column the "
          "labels' array, or their column in a matrix: first, last or a position from 1");
    }
  }
  return OpenArraySource(std::move(columns), std::move(description), channels);
}

absl::StatusOr<Splits> OpenSplits(const Collection& arrays, const ReadOptions& options) {
  const absl::StatusOr<ArrayChoices> choices = ChooseArrays(arrays.names, options.label_column);
  if (!choices.ok()) return BadFile(arrays.uri, choices.status().message());
  Splits splits;
  if (choices->train && (!choices->test || options.split != WantedSplit::kTest)) {
    ABSL_ASSIGN_OR_RETURN(splits.train, OpenChoice(arrays, *choices->train, options));
  }
  // The other splits may have been published without the labels that the training split has.
  const auto open = [arrays, options, train = choices->train](const ArrayChoice& choice) {
    ReadOptions lenient = options;
    lenient.labelled &= choice.labels || !train || !train->labels;
    return OpenChoice(arrays, choice, lenient);
  };
  if (choices->test) {
    ABSL_ASSIGN_OR_RETURN(splits.test, open(*choices->test));
  }
  if (choices->validation) splits.open_validation = std::bind_front(open, *choices->validation);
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

  if (archives.size() == 1) return WithFirstSplit(OpenSplits(archives.front(), options), options);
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
