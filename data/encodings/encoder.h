// Applies one fitted transform. models/export/raw_table.cc writes the same arithmetic for ONNX.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/encodings/column_reader.h"
#include "proto/schema.pb.h"

namespace podring {

// How many indices it can give. 0 if it gives real numbers.
int64_t IndicesOf(const proto::Encoding& encoding);

// The column that it gives.
inline const std::string& NameOf(const proto::Encoding& encoding) {
  return encoding.name().empty() ? encoding.source().name() : encoding.name();
}

// By label, if they are known. A binary model has them too, though it takes its label as a number.
std::vector<std::string> ClassNamesOf(const proto::Schema& schema);

// MurmurHash3's 32 bits with seed 0, which ONNX Runtime and scikit-learn have too.
uint32_t MurmurHash3(std::string_view bytes);

// Whether the error is that of a label which the training split lacks.
bool IsUnknownLabel(const absl::Status& error);

// For any number of threads.
class Encoder {
 public:
  // `encoding` must outlive it. Without a transform it passes numbers on, `width` for each row.
  Encoder(const proto::Encoding& encoding, int64_t width);

  const proto::Encoding& encoding() const { return encoding_; }
  bool reads_categories() const {
    return encoding_.has_vocabulary() || encoding_.has_hash() || encoding_.has_classes();
  }

  // `values` are the reader's of the batch, as numbers or as categories. The result has no lists
  // and no gaps, but `width` values for each row.
  absl::StatusOr<RawColumn> Encode(const RawBatch& batch, const ColumnReader& reader,
                                   const RawColumn& values) const;

 private:
  absl::StatusOr<RawColumn> Align(const RawBatch& batch, const ColumnReader& reader,
                                  const RawColumn& values) const;
  int64_t IndexOfNumber(double value) const;
  int64_t IndexOfCategory(const RawColumn& names, int64_t i) const;

  const proto::Encoding& encoding_;
  int64_t width_;
  absl::flat_hash_map<std::string_view, int64_t> texts_;
  absl::flat_hash_map<int64_t, int64_t> integers_;
};

}  // namespace podring
