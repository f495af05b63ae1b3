#include "data/tables/rules.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <utf8_validity.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "data/dataset.h"
#include "data/encodings/lists.h"
#include "data/formats/columns.h"
#include "data/formats/label_names.h"
#include "data/glance.h"

namespace podring {
namespace {

using proto::ColumnRule;
using proto::SurveyTable;

// A wider table of numbers is not read an extra time only to look for gaps.
constexpr size_t kMostColumnsSearched = 256;

// Such as user_id and movieId.
bool IsNamedAsId(std::string_view name) {
  return absl::EndsWithIgnoreCase(name, "_id") || absl::EndsWithIgnoreCase(name, " id") ||
         (name.size() > 2 && absl::ascii_islower(name[name.size() - 3]) &&
          (name.ends_with("Id") || name.ends_with("ID")));
}

// As lenet takes them, which makes an image of any square number of values.
bool AreImages(const Source& source, const Description& description,
               const std::vector<int>& features, bool by_default) {
  constexpr int64_t kSmallestSide = 16;
  if (HaveImage(description, features)) return true;
  std::vector<int> numbers = features;
  std::erase_if(numbers, [&](int column) {
    return description.columns[column].kind != Column::Kind::kNumber ||
           description.columns[column].partition;
  });
  if (numbers.empty() || description.only_raw) return false;
  by_default = by_default && numbers.size() == features.size();
  const int widest =
      std::ranges::max(numbers, {}, [&](int column) { return description.columns[column].size(); });
  if (IsFeaturesName(description.columns[widest].name)) numbers = {widest};
  if (std::ranges::any_of(numbers,
                          [&](int column) { return !description.columns[column].fault.empty(); }))
    return false;
  int64_t size = 0;
  for (const int column : numbers) size += description.columns[column].size();
  // An id may stand beside the pixels.
  const auto side = static_cast<int64_t>(std::sqrt(size));
  return (by_default && side >= kSmallestSide && size - side * side <= 1) ||
         LookForPixels(source, numbers).pixels;
}

ColumnRule::Type TypeOf(const Column& column, const ColumnRule& rule, bool tabular) {
  if (rule.type() != ColumnRule::AUTO) return rule.type();
  if (!rule.date_format().empty()) return ColumnRule::DATE;
  if (rule.hash_buckets() > 0 || rule.min_count() > 0 || rule.max_size() > 0)
    return ColumnRule::CATEGORY;
  if (column.kind == Column::Kind::kDate) return ColumnRule::DATE;
  const bool is_id = tabular && !rule.label() && IsNamedAsId(column.name);
  return column.kind == Column::Kind::kText || is_id ? ColumnRule::CATEGORY : ColumnRule::NUMBER;
}

absl::StatusOr<std::vector<ColumnRule>> RulesByColumn(const ColumnFinder& finder,
                                                      const proto::DataSpec& spec) {
  std::vector<ColumnRule> rules(finder.size());
  for (const ColumnRule& rule : spec.rules()) {
    ABSL_ASSIGN_OR_RETURN(const int column, finder.Find(rule.name(), "--schema or --categorical"));
    rules[column].MergeFrom(rule);
  }
  return rules;
}

// Whether a model that takes numbers as they are stored may need a census of the column.
bool IsWorthCounting(const Description& description, int column, const SurveyTable& survey) {
  const Column& stored = description.columns[column];
  if (description.only_raw || NeedsEncoding(stored)) return true;
  if (survey.model() != SurveyTable::OWN) return false;
  if (stored.list)
    return stored.integers || IsPerTokenName(stored.name) || description.format == "CSV";
  return description.format == "CSV" && description.columns.size() <= kMostColumnsSearched;
}

}  // namespace

bool HaveImage(const Description& description, const std::vector<int>& features) {
  const auto is_image = [&](int place) {
    const Column& column = description.columns[place];
    return column.dims.size() > 1 || column.image_bits != 0 ||
           (column.bytes && column.size() > 1 &&
            (features.size() == 1 || IsFeaturesName(column.name)));
  };
  return std::ranges::any_of(features, is_image) ||
         (description.prepared && description.prepared->dims.size() > 1);
}

bool NeedsEncoding(const Column& column) {
  return column.kind != Column::Kind::kOther &&
         (column.kind != Column::Kind::kNumber || column.has_gaps || column.partition ||
          !column.fault.empty());
}

absl::StatusOr<OpenTable> OpenForCensus(const SurveyTable& survey) {
  const proto::DataSpec& spec = survey.spec();
  OpenTable table;
  std::vector<storage::Entry> files;
  absl::StatusOr<StoredSplit> split = OpenStored(spec, files);
  // Any other job meets the fault in its own way, and may need no labels.
  if (!split.ok())
    return survey.model() == SurveyTable::TABULAR ? split.status()
                                                  : absl::StatusOr<OpenTable>(std::move(table));
  static_cast<StoredSplit&>(table) = *std::move(split);
  for (const storage::Entry& file : files) table.file_bytes += file.size;
  const Description& description = table.description;
  const ColumnFinder finder(description);
  table.by_position = !finder.named();
  table.tabular = survey.model() == SurveyTable::TABULAR || survey.model() == SurveyTable::DEFAULT;
  ABSL_ASSIGN_OR_RETURN(const ColumnUses uses,
                        FindColumnUses(*table.source, description, spec,
                                       /*needs_label=*/survey.model() == SurveyTable::TABULAR));
  ABSL_ASSIGN_OR_RETURN(std::vector<ColumnRule> rules, RulesByColumn(finder, spec));

  std::vector<int> used = uses.features;
  const bool images = !spec.shape().empty() || AreImages(*table.source, description, used,
                                                         survey.model() == SurveyTable::DEFAULT);
  if (images && survey.model() == SurveyTable::TABULAR)
    return finder.Fault("holds images, and tabular is for tables; choose another --model");
  if (images) table.tabular = false;
  std::erase_if(used, [&](int column) {
    return finder[column].kind == Column::Kind::kOther && !table.tabular;
  });
  // A table of image files numbers its own classes.
  if (description.file_sizes_crc32c) return table;
  // Images are read raw only for the sake of their labels.
  if (images && spec.rules().empty() && !description.only_raw &&
      std::ranges::none_of(uses.labels,
                           [&](int label) { return finder[label].kind == Column::Kind::kText; })) {
    return table;
  }
  used.insert(used.end(), uses.labels.begin(), uses.labels.end());
  std::ranges::sort(used);
  for (const int column : used) {
    ColumnRule& rule = rules[column];
    const bool has_rule = rule.ByteSizeLong() > 0;
    if (!table.tabular && !has_rule && !IsWorthCounting(description, column, survey)) continue;
    if (finder[column].kind == Column::Kind::kOther) {
      return finder.Fault(absl::StrCat(
          finder.Mention(column), " ",
          finder[column].fault.empty() ? "holds bytes" : finder[column].fault,
          absl::StrContains(finder[column].fault, ';') ? ""
                                                       : "; leave it out with --ignore-columns"));
    }
    if (!utf8_range::IsStructurallyValid(finder[column].name))
      return finder.Fault("has a header that is not UTF-8; save it as UTF-8");
    rule.set_name(finder.NameOf(column));
    rule.set_label(std::ranges::count(uses.labels, column) > 0);
    rule.set_type(TypeOf(finder[column], rule, table.tabular));
    table.columns.push_back({.place = column,
                             .rule = std::move(rule),
                             .mention = finder.Mention(column),
                             .padded = description.padded && column > 0});
  }
  return table;
}

}  // namespace podring
