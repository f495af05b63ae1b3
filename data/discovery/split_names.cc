#include "data/discovery/split_names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <initializer_list>
#include <utility>

#include "data/discovery/manifest.h"

namespace podring {
namespace {

using Entries = std::vector<storage::Entry>;

struct SplitWord {
  std::string_view word;
  SplitRole role;
};

constexpr auto kSplitWords = std::to_array<SplitWord>({
    {.word = "train", .role = SplitRole::kTrain},
    {.word = "training", .role = SplitRole::kTrain},
    {.word = "trainset", .role = SplitRole::kTrain},
    {.word = "test", .role = SplitRole::kTest},
    {.word = "testing", .role = SplitRole::kTest},
    {.word = "testset", .role = SplitRole::kTest},
    {.word = "t10k", .role = SplitRole::kTest},
    {.word = "val", .role = SplitRole::kValidation},
    {.word = "valid", .role = SplitRole::kValidation},
    {.word = "validation", .role = SplitRole::kValidation},
});

// As views into `name`. "myTrain2017.csv" has "my", "Train", "2017" and "csv", and "t10k" is whole.
std::vector<std::string_view> WordsOf(std::string_view name) {
  std::vector<std::string_view> words;
  for (std::string_view rest : absl::StrSplit(name, absl::ByAnyChar("-_. "))) {
    for (size_t i = 1; i < rest.size(); ++i) {
      const bool capital = absl::ascii_islower(rest[i - 1]) && absl::ascii_isupper(rest[i]);
      const bool number = i > 1 && absl::ascii_isalpha(rest[i - 1]) && absl::ascii_isdigit(rest[i]);
      if (!capital && !number) continue;
      words.push_back(rest.substr(0, i));
      rest.remove_prefix(std::exchange(i, 0));
    }
    words.push_back(rest);
  }
  return words;
}

// The last word of `name` that has a role, as a view into it.
SplitWord FindSplitWord(std::string_view name) {
  SplitWord found = {.role = SplitRole::kNone};
  for (const std::string_view word : WordsOf(name)) {
    for (const auto& [known, role] : kSplitWords) {
      if (absl::EqualsIgnoreCase(word, known)) found = {.word = word, .role = role};
    }
  }
  return found;
}

// Moves the entries of `from` that have this stem, as "dev.tsv" has "dev", unless `to` has any.
void FillIfEmpty(std::string_view stem, Entries& from, Entries& to) {
  if (!to.empty()) return;
  std::erase_if(from, [&](const storage::Entry& entry) {
    const std::string name = entry.name();
    if (!absl::EqualsIgnoreCase(name.substr(0, name.find('.')), stem)) return false;
    to.push_back(entry);
    return true;
  });
}

// Of several folders, such as Test and test-multiple, keeps any that is named as `train` is.
void KeepCounterpart(const storage::Entry& train, SplitRole role, Entries& split) {
  if (!std::ranges::all_of(split, &storage::Entry::folder)) return;
  for (const std::string& name : NamesBeside(train.name(), role)) {
    const auto found = std::ranges::find(split, name, &storage::Entry::name);
    if (found == split.end()) continue;
    split = {*found};
    return;
  }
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

NamedSplits SortBySplit(const Entries& listing) {
  NamedSplits splits;
  for (const storage::Entry& entry : listing) {
    const SplitRole role = RoleOf(entry.name());
    (role == SplitRole::kTrain        ? splits.train
     : role == SplitRole::kTest       ? splits.test
     : role == SplitRole::kValidation ? splits.validation
                                      : splits.others)
        .push_back(entry);
  }
  // These two words mean much else, so they count only beside the words above.
  if (!splits.train.empty()) FillIfEmpty("dev", splits.others, splits.validation);
  if (!splits.validation.empty()) FillIfEmpty("evaluation", splits.others, splits.test);
  if (splits.train.size() == 1) {
    KeepCounterpart(splits.train.front(), SplitRole::kTest, splits.test);
    KeepCounterpart(splits.train.front(), SplitRole::kValidation, splits.validation);
  }
  if (splits.test.empty()) std::swap(splits.test, splits.validation);
  return splits;
}

std::vector<std::string> NamesBeside(std::string_view name, SplitRole role) {
  const SplitWord train = FindSplitWord(name);
  if (train.role != SplitRole::kTrain) return {};
  const size_t start = train.word.data() - name.data();
  std::vector<std::string> names;
  for (const SplitWord& other : kSplitWords) {
    if (other.role != role) continue;
    names.push_back(absl::StrCat(name.substr(0, start), InCaseOf(train.word, other.word),
                                 name.substr(start + train.word.size())));
  }
  return names;
}

bool IsArchive(const storage::Entry& entry) {
  return !entry.folder && EndsWithAny(entry.name(), {".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2",
                                                     ".tar.xz", ".7z"});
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
  // Hadoop and EMR mark a folder of an object store with an empty object, as in "train_$folder$".
  return name.starts_with('_') || name.ends_with("_$folder$") ||
         absl::StartsWithIgnoreCase(name, "readme") ||
         absl::StartsWithIgnoreCase(name, "license") ||
         EndsWithAny(name, {".md", ".json", ".yaml", ".crc", ".md5", ".py", ".ipynb", ".pdf", ".db",
                            ".ini"});
}

}  // namespace podring
