#include "data/formats/source.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "storage/uri.h"

namespace podring {
namespace {

int64_t DecodedBytes(const Column& column) { return column.size() * (column.bytes ? 1 : 4); }

}  // namespace

int64_t DecodedBytes(const Description& description, const Selection& selection) {
  int64_t bytes = 1;
  for (const Selected& field : selection) {
    for (const int column : field.columns)
      bytes +=
          field.encoded ? description.encoded_bytes : DecodedBytes(description.columns[column]);
  }
  return bytes;
}

absl::Status Source::ScanRaw(int64_t piece, std::span<const int> columns, RawSink sink) const {
  Selection selection;
  for (const int column : columns) {
    selection.push_back({.columns = {column},
                         .type = description_.columns[column].integers ? proto::Field::INTEGERS
                                                                       : proto::Field::REALS});
  }
  return Scan(piece, selection, [&](Batch run) {
    RawBatch raw = {.size = run.size, .blame = [&](int64_t /*row*/, std::string_view complaint) {
                      return storage::BadFile(description_.uri,
                                              absl::StrCat("a sample", complaint));
                    }};
    for (size_t i = 0; i < columns.size(); ++i) {
      Values& values = run.fields[i];
      RawColumn& column = raw.columns.emplace_back();
      column.missing.resize(values.size());
      values.WidenTo(selection[i].type == proto::Field::INTEGERS ? DType::kInt64 : DType::kFloat32);
      column.type =
          values.dtype == DType::kInt64 ? RawColumn::Type::kInteger : RawColumn::Type::kFloat;
      if (values.dtype == DType::kInt64) {
        column.integers.assign(values.as<int64_t>().begin(), values.as<int64_t>().end());
      } else {
        column.reals.assign(values.as<float>().begin(), values.as<float>().end());
      }
      const Column& stored = description_.columns[columns[i]];
      for (int64_t row = 0; !stored.dims.empty() && row <= run.size; ++row)
        column.offsets.push_back(row * stored.size());
    }
    return sink(std::move(raw));
  });
}

RandomAccessSource::RandomAccessSource(Description description) : Source(std::move(description)) {
  int64_t bytes = sizeof(int32_t);
  for (const Column& column : this->description().columns) bytes += DecodedBytes(column);
  samples_per_piece_ = CeilDiv(kRunBytes, std::max(bytes, this->description().encoded_bytes));
}

absl::Status RandomAccessSource::Scan(int64_t piece, const Selection& selection, Sink sink) const {
  const int64_t first = piece * samples_per_piece_;
  const int64_t end = std::min(first + samples_per_piece_, size());
  ABSL_ASSIGN_OR_RETURN(Batch run, Read({.begin = first, .end = end}, selection));
  return sink(std::move(run));
}

}  // namespace podring
