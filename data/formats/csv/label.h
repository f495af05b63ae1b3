// Whether the first column of a file without names can be its label.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "data/formats/csv/fields.h"

namespace podring::csv {

// Without names the label is taken to be the first column. This weighs whether the rows agree, as
// a file with its label last would otherwise train on a pixel for a label.
class LabelEvidence {
 public:
  // `row` has a label and at least one feature.
  void Add(std::span<const std::string_view> row, Dialect::Decimals decimals);

  int64_t rows() const { return rows_; }

  // Completes "the first column...", if it is unlikely to be the label. A split that is not
  // trained on `may_be_one_class`.
  std::optional<std::string> Doubt(bool may_be_one_class) const;

 private:
  struct Column {
    void Add(std::string_view field, Dialect::Decimals decimals);
    bool MayBeLabel() const { return !counts.empty() && misfit.empty(); }
    double CommonestShare() const;

    std::map<int32_t, int64_t> counts;  // Of the values that can be labels.
    std::string misfit;                 // The first number that cannot.
    double largest = 0;
  };

  bool LastIsLikeItsNeighbour() const;

  int64_t rows_ = 0;
  Column first_;
  Column before_last_;
  Column last_;
};

}  // namespace podring::csv
