// Strings of bytes that each hold a sample, as an image file or as a byte for each value.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/formats/source.h"

namespace podring {

// Fills in the column from its first blob, or gives it a fault. If that is a grey image, call it
// with the next ones too, for as long as it returns true: a set of colour images may begin so.
bool DescribeBlob(std::string_view blob, Column& column);

// Adds one sample's values, or returns a complaint to follow the blob's place.
std::optional<std::string> AppendBlob(std::string_view blob, const Column& column,
                                      proto::Field::Type type, Values& into);

}  // namespace podring
