#include "data/discovery/split_names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <initializer_list>

#include "data/discovery/manifest.h"

namespace podring {
namespace {

struct SplitWord {
  std::string_view word;
  SplitRole role;
};

constexpr std::array<SplitWord, 8> kSplitWords = {{
    {.word = "train", .role = SplitRole::kTrain},
    {.word = "training", .role = SplitRole::kTrain},
    {.word = "test", .role = SplitRole::kTest},
    {.word = "testing", .role = SplitRole::kTest},
    {.word = "t10k", .role = SplitRole::kTest},
    {.word = "val", .role = SplitRole::kValidation},
    {.word = "valid", .role = SplitRole::kValidation},
    {.word = "validation", .role = SplitRole::kValidation},
}};

// The last word of `name` that has a role, as a view into it.
SplitWord FindSplitWord(std::string_view name) {
  SplitWord found = {.role = SplitRole::kNone};
  for (const std::string_view word : absl::StrSplit(name, absl::ByAnyChar("-_. "))) {
    for (const auto& [known, role] : kSplitWords) {
      if (absl::EqualsIgnoreCase(word, known)) found = {.word = word, .role = role};
    }
  }
  return found;
}

std::string InCaseOf(std::string_view model, std::string_view lower) {
  if (absl::ascii_isupper(model.back())) return absl::AsciiStrToUpper(lower);
  std::string word(lower);
  if (absl::ascii_isupper(model.front())) word.front() = absl::ascii_toupper(word.front());
  return word;
}

bool EndsWithAny(std::string_view name, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(
      endings, [&](std::string_view ending) { return absl::EndsWithIgnoreCase(name, ending); });
}

}  // namespace

SplitRole RoleOf(std::string_view name) { return FindSplitWord(name).role; }

std::vector<std::string> TestNamesFor(std::string_view name) {
  const SplitWord train = FindSplitWord(name);
  if (train.role != SplitRole::kTrain) return {};
  const size_t start = train.word.data() - name.data();
  std::vector<std::string> names;
  for (const auto& [word, role] : kSplitWords) {
    if (role == SplitRole::kTrain) continue;
    names.push_back(absl::StrCat(name.substr(0, start), InCaseOf(train.word, word),
                                 name.substr(start + train.word.size())));
  }
  return names;
}

int ShardCountIn(std::string_view name) {
  constexpr std::string_view kOf = "-of-";
  const size_t at = name.rfind(kOf);
  int count = 0;
  if (at != name.npos) std::from_chars(name.begin() + at + kOf.size(), name.end(), count);
  return count;
}

bool IsAside(const storage::Entry& entry) {
  if (storage::IsHidden(entry)) return true;
  const std::string name = entry.name();
  // Any other folder may be a class, such as _background or license_plate.
  if (entry.folder) {
    return name.starts_with("__") || name.starts_with(kStagingPrefix) || name == "_logs";
  }
  return name.starts_with('_') || absl::StartsWithIgnoreCase(name, "readme") ||
         absl::StartsWithIgnoreCase(name, "license") ||
         EndsWithAny(name, {".md", ".json", ".yaml", ".crc", ".md5", ".py", ".ipynb", ".pdf", ".db",
                            ".ini"});
}

}  // namespace podring
