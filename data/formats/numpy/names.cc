#include "data/formats/numpy/names.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "data/formats/name_list.h"

namespace podring {
namespace {

enum class Use : uint8_t { kTrain, kTest, kValidation, kUnsaid };
enum class Role : uint8_t { kFeatures, kUnsaid, kLabels, kOther };

constexpr auto kUseWords = std::to_array<std::pair<std::string_view, Use>>({
    {"train", Use::kTrain},
    {"training", Use::kTrain},
    {"test", Use::kTest},
    {"testing", Use::kTest},
    {"t10k", Use::kTest},
    {"val", Use::kValidation},
    {"valid", Use::kValidation},
    {"validation", Use::kValidation},
});
constexpr auto kFeatureWords = std::to_array<std::string_view>(
    {"x", "data", "feature", "features", "image", "images", "img", "imgs", "input", "inputs"});
constexpr auto kLabelWords =
    std::to_array<std::string_view>({"y", "label", "labels", "target", "targets"});

Role RoleOf(std::string_view word) {
  if (std::ranges::count(kFeatureWords, word) > 0) return Role::kFeatures;
  if (std::ranges::count(kLabelWords, word) > 0) return Role::kLabels;
  return word == "names" ? Role::kOther : Role::kUnsaid;
}

// What a name says.
struct Meaning {
  Use use = Use::kUnsaid;
  Role role = Role::kUnsaid;
  std::string stem;    // Its words, but for the split's.
  std::string rest;    // Its words, but for the split's and the role's.
  std::string column;  // As it is written, but for the split and the extension.
};

// Takes the name of a split off a word that is one, or is like "xtrain" or "testlabels".
std::optional<Use> ConsumeUse(std::string_view& word) {
  for (const auto& [name, use] : kUseWords) {
    std::string_view rest = word;
    if (!absl::ConsumePrefix(&rest, name) && !absl::ConsumeSuffix(&rest, name)) continue;
    if (!rest.empty() && RoleOf(rest) == Role::kUnsaid) continue;
    word = rest;
    return use;
  }
  return std::nullopt;
}

Meaning Interpret(std::string_view name, bool with_splits = true) {
  for (const std::string_view extension : {".gz", ".npy", ".npz"}) {
    if (absl::EndsWithIgnoreCase(name, extension)) name.remove_suffix(extension.size());
  }
  const std::string lower = absl::AsciiStrToLower(name);
  Meaning meaning = {.column = std::string(name)};
  for (std::string_view word : absl::StrSplit(lower, absl::ByAnyChar("_-. /"))) {
    const std::string_view whole = word;
    if (const std::optional<Use> use = with_splits ? ConsumeUse(word) : std::nullopt) {
      meaning.use = *use;
      const size_t at = whole.data() - lower.data();
      const std::string_view before = name.substr(0, at > 0 && word.empty() ? at - 1 : at);
      const size_t after = at + whole.size() + (at == 0 && word.empty() ? 1 : 0);
      meaning.column = absl::StrCat(before, word, name.substr(std::min(after, name.size())));
    }
    if (word.empty()) continue;
    absl::StrAppend(&meaning.stem, word, " ");
    const Role role = RoleOf(word);
    if (role == Role::kUnsaid) {
      absl::StrAppend(&meaning.rest, word, " ");
    } else if (meaning.role == Role::kUnsaid || role > meaning.role) {
      meaning.role = role;  // As in y_data and target_names.
    }
  }
  return meaning;
}

class ArrayChooser {
 public:
  ArrayChooser(std::span<const std::string> names, std::string_view labels_name) : names_(names) {
    // Without these, a word such as "valid" in valid_length is no split's name.
    const bool with_splits = std::ranges::any_of(names, [](const std::string& name) {
      const Meaning meaning = Interpret(name);
      return meaning.use == Use::kTrain || meaning.stem.empty() || IsNamedAsSplitArray(name);
    });
    for (const std::string& name : names) meanings_.push_back(Interpret(name, with_splits));
    // np.savez numbers arrays that have no names. The order of more than two is anyone's guess.
    if (labels_name.empty() && names.size() == 2 && meanings_[0].stem == "arr 0 " &&
        meanings_[1].stem == "arr 1 ") {
      meanings_[0].role = Role::kFeatures;
      meanings_[1].role = Role::kLabels;
    }
    if (!labels_name.empty()) UseAsLabels(Interpret(labels_name, with_splits).stem);
  }

