#include "data/formats/csv/label.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/text/quoted.h"
#include "data/formats/cells.h"

namespace podring::csv {
namespace {

constexpr double kNearlyAll = 0.9;
constexpr int64_t kManyRows = 50;

}  // namespace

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
