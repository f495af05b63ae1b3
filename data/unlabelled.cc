#include "data/unlabelled.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "data/fields.h"
#include "data/formats/columns.h"
#include "data/formats/label_names.h"

namespace podring {
namespace {

// Those that the training split, the model or the flag gives. None if any usual name will do.
std::vector<std::string> LabelNames(const FoundSplit& train, const proto::DataSpec& spec) {
  std::vector<std::string> names;
  if (train.source != nullptr) {
    const Description description = train.Describe();
    const auto uses = FindColumnUses(*train.source, description, spec, /*needs_label=*/true);
    for (const int label : uses.value_or(ColumnUses()).labels)
      names.push_back(description.columns[label].name);
  } else if (!spec.label_column().empty()) {
    names = absl::StrSplit(spec.label_column(), ',');
  } else {
    for (const proto::Field& label : spec.schema().labels())
      names.insert(names.end(), label.columns().begin(), label.columns().end());
  }
  std::erase(names, "");
  return names;
}

std::vector<int> LabelColumns(const ColumnFinder& columns, const std::vector<std::string>& names) {
  std::vector<int> found = columns.WithRole(Column::Role::kLabel);
  for (const std::string& name : names) {
    if (const auto column = columns.Find(name, "--label-column"); column.ok())
      found.push_back(*column);
  }
  // Formats name the label in their own ways.
  const auto is_usual = [](std::string_view name) { return !FindLabelNames({&name, 1}).empty(); };
  for (int i = 0; i < columns.size() && found.empty() && std::ranges::all_of(names, is_usual);
       ++i) {
    if (is_usual(columns[i].name)) found.push_back(i);
  }
  return found;
}

// Whether it has a value for no sample but -1. Reading stops at the first that is another.
bool IsWithheld(const Source& source, int column) {
  const Description& description = source.description();
  const Column& stored = description.columns[column];
  if (description.classes || !description.class_names.empty() || stored.size() != 1 ||
      stored.kind == Column::Kind::kOther || (!stored.fault.empty() && !description.only_raw))
    return false;
  int64_t withheld = 0;
  const auto count = [&](const RawBatch& batch) {
    const RawColumn& labels = batch.columns.front();
    const bool text = labels.type == RawColumn::Type::kText;
    for (int64_t i = 0; i < labels.size(); ++i, ++withheld) {
      if (labels.missing[i] == 0 && (text ? labels.text(i) != "-1" : labels.number(i) != -1))
        return absl::CancelledError();
    }
    return absl::OkStatus();
  };
  for (int64_t piece = 0; piece < source.pieces(); ++piece) {
    if (!source.ScanRaw(piece, std::span(&column, 1), count).ok()) return false;
  }
  return withheld > 0;
}

}  // namespace

bool LacksLabels(const FoundSplit& split, const FoundSplit& train, const proto::DataSpec& spec) {
  if (split.source == nullptr || split.manifest || spec.labels() == proto::DataSpec::UNUSED)
    return false;
  const ColumnFinder columns(split.source->description());
  const std::vector<int> labels = LabelColumns(columns, LabelNames(train, spec));
  // A table without a header has its label by position.
  if (labels.empty()) return columns.named() || !columns.WithRole(Column::Role::kSamples).empty();
  return std::ranges::all_of(labels, [&](int label) { return IsWithheld(*split.source, label); });
}

absl::Status ReplaceUnlabelledTest(const proto::DataSpec& spec, Found& found) {
  while (LacksLabels(found.test, found.train, spec)) {
    const std::string uri = found.test.source->description().uri;
    if (found.open_validation) {
      absl::StatusOr<FoundSplit> validation = std::exchange(found.open_validation, nullptr)();
      if (!validation.ok()) return AsGuess(validation.status());
      found.test = *std::move(validation);
      found.notes.emplace_back(
          "the test split has no labels, so the validation split is tested on");
    } else if (spec.test_only()) {
      return storage::BadFile(uri,
                              "has no labels to score the model by; give a split that has, or name "
                              "their column with --label-column, or use `podring predict`");
    } else {
      found.test = {};
      found.notes.push_back(
          absl::StrCat("the test split is left out, since ", uri, " has no labels"));
    }
  }
  return absl::OkStatus();
}

}  // namespace podring
