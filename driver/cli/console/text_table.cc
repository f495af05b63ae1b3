#include "driver/cli/console/text_table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>

namespace podring {

void PrintTable(const TextRows& rows, int text_columns) {
  std::vector<int> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max<int>(widths[i], row[i].size());
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (int i = 0; i < std::ssize(row); ++i) {
      // A negative width pads on the right.
      absl::StrAppendFormat(&line, "%s%*s", i == 0 ? "" : "  ",
                            i < text_columns ? -widths[i] : widths[i], row[i]);
    }
    absl::PrintF("%s\n", absl::StripTrailingAsciiWhitespace(line));
  }
}

}  // namespace podring
