#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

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

constexpr int kMaxValueBytes = 24;  // Enough for any int64.

char* Print(std::integral auto value, char* at) {
  return std::to_chars(at, at + kMaxValueBytes, value).ptr;
}

char* Print(float value, char* at) {
  // Readers go by way of a double, which rounds the shortest form of this one float to another.
  constexpr float kRoundedTwice = 7.038531e-26F;
  if (std::abs(value) == kRoundedTwice) {
    return std::to_chars(at, at + kMaxValueBytes, value, std::chars_format::scientific, 8).ptr;
  }
  return std::to_chars(at, at + kMaxValueBytes, value).ptr;
}

// A classified sample is its label and then a column for each value, without a header. Any other
// has a named column for each field, which is a list if it has several values.
class CsvWriter : public PartWriter {
 public:
  CsvWriter(PartSpec spec, storage::Writer& file) : spec_(std::move(spec)), file_(file) {
    if (spec_.classified()) return;
    for (const PartSpec::Field& field : spec_.fields) {
      absl::StrAppend(&text_, text_.empty() ? "\"" : ",\"",
                      absl::StrReplaceAll(field.name, {{"\"", "\"\""}}), "\"");
    }
    text_ += '\n';
  }

  absl::Status Append(const Batch& batch) override {
    for (int64_t row = 0; row < batch.size; ++row) {
      spec_.classified() ? AddClassified(batch, row) : AddNamed(batch, row);
      text_.back() = '\n';
      if (std::ssize(text_) >= kRunBytes) {
        ABSL_RETURN_IF_ERROR(file_.Append(text_));
        text_.clear();
      }
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override { return file_.Append(text_); }

 private:
  void AddClassified(const Batch& batch, int64_t row) {
    AddValues(batch, 1, row);
    const size_t label_end = text_.size() - 1;
    AddValues(batch, 0, row);
    // A part that starts "0,1,2" would seem to have pandas' header.
    if (std::exchange(first_, false) && Counts(text_)) text_.insert(label_end, ".0");
  }

  void AddNamed(const Batch& batch, int64_t row) {
    for (size_t field = 0; field < spec_.fields.size(); ++field) {
      const bool is_list = !spec_.fields[field].type.dims.empty();
      if (is_list) text_ += "\"[";
      AddValues(batch, field, row);
      if (is_list) text_.replace(text_.size() - 1, 1, "]\",");
    }
  }

  // With a comma after each.
  void AddValues(const Batch& batch, size_t field, int64_t row) {
    const Values& values = batch.fields[field];
    const int64_t size = spec_.fields[field].type.size();
    row_.resize(std::max<size_t>(row_.size(), size * kMaxValueBytes));
    char* at = row_.data();
    const auto print = [&](auto all) {
      for (const auto value : all.subspan(row * size, size)) {
        at = Print(value, at);
        *at++ = ',';
      }
    };
    if (values.dtype == DType::kUInt8) print(values.as<uint8_t>());
    if (values.dtype == DType::kInt32) print(values.as<int32_t>());
    if (values.dtype == DType::kInt64) print(values.as<int64_t>());
    if (values.dtype == DType::kFloat32) print(values.as<float>());
    text_.append(row_.data(), at);
  }

  static bool Counts(std::string_view row) {
    for (int next = 0; absl::ConsumePrefix(&row, absl::StrCat(next, ","));) ++next;
    return row.empty();
  }

  PartSpec spec_;
  storage::Writer& file_;
  std::string row_;
  std::string text_;
  bool first_ = true;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PartWriter>> NewCsvWriter(const PartSpec& spec,
                                                         storage::Writer& file) {
  const TensorType& values = spec.fields.front().type;
  if (values.size() >= csv::kMaxColumns) {
    return absl::InvalidArgumentError(
        absl::StrFormat("samples of %v are more than the limit of %d CSV columns; use --format "
                        "packed",
                        values.shape(), csv::kMaxColumns));
  }
  return std::make_unique<CsvWriter>(spec, file);
}

}  // namespace podring
