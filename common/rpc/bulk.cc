#include "common/rpc/bulk.h"

#include <absl/status/status_macros.h>

#include <optional>

namespace podring {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

struct BulkField {
  Message* owner;
  const FieldDescriptor* field;
};

std::optional<BulkField> FindBulkField(Message& message) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->is_repeated() || (field->has_presence() && !fields.HasField(message, field)))
      continue;
    if (field->type() == FieldDescriptor::TYPE_MESSAGE) {
      if (auto found = FindBulkField(*fields.MutableMessage(&message, field))) return found;
    } else if (field->type() == FieldDescriptor::TYPE_BYTES &&
               field->cpp_string_type() == FieldDescriptor::CppStringType::kCord) {
      return BulkField{.owner = &message, .field = field};
    }
  }
  return std::nullopt;
}

}  // namespace

absl::Cord TakeBulk(Message& message) {
  const std::optional<BulkField> found = FindBulkField(message);
  if (!found) return {};
  const google::protobuf::Reflection& fields = *found->owner->GetReflection();
  absl::Cord bulk = fields.GetCord(*found->owner, found->field);
  if (bulk.size() <= kPieceBytes) return {};
  fields.SetString(found->owner, found->field, absl::Cord());
  return bulk;
}

absl::Status PutBulk(Spool& pieces, Message& message) {
  ABSL_ASSIGN_OR_RETURN(const absl::Cord bulk, pieces.Finish());
  if (bulk.empty()) return absl::OkStatus();
  const std::optional<BulkField> found = FindBulkField(message);
  if (!found) return absl::InternalError("pieces arrived for a message that has no place for them");
  found->owner->GetReflection()->SetString(found->owner, found->field, bulk);
  return absl::OkStatus();
}

}  // namespace podring
