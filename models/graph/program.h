// Reading the messages of proto/program.proto.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/types/span.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/shape.h"
#include "proto/program.pb.h"

namespace podring {

inline constexpr std::string_view kFloat32 = "F32";
inline constexpr std::string_view kInt64 = "I64";

// The bytes in a value of a safetensors dtype, or 0 for one that podring does not know.
int64_t DtypeBytes(std::string_view dtype);

// Between a dtype and its number in c10. They give -1 and "" for one that podring does not know.
int ScalarTypeNumber(std::string_view dtype);
std::string_view DtypeOfScalarType(int number);

// The product of `dims`. It saturates far above every limit, and a negative one saturates it too.
int64_t CountOf(absl::Span<const int64_t> dims);

inline int64_t SizeAt(const proto::Size& size, int64_t batch) {
  return size.fixed() + size.per_sample() * batch;
}
std::vector<int64_t> DimsAt(const proto::Value& value, int64_t batch);

// The dims after the first, if that is the batch and the rest are fixed.
std::optional<std::vector<int64_t>> SampleDims(const proto::Value& value);
proto::Value BatchValue(std::string_view dtype, absl::Span<const int64_t> sample_dims);

// How a sample of these dims is stored. Only the order of its values matters past three.
Shape ShapeOfDims(absl::Span<const int64_t> dims);

// Visits each argument that is not a list, within lists too.
void ForEachArgument(const proto::Call& call,
                     absl::FunctionRef<void(const proto::Argument&)> visit);
void ForEachArgument(proto::Call* call, absl::FunctionRef<void(proto::Argument&)> visit);

std::vector<int> ValuesRead(const proto::Call& call);

// None if the call has no argument of this name.
const proto::Argument& ArgumentOf(const proto::Call& call, std::string_view name);

// "conv2d" for "aten::conv2d.padding".
std::string_view BaseName(const proto::Call& call);

// Such as "layer1.conv (aten::conv2d)", for messages.
std::string Describe(const proto::Call& call);

}  // namespace podring
