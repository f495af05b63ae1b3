#include "data/discovery/partitions.h"

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "data/discovery/open_files.h"
#include "data/discovery/split_names.h"
#include "data/formats/csv/text_values.h"
#include "storage/uri.h"

namespace podring {
namespace {

using Texts = std::vector<std::string>;

constexpr size_t kMostPartitionColumns = 16;  // It also ends a loop of links.

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    std::string byte;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         absl::HexStringToBytes(text.substr(i + 1, 2), &byte);
    decoded += escaped ? byte[0] : text[i];
    i += escaped ? 2 : 0;
  }
  return decoded;
}

struct Partitions {
  Texts names;
  std::vector<storage::Entry> parts;
  std::map<std::string, Texts, std::less<>> values;  // By part.

  absl::Status Add(const storage::Entry& folder, Texts keys, Texts own) {
    const std::pair<std::string, std::string> sides =
        absl::StrSplit(folder.name(), absl::MaxSplits('=', 1));
    keys.push_back(PercentDecoded(sides.first));
    own.push_back(sides.second == "__HIVE_DEFAULT_PARTITION__" ? "" : PercentDecoded(sides.second));
    ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> listing, storage::List(folder.uri));
    for (const storage::Entry& entry : listing) {
      if (IsAside(entry)) continue;
      if (IsPartitionFolder(entry) && keys.size() < kMostPartitionColumns) {
        ABSL_RETURN_IF_ERROR(Add(entry, keys, own));
        continue;
      }
      if (parts.empty()) names = keys;
      if (entry.folder || keys != names) {
        return storage::BadFile(entry.uri,
                                "is not partitioned as the rest of the table is; move it");
      }
      parts.push_back(entry);
      values[entry.uri] = own;
    }
    return absl::OkStatus();
  }
};

class PartitionedSource final : public Source {
 public:
  PartitionedSource(Description description, std::unique_ptr<Source> stored, Partitions partitions)
      : Source(std::move(description)),
        stored_(std::move(stored)),
        stored_columns_(static_cast<int>(stored_->description().columns.size())),
        partitions_(std::move(partitions)) {}

  int64_t pieces() const override { return stored_->pieces(); }

  // For samples such as images, whose label is the partition.
  absl::Status Scan(int64_t piece, const Selection& selection, Sink sink) const override {
    Selection inner = selection;
    std::erase_if(inner, [&](const Selected& field) { return IsAdded(field); });
    const auto is_mixed = [&](const Selected& field) {
      return std::ranges::max(field.columns) >= stored_columns_;
    };
    if (inner.empty()) inner.push_back({.columns = {0}});
    if (std::ranges::any_of(inner, is_mixed)) {
      return storage::BadFile(
          description().uri,
          "has partition columns among its features; pass them to --ignore-columns");
    }
    return stored_->Scan(piece, inner, [&](Batch run) -> absl::Status {
      for (int i = 0; i < std::ssize(selection); ++i) {
        if (!IsAdded(selection[i])) continue;
        double number = 0;
        const bool parsed = absl::SimpleAtod(ValueOf(piece, selection[i].columns[0]), &number);
        const std::vector<double> numbers(run.size, number);
        const Cells cells = Cells::Of<double>(numbers);
        const auto misfit = AppendCells({&cells, 1}, run.size, selection[i].type,
                                        *run.fields.emplace(run.fields.begin() + i));
        if (!parsed || misfit)
          return storage::BadFile(stored_->FileOf(piece),
                                  misfit ? "its folder " + misfit->complaint
                                         : "is in a partition without a number; remove it");
      }
      run.fields.resize(selection.size());
      return sink(std::move(run));
    });
  }

  absl::Status ScanRaw(int64_t piece, std::span<const int> columns, RawSink sink) const override {
    std::vector<int> inner(columns.begin(), columns.end());
    std::erase_if(inner, [&](int column) { return column >= stored_columns_; });
    if (inner.empty()) inner.push_back(0);  // To count the rows by.
    return stored_->ScanRaw(piece, inner, [&](RawBatch batch) {
      for (int i = 0; i < std::ssize(columns); ++i) {
        if (columns[i] < stored_columns_) continue;
        RawColumn& added = *batch.columns.emplace(batch.columns.begin() + i);
        const std::string& value = ValueOf(piece, columns[i]);
        for (int64_t row = 0; row < batch.size; ++row) added.AddText(value);
      }
      batch.columns.resize(columns.size());
      return sink(std::move(batch));
    });
  }

 private:
  bool IsAdded(const Selected& field) const {
    return field.columns.size() == 1 && field.columns[0] >= stored_columns_;
  }

  const std::string& ValueOf(int64_t piece, int column) const {
    return partitions_.values.find(stored_->FileOf(piece))->second[column - stored_columns_];
  }

  std::unique_ptr<Source> stored_;
  int stored_columns_;
  Partitions partitions_;
};

}  // namespace

bool IsPartition(std::string_view folder) {
  return storage::Name(folder).find('=', 1) != std::string::npos;
}

absl::StatusOr<std::unique_ptr<Source>> OpenPartitions(const std::vector<storage::Entry>& folders,
                                                       const ReadOptions& options,
                                                       std::vector<storage::Entry>& files) {
  Partitions partitions;
  for (const storage::Entry& folder : folders) ABSL_RETURN_IF_ERROR(partitions.Add(folder, {}, {}));
  files.insert(files.end(), partitions.parts.begin(), partitions.parts.end());
  ReadOptions inner = options;
  inner.all_features = true;  // The label may be a partition.
  ABSL_ASSIGN_OR_RETURN(Splits splits, OpenFiles(partitions.parts, inner));
  if (splits.train == nullptr) return nullptr;

  Description description = splits.train->description();
  description.uri = storage::Parent(folders.front().uri);
  if (description.format != "CSV" && description.format != "Parquet") {
    return storage::BadFile(description.uri,
                            "is partitioned by a column, which only CSV and Parquet may be; write "
                            "it without partitionBy");
  }
  for (size_t i = 0; i < partitions.names.size(); ++i) {
    if (std::ranges::count(description.columns, partitions.names[i], &Column::name) > 0) {
      description.columns.push_back({.role = Column::Role::kIndex});  // The files have it too.
      continue;
    }
    std::vector<std::string_view> cells;
    cells.reserve(partitions.values.size());
    for (const auto& [part, values] : partitions.values) cells.emplace_back(values[i]);
    Column& column = description.columns.emplace_back(csv::GuessColumn(cells));
    column.style = {};
    column.name = partitions.names[i];
    column.partition = true;
    if (column.kind != Column::Kind::kNumber) column.fault = "holds text, not numbers";
  }
  return std::make_unique<PartitionedSource>(std::move(description), std::move(splits.train),
                                             std::move(partitions));
}

}  // namespace podring
