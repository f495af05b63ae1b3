#include "driver/job/schema_file.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <cmath>
#include <set>

#include "common/text/flag_checks.h"
#include "common/text/quoted.h"
#include "k8s/api/yaml.h"
#include "storage/storage.h"
#include "storage/uri.h"

namespace podring {
namespace {

using proto::ColumnRule;

constexpr int64_t kMostSchemaBytes = 64 << 20;

// An error completes "its KEY ".
absl::Status SetKey(const std::string& key, const k8s::Json& value, ColumnRule& rule) {
  const auto needs = [](std::string_view what) {
    return absl::InvalidArgumentError(absl::StrCat("needs ", what));
  };
  if (key == "map") {
    if (!value.is_object()) return needs("pairs, such as {\"yes.\": \"yes\"}");
    for (const auto& [from, to] : value.items()) {
      if (to.is_structured()) return needs("plain values");
      ColumnRule::Replacement& entry = *rule.add_map();
      entry.set_from(from);
      entry.set_to(to.is_string() ? to.get<std::string>() : "");
    }
    return absl::OkStatus();
  }
  if (!value.is_string()) return needs("one value");
  const std::string text = value;
  const auto count = [&](int64_t most, const auto& set) {
    int64_t number = 0;
    if (!absl::SimpleAtoi(text, &number) || number < 1 || number > most)
      return needs(absl::StrCat("a whole number from 1 to ", most));
    set(number);
    return absl::OkStatus();
  };
  if (key == "max_length")
    return count(1 << 20, [&](int64_t n) { rule.set_max_length(static_cast<int>(n)); });
  if (key == "min_count") return count(1 << 30, [&](int64_t n) { rule.set_min_count(n); });
  if (key == "max_size") return count(1 << 30, [&](int64_t n) { rule.set_max_size(n); });
  if (key == "hash_buckets") return count(1 << 30, [&](int64_t n) { rule.set_hash_buckets(n); });
  if (key == "name") {
    rule.set_name(text);
  } else if (key == "date_format") {
    rule.set_date_format(text);
  } else if (key == "separator") {
    rule.set_separator(text);
  } else if (key == "type") {
    ColumnRule::Type type = ColumnRule::AUTO;
    if (!ColumnRule::Type_Parse(absl::AsciiStrToUpper(text), &type))
      return needs("number, category, date or ignore");
    rule.set_type(type);
  } else if (key == "label") {
    bool label = false;
    if (!absl::SimpleAtob(text, &label)) return needs("true or false");
    rule.set_label(label);
  } else if (key == "fill") {
    double fill = 0;
    if (!absl::SimpleAtod(text, &fill) || !(std::abs(fill) < 0x1p63)) return needs("a number");
    rule.set_fill(fill);
  } else {
    return absl::InvalidArgumentError(
        "is none of name, type, label, map, fill, date_format, separator, max_length, min_count, "
        "max_size and hash_buckets");
  }
  return absl::OkStatus();
}

absl::Status CheckRule(const ColumnRule& rule) {
  const bool of_categories = rule.hash_buckets() > 0 || rule.min_count() > 0 || rule.max_size() > 0;
  const auto is = [&](ColumnRule::Type type) {
    return rule.type() == type || rule.type() == ColumnRule::AUTO ||
           rule.type() == ColumnRule::IGNORE;
  };
  ABSL_RETURN_IF_ERROR(CheckApplies("min_count, max_size or hash_buckets", of_categories,
                                    is(ColumnRule::CATEGORY) && !rule.label(),
                                    "a feature of type category"));
  ABSL_RETURN_IF_ERROR(
      CheckApplies("fill", rule.has_fill(), rule.type() != ColumnRule::CATEGORY, "numbers"));
  return CheckApplies("date_format", !rule.date_format().empty(), is(ColumnRule::DATE),
                      "type date");
}

}  // namespace

absl::StatusOr<std::vector<ColumnRule>> ReadSchemaFile(const std::string& uri) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, storage::ReadFile(uri, kMostSchemaBytes));
  ABSL_RETURN_IF_ERROR(CheckUtf8("the text of " + uri, text));
  const absl::StatusOr<k8s::Json> file = k8s::ParseYaml(text, k8s::Scalars::kAsWritten);
  if (!file.ok()) return storage::BadFile(uri, file.status().message());
  const k8s::Json& columns = k8s::At(*file, {"columns"});
  if (!columns.is_array() || file->size() != 1) {
    return storage::BadFile(
        uri, "needs just a list under `columns`; `podring data inspect --write-schema` writes one");
  }
  std::vector<ColumnRule> rules;
  std::set<std::string> names;
  for (const k8s::Json& column : columns) {
    const std::string name = k8s::TextAt(column, {"name"});
    if (name.empty() || !names.insert(name).second) {
      return storage::BadFile(uri,
                              absl::StrCat("entry ", rules.size() + 1,
                                           " needs a name of its own; give it that of its column"));
    }
    const auto refuse = [&](std::string_view cause) {
      return storage::BadFile(uri, absl::StrCat("column ", Quoted(name), ": ", cause));
    };
    ColumnRule& rule = rules.emplace_back();
    for (const auto& [key, value] : column.items()) {
      if (const absl::Status set = SetKey(key, value, rule); !set.ok())
        return refuse(absl::StrCat(Quoted(key), " ", set.message()));
    }
    if (const absl::Status checked = CheckRule(rule); !checked.ok())
      return refuse(checked.message());
  }
  return rules;
}

// Each value is JSON, which YAML reads as it is.
std::string SchemaYaml(const std::vector<ColumnRule>& rules) {
  std::string text =
      "# For --schema. A type is number, category, date or ignore. A column may also have label, "
      "map,\n"
      "# fill, date_format, separator, max_length, min_count, max_size and "
      "hash_buckets.\ncolumns:\n";
  for (const ColumnRule& rule : rules) {
    const auto add = [&](std::string_view key, bool present, const k8s::Json& value) {
      if (present) absl::StrAppend(&text, "    ", key, ": ", value.dump(), "\n");
    };
    absl::StrAppend(&text, "  - name: ", k8s::Json(rule.name()).dump(),
                    "\n    type: ", absl::AsciiStrToLower(ColumnRule::Type_Name(rule.type())),
                    "\n");
    k8s::Json map;
    for (const ColumnRule::Replacement& entry : rule.map()) map[entry.from()] = entry.to();
    add("label", rule.label(), true);
    add("map", !rule.map().empty(), map);
    add("fill", rule.has_fill(), rule.fill());
    add("date_format", !rule.date_format().empty(), rule.date_format());
    add("separator", !rule.separator().empty(), rule.separator());
    add("max_length", rule.max_length() > 0, rule.max_length());
    add("min_count", rule.min_count() > 0, rule.min_count());
    add("max_size", rule.max_size() > 0, rule.max_size());
    add("hash_buckets", rule.hash_buckets() > 0, rule.hash_buckets());
  }
  return text;
}

}  // namespace podring
