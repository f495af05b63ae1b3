#include "data/tables/fit.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "common/text/quoted.h"
#include "data/encodings/encoder.h"
#include "data/encodings/lists.h"
#include "data/formats/batch.h"
#include "data/formats/label_names.h"
#include "data/schema.h"
#include "data/tables/column_census.h"
#include "storage/uri.h"

namespace podring {
namespace {

using proto::ColumnRule;
using proto::Encoding;
using proto::TableCensus;
using Counts = TableCensus::Column;

constexpr int kLongestList = 4096;  // Unless a rule says otherwise.

bool IsRagged(const Counts& column) {
  return column.list() && (column.shortest() != column.longest() || column.rule().max_length() > 0);
}

// In order, and without the missing ones.
std::vector<float> SampleOf(const Counts& column, int item = 0) {
  std::vector<float> values;
  for (int i = item; i < column.sample_size(); i += std::max(column.longest(), 1)) {
    if (!std::isnan(column.sample(i))) values.push_back(column.sample(i));
  }
  std::ranges::sort(values);
  return values;
}

float Quantile(const std::vector<float>& sorted, double share) {
  return sorted.empty()
             ? 0
             : sorted[static_cast<size_t>(share * static_cast<double>(sorted.size() - 1))];
}

double MeanOf(const std::vector<float>& values, const auto& term) {
  double sum = 0;
  for (const float value : values) sum += term(value);
  return sum / static_cast<double>(std::max<size_t>(values.size(), 1));
}

Encoding Untransformed(const Counts& column) {
  Encoding encoding;
  *encoding.mutable_source() = column.rule();
  encoding.set_of_numbers(column.stored_as_numbers());
  const auto is_integer = [](const std::string& value) {
    int64_t integer = 0;
    return absl::SimpleAtoi(value, &integer);
  };
  encoding.set_of_integers(column.stored_as_numbers() && !column.fractions() &&
                           std::ranges::all_of(column.values(), is_integer));
  encoding.set_padded(column.padded());
  if (column.list() && (IsRagged(column) || column.rule().type() == ColumnRule::CATEGORY)) {
    encoding.set_length(column.rule().max_length() > 0
                            ? column.rule().max_length()
                            : std::clamp(column.longest(), 1, kLongestList));
  }
  return encoding;
}

Encoding CategoriesOf(const Counts& column, int64_t min_count) {
  Encoding encoding = Untransformed(column);
  const ColumnRule& rule = column.rule();
  if (rule.hash_buckets() > 0) {
    encoding.mutable_hash()->set_buckets(rule.hash_buckets());
  } else if (column.uncounted()) {
    encoding.set_fault(absl::StrCat(
        "column ", Quoted(rule.name()), " has more than the limit of ", kMostCategories,
        " values, or ", kMostCategoryBytes >> 20,
        " MiB of them; give it hash_buckets in a --schema, or pass it to --ignore-columns"));
  } else {
    if (rule.min_count() > 0) min_count = rule.min_count();
    auto& values = *encoding.mutable_vocabulary()->mutable_values();
    for (int i = 0; i < column.values_size() && column.counts(i) >= min_count &&
                    (rule.max_size() == 0 || i < rule.max_size());
         ++i) {
      values.Add(std::string(column.values(i)));
    }
  }
  return encoding;
}

Encoding ClassesOfLabel(const Counts& column) {
  Encoding encoding = Untransformed(column);
  if (column.uncounted() || column.values_size() > kMaxClasses || column.values().empty() ||
      column.list()) {
    encoding.set_fault(
        absl::StrCat("column ", Quoted(column.rule().name()),
                     " cannot be a class, since it does not give each row one of at most ",
                     kMaxClasses, " values; choose another --label-column"));
    return encoding;
  }
  std::vector<std::pair<double, std::string>> order;
  for (const std::string& value : column.values()) {
    double number = 0;
    order.emplace_back(column.stored_as_numbers() && absl::SimpleAtod(value, &number) ? number : 0,
                       value);
  }
  std::ranges::sort(order);
  for (auto& [number, value] : order) encoding.mutable_classes()->add_values(std::move(value));
  return encoding;
}

proto::Schema EmptySchemaOf(const TableCensus& census) {
  proto::Schema schema;
  schema.set_table_width(census.table_width());
  schema.set_by_position(census.by_position());
  for (const Counts& column : census.columns()) {
    int position = 0;
    if (census.by_position() && column.rule().label() &&
        absl::SimpleAtoi(column.rule().name(), &position))
      schema.add_label_positions(position);
  }
  return schema;
}

Encoding::Scale ScaleOf(const std::vector<float>& sorted) {
  const float center = Quantile(sorted, 0.5);
  double spread = static_cast<double>(Quantile(sorted, 0.75)) - Quantile(sorted, 0.25);
  if (spread < 1e-30)
    spread = MeanOf(sorted, [&](double value) { return std::abs(value - center); });
  if (spread < 1e-30) spread = 1;
  const double variance = MeanOf(
      sorted, [&](double value) { return std::pow(std::asinh((value - center) / spread), 2); });
  Encoding::Scale scale;
  scale.set_center(center);
  scale.set_spread(static_cast<float>(std::min(spread, 1e38)));
  scale.set_factor(variance > 0 ? static_cast<float>(1 / std::sqrt(variance)) : 1);
  return scale;
}

// About equally full, where a value that fills a bin by itself leaves the other bins to the rest.
Encoding::Bins BinsOf(const std::vector<float>& sorted, int64_t most) {
  std::vector<std::pair<float, int64_t>> runs;
  for (const float value : sorted) {
    if (runs.empty() || runs.back().first != value) runs.emplace_back(value, 0);
    ++runs.back().second;
  }
  int64_t weight = 0;
  const int64_t heaviest = CeilDiv(std::ssize(sorted), most);
  for (const auto& [value, count] : runs) weight += std::min(count, heaviest);
  const int64_t wanted = std::max<int64_t>(CeilDiv(weight, most), 4);
  Encoding::Bins bins;
  int64_t filled = 0;
  for (size_t i = 0; i + 1 < runs.size(); ++i) {
    filled += runs[i].second;
    if (filled < wanted && runs[i + 1].second < wanted) continue;
    const float middle = std::midpoint(runs[i].first, runs[i + 1].first);
    bins.add_edges(middle > runs[i].first ? middle : runs[i + 1].first);
    filled = 0;
  }
  return bins;
}

class TabularFitter {
 public:
  explicit TabularFitter(const TableCensus& census)
      : census_(census), fit_{.schema = EmptySchemaOf(census), .sizes = {.rows = census.rows()}} {
    numbers_.set_name("numbers");
    categories_.set_name("categories");
    categories_.set_type(proto::Field::INTEGERS);
  }

