#include "data/tables/stored_rows.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <string>
#include <vector>

#include "common/os/parallel.h"
#include "common/os/spool.h"
#include "data/dataset.h"
#include "data/encodings/encoded_source.h"
#include "data/formats/columns.h"
#include "data/formats/record_parts.h"
#include "data/photos/probe.h"
#include "data/series/load_series.h"
#include "data/tables/typed_columns.h"

namespace podring {
namespace {

void AppendStoredRows(const RawBatch& batch, Spool& spool) {
  const std::string bytes = RowsToProto(batch).SerializeAsString();
  std::string size;
  AppendNumber(static_cast<uint32_t>(bytes.size()), size);
  spool.Append(size);
  spool.Append(bytes);
}

absl::StatusOr<absl::Cord> ReadFileNames(const proto::DataSpec& spec, bool with_sizes) {
  constexpr int64_t kRowsAtOnce = 1 << 12;
  constexpr int kThreads = 4;
  ABSL_ASSIGN_OR_RETURN(const Dataset dataset, OpenDataset(spec));
  const Source& source = dataset.train().source();
  const int64_t samples = source.description().samples.value_or(0);
  if (samples == 0 || source.ImageName(0).empty()) return absl::Cord();
  Spool spool;
  for (int64_t first = 0; first < samples; first += kRowsAtOnce) {
    RawBatch rows = {.size = std::min(kRowsAtOnce, samples - first), .columns = {{.name = "file"}}};
    for (int64_t row = 0; row < rows.size; ++row)
      rows.columns.front().AddText(source.ImageName(first + row));
    if (with_sizes) {
      RawColumn heights = {.name = "height",
                           .type = RawColumn::Type::kInteger,
                           .integers = std::vector<int64_t>(rows.size),
                           .missing = std::vector<uint8_t>(rows.size)};
      RawColumn widths = heights;
      widths.name = "width";
      ABSL_RETURN_IF_ERROR(ParallelFor(rows.size, kThreads, [&](int64_t row) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(const ImageSize size, ImageSizeOf(source, first + row));
        heights.integers[row] = size.height;
        widths.integers[row] = size.width;
        return absl::OkStatus();
      }));
      rows.columns.insert(rows.columns.end(), {heights, widths});
    }
    AppendStoredRows(rows, spool);
  }
  return spool.Finish();
}

absl::StatusOr<absl::Cord> ReadNextHorizons(const proto::ReadColumns& command) {
  constexpr int64_t kRowsAtOnce = 1 << 16;
  ABSL_ASSIGN_OR_RETURN(const RawBatch all, NextHorizons(command.spec(), command.typed()));
  Spool spool;
  for (int64_t first = 0; first < all.size; first += kRowsAtOnce) {
    RawBatch some;
    some.AddRows(all, {.begin = first, .end = std::min(first + kRowsAtOnce, all.size)});
    AppendStoredRows(some, spool);
  }
  return spool.Finish();
}

}  // namespace

proto::StoredRows RowsToProto(const RawBatch& batch) {
  proto::StoredRows rows;
  rows.set_rows(batch.size);
  for (const RawColumn& column : batch.columns) {
    proto::StoredRows::Column& stored = *rows.add_columns();
    stored.set_name(column.name);
    stored.set_type(static_cast<int>(column.type));
    stored.mutable_reals()->Assign(column.reals.begin(), column.reals.end());
    stored.mutable_integers()->Assign(column.integers.begin(), column.integers.end());
    stored.set_chars(column.chars);
    stored.mutable_ends()->Assign(column.ends.begin(), column.ends.end());
    stored.set_missing(column.missing.data(), column.missing.size());
    stored.mutable_offsets()->Assign(column.offsets.begin(), column.offsets.end());
  }
  return rows;
}

RawBatch RowsFromProto(const proto::StoredRows& rows) {
  RawBatch batch = {.size = rows.rows()};
  for (const proto::StoredRows::Column& stored : rows.columns()) {
    batch.columns.push_back({.name = stored.name(),
                             .type = static_cast<RawColumn::Type>(stored.type()),
                             .integers = {stored.integers().begin(), stored.integers().end()},
                             .reals = {stored.reals().begin(), stored.reals().end()},
                             .chars = stored.chars(),
                             .ends = {stored.ends().begin(), stored.ends().end()},
                             .missing = {stored.missing().begin(), stored.missing().end()},
                             .offsets = {stored.offsets().begin(), stored.offsets().end()}});
  }
  return batch;
}

absl::StatusOr<absl::Cord> ReadColumns(const proto::ReadColumns& command) {
  if (command.spec().schema().has_windowing()) return ReadNextHorizons(command);
  if (command.columns().empty()) return ReadFileNames(command.spec(), command.typed());
  std::vector<storage::Entry> files;
  ABSL_ASSIGN_OR_RETURN(StoredSplit split, OpenStored(command.spec(), files));
  if (command.columns_size() == 1 && command.columns(0) == "file" &&
      !split.source->ImageName(0).empty()) {
    return ReadFileNames(command.spec(), /*with_sizes=*/false);
  }
  ABSL_RETURN_IF_ERROR(NameByPosition(command.spec().schema(), split.description));
  const ColumnFinder finder(split.description);
  std::vector<int> places;
  for (const std::string& name : command.columns()) {
    ABSL_ASSIGN_OR_RETURN(places.emplace_back(), finder.Find(name, "--keep-columns"));
  }
  ABSL_ASSIGN_OR_RETURN(
      TypedColumns columns,
      TypedColumns::Create(*split.source, split.description, places, /*parses=*/command.typed()));
  for (int64_t piece = 0; piece < split.source->pieces(); ++piece) {
    ABSL_RETURN_IF_ERROR(columns.Survey(piece).status());
  }
  Spool spool;
  for (int64_t piece = 0; piece < split.source->pieces(); ++piece) {
    ABSL_RETURN_IF_ERROR(columns.Scan(piece, [&](const RawBatch& batch) {
      AppendStoredRows(batch, spool);
      return absl::OkStatus();
    }));
  }
  return spool.Finish();
}

absl::StatusOr<RawBatch> StoredRowsReader::Take(int64_t rows) {
  RawBatch result;
  while (rows > 0) {
    if (taken_ == batch_.size) {
      uint32_t size = 0;
      CopyBytes(rest_.Subcord(0, sizeof(size)), &size);
      std::string bytes(std::min<size_t>(size, rest_.size()), '\0');
      CopyBytes(rest_.Subcord(sizeof(size), size), bytes.data());
      proto::StoredRows stored;
      if (size == 0 || !stored.ParseFromString(bytes))
        return absl::DataLossError("the data changed while it was read; run the job again");
      rest_ = rest_.Subcord(sizeof(size) + size, rest_.size());
      batch_ = RowsFromProto(stored);
      taken_ = 0;
    }
    const Range some = {.begin = taken_, .end = std::min(taken_ + rows, batch_.size)};
    result.AddRows(batch_, some);
    taken_ = some.end;
    rows -= some.size();
  }
  return result;
}

}  // namespace podring
