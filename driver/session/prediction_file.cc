#include "driver/session/prediction_file.h"

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <utf8_validity.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "data/formats/csv/csv.h"
#include "data/formats/numpy/npy_header.h"
#include "data/formats/parquet/parquet.h"
#include "models/graph/calls.h"

namespace podring {
namespace {

using Outputs = decltype(Predictions::outputs);

bool HasExtension(const std::string& uri, std::string_view extension) {
  return absl::EndsWithIgnoreCase(storage::Name(uri), extension);
}

// Of a structured array with a field for each output, if there are several.
std::string HeaderOfOutputs(const Outputs& outputs, int64_t samples) {
  if (outputs.size() == 1) {
    std::vector<int64_t> dims = {samples};
    std::ranges::copy(outputs.front().second, std::back_inserter(dims));
    return NpyHeader("<f4", dims);
  }
  std::string fields;
  for (const auto& [name, dims] : outputs) {
    absl::StrAppend(&fields, "('", absl::CHexEscape(name), "', '<f4', (", absl::StrJoin(dims, ", "),
                    dims.empty() ? "" : ",", ")), ");
  }
  return NpyHeader(absl::StrCat("[", fields, "]"), std::array{samples});
}

// A kept column keeps its name.
RawColumn& AddColumn(std::string name, RawColumn::Type type, size_t kept, RawBatch& table) {
  while (std::ranges::count(std::span(table.columns).first(kept), name, &RawColumn::name) > 0)
    name.insert(0, "predicted_");
  return table.columns.emplace_back(RawColumn{.name = std::move(name), .type = type});
}

// Parquet's text is UTF-8, which a file's name need not be.
void EscapeIfNotUtf8(RawColumn& column) {
  if (column.type != RawColumn::Type::kText || column.has_lists()) return;
  RawColumn escaped = column.Like();
  for (int64_t i = 0; i < column.size(); ++i) {
    utf8_range::IsStructurallyValid(column.text(i))
        ? escaped.AddValue(column, i)
        : escaped.AddText(absl::CHexEscape(column.text(i)));
  }
  column = std::move(escaped);
}

}  // namespace

absl::Status PredictionFile::CheckName(const std::string& uri, bool keeps_columns) {
  if (IsTable(uri) || (HasExtension(uri, ".npy") && !keeps_columns)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("--output ", uri,
                   keeps_columns ? " cannot keep columns; end it with .csv or .parquet"
                                 : " names no format; end it with .csv, .parquet or .npy, or for a "
                                   "folder of masks with /"));
}

bool PredictionFile::IsTable(const std::string& uri) {
  return HasExtension(uri, ".csv") || HasTypes(uri);
}

bool PredictionFile::HasTypes(const std::string& uri) { return HasExtension(uri, ".parquet"); }

PredictionFile::PredictionFile(Options options) : options_(std::move(options)) {
  if (options_.kept) kept_.emplace(*options_.kept);
}

absl::Status PredictionFile::Begin(const Predictions& run) {
  ABSL_ASSIGN_OR_RETURN(file_, storage::Create(options_.uri));
  width_ = CountOf(run.dims);
  Outputs outputs = run.outputs;
  auto& [first_name, first_dims] = outputs.front();
  Scoring& scoring = options_.scoring;
  // A model of the zoo has no graph until it runs.
  if (scoring.task == Scoring::Task::kClasses && scoring.positions == 1)
    scoring.width = CountOf(first_dims);
  if (scoring.task == Scoring::Task::kFlags)
    scoring.width = CountOf(first_dims) / scoring.positions;
  // Without probabilities, a single score is none to choose by.
  options_.classifies =
      first_dims.size() <= 1 &&
      (options_.probabilities ? scoring.binary() || scoring.task == Scoring::Task::kClasses
                              : options_.classifies && scoring.width > 1);
  if (const auto& labels = options_.label_columns; options_.horizon > 0) {
    if (outputs.size() == 1 && width_ == options_.horizon * std::ssize(labels)) {
      first_dims = {options_.horizon, std::ssize(labels)};
      names_ = labels;
    } else if (!HasExtension(options_.uri, ".npy")) {
      return absl::InvalidArgumentError(
          "the model does not give one value for each step and label column, so its outputs fit no "
          "table; end --output with .npy");
    }
  }
  if (outputs.size() == 1) first_name = "output";
  if (options_.probabilities) first_name = "probability";
  if (options_.probabilities && CountOf(first_dims) == 1) first_dims = {2};
  for (const auto& [name, dims] : outputs) {
    for (int64_t i = 0; i < CountOf(dims) && options_.horizon == 0; ++i)
      names_.push_back(outputs.size() == 1 || CountOf(dims) > 1 ? absl::StrCat(name, "_", i)
                                                                : name);
  }
  return HasExtension(options_.uri, ".npy") ? file_->Append(HeaderOfOutputs(outputs, run.samples))
                                            : absl::OkStatus();
}

absl::Status PredictionFile::Append(const Predictions& run) {
  if (file_ == nullptr) {
    ABSL_RETURN_IF_ERROR(Begin(run));
  }
  constexpr int64_t kValuesAtOnce = 1 << 17;
  for (std::span rest(run.values); !rest.empty();) {
    const std::span<const float> scores =
        rest.first(std::min<size_t>(rest.size(), CeilDiv(kValuesAtOnce, width_) * width_));
    rest = rest.subspan(scores.size());
    const std::vector<float> values = options_.probabilities
                                          ? WithProbabilities(scores)
                                          : std::vector(scores.begin(), scores.end());
    ABSL_RETURN_IF_ERROR(HasExtension(options_.uri, ".npy")
                             ? file_->Append({reinterpret_cast<const char*>(values.data()),
                                              values.size() * sizeof(float)})
                             : AppendRows(scores, values));
    samples_ += std::ssize(scores) / width_;
  }
  return absl::OkStatus();
}

std::vector<float> PredictionFile::WithProbabilities(std::span<const float> values) const {
  const Scoring& scoring = options_.scoring;
  std::vector<float> result;
  std::vector<double> chances(scoring.width);
  for (; !values.empty(); values = values.subspan(width_)) {
    const bool single = std::ssize(names_) > width_;
    if (single) result.push_back(0);
    result.insert(result.end(), values.begin(), values.begin() + width_);
    const std::span<float> own = std::span(result).last(width_);
    for (int64_t position = 0; position < scoring.positions; ++position) {
      for (int64_t i = 0; i < scoring.width; ++i)
        chances[i] = own[i * scoring.positions + position];
      scoring.ApplyLink(chances);
      for (int64_t i = 0; i < scoring.width; ++i)
        own[i * scoring.positions + position] = static_cast<float>(chances[i]);
    }
    if (single) result[result.size() - names_.size()] = static_cast<float>(1 - chances[0]);
  }
  return result;
}

absl::Status PredictionFile::AppendRows(std::span<const float> scores,
                                        std::span<const float> values) {
  RawBatch table = {.size = std::ssize(values) / std::ssize(names_)};
  if (kept_) {
    ABSL_ASSIGN_OR_RETURN(table, kept_->Take(table.size));
  } else {
    RawColumn& index = AddColumn("index", RawColumn::Type::kInteger, 0, table);
    for (int64_t row = 0; row < table.size; ++row) index.AddInteger(samples_ + row);
  }
  if (HasTypes(options_.uri)) EscapeIfNotUtf8(table.columns.front());
  const size_t kept = table.columns.size();
  if (options_.classifies) AddClasses(scores, table);
  for (size_t i = 0; i < names_.size(); ++i) {
    RawColumn& column = AddColumn(names_[i], RawColumn::Type::kFloat, kept, table);
    for (int64_t row = 0; row < table.size; ++row) column.AddReal(values[row * names_.size() + i]);
  }
  if (table_ == nullptr) {
    RawBatch columns;
    columns.AddRows(table, {});
    ABSL_ASSIGN_OR_RETURN(
        table_, (HasTypes(options_.uri) ? NewParquetTableWriter : NewSheetWriter)(columns, *file_));
  }
  return table_->Append(table);
}

void PredictionFile::AddClasses(std::span<const float> scores, RawBatch& table) const {
  const size_t kept = table.columns.size();
  std::vector<size_t> classes;
  for (; !scores.empty(); scores = scores.subspan(width_)) {
    const std::vector<double> own(scores.begin(), scores.begin() + options_.scoring.width);
    classes.push_back(options_.scoring.ClassOf(own));
  }
  RawColumn& numbers = AddColumn("class", RawColumn::Type::kInteger, kept, table);
  for (const size_t number : classes) numbers.AddInteger(static_cast<int64_t>(number));
  const std::vector<std::string>& known = options_.class_names;
  if (known.empty()) return;
  RawColumn& names = AddColumn("name", RawColumn::Type::kText, kept, table);
  for (const size_t number : classes)
    names.AddText(number < known.size() ? std::string_view(known[number]) : "");
}

absl::Status PredictionFile::Commit() {
  if (table_ != nullptr) {
    ABSL_RETURN_IF_ERROR(table_->Finish());
  }
  return file_->Commit();
}

}  // namespace podring
