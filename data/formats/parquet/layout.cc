#include "data/formats/parquet/layout.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "common/text/quoted.h"
#include "data/formats/label_names.h"
#include "data/formats/name_list.h"

namespace podring {
namespace {

using Kind = ParquetColumn::Kind;
using Names = std::span<const std::string_view>;

constexpr auto kFeatureNames =
    std::to_array<std::string_view>({"features", "image", "img", "pixels", "x"});

// The columns but for those in which pandas keeps its index.
std::vector<int> DataColumns(const ParquetFile& file) {
  const auto pandas = nlohmann::json::parse(file.Metadata("pandas"), nullptr, false);
  const auto index = pandas.find("index_columns");
  std::vector<int> data;
  for (int i = 0; i < std::ssize(file.columns()); ++i) {
    const std::string& name = file.columns()[i].name;
    const bool listed =
        index != pandas.end() && std::find(index->begin(), index->end(), name) != index->end();
    if (!listed && !name.starts_with("__index_level_")) data.push_back(i);
  }
  return data;
}

class ColumnChooser {
 public:
  explicit ColumnChooser(const ParquetFile& file)
      : columns_(file.columns()), data_(DataColumns(file)) {}

  absl::StatusOr<ParquetLayout> Choose(const ReadOptions& options) && {
    std::vector<std::string_view> names(columns_.size());
    std::ranges::transform(columns_, names.begin(), &ParquetColumn::name);
    std::optional<int> label;
    if (ExpectsLabel(names, options)) {
      ABSL_ASSIGN_OR_RETURN(label, options.label_column.empty() ? GuessLabel(names)
                                                                : FindLabel(options.label_column));
    }
    if (options.labelled() && columns_[*label].kind != Kind::kNumber &&
        columns_[*label].kind != Kind::kArray) {
      return NotNumbers(*label, "number the classes from 0, or choose another with --label-column");
    }
    while (data_.size() > (label ? 2 : 1) && data_.front() != label &&
           IsIndexName(columns_[data_.front()].name)) {
      layout_.assumptions.push_back(absl::StrCat("the column ",
                                                 Quoted(columns_[data_.front()].name),
                                                 " numbers the rows, and is no feature"));
      data_.erase(data_.begin());
    }
    if (label) std::erase(data_, *label);
    ABSL_ASSIGN_OR_RETURN(layout_.columns, ChooseFeatures());
    if (options.labelled()) layout_.columns.push_back(*label);
    return std::move(layout_);
  }

 private:
  std::vector<int> Named(Names names) const {
    std::vector<int> found;
    for (int i = 0; i < std::ssize(columns_); ++i) {
      if (std::ranges::count(names, absl::AsciiStrToLower(columns_[i].name)) > 0) {
        found.push_back(i);
      }
    }
    return found;
  }

  std::string List(std::span<const int> indices) const {
    return NameList(indices, [&](int i) { return columns_[i].name; });
  }

  absl::Status NotNumbers(int index, std::string_view fix) const {
    const ParquetColumn& column = columns_[index];
    return absl::InvalidArgumentError(absl::StrCat(
        "column ", Quoted(column.name), " holds ",
        column.kind == Kind::kText ? "text" : Quoted(column.type), ", not numbers; ", fix));
  }

  absl::StatusOr<int> GuessLabel(Names names) {
    const std::vector<int> found = FindLabelNames(names);
    if (found.size() == 1) {
      layout_.assumptions.push_back(absl::StrCat("the label is the column ", List(found)));
      return found.front();
    }
    return absl::InvalidArgumentError(absl::StrCat(
        found.empty() ? "has no column named label" : "has several columns that could be the label",
        "; choose one of ", List(found.empty() ? data_ : found), " with --label-column"));
  }

  absl::StatusOr<int> FindLabel(const std::string& wanted) const {
    const auto exact = std::ranges::find(columns_, wanted, &ParquetColumn::name);
    if (exact != columns_.end()) return exact - columns_.begin();
    const std::string lower = absl::AsciiStrToLower(wanted);
    const std::vector<int> found = Named(std::array<std::string_view, 1>{lower});
    if (found.size() == 1) return found.front();
    if (lower == "first") {
      const auto first =
          std::ranges::find_if_not(data_, [&](int i) { return IsIndexName(columns_[i].name); });
      if (first != data_.end()) return *first;
    }
    if (const std::optional<int64_t> at = ColumnAt(wanted, std::ssize(data_))) return data_[*at];
    return absl::InvalidArgumentError(absl::StrCat("has no column ", Quoted(wanted),
                                                   "; give --label-column one of ", List(data_)));
  }

  absl::StatusOr<std::vector<int>> ChooseFeatures() {
    if (data_.empty()) {
      return absl::InvalidArgumentError("has no column but the label; add the features");
    }
    std::vector<int> wide = data_;
    std::erase_if(wide, [&](int i) {
      const Kind kind = columns_[i].kind;
      return kind != Kind::kArray && kind != Kind::kBinary && kind != Kind::kImage;
    });
    if (wide.empty()) {
      for (const int i : data_) {
        if (columns_[i].kind != Kind::kNumber) return NotNumbers(i, "drop it, or cast it to float");
      }
      return data_;
    }
    if (data_.size() == 1) return data_;

    // Spark's VectorAssembler, for one, leaves its input beside its output.
    std::vector<int> named = Named(kFeatureNames);
    std::erase_if(named, [&](int i) { return std::ranges::count(wide, i) == 0; });
    if (named.size() != 1) {
      return absl::InvalidArgumentError(
          absl::StrCat("has whole samples in ", List(wide),
                       " beside other columns; keep only the "
                       "label and the features, or name the one to use 'features'"));
    }
    std::erase(data_, named.front());
    layout_.assumptions.push_back(
        absl::StrCat("the features are the column ", List(named), ", and not ", List(data_)));
    return named;
  }

  const std::vector<ParquetColumn>& columns_;
  std::vector<int> data_;
  ParquetLayout layout_;
};

}  // namespace

absl::StatusOr<ParquetLayout> ChooseParquetLayout(const ParquetFile& file,
                                                  const ReadOptions& options) {
  return ColumnChooser(file).Choose(options);
}

}  // namespace podring
