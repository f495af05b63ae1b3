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
  int index_columns = 0;  // At the start of a row, as pandas writes them. They are not read.
  std::vector<Column> described;
  std::vector<std::string> assumptions;

  Fields Names() const;
};

// Returns nothing if the part has no sample.
absl::StatusOr<std::optional<Layout>> ReadLayout(const storage::Entry& part,
                                                 const ReadOptions& options);

// What a line is, if no sample comes before it in its part.
enum class Opening : uint8_t { kSample, kSkipped, kHeader, kOtherHeader };
Opening ClassifyOpening(std::string_view line, const Layout& layout, bool under_header);

// The space tells it from a spreadsheet's "#N/A".
inline bool IsComment(std::string_view line) { return line.starts_with("# ") || line == "#"; }

}  // namespace podring::csv
