// What the first lines of a dataset say about all of it.
#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/csv/fields.h"
#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring::csv {

struct Layout {
  Dialect dialect;
  std::string uri;                  // Of the part that it was taken from.
  std::vector<std::string> titles;  // The lines above the samples, but for the header.
  std::string header;               // The line, if there is one.
  bool named = false;               // Whether the header does more than number the columns.
  bool header_is_unlike_samples = false;
  int columns = 0;
  int index_columns = 0;          // At the start of a row. They name it, and are not read.
  std::vector<int> text_columns;  // Such as remarks, which are not read either. Ascending.
  std::vector<int> labels;        // Columns from 0, in the order of a label's numbers.
  LabelKind label_kind = LabelKind::kClasses;
  std::vector<std::string> assumptions;

  int features() const {
    return columns - index_columns - std::ssize(text_columns) - std::ssize(labels);
  }
  bool HasLabelAt(int column) const { return std::ranges::count(labels, column) > 0; }
  Fields Names() const;
};

// Leaves the labels unset. Returns nothing if the part has no sample.
absl::StatusOr<std::optional<Layout>> ReadLayout(const storage::Entry& part,
                                                 const ReadOptions& options);

// What a line is, if no sample comes before it in its part.
enum class Opening : uint8_t { kSample, kSkipped, kHeader, kOtherHeader };
Opening ClassifyOpening(std::string_view line, const Layout& layout, bool under_header);

// The space tells it from a spreadsheet's "#N/A".
inline bool IsComment(std::string_view line) { return line.starts_with("# ") || line == "#"; }

}  // namespace podring::csv
