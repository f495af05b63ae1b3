// Reading the messages of proto/schema.proto.
#pragma once

#include <string>
#include <vector>

#include "common/tensor_type.h"
#include "proto/schema.pb.h"

namespace podring {

inline Shape ShapeOf(const proto::Field& field) { return ShapeOfDims(field.dims()); }

// The inputs and then the labels, which is their order in a Batch.
std::vector<const proto::Field*> FieldsOf(const proto::Schema& schema);

// The numbers in a sample's labels. 0 for a class.
int64_t TargetSize(const proto::Schema& schema);

// Takes over how `from` reads its table, as far as the schema's fields need that, or `all`.
void TakeEncodings(const proto::Schema& from, proto::Schema& schema, bool all = false);

// Such as "1x28x28 pixels".
std::string ContentsText(const proto::Field& field);

// Such as "hashed". Empty if the values stay as they are.
std::string EncodingText(const proto::Encoding& encoding);

// A line for each field: "input 'user': 1 integer, from 'user_id'".
std::vector<std::string> SchemaLines(const proto::Schema& schema);

}  // namespace podring
