#include "data/schema.h"

#include <absl/strings/str_cat.h>

#include "data/formats/name_list.h"

namespace podring {
namespace {

std::string FieldLine(std::string_view role, const proto::Field& field) {
  const bool one = CountOf(field.dims()) == 1;
  std::string line = absl::StrCat(role, " ", Quoted(field.name()), ": ");
  if (field.type() == proto::Field::CLASS) {
    line += "a class";
  } else {
    const char* kind = field.type() == proto::Field::INTEGERS ? "integer"
                       : field.pixels()                       ? "pixel"
                                                              : "number";
    absl::StrAppend(&line, DimsText(field.dims()), " ", kind, one ? "" : "s");
  }
  if (!field.columns().empty()) {
    const std::vector<std::string> columns(field.columns().begin(), field.columns().end());
    absl::StrAppend(&line, ", from ", NameList(columns));
  }
  return line;
}

}  // namespace

std::vector<const proto::Field*> FieldsOf(const proto::Schema& schema) {
  std::vector<const proto::Field*> fields;
  for (const auto* list : {&schema.inputs(), &schema.labels()}) {
    for (const proto::Field& field : *list) fields.push_back(&field);
  }
  return fields;
}

int64_t TargetSize(const proto::Schema& schema) {
  int64_t size = 0;
  for (const proto::Field& label : schema.labels()) {
    if (label.type() != proto::Field::CLASS) size += CountOf(label.dims());
  }
  return size;
}

std::vector<std::string> SchemaLines(const proto::Schema& schema) {
  std::vector<std::string> lines;
  for (const proto::Field& field : schema.inputs()) lines.push_back(FieldLine("input", field));
  for (const proto::Field& field : schema.labels()) lines.push_back(FieldLine("label", field));
  return lines;
}

}  // namespace podring
