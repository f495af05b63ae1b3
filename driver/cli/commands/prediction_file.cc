#include "driver/cli/commands/prediction_file.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "data/formats/numpy/npy_header.h"
#include "models/graph/program.h"

namespace podring {
namespace {

bool HasExtension(const std::string& uri, std::string_view extension) {
  return absl::EndsWithIgnoreCase(storage::Name(uri), extension);
}

std::string CsvField(std::string text) {
  // A spreadsheet would run it as a formula.
  if (double number = 0; text.find_first_of("=+-@\t\r") == 0 && !absl::SimpleAtod(text, &number)) {
    text.insert(0, "'");
  }
  if (text.find_first_of(",\"\r\n") == text.npos) return text;
  return absl::StrCat("\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

}  // namespace

absl::Status PredictionFile::CheckName(const std::string& uri) {
  if (HasExtension(uri, ".csv") || HasExtension(uri, ".npy")) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("--output ", uri, " names no format; end it with .csv or .npy"));
}

PredictionFile::PredictionFile(std::string uri, std::optional<std::vector<std::string>> classes)
    : uri_(std::move(uri)), csv_(HasExtension(uri_, ".csv")), classes_(std::move(classes)) {}

absl::Status PredictionFile::Append(const Predictions& run) {
  const int64_t width = CountOf(run.dims);
  if (file_ == nullptr) {
    ABSL_ASSIGN_OR_RETURN(file_, storage::Create(uri_));
    // These are no scores to choose among.
    if (width == 1 || run.dims.size() > 1) classes_.reset();
    std::vector<int64_t> dims = run.dims;
    dims.insert(dims.begin(), run.samples);
    ABSL_RETURN_IF_ERROR(file_->Append(csv_ ? CsvHeader(width) : NpyHeader("<f4", dims)));
  }
  if (!csv_) {
    samples_ += std::ssize(run.values) / width;
    return file_->Append(
        {reinterpret_cast<const char*>(run.values.data()), run.values.size() * sizeof(float)});
  }
  constexpr size_t kTextAtOnce = 1 << 20;
  std::string text;
  for (std::span rest(run.values); !rest.empty(); rest = rest.subspan(width)) {
    AddCsvRow(rest.first(width), text);
    if (text.size() < kTextAtOnce) continue;
    ABSL_RETURN_IF_ERROR(file_->Append(std::exchange(text, {})));
  }
  return file_->Append(text);
}

std::string PredictionFile::CsvHeader(int64_t width) const {
  std::string header = "index";
  if (classes_) header += classes_->empty() ? ",class" : ",class,name";
  for (int64_t i = 0; i < width; ++i) absl::StrAppend(&header, ",output_", i);
  return header + "\n";
}

void PredictionFile::AddCsvRow(std::span<const float> values, std::string& text) {
  absl::StrAppend(&text, samples_++);
  if (classes_) {
    const size_t best = std::ranges::max_element(values) - values.begin();
    absl::StrAppend(&text, ",", best);
    if (!classes_->empty()) {
      absl::StrAppend(&text, ",", best < classes_->size() ? CsvField((*classes_)[best]) : "");
    }
  }
  for (const float value : values) fmt::format_to(std::back_inserter(text), ",{}", value);
  text += '\n';
}

}  // namespace podring
