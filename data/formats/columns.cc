#include "data/formats/columns.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "data/formats/label_names.h"
#include "data/formats/name_list.h"
#include "storage/storage.h"

namespace podring {

ColumnFinder::ColumnFinder(const Description& description) : description_(description) {
  for (int i = 0; i < size(); ++i) {
    if (!(*this)[i].name.empty()) by_name_.emplace(absl::AsciiStrToLower((*this)[i].name), i);
  }
}

std::vector<int> ColumnFinder::Named(std::string_view name) const {
  std::vector<int> exact;
  std::vector<int> loose;
  for (auto [entry, end] = by_name_.equal_range(absl::AsciiStrToLower(name)); entry != end;
       ++entry) {
    ((*this)[entry->second].name == name ? exact : loose).push_back(entry->second);
  }
  std::vector<int>& found = exact.empty() ? loose : exact;
  std::ranges::sort(found);
  return found;
}

absl::StatusOr<int> ColumnFinder::Find(std::string_view choice, std::string_view need) const {
  std::vector<int> found = Named(choice);
  // A model remembers a position only for a column that has no name of its own.
  const bool remembered = need == "the model";
  if (found.empty() && !remembered &&
      (absl::EqualsIgnoreCase(choice, "first") || absl::EqualsIgnoreCase(choice, "last"))) {
    std::vector<int> all = All();
    while (all.size() > 2 && IsNamed((*this)[all.front()].name, {"id", "index"}))
      all.erase(all.begin());
    if (!all.empty()) return absl::EqualsIgnoreCase(choice, "first") ? all.front() : all.back();
  }
  // pandas names columns by numbers from 0, so a label's may be meant in either way.
  const bool may_be_position = found.empty() || need == "--label-column";
  if (int position = 0; may_be_position && absl::SimpleAtoi(choice, &position) && position >= 1 &&
                        position <= size() && std::ranges::count(found, position - 1) == 0) {
    if (!remembered || Named((*this)[position - 1].name).size() != 1) found.push_back(position - 1);
  }
  if (found.size() == 1 && need == "--label-column" &&
      (*this)[found[0]].role == Column::Role::kIndex) {
    return Fault(absl::StrCat("column ", found[0] + 1,
                              " numbers the rows, and is no label; choose another"));
  }
  if (found.size() == 1) return found.front();
  if (!found.empty()) {
    return Fault(absl::StrCat(Quoted(choice), " could be column ", found[0] + 1, " or column ",
                              found[1] + 1,
                              "; rename one, or give first, last or a position from 1"));
  }
  const int64_t stored = size() - std::ssize(WithRole(Column::Role::kDerived));
  return Fault(absl::StrCat(
      "has no column ", Quoted(choice), ", which ", need, " needs; its ", stored, " columns ",
      named() ? "are " + List(All()) : "have no header, so give positions from 1"));
}

absl::StatusOr<std::vector<int>> ColumnFinder::FindAll(std::string_view list,
                                                       std::string_view need) const {
  std::vector<std::string_view> choices = {list};
  if (Named(list).empty()) choices = absl::StrSplit(list, ',');
  std::vector<int> found;
  for (const std::string_view choice : choices) {
    const auto refuse = [&](std::string_view complaint) {
      return absl::InvalidArgumentError(absl::StrCat(need, " ", Quoted(list), complaint));
    };
    if (choice.empty()) return refuse(" has an empty name; remove the comma");
    ABSL_ASSIGN_OR_RETURN(const int column, Find(absl::StripAsciiWhitespace(choice), need));
    if (std::ranges::count(found, column) > 0)
      return refuse(" names a column twice; name each once");
    found.push_back(column);
  }
  return found;
}

std::vector<int> ColumnFinder::WithRole(Column::Role role) const {
  std::vector<int> found;
  for (int i = 0; i < size(); ++i) {
    if ((*this)[i].role == role) found.push_back(i);
  }
  return found;
}

std::string ColumnFinder::NameOf(int column) const {
  const std::string& name = (*this)[column].name;
  return Named(name).size() == 1 ? name : absl::StrCat(column + 1);
}

std::string ColumnFinder::Mention(int column) const {
  const std::string& name = (*this)[column].name;
  return absl::StrCat("column ", name.empty() ? absl::StrCat(column + 1) : Quoted(name));
}

std::string ColumnFinder::List(std::span<const int> columns) const {
  return NameList(columns, [&](int column) {
    return (*this)[column].name.empty() ? absl::StrCat(column + 1) : (*this)[column].name;
  });
}

std::vector<int> ColumnFinder::All() const {
  std::vector<int> all;
  for (int i = 0; i < size(); ++i) {
    if ((*this)[i].role != Column::Role::kIndex && (*this)[i].role != Column::Role::kDerived)
      all.push_back(i);
  }
  return all;
}

absl::Status ColumnFinder::Fault(std::string_view complaint) const {
  return storage::BadFile(description_.uri, complaint);
}

}  // namespace podring
