#include "data/formats/parquet/rows.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "common/range.h"
#include "common/shape.h"
#include "common/text/quoted.h"
#include "data/formats/images/codec.h"
#include "data/formats/raw_bytes.h"

namespace podring {
namespace {

using Features = ParquetRows::Features;

absl::Status Fault(const std::string& column, int64_t row, std::string_view complaint) {
  return absl::InvalidArgumentError(
      absl::StrCat("column ", Quoted(column), ", row ", row, " ", complaint));
}

absl::Status Ragged(const std::string& column, int64_t row, std::string_view size,
                    const std::vector<int>& dims) {
  return Fault(column, row,
               absl::StrCat("has ", size, " values where the first row has ",
                            absl::StrJoin(dims, "x"), "; give every row the same number"));
}

// Learns from the next row, and returns whether more could be learnt from another.
absl::StatusOr<bool> Learn(const ParquetBatch& batch, ParquetRows& rows) {
  const ParquetCells& cells = batch.columns[0];
  const bool first = rows.dims.empty();
  if (batch.columns.size() > 1) rows.label_width = ValuesIn(batch.columns.back().dims);
  if (rows.features == Features::kColumns) {
    rows.dims = {static_cast<int>(rows.names.size())};
    return false;
  }
  if (rows.features == Features::kArray) {
    rows.dims = cells.dims;
    return false;
  }
  const std::string_view blob = cells.blobs.front();
  if (rows.features == Features::kRawBytes && !IsEncodedImage(blob)) {
    if (blob.empty() || std::ssize(blob) > kMaxFeatures) {
      return Fault(rows.names[0], batch.first_row,
                   absl::StrCat("has ", blob.size(), " bytes; give it from 1 to ", kMaxFeatures));
    }
    if (const std::string_view kind = FindEncoding(blob); !kind.empty() || LooksLikeFloats(blob)) {
      return Fault(rows.names[0], batch.first_row,
                   absl::StrCat(kind.empty() ? "seems to have numbers of several bytes each"
                                             : absl::StrCat("has an encoded ", kind),
                                "; write a list, a PNG, a JPEG or a byte for each value"));
    }
    rows.dims = {static_cast<int>(blob.size())};
    return false;
  }
  rows.features = Features::kImage;
  const absl::StatusOr<Image> image = DecodeImage(blob);
  if (!image.ok()) return Fault(rows.names[0], batch.first_row, image.status().message());
  if (first) {
    rows.dims = image->dims();
    rows.image_bits = image->bits;
  }
  rows.dims.back() = image->channels;
  return image->channels == 1 && batch.first_row + 1 < kProbedImages;
}

absl::Status DecodeNumbers(const ParquetRows& rows, const ParquetBatch& batch, Samples& run) {
  const std::span<const ParquetCells> columns = std::span(batch.columns).first(rows.names.size());
  const bool array = rows.features == Features::kArray;
  if (array && columns[0].dims != rows.dims) {
    return Ragged(rows.names[0], batch.first_row, absl::StrJoin(columns[0].dims, "x"), rows.dims);
  }
  if (array && columns[0].type.is_byte()) {
    run.values.assign(columns[0].numbers.begin(), columns[0].numbers.end());
    return absl::OkStatus();
  }
  const int64_t width = ValuesIn(rows.dims);
  run.type = ValueType::kFloat;
  run.values.resize(batch.rows * width * sizeof(float));
  for (size_t i = 0; i < columns.size(); ++i) {
    ToFloats(columns[i].type, columns[i].numbers, run.floats().subspan(i), std::ssize(columns));
  }
  const std::optional<int64_t> bad = FindNonFinite(run.floats());
  if (!bad) return absl::OkStatus();
  return Fault(
      rows.names[array ? 0 : *bad % width], batch.first_row + *bad / width,
      absl::StrCat("has ", run.floats()[*bad], " as a 32-bit float; fill it in or drop the row"));
}

absl::Status DecodeBlobs(const ParquetRows& rows, const ParquetBatch& batch, Samples& run) {
  run.values.reserve(batch.rows * ValuesIn(rows.dims));
  int64_t row = batch.first_row;
  for (const std::string_view blob : batch.columns[0].blobs) {
    if (rows.features == Features::kImage) {
      const absl::StatusOr<Image> image =
          DecodeImageLike(blob, rows.dims, rows.image_bits, "the first image");
      if (!image.ok()) return Fault(rows.names[0], row, image.status().message());
      image->AppendTo(run);
    } else if (std::ssize(blob) == rows.dims[0]) {
      run.values.insert(run.values.end(), blob.begin(), blob.end());
    } else {
      return Ragged(rows.names[0], row, absl::StrCat(blob.size()), rows.dims);
    }
    ++row;
  }
  return absl::OkStatus();
}

absl::Status DecodeLabelColumn(const ParquetRows& rows, const ParquetBatch& batch, Samples& run) {
  const ParquetCells& cells = batch.columns.back();
  const int64_t width = ValuesIn(cells.dims);
  if (width != rows.label_width) {
    return Ragged(rows.label_name, batch.first_row, absl::StrCat(width),
                  {static_cast<int>(rows.label_width)});
  }
  const auto store = [&]<typename Labels>(absl::StatusOr<Labels> labels, Labels& into) {
    if (!labels.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("column ", Quoted(rows.label_name), ", ", labels.status().message()));
    }
    into = *std::move(labels);
    return absl::OkStatus();
  };
  return rows.label_kind == LabelKind::kClasses
             ? store(ToLabels(cells.type, cells.numbers, width, batch.first_row), run.labels)
             : store(ToTargets(cells.type, cells.numbers, width, batch.first_row), run.targets);
}

}  // namespace

