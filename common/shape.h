#pragma once

#include <absl/strings/str_format.h>

#include <cstdint>

#include "proto/data.pb.h"

namespace podring {

// The shape of one sample. A flat vector of n features is n x 1 x 1.
struct Shape {
  int channels = 0;
  int height = 1;
  int width = 1;

  static Shape FromProto(const proto::Shape& shape) {
    return {.channels = shape.channels(), .height = shape.height(), .width = shape.width()};
  }

  proto::Shape ToProto() const {
    proto::Shape shape;
    shape.set_channels(channels);
    shape.set_height(height);
    shape.set_width(width);
    return shape;
  }

  int64_t plane() const { return int64_t{height} * width; }
  int64_t size() const { return channels * plane(); }

  friend bool operator==(const Shape&, const Shape&) = default;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const Shape& shape) {
    absl::Format(&sink, "%dx%dx%d", shape.channels, shape.height, shape.width);
  }
};

}  // namespace podring
