#include "driver/cli/commands/inspect_table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <vector>

#include "common/text/counted.h"
#include "common/text/quoted.h"
#include "data/formats/csv/csv.h"
#include "driver/cli/console/text_table.h"
#include "driver/job/schema_file.h"

namespace podring {
namespace {

using proto::ColumnRule;

std::string ValuesText(const proto::TableCensus::Column& column) {
  constexpr int kListed = 3;
  if (!column.fault().empty()) return "cannot be read";
  if (column.present() == 0) return "none";
  if (column.rule().type() == ColumnRule::NUMBER)
    return absl::StrFormat("from %.8g to %.8g", column.least(), column.most());
  if (column.rule().type() == ColumnRule::DATE) {
    const RawColumn days = {.type = RawColumn::Type::kDays,
                            .reals = {std::floor(column.least()), std::floor(column.most())},
                            .missing = {0, 0}};
    return absl::StrCat("from ", TextOfValue(days, 0), " to ", TextOfValue(days, 1));
  }
  if (column.uncounted()) return "not counted";
  std::string text = Counted(column.values_size(), "value") + ":";
  for (int i = 0; i < std::min(column.values_size(), kListed); ++i) {
    absl::StrAppendFormat(&text, "%s %s %.0f%%", i == 0 ? "" : ",",
                          Quoted(column.values(i).substr(0, 24)),
                          100.0 * column.counts(i) / column.present());
  }
  return text;
}

}  // namespace

void PrintColumnsOf(const proto::TableCensus& census) {
  constexpr int kMostListed = 200;
  TextRows rows = {{"column", "type", "values", "missing"}};
  for (const proto::TableCensus::Column& column : census.columns()) {
    const ColumnRule& rule = column.rule();
    if (std::ssize(rows) > kMostListed && !rule.label()) continue;
    std::string type = absl::AsciiStrToLower(ColumnRule::Type_Name(rule.type()));
    if (column.list())
      absl::StrAppend(&type, ", ", column.shortest(), " to ", column.longest(), " in a list");
    if (rule.label()) type += ", label";
    rows.push_back({absl::Utf8SafeCEscape(rule.name()), type, ValuesText(column),
                    absl::StrCat(column.missing())});
  }
  absl::PrintF("%s of %s\n", Counted(census.rows(), "row"),
               Counted(census.columns_size(), "column"));
  PrintTable(rows, /*text_columns=*/3);
}

std::string SchemaFileOf(const proto::TableCensus& census, const proto::DataSpec& spec) {
  std::vector<ColumnRule> rules;
  for (const proto::TableCensus::Column& column : census.columns()) rules.push_back(column.rule());
  std::ranges::copy_if(spec.rules(), std::back_inserter(rules),
                       [](const ColumnRule& rule) { return rule.type() == ColumnRule::IGNORE; });
  for (const std::string& name : spec.ignore_columns()) {
    if (std::ranges::count(rules, name, &ColumnRule::name) > 0) continue;
    rules.emplace_back().set_name(name);
    rules.back().set_type(ColumnRule::IGNORE);
  }
  return SchemaYaml(rules);
}

}  // namespace podring
