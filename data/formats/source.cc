#include "data/formats/source.h"

#include <absl/status/status_macros.h>

#include <algorithm>

namespace podring {
namespace {

int64_t DecodedBytes(const Column& column) { return column.size() * (column.bytes ? 1 : 4); }

}  // namespace

int64_t DecodedBytes(const Description& description, const Selection& selection) {
  int64_t bytes = 1;
  for (const Selected& field : selection) {
    for (const int column : field.columns) bytes += DecodedBytes(description.columns[column]);
  }
  return bytes;
}

RandomAccessSource::RandomAccessSource(Description description) : Source(std::move(description)) {
  int64_t bytes = sizeof(int32_t);
  for (const Column& column : this->description().columns) bytes += DecodedBytes(column);
  samples_per_piece_ = CeilDiv(kRunBytes, bytes);
}

absl::Status RandomAccessSource::Scan(int64_t piece, const Selection& selection, Sink sink) const {
  const int64_t first = piece * samples_per_piece_;
  const int64_t end = std::min(first + samples_per_piece_, size());
  ABSL_ASSIGN_OR_RETURN(Batch run, Read({.begin = first, .end = end}, selection));
  return sink(std::move(run));
}

}  // namespace podring
