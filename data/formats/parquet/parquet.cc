#include "data/formats/parquet/parquet.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "common/text/quoted.h"
#include "data/formats/arrow/load.h"
#include "data/formats/parquet/columns.h"
#include "data/formats/record_parts.h"

namespace podring {
namespace {

using storage::BadFile;
using storage::Entry;

// In the footer of the files that podring writes, as CxHxW.
constexpr const char* kShapeKey = "podring.shape";
// The footers of a wide table are too large to keep for every part.
constexpr size_t kKeptFooters = 8;

class StoredInput final : public ParquetInput {
 public:
  explicit StoredInput(Entry file) : file_(std::move(file)) {}

  int64_t size() const override { return file_.size; }
  absl::Status ReadAt(int64_t offset, std::span<uint8_t> into) const override {
    return storage::ReadAt(file_, offset, into);
  }
  absl::Status Fault(std::string_view complaint) const override {
    return BadFile(file_.uri, complaint);
  }

 private:
  Entry file_;
};

struct Part {
  Entry entry;
  std::unique_ptr<ParquetFile> file;
  std::unordered_map<std::string, int> places;  // Of its columns, which need not be in one order.
};

absl::StatusOr<std::shared_ptr<const Part>> OpenPart(const Entry& entry) {
  ABSL_ASSIGN_OR_RETURN(const ArrowModule* module, LoadArrowModule());
  Part part{.entry = entry};
  ABSL_ASSIGN_OR_RETURN(part.file, module->open(std::make_unique<StoredInput>(entry)));
  for (int i = 0; i < std::ssize(part.file->columns()); ++i)
    part.places.emplace(part.file->columns()[i].name, i);
  return std::make_shared<const Part>(std::move(part));
}

// Gives a fault to each of the first part's columns that another lacks, or has of another kind.
void CompareColumns(const Part& part, const Part& first, std::span<Column> columns) {
  for (size_t i = 0; i < columns.size(); ++i) {
    const ParquetColumn& wanted = first.file->columns()[i];
    const auto place = part.places.find(wanted.name);
    const ParquetColumn* found =
        place == part.places.end() ? nullptr : &part.file->columns()[place->second];
    if (found != nullptr && found->type != wanted.type) columns[i].bytes = false;
    if (found != nullptr && found->has_nulls) columns[i].has_gaps = true;
    // A part in which a column has no value at all may not give it a type.
    const bool alike = found != nullptr && (found->kind == wanted.kind || found->type == "null");
    if (alike || columns[i].kind == Column::Kind::kOther) continue;
    columns[i].kind = Column::Kind::kOther;
    columns[i].fault = absl::StrCat("is ", Quoted(wanted.type), " in ", first.entry.name(), " but ",
                                    found != nullptr ? Quoted(found->type) : "missing", " in ",
                                    part.entry.name(), "; give every part the same columns");
  }
}

std::optional<std::vector<int64_t>> RecordedShape(const ParquetFile& file) {
  const std::string text = file.Metadata(kShapeKey);
  std::vector<int64_t> dims;
  int64_t values = 1;
  for (const std::string_view word : absl::StrSplit(text, 'x')) {
    int64_t& dim = dims.emplace_back();
    if (!absl::SimpleAtoi(word, &dim) || dim < 1 || dim > kMaxFeatures / values) break;
    values *= dim;
    if (dims.size() == 3) return dims;
  }
  return std::nullopt;
}

// The record outlives changes that other programs make to the table.
void TakeRecordedShape(const ParquetFile& file, std::span<Column> columns) {
  const std::optional<std::vector<int64_t>> shape = RecordedShape(file);
  for (Column& column : columns) {
    if (!shape || column.dims != std::vector{CountOf(*shape)}) continue;
    column.dims = *shape;
    column.channels = Column::Channels::kFirst;
  }
}

// The row groups that have rows.
struct Contents {
  struct Group {
    int part = 0;
    int index = 0;
  };

  std::vector<Entry> parts;
  std::vector<Group> groups;
};

class ParquetSource final : public Source {
 public:
  ParquetSource(Description description, Contents contents)
      : Source(std::move(description)), contents_(std::move(contents)) {}

  int64_t pieces() const override { return std::ssize(contents_.groups); }

  absl::Status Scan(int64_t piece, const Selection& selection, Sink sink) const override {
    const Contents::Group group = contents_.groups[piece];
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Part> part,
                          Open(contents_.parts[group.part]));
    std::vector<int> places;  // Each is read once.
    std::vector<size_t> uses;
    std::unordered_map<int, size_t> seen;
    for (const Selected& field : selection) {
      for (const int column : field.columns) {
        ABSL_ASSIGN_OR_RETURN(const int place, PlaceOf(column, *part));
        const auto [entry, is_new] = seen.emplace(place, places.size());
        if (is_new) places.push_back(place);
        uses.push_back(entry->second);
      }
    }
    const auto take = [&](const ParquetBatch& read) -> absl::StatusOr<bool> {
      ParquetBatch cells = {.first_row = read.first_row, .rows = read.rows};
      for (const size_t use : uses) cells.columns.push_back(read.columns[use]);
      ABSL_ASSIGN_OR_RETURN(
          Batch run, DecodeParquetBatch(cells, description().columns, selection, part->entry.uri));
      ABSL_RETURN_IF_ERROR(sink(std::move(run)));
      return true;
    };
    // Arrow spends time on each column of each batch, so many columns need larger batches.
    const int64_t run_bytes = kRunBytes * (places.size() > selection.size() ? 4 : 1);
    return part->file->Scan(group.index, places,
                            CeilDiv(run_bytes, DecodedBytes(description(), selection)), take);
  }

