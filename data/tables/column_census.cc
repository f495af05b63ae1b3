#include "data/tables/column_census.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "common/text/quoted.h"

namespace podring {
namespace {

using proto::ColumnRule;
using CountedColumn = proto::TableCensus::Column;

ColumnRule WithDateFormat(ColumnRule rule, std::string_view format) {
  if (rule.type() == ColumnRule::DATE && rule.date_format().empty()) rule.set_date_format(format);
  return rule;
}

// Calls visit(index, use) for each value of the rows that count.
void ForEachValue(const RawColumn& values, std::span<const RowUse> uses, const auto& visit) {
  for (int64_t row = 0; row < std::ssize(uses); ++row) {
    const Range own = values.ValuesOf(row);
    for (int64_t i = own.begin; i < own.end && uses[row] != RowUse::kSkipped; ++i)
      visit(i, uses[row]);
  }
}

void AddToSample(const RawColumn& numbers, std::span<const RowUse> uses,
                 google::protobuf::RepeatedField<float>& sample) {
  ForEachValue(numbers, uses, [&](int64_t i, RowUse use) {
    if (use != RowUse::kSampled) return;
    sample.Add(numbers.missing[i] != 0 ? std::numeric_limits<float>::quiet_NaN()
                                       : static_cast<float>(numbers.number(i)));
  });
}

int64_t MostValuesOf(const CountedColumn& column) {
  return column.rule().type() == ColumnRule::NUMBER && column.rule().label() ? kMaxClasses
                                                                             : kMostCategories;
}

void Uncount(CountedColumn& column) {
  column.set_uncounted(true);
  column.clear_values();
  column.clear_counts();
}

}  // namespace

ColumnCensus::ColumnCensus(const Column& stored, const RuledColumn& column, bool counts_lists)
    : reader_(stored, WithDateFormat(column.rule, csv::kMonthFirst), column.mention),
      counts_lists_(counts_lists),
      samples_(!stored.list || !stored.dims.empty()) {
  *census_.mutable_rule() = column.rule;
  census_.set_stored_as_numbers(stored.kind == Column::Kind::kNumber);
  census_.set_padded(column.padded);
  census_.set_uncounted(column.rule.hash_buckets() > 0);
  if (column.rule.type() == ColumnRule::DATE && column.rule.date_format().empty()) {
    day_first_.emplace(stored, WithDateFormat(column.rule, csv::kDayFirst), column.mention);
  }
}

void ColumnCensus::Add(const RawBatch& batch, size_t column, std::span<const RowUse> uses) {
  if (census_.fault().empty()) census_.set_fault(Count(batch, column, uses).message());
}

absl::Status ColumnCensus::Count(const RawBatch& batch, size_t column,
                                 std::span<const RowUse> uses) {
  const ColumnRule& rule = census_.rule();
  if (rule.type() == ColumnRule::CATEGORY) {
    ABSL_ASSIGN_OR_RETURN(const RawColumn names,
                          reader_.Categories(batch, column, census_.stored_as_numbers()));
    AddLengths(names, uses);
    AddCategories(names, uses);
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(const RawColumn numbers, day_first_ ? ReadDates(batch, column, uses)
                                                            : reader_.Numbers(batch, column));
  AddLengths(numbers, uses);
  AddNumbers(numbers, uses);
  // Whole numbers may turn out to be classes, or ids.
  if (census_.fractions() || !(numbers.has_lists() ? counts_lists_ : rule.label()))
    census_.set_uncounted(true);
  if (census_.uncounted()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const RawColumn names,
                        reader_.Categories(batch, column, /*of_numbers=*/true));
  AddCategories(names, uses);
  return absl::OkStatus();
}

// Reads them both ways, for as long as both will do.
absl::StatusOr<RawColumn> ColumnCensus::ReadDates(const RawBatch& batch, size_t column,
                                                  std::span<const RowUse> uses) {
  // Making a message may take a pass over the file.
  const RawBatch quiet = {
      .size = batch.size,
      .columns = {batch.columns[column]},
      .blame = [](int64_t, std::string_view) { return absl::CancelledError(); }};
  const absl::StatusOr<RawColumn> month_first =
      census_.day_first() ? absl::CancelledError() : reader_.Numbers(quiet, 0);
  const absl::StatusOr<RawColumn> day_first =
      census_.month_first() ? absl::CancelledError() : day_first_->Numbers(quiet, 0);
  if (!month_first.ok() && !day_first.ok())
    return (census_.day_first() ? *day_first_ : reader_).Numbers(batch, column);
  if (!month_first.ok()) census_.set_day_first(true);
  if (!day_first.ok()) census_.set_month_first(true);
  if (month_first.ok() && day_first.ok() && month_first->reals != day_first->reals)
    census_.set_either_first(true);
  if (day_first.ok()) AddToSample(*day_first, uses, *census_.mutable_other_sample());
  return month_first.ok() ? month_first : day_first;
}

void ColumnCensus::AddLengths(const RawColumn& values, std::span<const RowUse> uses) {
  std::array counts = {census_.present(), census_.missing()};
  ForEachValue(values, uses, [&](int64_t i, RowUse) { ++counts[values.missing[i]]; });
  census_.set_present(counts[0]);
  census_.set_missing(counts[1]);
  if (!values.has_lists()) return;
  census_.set_list(true);
  for (int64_t row = 0; row < std::ssize(uses); ++row) {
    // Only `tabular` cuts a list short, so any other model needs room for the rows held out.
    if (uses[row] == RowUse::kSkipped && counts_lists_) continue;
    const auto length = static_cast<int32_t>(values.ValuesOf(row).size());
    census_.set_shortest(census_.has_shortest() ? std::min(census_.shortest(), length) : length);
    census_.set_longest(std::max(census_.longest(), length));
  }
}

void ColumnCensus::AddNumbers(const RawColumn& numbers, std::span<const RowUse> uses) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  double least = census_.has_least() ? census_.least() : kInfinity;
  double most = census_.has_most() ? census_.most() : -kInfinity;
  bool fractions = census_.fractions();
  ForEachValue(numbers, uses, [&](int64_t i, RowUse) {
    if (numbers.missing[i] != 0) return;
    const double value = numbers.number(i);
    least = std::min(least, value);
    most = std::max(most, value);
    fractions =
        fractions || (numbers.type != RawColumn::Type::kInteger && value != std::trunc(value));
  });
  census_.set_least(least);
  census_.set_most(most);
  census_.set_fractions(fractions);
  if (samples_ && census_.shortest() == census_.longest())
    AddToSample(numbers, uses, *census_.mutable_sample());
}

void ColumnCensus::AddCategories(const RawColumn& names, std::span<const RowUse> uses) {
  if (census_.uncounted()) return;
  ForEachValue(names, uses, [&](int64_t i, RowUse) {
    if (names.missing[i] != 0) return;
    if (names.type == RawColumn::Type::kInteger) return void(++integers_[names.integers[i]]);
    if (++texts_[names.text(i)] == 1) text_bytes_ += std::ssize(names.text(i));
  });
  census_.set_uncounted(
      std::cmp_greater(std::max(texts_.size(), integers_.size()), MostValuesOf(census_)) ||
      text_bytes_ > kMostCategoryBytes);
  if (!census_.uncounted()) return;
  texts_ = {};
  integers_ = {};
}

CountedColumn ColumnCensus::Finish() && {
  for (const auto& [integer, count] : std::exchange(integers_, {}))
    texts_[absl::StrCat(integer)] += count;
  for (const auto& [text, count] : std::exchange(texts_, {})) {
    census_.add_values(text);
    census_.add_counts(count);
  }
  if (census_.uncounted()) Uncount(census_);
  return std::move(census_);
}

void MergeColumn(const CountedColumn& more, CountedColumn& column) {
  if (column.fault().empty()) column.set_fault(more.fault());
  column.set_list(column.list() || more.list());
  column.set_missing(column.missing() + more.missing());
  column.set_present(column.present() + more.present());
  if (more.has_shortest())
    column.set_shortest(
        std::min(column.has_shortest() ? column.shortest() : more.shortest(), more.shortest()));
  column.set_longest(std::max(column.longest(), more.longest()));
  if (more.has_least()) {
    column.set_most(std::max(column.has_most() ? column.most() : more.most(), more.most()));
    column.set_least(std::min(column.has_least() ? column.least() : more.least(), more.least()));
  }
  column.set_fractions(column.fractions() || more.fractions());
  column.set_day_first(column.day_first() || more.day_first());
  column.set_month_first(column.month_first() || more.month_first());
  column.set_either_first(column.either_first() || more.either_first());
  column.mutable_sample()->MergeFrom(more.sample());
  column.mutable_other_sample()->MergeFrom(more.other_sample());
  if (column.uncounted() || more.uncounted()) return Uncount(column);

  absl::flat_hash_map<std::string_view, int> places;
  for (int i = 0; i < column.values_size(); ++i) places[column.values(i)] = i;
  for (int i = 0; i < std::min(more.values_size(), more.counts_size()); ++i) {
    if (const auto known = places.find(more.values(i)); known != places.end()) {
      column.mutable_counts()->at(known->second) += more.counts(i);
      continue;
    }
    column.add_values(more.values(i));
    column.add_counts(more.counts(i));
  }
}

void SettleColumn(CountedColumn& column, std::string_view uri) {
  int64_t bytes = 0;
  for (const std::string& value : column.values()) bytes += std::ssize(value);
  if (column.values_size() > MostValuesOf(column) || bytes > kMostCategoryBytes) Uncount(column);
  std::vector<int> order(column.values_size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) {
    return std::pair(-column.counts(i), std::string_view(column.values(i)));
  });
  CountedColumn ordered;
  for (const int i : order) {
    ordered.add_values(std::move(*column.mutable_values(i)));
    ordered.add_counts(column.counts(i));
  }
  column.mutable_values()->Swap(ordered.mutable_values());
  column.mutable_counts()->Swap(ordered.mutable_counts());

  if (column.day_first() != column.month_first()) {
    column.mutable_rule()->set_date_format(column.day_first() ? csv::kDayFirst : csv::kMonthFirst);
    if (column.day_first()) *column.mutable_sample() = column.other_sample();
  } else if ((column.day_first() || column.either_first()) && column.fault().empty()) {
    column.set_fault(absl::StrCat(
        uri, ": the dates of column ", Quoted(column.rule().name()),
        " do not tell whether the day or the month comes first; give it date_format: \"",
        csv::kDayFirst, "\" or \"", csv::kMonthFirst, "\" in a --schema"));
  }
  column.clear_other_sample();
}

}  // namespace podring
