// Reading and writing the messages of proto/graph.proto.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/types/span.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/tensor_type.h"
#include "proto/graph.pb.h"

namespace podring {

using VariableList = google::protobuf::RepeatedPtrField<proto::Variable>;

// nn.EmbeddingBag on bags of one length. ATen's own takes a flat list and offsets, which are no
// batches, so no stage could be cut around it. Its arguments are weight, indices, length, mode,
// sparse, per_sample_weights and padding_idx.
inline constexpr std::string_view kEmbeddingBag = "podring::embedding_bag";

// A recurrent layer on a packed sequence, which here stays padded: the input is [batch, time,
// feature], beside each sample's length. Its outputs past a length are arbitrary, and a sample of
// length 0 keeps its first state. The other arguments are aten::lstm's, and `kind` names the layer.
inline constexpr std::string_view kPackedRnn = "podring::packed_rnn";

inline bool IsOwnOperation(std::string_view op) { return op == kEmbeddingBag || op == kPackedRnn; }

// The bytes in a value of this dtype, or 0 for one that podring does not know.
inline int64_t DtypeBytes(std::string_view dtype) { return SizeOf(ParseDType(dtype)); }

// As CountOf, for a variable, which may be far larger than a sample.
int64_t WeightsIn(absl::Span<const int64_t> dims);

inline int64_t SizeAt(const proto::Size& size, int64_t batch) {
  return size.fixed() + size.per_sample() * batch;
}
std::vector<int64_t> DimsAt(const proto::Value& value, int64_t batch);

// The dims after the first, if that is the batch and the rest are fixed.
std::optional<std::vector<int64_t>> SampleDims(const proto::Value& value);
// For a value that is known to have them.
inline std::vector<int64_t> DimsOfSample(const proto::Value& value) {
  return SampleDims(value).value_or(std::vector<int64_t>());
}
// None unless the value is a batch, with some values of a known dtype for each sample.
std::optional<TensorType> SampleType(const proto::Value& value);
proto::Value BatchValue(std::string_view dtype, absl::Span<const int64_t> sample_dims);

// Visits each argument that is not a list, within lists too.
void ForEachArgument(const proto::Call& call,
                     absl::FunctionRef<void(const proto::Argument&)> visit);
void ForEachArgument(proto::Call* call, absl::FunctionRef<void(proto::Argument&)> visit);

std::vector<int> ValuesRead(const proto::Call& call);
std::vector<std::string> VariablesRead(const proto::Call& call);

// None if the call has no argument of this name.
const proto::Argument& ArgumentOf(const proto::Call& call, std::string_view name);

// None unless the argument is a number that does not depend on the batch.
std::optional<double> NumberOf(const proto::Argument& argument);
std::optional<int64_t> IntegerOf(const proto::Argument& argument);

// "conv2d" for "aten::conv2d.padding".
std::string_view BaseName(const proto::Call& call);

// Whether the call is one of these operations, or the twin of one that works in place.
bool IsOneOf(const proto::Call& call, std::initializer_list<std::string_view> names);
// Such as "layer1.conv (aten::conv2d)", for messages.
std::string Describe(const proto::Call& call);

// The name of the flag that puts a call in training mode, if the mode makes a difference to it.
std::string_view ModeFlag(const proto::Call& call);
// Does what nn.Module.eval() does to the call, and returns whether that changed it.
bool SwitchToEvaluation(proto::Call& call);

proto::Argument NoneArg(std::string_view name);
proto::Argument ValueArg(std::string_view name, int id);
proto::Argument IntegerArg(std::string_view name, int64_t number);
proto::Argument IntegersArg(std::string_view name, std::initializer_list<int64_t> numbers);
proto::Argument RealArg(std::string_view name, double number);
proto::Argument FlagArg(std::string_view name, bool flag);
proto::Argument TextArg(std::string_view name, std::string_view text);

}  // namespace podring
