#include "data/formats/csv/label.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/text/quoted.h"
#include "data/formats/label_names.h"
#include "data/formats/record_parts.h"

namespace podring::csv {
namespace {

constexpr std::string_view kHowToChoose =
    "pass --label-column with a name, first, last or a position from 1";
constexpr double kNearlyAll = 0.9;
constexpr int64_t kManyRows = 50;

// Case matters only where it tells two names apart.
std::vector<int> FindName(const Fields& names, std::string_view name) {
  std::vector<int> exact;
  std::vector<int> loose;
  for (int i = 0; i < std::ssize(names); ++i) {
    if (names[i] == name) exact.push_back(i);
    if (absl::EqualsIgnoreCase(names[i], name)) loose.push_back(i);
  }
  return exact.empty() ? loose : exact;
}

std::vector<int> FindChosen(const Layout& layout, const Fields& names, std::string_view chosen) {
  std::vector<int> found = FindName(names, chosen);
  if (found.empty() && absl::EqualsIgnoreCase(chosen, "first")) return {layout.index_columns};
  if (found.empty() && absl::EqualsIgnoreCase(chosen, "last")) return {layout.columns - 1};
  int position = 0;
  if (absl::SimpleAtoi(chosen, &position) && position >= 1 && position <= layout.columns &&
      std::ranges::count(found, position - 1) == 0) {
    found.push_back(position - 1);
  }
  return found;
}

absl::StatusOr<int> FindLabel(const Layout& layout, std::string_view chosen) {
  const Fields names = layout.Names();
  const std::vector<int> found =
      chosen.empty() ? FindLabelNames(names) : FindChosen(layout, names, chosen);
  if (found.size() > 1) {
    return storage::BadFile(
        layout.uri,
        absl::StrFormat(
            "%s could be column %d or column %d; %s",
            chosen.empty() ? "the label" : "--label-column " + Quoted(chosen), found[0] + 1,
            found[1] + 1,
            chosen.empty() ? kHowToChoose : "pass first or last, or rename the column"));
  }
  if (found.empty()) {
    const std::string columns =
        names.empty() ? "have no header"
                      : absl::StrCat("run from ", Quoted(names[0]), " to ", Quoted(names.back()));
    return storage::BadFile(layout.uri,
                            absl::StrFormat("has no column %s: its %d columns %s; %s",
                                            chosen.empty() ? "named 'label'" : Quoted(chosen),
                                            layout.columns, columns, kHowToChoose));
  }
  if (found[0] < layout.index_columns) {
    return storage::BadFile(
        layout.uri, absl::StrCat("column ", found[0] + 1, " numbers the rows, and is no label; ",
                                 kHowToChoose));
  }
  return found[0];
}

}  // namespace

absl::StatusOr<std::vector<int>> FindLabels(const Layout& layout, std::string_view chosen) {
  const Fields names = layout.Names();
  std::vector<std::string_view> choices = {chosen};
  if (absl::StrContains(chosen, ',') && FindName(names, chosen).empty())
    choices = absl::StrSplit(chosen, ',');
  const auto refuse = [&](std::string_view complaint) {
    return absl::InvalidArgumentError(absl::StrCat("--label-column ", Quoted(chosen), complaint));
  };
  if (choices.size() > 1 && layout.label_kind == LabelKind::kClasses) {
    return refuse(" names several columns, but a class is one; name one, or pass --target numbers");
  }
  std::vector<int> labels;
  for (const std::string_view choice : choices) {
    if (choice.empty() && choices.size() > 1) return refuse(" has an empty name; remove the comma");
    ABSL_ASSIGN_OR_RETURN(const int label, FindLabel(layout, choice));
    if (std::ranges::count(labels, label) > 0)
      return refuse(" names a column twice; name each once");
    labels.push_back(label);
  }
  return labels;
}

void LabelEvidence::Column::Add(std::string_view field, Dialect::Decimals decimals) {
  // What is no number is an error wherever the label is, and is reported with its place later.
  const std::optional<double> value = ParseNumber(field, decimals);
  if (!value || !std::isfinite(*value)) return;
  largest = std::max(largest, *value);
  if (IsLabel(*value)) {
    ++counts[static_cast<int32_t>(*value)];
  } else if (misfit.empty()) {
    misfit = field;
  }
}

double LabelEvidence::Column::CommonestShare() const {
  int64_t most = 0;
  int64_t total = 0;
  for (const auto& [value, count] : counts) {
    most = std::max(most, count);
    total += count;
  }
  return total == 0 ? 0 : static_cast<double>(most) / total;
}

void LabelEvidence::Add(std::span<const std::string_view> row, Dialect::Decimals decimals) {
  ++rows_;
  first_.Add(row.front(), decimals);
  before_last_.Add(row[row.size() - 2], decimals);
  last_.Add(row.back(), decimals);
}

bool LabelEvidence::LastIsLikeItsNeighbour() const {
  if (!before_last_.MayBeLabel()) return false;
  if (before_last_.CommonestShare() <= 0.5) return last_.largest >= 0.8 * before_last_.largest;
  return last_.CommonestShare() >= kNearlyAll &&
         last_.counts.begin()->first == before_last_.counts.begin()->first;
}

std::optional<std::string> LabelEvidence::Doubt(bool may_be_one_class) const {
  if (!first_.misfit.empty()) return absl::StrCat("holds ", Quoted(first_.misfit));
  if (first_.counts.empty() || rows_ == 1) return std::nullopt;
  const int64_t distinct = std::ssize(first_.counts);
  const int32_t smallest = first_.counts.begin()->first;
  if (distinct == 1) {
    if (may_be_one_class && (!last_.MayBeLabel() || LastIsLikeItsNeighbour())) return std::nullopt;
    return absl::StrCat("is ", smallest, " in all ", rows_, " rows sampled");
  }
  if (rows_ >= kManyRows && distinct == rows_ && first_.largest - smallest + 1 == rows_) {
    return "numbers the rows";
  }
  if (!last_.MayBeLabel()) return std::nullopt;

  if (first_.CommonestShare() >= kNearlyAll) return "has one value in nearly every row";
  // An image's last pixel is as bright as the one before it, unless both are mostly background.
  const bool background =
      last_.CommonestShare() >= kNearlyAll && before_last_.CommonestShare() > 0.5;
  const bool narrower = last_.largest < 0.8 * std::min(first_.largest, before_last_.largest);
  const bool offset = smallest > 1 && rows_ >= 4 * distinct && last_.counts.begin()->first <= 1;
  if (background || !(narrower || offset)) return std::nullopt;
  return absl::StrFormat("runs from %d to %.0f, while the last runs from %d to %.0f", smallest,
                         first_.largest, last_.counts.begin()->first, last_.largest);
}

}  // namespace podring::csv
