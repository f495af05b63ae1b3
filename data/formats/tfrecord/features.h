// From the features of a tf.train.Example to the columns of a source and their values.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/formats/source.h"
#include "proto/example.pb.h"

namespace podring::tfrecord {

using Feature = proto::Example::Feature;

// What the first Example of a dataset says about all of them. They are in the order of their names.
std::vector<Column> DescribeFeatures(const proto::Example& example);

// The feature's only string of bytes, or null.
const std::string* OnlyBytes(const Feature& feature);

// Adds one sample's values, or returns a complaint to follow the feature's place.
std::optional<std::string> AppendFeature(const Feature& feature, const Column& column,
                                         proto::Field::Type type, Values& into);

}  // namespace podring::tfrecord
