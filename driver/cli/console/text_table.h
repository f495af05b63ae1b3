#pragma once

#include <string>
#include <vector>

namespace podring {

using TextRows = std::vector<std::vector<std::string>>;

// To standard output. The first `text_columns` are set to the left, and the others to the right.
void PrintTable(const TextRows& rows, int text_columns = 1);

}  // namespace podring
