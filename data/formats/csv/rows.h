#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/formats/csv/fields.h"
#include "data/formats/csv/layout.h"
#include "data/formats/samples.h"

namespace podring::csv {

// Turns lines into samples. Rows as programs write them take one pass, and any other takes two.
class RowDecoder {
 public:
  explicit RowDecoder(const Layout& layout) : layout_(layout) {}

  // Adds a sample to the run, which holds bytes until it meets another kind of number. Or returns
  // what is wrong, to follow "line N", and spoils the run. `line` is followed in memory by '\n'.
  std::optional<std::string> Decode(std::string_view line, Samples& run);

 private:
  template <typename Value>
  bool DecodePlain(std::string_view line, Samples& run) const;
  std::optional<std::string> DecodeFields(std::string_view line, Samples& run);
  // False if the value cannot be a label of the layout's kind.
  bool AddLabel(std::optional<double> value, Samples& run) const;
  std::string Complain(int column, std::optional<double> value) const;

  const Layout& layout_;
  Fields fields_;
};

}  // namespace podring::csv
