#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/csv/layout.h"

namespace podring::csv {

// What is wrong with a row of this many fields, to follow "line N".
std::optional<std::string> CheckWidth(const Fields& fields, const Layout& layout);

// Turns lines into samples. Plain rows of a label and features take one pass, and any other two.
class RowDecoder {
 public:
  RowDecoder(const Layout& layout, std::span<const Column> columns, const Selection& selection);

  // Adds a sample to the run, or returns what is wrong, to follow "line N", and spoils the run.
  // `line` is followed in memory by '\n'.
  std::optional<std::string> Decode(std::string_view line, Batch& run);

 private:
  template <typename Value>
  bool DecodePlain(std::string_view line, Batch& run) const;
  std::optional<std::string> DecodeField(const Selected& field, Values& into);
  std::string Place(int column) const;
  std::string Complain(int column, std::string_view item, proto::Field::Type type) const;

  const Layout& layout_;
  std::span<const Column> columns_;
  const Selection& selection_;
  // Whether the first field is all columns from `first_column_` on, but for one at `label_column_`
  // that is skipped or is the only other field.
  bool plain_ = false;
  int first_column_ = 0;
  int label_column_ = -1;
  // Scratch.
  Fields fields_;
  Fields items_;
  std::vector<double> reals_;
  std::vector<int64_t> integers_;
};

}  // namespace podring::csv
