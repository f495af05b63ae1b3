#include "driver/cli/commands/prediction_file.h"

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "data/formats/numpy/npy_header.h"
#include "models/graph/calls.h"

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

// Of a structured array, with a field for each output.
std::string RecordsHeader(const Predictions& run) {
  std::string fields;
  for (const auto& [name, dims] : run.outputs) {
    absl::StrAppend(&fields, "('", absl::CHexEscape(name), "', '<f4', (", absl::StrJoin(dims, ", "),
                    dims.empty() ? "" : ",", ")), ");
  }
  return NpyHeader(absl::StrCat("[", fields, "]"), std::array{run.samples});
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
    const std::vector<int64_t>& first = run.outputs.front().second;
    scores_ = CountOf(first);
    if (scores_ == 1 || first.size() > 1) classes_.reset();
    std::vector<int64_t> dims = run.dims;
    dims.insert(dims.begin(), run.samples);
    ABSL_RETURN_IF_ERROR(file_->Append(csv_                      ? CsvHeader(run)
                                       : run.outputs.size() == 1 ? NpyHeader("<f4", dims)
                                                                 : RecordsHeader(run)));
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

std::string PredictionFile::CsvHeader(const Predictions& run) const {
  std::string header = "index";
  if (classes_) header += classes_->empty() ? ",class" : ",class,name";
  for (const auto& [name, dims] : run.outputs) {
    const bool lone = run.outputs.size() == 1;
    for (int64_t i = 0; i < CountOf(dims); ++i) {
      const std::string column =
          lone || CountOf(dims) > 1 ? absl::StrCat(lone ? "output" : name, "_", i) : name;
      absl::StrAppend(&header, ",", CsvField(column));
    }
  }
  return header + "\n";
}

void PredictionFile::AddCsvRow(std::span<const float> values, std::string& text) {
  absl::StrAppend(&text, samples_++);
  if (classes_) {
    const size_t best = std::ranges::max_element(values.first(scores_)) - values.begin();
    absl::StrAppend(&text, ",", best);
    if (!classes_->empty()) {
      absl::StrAppend(&text, ",", best < classes_->size() ? CsvField((*classes_)[best]) : "");
    }
  }
  for (const float value : values) fmt::format_to(std::back_inserter(text), ",{}", value);
  text += '\n';
}

}  // namespace podring