  absl::StatusOr<TabularFit> Fit(std::optional<bool> classifies) && {
    std::vector<const Counts*> labels;
    for (const Counts& column : census_.columns()) {
      const ColumnRule& rule = column.rule();
      if (!rule.label() && NumbersRows(column)) continue;
      if (!column.fault().empty()) return absl::InvalidArgumentError(column.fault());
      if (rule.label()) {
        labels.push_back(&column);
      } else if (rule.type() == ColumnRule::CATEGORY || (IsRagged(column) && !column.fractions())) {
        AddCategories(column);
      } else if (IsRagged(column)) {
        return Refuse(absl::StrCat(
            "column ", Quoted(rule.name()),
            " has lists of fractions whose lengths differ; pass it to --ignore-columns"));
      } else {
        AddNumbers(column);
      }
    }
    ABSL_RETURN_IF_ERROR(AddLabels(labels, classifies));
    lists_.insert(lists_.begin(), {numbers_, categories_});
    for (proto::Field& input : lists_) {
      if (input.columns().empty()) continue;
      if (input.dims().empty()) input.add_dims(input.columns_size());
      *fit_.schema.add_inputs() = input;
    }
    if (fit_.schema.inputs().empty())
      return Refuse("has no feature to learn from, but only labels, ids and constants; add some");
    fit_.sizes.numbers = numbers_.columns_size();
    return std::move(fit_);
  }

 private:
  absl::Status Refuse(std::string_view complaint) const {
    return storage::BadFile(census_.uri(), complaint);
  }

  static bool NumbersRows(const Counts& column) {
    const auto& sample = column.sample();
    const bool rises = sample.size() >= 16 &&
                       std::ranges::adjacent_find(sample, std::not_fn(std::less())) == sample.end();
    const bool counts =
        rises && !column.fractions() && column.rule().type() == ColumnRule::NUMBER &&
        column.least() <= 2 &&
        column.most() - column.least() < 2.0 * static_cast<double>(column.present());
    if (counts) return true;
    if (!IsNamed(column.rule().name(), {"id", "index"}) || column.rule().hash_buckets() != 0)
      return false;
    std::vector<float> sorted = SampleOf(column);
    const bool repeats = column.uncounted() ? 2 * std::ranges::unique(sorted).size() > sorted.size()
                                            : 2 * int64_t{column.values_size()} < column.present();
    return !repeats;
  }

