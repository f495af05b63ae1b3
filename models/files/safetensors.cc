#include "models/files/safetensors.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <bit>
#include <span>

#include "common/os/spool.h"
#include "models/files/safetensors_format.h"
#include "models/graph/calls.h"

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
  if (model.variables().empty() || tensors.contains(model.variables().front().name)) return "";
  for (const char* prefix : {"module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."}) {
    if (tensors.contains(prefix + model.variables().front().name)) return prefix;
  }
  return "";
}

// Removes a tensor from `tensors`, and returns its bytes.
absl::StatusOr<absl::Cord> Take(Tensors& tensors, const std::string& name,
                                const proto::Variable& like) {
  const std::vector<int64_t> shape(like.dims().begin(), like.dims().end());
  const std::string& dtype = like.dtype();
  const auto bytes = static_cast<size_t>(WeightsIn(shape) * DtypeBytes(dtype));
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
  if (tensor.data.size() != bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("tensor ", Quote(name), " has ", tensor.data.size(),
                     " bytes where its shape needs ", bytes, "; save the file again"));
  }
  return tensor.data;
}

// A shared tensor may come under any of its names, as safetensors' save_model keeps only one.
// Returns nothing for an absent counter.
absl::StatusOr<absl::Cord> TakeByAnyName(Tensors& tensors, const std::string& prefix,
                                         const proto::Variable& variable) {
  std::vector<std::string> names = {prefix + variable.name()};
  for (const std::string& alias : variable.aliases()) names.push_back(prefix + alias);
  std::erase_if(names, [&](const std::string& name) { return !tensors.contains(name); });
  if (names.empty() && variable.kind() == proto::Variable::COUNTER) return absl::Cord();
  if (names.empty()) names.push_back(prefix + variable.name());

  ABSL_ASSIGN_OR_RETURN(absl::Cord bytes, Take(tensors, names.front(), variable));
  for (const std::string& name : std::span(names).subspan(1)) {
    ABSL_ASSIGN_OR_RETURN(const absl::Cord same, Take(tensors, name, variable));
    if (SameBytes(same, bytes)) continue;
    return absl::InvalidArgumentError(absl::StrCat(Quote(name), " differs from ",
                                                   Quote(names.front()),
                                                   ", but the model ties them", kWrongModel));
  }
  return bytes;
}

}  // namespace

absl::StatusOr<Weights> ParseSafetensors(const absl::Cord& bytes, const Model& model) {
  ABSL_ASSIGN_OR_RETURN(safetensors::File file, safetensors::Parse(bytes));
  ABSL_RETURN_IF_ERROR(CheckVersion(file));
  const std::string prefix = WrapperPrefix(file.tensors, model);

  std::map<std::string, absl::Cord> values;
  for (const Variable& variable : model.variables()) {
    const proto::Variable& declared = model.declaration(variable);
    absl::Cord& data = values[variable.name];
    if (declared.unsaved()) {
      data = declared.data();
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(data, TakeByAnyName(file.tensors, prefix, declared));
    if (!variable.in_state && variable.kind != proto::Variable::COUNTER &&
        data != declared.data()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "tensor ", Quote(variable.name), " differs from the model's constant", kWrongModel));
    }
  }
  if (!file.tensors.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("has an unexpected tensor ", Quote(file.tensors.begin()->first), kWrongModel));
  }
  return JoinWeights(model, values);
}

absl::Cord SerializeSafetensors(const Model& model, const Weights& weights) {
  safetensors::File file{
      .metadata = {{"format", "pt"}, {kVersionKey, absl::StrCat(kFormatVersion)}}};
  for (const Variable& variable : model.variables()) {
    const proto::Variable& declared = model.declaration(variable);
    if (declared.unsaved()) continue;
    const Tensor tensor = {.dtype = declared.dtype(),
                           .shape = variable.dims,
                           .data = BytesOf(model, weights, variable)};
    file.tensors[variable.name] = tensor;
    for (const std::string& alias : declared.aliases()) file.tensors[alias] = tensor;
  }
  return safetensors::Serialize(file);
}

}  // namespace podring