  absl::Status ScanRaw(int64_t piece, std::span<const int> columns, RawSink sink) const override {
    const Contents::Group group = contents_.groups[piece];
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Part> part,
                          Open(contents_.parts[group.part]));
    std::vector<int> places;
    for (const int column : columns) {
      ABSL_ASSIGN_OR_RETURN(places.emplace_back(), PlaceOf(column, *part));
    }
    const int64_t row_bytes =
        description().encoded_bytes +
        DecodedBytes(description(), {{.columns = {columns.begin(), columns.end()}}});
    return part->file->ScanRaw(group.index, places, CeilDiv(kRunBytes / 2, row_bytes), sink);
  }

  std::string_view FileOf(int64_t piece) const override {
    return contents_.parts[contents_.groups[piece].part].uri;
  }

 private:
  absl::StatusOr<int> PlaceOf(int column, const Part& part) const {
    const auto place = part.places.find(description().columns[column].name);
    if (place != part.places.end()) return place->second;
    return BadFile(part.entry.uri, "has changed since it was opened; run the job again");
  }

  absl::StatusOr<std::shared_ptr<const Part>> Open(const Entry& entry) const {
    const std::scoped_lock lock(mutex_);
    for (const std::shared_ptr<const Part>& part : recent_) {
      if (part->entry.uri == entry.uri) return part;
    }
    ABSL_ASSIGN_OR_RETURN(std::shared_ptr<const Part> part, OpenPart(entry));
    if (recent_.size() == kKeptFooters) recent_.pop_front();
    return recent_.emplace_back(std::move(part));
  }

  Contents contents_;
  mutable std::mutex mutex_;
  mutable std::deque<std::shared_ptr<const Part>> recent_;
};

class ParquetWriter final : public PartWriter {
 public:
  ParquetWriter(std::unique_ptr<ParquetEncoder> encoder, bool label_first)
      : encoder_(std::move(encoder)), label_first_(label_first) {}

  absl::Status Append(const Batch& batch) override {
    std::vector<std::span<const uint8_t>> columns;
    columns.reserve(batch.fields.size());
    for (const Values& field : batch.fields) columns.emplace_back(field.bytes);
    if (label_first_) std::ranges::reverse(columns);
    return encoder_->Append(columns, batch.size);
  }
  absl::Status Finish() override { return encoder_->Finish(); }

 private:
  std::unique_ptr<ParquetEncoder> encoder_;
  bool label_first_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenParquet(std::vector<Entry> parts) {
  Description description = {
      .format = "Parquet", .uri = UriOfParts(parts), .samples = 0, .columns_apart = true};
  Contents contents{.parts = std::move(parts)};
  std::shared_ptr<const Part>
      first;  // That has rows. The columns of an empty part may have no types.
  for (int i = 0; i < std::ssize(contents.parts); ++i) {
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Part> part, OpenPart(contents.parts[i]));
    const std::vector<int64_t>& group_rows = part->file->group_rows();
    for (int group = 0; group < std::ssize(group_rows); ++group) {
      if (group_rows[group] == 0) continue;
      contents.groups.push_back({.part = i, .index = group});
      description.piece_samples.push_back(group_rows[group]);
      *description.samples += group_rows[group];
    }
    if (contents.groups.empty() || contents.groups.back().part != i) continue;
    if (first == nullptr) {
      first = part;
      ABSL_ASSIGN_OR_RETURN(description.columns,
                            DescribeParquetColumns(*part->file, contents.groups.front().index));
      TakeRecordedShape(*part->file, description.columns);
    }
    CompareColumns(*part, *first, description.columns);
  }
  if (first == nullptr)
    return BadFile(description.uri, "is empty, with no rows; give a table that has some");
  if (std::ranges::any_of(description.columns, &Column::encoded)) {
    for (const Entry& part : contents.parts) description.encoded_bytes += part.size;
    description.encoded_bytes = CeilDiv(description.encoded_bytes, *description.samples);
  }
  return std::make_unique<ParquetSource>(std::move(description), std::move(contents));
}

absl::StatusOr<std::unique_ptr<TableWriter>> NewParquetTableWriter(const RawBatch& columns,
                                                                   storage::Writer& file) {
  ABSL_ASSIGN_OR_RETURN(const ArrowModule* module, LoadArrowModule());
  return module->create_table(columns, file);
}

absl::StatusOr<std::unique_ptr<PartWriter>> NewParquetWriter(const PartSpec& spec,
                                                             storage::Writer& file) {
  ABSL_ASSIGN_OR_RETURN(const ArrowModule* module, LoadArrowModule());
  ParquetEncoder::Options options;
  for (const auto& [name, type] : spec.fields) {
    options.columns.push_back({.name = name,
                               .type = NumberTypeOf(type.dtype),
                               .list_size = type.dims.empty() ? 0 : static_cast<int>(type.size())});
  }
  if (spec.classified()) {
    std::ranges::reverse(options.columns);
    options.columns[0].name = "label";
    options.columns[1].name = "features";
    options.metadata[kShapeKey] = absl::StrCat(spec.fields.front().type.shape());
  }
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<ParquetEncoder> encoder, module->create(options, file));
  return std::make_unique<ParquetWriter>(std::move(encoder), spec.classified());
}

}  // namespace podring
