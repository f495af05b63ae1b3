// Finds a source's columns by their names.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/formats/source.h"

namespace podring {

// An error is INVALID_ARGUMENT, and names the file.
class ColumnFinder {
 public:
  explicit ColumnFinder(const Description& description);

  const Column& operator[](int column) const { return description_.columns[column]; }
  int size() const { return static_cast<int>(description_.columns.size()); }
  // Whether the file names any column, so that their order need not matter.
  bool named() const { return !by_name_.empty(); }

  // Letter case matters only where it tells two names apart.
  std::vector<int> Named(std::string_view name) const;
  // By a name, "first", "last" or a position from 1. `need` says who asks: "--label-column".
  absl::StatusOr<int> Find(std::string_view choice, std::string_view need) const;
  // `list` has commas between its choices, unless it is a name as a whole.
  absl::StatusOr<std::vector<int>> FindAll(std::string_view list, std::string_view need) const;
  std::vector<int> WithRole(Column::Role role) const;

  // Its position from 1 stands in for a name that is missing, or that two columns have.
  std::string NameOf(int column) const;
  // "column 'age'", or "column 3" without a name.
  std::string Mention(int column) const;
  // The first few.
  std::string List(std::span<const int> columns) const;
  // Those that are neither an index nor derived.
  std::vector<int> All() const;
  absl::Status Fault(std::string_view complaint) const;

 private:
  const Description& description_;
  std::unordered_multimap<std::string, int> by_name_;  // In lower case.
};

}  // namespace podring
