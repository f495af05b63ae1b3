#include "models/safetensors.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <bit>
#include <cstring>
#include <span>

#include "models/safetensors_format.h"

namespace podring {
namespace {

using safetensors::Quote;
using safetensors::Tensor;
using safetensors::Tensors;

static_assert(std::endian::native == std::endian::little, "values are copied without swapping");

// Raise it when an older podring would misread a new file.
constexpr int kFormatVersion = 1;
constexpr const char* kVersionKey = "podring_format_version";

constexpr const char* kWrongModel = "; use weights of the same model, image size and class count";

std::string CounterName(const proto::Node& batch_norm) {
  return absl::StrCat(batch_norm.name(), ".num_batches_tracked");
}

template <typename T>
std::string_view AsBytes(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

absl::Status CheckVersion(const safetensors::File& file) {
  const auto entry = file.metadata.find(kVersionKey);
  if (entry == file.metadata.end()) return absl::OkStatus();
  if (int version = 0;
      absl::SimpleAtoi(entry->second, &version) && version >= 1 && version <= kFormatVersion) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("has format version ", Quote(entry->second),
                                                 ", and this podring reads up to ", kFormatVersion,
                                                 "; use a newer podring"));
}

// What wrappers of the PyTorch module put before every name: whatever precedes the model's first.
std::string WrapperPrefix(const Tensors& tensors, const Model& model) {
  if (model.variables().empty()) return "";
  for (const char* prefix : {"module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."}) {
    if (tensors.contains(prefix + model.variables().front().name)) return prefix;
  }
  return "";
}

// Copies a tensor's values, and removes it from `tensors`.
template <typename T>
absl::Status Take(Tensors& tensors, const std::string& name, std::string_view dtype,
                  const std::vector<int64_t>& shape, std::span<T> into) {
  const auto entry = tensors.extract(name);
  if (entry.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("has no tensor ", Quote(name), kWrongModel));
  }
  const Tensor& tensor = entry.mapped();
  if (tensor.shape != shape) {
    return absl::InvalidArgumentError(absl::StrCat("tensor ", Quote(name), " has shape [",
                                                   absl::StrJoin(tensor.shape, ", "), "], not [",
                                                   absl::StrJoin(shape, ", "), "]", kWrongModel));
  }
  if (tensor.dtype != dtype) {
    return absl::InvalidArgumentError(absl::StrCat("tensor ", Quote(name), " has dtype ",
                                                   Quote(tensor.dtype), "; convert it to ", dtype,
                                                   " before saving"));
  }
  if (tensor.data.size() != into.size_bytes()) {
    return absl::InvalidArgumentError(
        absl::StrCat("tensor ", Quote(name), " has ", tensor.data.size(),
                     " bytes where its shape needs ", into.size_bytes(), "; save the file again"));
  }
  std::memcpy(into.data(), tensor.data.data(), tensor.data.size());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Weights> ParseSafetensors(std::string_view bytes, const Model& model) {
  ABSL_ASSIGN_OR_RETURN(safetensors::File file, safetensors::Parse(bytes));
  ABSL_RETURN_IF_ERROR(CheckVersion(file));
  const std::string prefix = WrapperPrefix(file.tensors, model);

  Weights weights{.state = std::vector<float>(model.state_size())};
  for (const Variable& variable : model.variables()) {
    ABSL_RETURN_IF_ERROR(
        Take(file.tensors, prefix + variable.name, "F32", variable.dims,
             std::span(weights.state).subspan(variable.range.begin, variable.range.size())));
  }
  for (int node = 0; node < model.num_nodes(); ++node) {
    if (!model.node(node).has_batch_norm()) continue;
    int64_t& count = weights.batches_tracked[node];
    if (const std::string name = prefix + CounterName(model.node(node));
        file.tensors.contains(name)) {
      ABSL_RETURN_IF_ERROR(Take(file.tensors, name, "I64", {}, std::span<int64_t>(&count, 1)));
    }
  }
  if (!file.tensors.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("has an unexpected tensor ", Quote(file.tensors.begin()->first), kWrongModel));
  }
  return weights;
}

std::string SerializeSafetensors(const Model& model, const Weights& weights) {
  static constexpr int64_t kNoBatches = 0;
  safetensors::File file{
      .metadata = {{"format", "pt"}, {kVersionKey, absl::StrCat(kFormatVersion)}}};
  for (const Variable& variable : model.variables()) {
    file.tensors[variable.name] = {
        .dtype = "F32",
        .shape = variable.dims,
        .data =
            AsBytes(std::span(weights.state).subspan(variable.range.begin, variable.range.size()))};
  }
  for (int node = 0; node < model.num_nodes(); ++node) {
    if (!model.node(node).has_batch_norm()) continue;
    const auto entry = weights.batches_tracked.find(node);
    const int64_t& count = entry == weights.batches_tracked.end() ? kNoBatches : entry->second;
    file.tensors[CounterName(model.node(node))] = {.dtype = "I64",
                                                   .data = AsBytes(std::span(&count, 1))};
  }
  return safetensors::Serialize(file);
}

}  // namespace podring