absl::StatusOr<ParquetRows> ParquetRows::Probe(const std::string& uri, const ParquetFile& file,
                                               int group, const std::vector<int>& columns,
                                               const ReadOptions& options) {
  ParquetRows rows{.label_kind = options.labels};
  for (const int column : columns) rows.names.push_back(file.columns()[column].name);
  std::vector<int> probed = {columns.front()};
  if (options.labelled()) {
    probed.push_back(columns.back());
    rows.label_name = rows.names.back();
    rows.names.pop_back();
  }
  const ParquetColumn::Kind kind = file.columns()[columns.front()].kind;
  if (kind == ParquetColumn::Kind::kArray) rows.features = Features::kArray;
  if (kind == ParquetColumn::Kind::kBinary) rows.features = Features::kRawBytes;
  if (kind == ParquetColumn::Kind::kImage) rows.features = Features::kImage;
  ABSL_RETURN_IF_ERROR(file.Scan(group, probed, /*batch_rows=*/1,
                                 [&](const ParquetBatch& batch) -> absl::StatusOr<bool> {
                                   absl::StatusOr<bool> more = Learn(batch, rows);
                                   if (more.ok()) return more;
                                   return storage::BadFile(uri, more.status().message());
                                 }));
  return rows;
}

absl::StatusOr<Samples> ParquetRows::Decode(const ParquetBatch& batch) const {
  Samples run{.labels = std::vector<int32_t>(batch.rows)};
  if (batch.columns.size() > names.size()) {
    ABSL_RETURN_IF_ERROR(DecodeLabelColumn(*this, batch, run));
  }
  const bool blobs = features == Features::kRawBytes || features == Features::kImage;
  ABSL_RETURN_IF_ERROR(blobs ? DecodeBlobs(*this, batch, run) : DecodeNumbers(*this, batch, run));
  return run;
}

int64_t ParquetRows::batch_rows() const {
  // Arrow spends time on each column of each batch, so many columns need larger batches.
  const int64_t value_bytes = features == Features::kArray ? sizeof(float) : 1;
  return CeilDiv(kRunBytes, (ValuesIn(dims) + label_width) * value_bytes);
}

}  // namespace podring