  void Add(Encoding encoding) {
    const int64_t indices = IndicesOf(encoding);
    if (encoding.length() > 0) {
      proto::Field& list = lists_.emplace_back(categories_);
      list.set_name(absl::StrCat("list_", lists_.size()));
      list.clear_columns();
      list.add_columns(NameOf(encoding));
      list.add_dims(encoding.length());
      fit_.sizes.lists.push_back(
          {.name = list.name(), .length = encoding.length(), .indices = indices});
    } else {
      (indices > 0 ? categories_ : numbers_).add_columns(NameOf(encoding));
      if (indices > 0) fit_.sizes.categories.push_back(indices);
    }
    *fit_.schema.add_encodings() = std::move(encoding);
  }

  void AddCategories(const Counts& column) {
    constexpr int64_t kBuckets = 1 << 21;
    // Rare values train the row that unseen ones will get.
    Encoding encoding = CategoriesOf(column, /*min_count=*/census_.rows() < 10'000 ? 2 : 5);
    if (encoding.has_fault()) encoding.mutable_hash()->set_buckets(kBuckets);
    if (IndicesOf(encoding) > 1) Add(std::move(encoding));
  }

  void AddNumbers(const Counts& column) {
    if (column.present() == 0 || (column.least() == column.most() && column.missing() == 0)) return;
    const auto derived = [&](std::string_view suffix) {
      Encoding encoding = Untransformed(column);
      if (!suffix.empty()) encoding.set_name(absl::StrCat(column.rule().name(), ":", suffix));
      return encoding;
    };
    for (int item = 0; item < std::max(column.longest(), 1); ++item) {
      Encoding scaled = derived(column.list() ? absl::StrCat(item + 1) : "");
      if (column.list()) scaled.set_item(item);
      *scaled.mutable_scale() = ScaleOf(SampleOf(column, item));
      Add(std::move(scaled));
    }
    if (column.list()) return;

    // A net is slow to learn a sharp step in a number. A bin's embedding has it at once.
    Encoding binned = derived("bin");
    *binned.mutable_bins() =
        BinsOf(SampleOf(column), std::clamp<int64_t>(census_.rows() / 256, 2, 128));
    const bool has_room =
        census_.columns_size() <= kMostBinnedColumns && binned.bins().edges_size() > 1;
    if (has_room || column.missing() > 0) Add(std::move(binned));
    if (column.rule().type() != ColumnRule::DATE) return;
    const auto add_cycle = [&](std::string_view name, double days, int parts) {
      Encoding cycle = derived(name);
      cycle.mutable_cycle()->set_period_days(days);
      cycle.mutable_cycle()->set_parts(parts);
      cycle.mutable_cycle()->set_phase(1e-6);
      Add(std::move(cycle));
    };
    add_cycle("month", 365.2425, 12);
    add_cycle("weekday", 7, 7);
    if (column.fractions()) add_cycle("hour", 1, 24);
  }

  absl::Status AddLabels(const std::vector<const Counts*>& labels, std::optional<bool> classifies) {
    constexpr int kMostPlainClasses = 20;
    if (labels.empty())
      return Refuse(
          "has no column named 'label'; choose one with --label-column, by its name, first, last "
          "or a position from 1");
    const Counts& first = *labels.front();
    const std::string name = Quoted(first.rule().name());
    const bool whole = labels.size() == 1 && !first.list() && !first.fractions() &&
                       first.rule().type() == ColumnRule::NUMBER;
    const bool named = first.rule().type() == ColumnRule::CATEGORY;
    const std::vector<float> sample = SampleOf(first);
    const auto is_extreme = [&](float value) {
      return value == sample.front() || value == sample.back();
    };
    const bool one_hot = first.list() && !first.fractions() &&
                         std::ranges::all_of(sample, is_extreme) && classifies.value_or(false);
    if (!classifies && whole && (first.uncounted() || first.values_size() > kMostPlainClasses)) {
      return Refuse(absl::StrCat("the label ", name,
                                 " has many whole numbers, which could be counts or classes; pass "
                                 "--target numbers or --target class"));
    }
    fit_.classifies = classifies.value_or(whole || named);
    if (fit_.classifies && one_hot) {
      fit_.sizes.outputs = first.longest();
      return absl::OkStatus();
    }
    if (fit_.classifies) {
      if (labels.size() > 1 || !(whole || named))
        return Refuse(absl::StrCat("the label ", name,
                                   " is not one class for each row; pass --target numbers"));
      return AddClasses(first);
    }
    for (const Counts* label : labels) ABSL_RETURN_IF_ERROR(AddTarget(*label));
    return absl::OkStatus();
  }

  absl::Status AddClasses(const Counts& label) {
    const Encoding classes = ClassesOfLabel(label);
    if (classes.has_fault()) return Refuse(classes.fault());
    if (label.values_size() < 2)
      return Refuse(absl::StrCat("the label ", Quoted(label.rule().name()),
                                 " is the same in every row; choose another --label-column"));
    // Classes that are numbered already keep their numbers.
    const bool numbered = label.rule().type() == ColumnRule::NUMBER && label.least() >= 0 &&
                          label.most() < (label.values_size() == 2 ? 2 : 2 * label.values_size());
    fit_.sizes.outputs = numbered ? static_cast<int64_t>(label.most()) + 1 : label.values_size();
    *fit_.schema.add_encodings() = numbered ? Untransformed(label) : classes;
    return absl::OkStatus();
  }

  absl::Status AddTarget(const Counts& label) {
    const bool flag = label.rule().type() == ColumnRule::CATEGORY;
    if ((flag && label.values_size() != 2) || IsRagged(label)) {
      return Refuse(
          absl::StrCat("the label ", Quoted(label.rule().name()),
                       " is no number; pass --target class, or choose another --label-column"));
    }
    *fit_.schema.add_encodings() = flag ? ClassesOfLabel(label) : Untransformed(label);
    for (int item = 0; item < std::max(label.longest(), 1); ++item, ++fit_.sizes.outputs) {
      const std::vector<float> sample = SampleOf(label, item);
      const double mean = MeanOf(sample, std::identity());
      const double variance =
          MeanOf(sample, [&](double value) { return (value - mean) * (value - mean); });
      fit_.sizes.label_means.push_back(static_cast<float>(mean));
      fit_.sizes.label_deviations.push_back(variance > 0 ? static_cast<float>(std::sqrt(variance))
                                                         : 1);
    }
    return absl::OkStatus();
  }

  static constexpr int kMostBinnedColumns = 128;

  const TableCensus& census_;
  TabularFit fit_;
  proto::Field numbers_;
  proto::Field categories_;
  std::vector<proto::Field> lists_;
};

}  // namespace

proto::Schema FitAsStored(const TableCensus& census, bool takes_categories) {
  proto::Schema schema = EmptySchemaOf(census);
  for (const Counts& column : census.columns()) {
    const ColumnRule& rule = column.rule();
    const bool category = rule.type() == ColumnRule::CATEGORY;
    Encoding encoding = !category      ? Untransformed(column)
                        : rule.label() ? ClassesOfLabel(column)
                                       : CategoriesOf(column, /*min_count=*/1);
    if (!category && !rule.label() &&
        (column.missing() > 0 || rule.has_fill() || IsRagged(column))) {
      encoding.mutable_fill()->set_value(rule.has_fill() ? rule.fill()
                                         : column.list() ? 0
                                                         : Quantile(SampleOf(column), 0.5));
    }
    if (!category && rule.label() && IsRagged(column) && !column.fractions())
      encoding.mutable_fill()->set_value(rule.has_fill() ? rule.fill() : kIgnoredLabel);
    if (category && !rule.label() && !takes_categories) {
      encoding.set_fault(
          storage::BadFile(census.uri(),
                           absl::StrCat("column ", Quoted(rule.name()),
                                        " holds categories, not numbers; leave it out with "
                                        "--ignore-columns, or use --model tabular"))
              .message());
    }
    if (!column.fault().empty()) encoding.set_fault(column.fault());
    const bool changes = encoding.transform_case() != Encoding::TRANSFORM_NOT_SET ||
                         encoding.length() > 0 || !rule.map().empty() ||
                         rule.type() == ColumnRule::DATE || !rule.separator().empty() ||
                         !column.stored_as_numbers();
    if (changes) *schema.add_encodings() = std::move(encoding);
  }
  return schema.encodings().empty() && !census.only_raw() ? proto::Schema() : schema;
}

absl::StatusOr<TabularFit> FitTabular(const TableCensus& census, std::optional<bool> classifies) {
  return TabularFitter(census).Fit(classifies);
}

}  // namespace podring