  // None if the split has no array that could be its features.
  absl::StatusOr<std::optional<ArrayChoice>> Choose(Use use) const {
    std::vector<int> features = Find(use, Role::kFeatures);
    const std::vector<int> labels = Find(use, Role::kLabels);
    // A stray array, such as mean.npy, does not make a split.
    if (features.empty() && (use != Use::kUnsaid || !labels.empty() || !HasSplits())) {
      features = Find(use, Role::kUnsaid);
    }
    if (features.empty() && !labels.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("has the labels ", List(labels),
                       " but no features for them; name the arrays like x_train and y_train"));
    }
    if (features.empty()) return std::nullopt;
    ABSL_ASSIGN_OR_RETURN(ArrayChoice choice, Pair(features.front()));
    // input_ids, say, is only one of a sample's arrays.
    const bool whole =
        meanings_[features.front()].rest.empty() || choice.arrays.size() <= labels.size() + 1;
    if (features.size() > 1 || !whole) choice.features.reset();
    return choice;
  }

  absl::StatusOr<ArrayChoice> Pair(int features) const {
    const Meaning& meaning = meanings_[features];
    std::vector<int> labels = Find(meaning.use, Role::kLabels);
    if (std::ranges::count(labels, features) > 0) {
      return absl::InvalidArgumentError("is named as labels are; give the features, or the folder");
    }
    if (labels.size() > 1)
      std::erase_if(labels, [&](int i) { return meanings_[i].rest != meaning.rest; });
    ArrayChoice choice = {.arrays = {{features, meaning.column}}, .features = features};
    if (labels.size() == 1) choice.labels = labels.front();
    for (int i = 0; i < std::ssize(meanings_); ++i) {
      if (i != features && meanings_[i].use == meaning.use)
        choice.arrays.push_back({i, meanings_[i].column});
    }
    return choice;
  }

 private:
  void UseAsLabels(const std::string& stem) {
    for (Meaning& meaning : meanings_) {
      if (!stem.empty() && meaning.stem == stem) {
        meaning.role = Role::kLabels;
      } else if (meaning.role == Role::kLabels) {
        meaning.role = Role::kOther;
      }
    }
  }

  bool HasSplits() const {
    return std::ranges::any_of(meanings_, [](const Meaning& m) { return m.use != Use::kUnsaid; });
  }

  std::vector<int> Find(Use use, Role role) const {
    std::vector<int> found;
    for (int i = 0; i < std::ssize(meanings_); ++i) {
      if (meanings_[i].use == use && meanings_[i].role == role) found.push_back(i);
    }
    return found;
  }

  std::string List(std::span<const int> indices) const {
    return NameList(indices, [&](int i) { return names_[i]; });
  }

  std::span<const std::string> names_;
  std::vector<Meaning> meanings_;
};

}  // namespace

absl::StatusOr<ArrayChoices> ChooseArrays(std::span<const std::string> names,
                                          std::string_view labels_name) {
  const ArrayChooser chooser(names, labels_name);
  ABSL_ASSIGN_OR_RETURN(std::optional<ArrayChoice> train, chooser.Choose(Use::kTrain));
  if (!train) {
    ABSL_ASSIGN_OR_RETURN(train, chooser.Choose(Use::kUnsaid));
  }
  ABSL_ASSIGN_OR_RETURN(std::optional<ArrayChoice> test, chooser.Choose(Use::kTest));
  absl::StatusOr<std::optional<ArrayChoice>> validation = chooser.Choose(Use::kValidation);
  if (!test) {
    ABSL_ASSIGN_OR_RETURN(test, std::exchange(validation, std::nullopt));
  }
  if (train || test) {
    return ArrayChoices{
        .train = train, .test = test, .validation = validation.value_or(std::nullopt)};
  }
  return absl::InvalidArgumentError("has no array of features; save arrays named x and y");
}

absl::StatusOr<ArrayChoice> ChooseLabels(std::span<const std::string> names, int features,
                                         std::string_view labels_name) {
  return ArrayChooser(names, labels_name).Pair(features);
}

bool IsNamedAsLabels(std::string_view name) { return Interpret(name).role == Role::kLabels; }

bool IsNamedAsSplitArray(std::string_view name) {
  const Meaning meaning = Interpret(name);
  return meaning.use != Use::kUnsaid &&
         (meaning.role == Role::kFeatures || meaning.role == Role::kLabels);
}

}  // namespace podring
