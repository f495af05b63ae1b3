#include "data/schema.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <map>
#include <set>

#include "data/encodings/encoder.h"
#include "data/encodings/lists.h"
#include "data/formats/name_list.h"
#include "data/photos/view.h"

namespace podring {
namespace {

std::string FieldLine(std::string_view role, const proto::Field& field) {
  std::string line = absl::StrCat(role, " ", Quoted(field.name()), ": ", ContentsText(field));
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

void TakeEncodings(const proto::Schema& from, proto::Schema& schema, bool all) {
  schema.clear_encodings();
  std::set<std::string> used;
  for (const proto::Field* field : FieldsOf(schema)) {
    for (const std::string& column : field->columns())
      used.insert({absl::AsciiStrToLower(column), absl::AsciiStrToLower(ListOf(column))});
  }
  for (const proto::Encoding& encoding : from.encodings()) {
    if (all || used.contains(absl::AsciiStrToLower(NameOf(encoding))))
      *schema.add_encodings() = encoding;
  }
  schema.set_table_width(from.table_width());
  schema.set_by_position(from.by_position());
  *schema.mutable_label_positions() = from.label_positions();
}

std::string ContentsText(const proto::Field& field) {
  if (field.type() == proto::Field::CLASS) return "a class";
  if (field.has_mask()) return "a mask of " + DimsText(field.dims());
  const char* kind = field.type() == proto::Field::INTEGERS ? "integer"
                     : field.pixels()                       ? "pixel"
                                                            : "number";
  return absl::StrCat(DimsText(field.dims()), " ", kind, CountOf(field.dims()) == 1 ? "" : "s");
}

std::string EncodingText(const proto::Encoding& encoding) {
  switch (encoding.transform_case()) {
    case proto::Encoding::kFill:
      return encoding.length() > 0 ? absl::StrCat("padded with ", encoding.fill().value())
                                   : "gaps filled";
    case proto::Encoding::kScale:
      return encoding.source().type() == proto::ColumnRule::DATE ? "dates" : "scaled";
    case proto::Encoding::kVocabulary:
      return "vocabulary";
    case proto::Encoding::kHash:
      return "hashed";
    case proto::Encoding::kClasses:
      return "classes in sorted order";
    default:
      return "";
  }
}

std::vector<std::string> SchemaLines(const proto::Schema& schema) {
  std::vector<std::string> lines;
  for (const proto::Field& field : schema.inputs()) lines.push_back(FieldLine("input", field));
  for (const proto::Field& field : schema.labels()) lines.push_back(FieldLine("label", field));
  if (schema.has_resizing()) lines.push_back("resizing: " + ResizingText(schema.resizing()));
  std::map<std::string, std::vector<std::string>> transformed;
  for (const proto::Encoding& encoding : schema.encodings()) {
    if (encoding.item() == 0)
      transformed[EncodingText(encoding)].push_back(encoding.source().name());
  }
  transformed.erase("");
  for (const auto& [how, columns] : transformed)
    lines.push_back(absl::StrCat(how, ": ", NameList(columns)));
  return lines;
}

}  // namespace podring
