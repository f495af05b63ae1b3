#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>
#include <string>
#include <utility>

#include "data/formats/csv/csv.h"
#include "data/formats/csv/fields.h"

namespace podring {
namespace {

constexpr int kMaxValueBytes = 16;  // As in ",-1.17549435e-38".

char* Print(uint8_t value, char* at) { return std::to_chars(at, at + kMaxValueBytes, value).ptr; }

char* Print(float value, char* at) {
  // Readers go by way of a double, which rounds the shortest form of this one float to another.
  constexpr float kRoundedTwice = 7.038531e-26F;
  if (std::abs(value) == kRoundedTwice) {
    return std::to_chars(at, at + kMaxValueBytes, value, std::chars_format::scientific, 8).ptr;
  }
  return std::to_chars(at, at + kMaxValueBytes, value).ptr;
}

class CsvWriter : public PartWriter {
 public:
  CsvWriter(int64_t features, storage::Writer& file)
      : features_(features), file_(file), row_((features + 2) * kMaxValueBytes, '\0') {}

  absl::Status Append(const Samples& samples) override {
    return samples.type == ValueType::kByte ? Write(samples.labels, std::span(samples.values))
                                            : Write(samples.labels, samples.floats());
  }

  absl::Status Finish() override { return file_.Append(text_); }

 private:
  template <typename Value>
  absl::Status Write(std::span<const int32_t> labels, std::span<const Value> values) {
    for (size_t i = 0; i < labels.size(); ++i) {
      const std::span<const Value> row = values.subspan(i * features_, features_);
      absl::StrAppend(&text_, labels[i]);
      // A part that starts "0,1,2" would seem to have pandas' header.
      if (std::exchange(first_, false) && labels[i] == 0 && Counts(row)) text_ += ".0";
      char* at = row_.data();
      for (const Value value : row) {
        *at++ = ',';
        at = Print(value, at);
      }
      *at++ = '\n';
      text_.append(row_.data(), at);
      if (std::ssize(text_) >= kRunBytes) {
        ABSL_RETURN_IF_ERROR(file_.Append(text_));
        text_.clear();
      }
    }
    return absl::OkStatus();
  }

  template <typename Value>
  static bool Counts(std::span<const Value> row) {
    return std::ranges::all_of(row, [next = 1.0](Value value) mutable { return value == next++; });
  }

  int64_t features_;
  storage::Writer& file_;
  std::string row_;
  std::string text_;
  bool first_ = true;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PartWriter>> NewCsvWriter(const PartSpec& spec,
                                                         storage::Writer& file) {
  if (spec.shape.size() >= csv::kMaxColumns) {
    return absl::InvalidArgumentError(
        absl::StrFormat("samples of %v are more than the limit of %d CSV columns; use --format "
                        "packed",
                        spec.shape, csv::kMaxColumns));
  }
  return std::make_unique<CsvWriter>(spec.shape.size(), file);
}

}  // namespace podring
