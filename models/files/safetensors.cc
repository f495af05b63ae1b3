#include "models/files/safetensors.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <optional>
#include <ranges>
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

float FromHalf(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float magnitude = exponent == 0 ? std::ldexp(static_cast<float>(fraction), -24)
                                  : std::ldexp(static_cast<float>(fraction + 1024), exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 == 0 ? magnitude : -magnitude;
}

template <typename Stored, typename Convert>
std::vector<float> Converted(const absl::Cord& bytes, Convert convert) {
  std::vector<Stored> stored(bytes.size() / sizeof(Stored));
  CopyBytes(bytes, stored.data());
  std::vector<float> values(stored.size());
  std::ranges::transform(stored, values.begin(), convert);
  return values;
}

// None unless it holds real numbers.
std::optional<std::vector<float>> AsFloats(const Tensor& tensor) {
  switch (ParseDType(tensor.dtype)) {
    case DType::kFloat16:
      return Converted<uint16_t>(tensor.data, FromHalf);
    case DType::kBFloat16:
      return Converted<uint16_t>(tensor.data,
                                 [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
    case DType::kFloat32:
      return Converted<float>(tensor.data, std::identity());
    case DType::kFloat64:
      return Converted<double>(tensor.data, [](double x) { return static_cast<float>(x); });
    default:
      return std::nullopt;
  }
}

// The bytes of real numbers in another dtype, as load_state_dict would copy them to the variable.
std::optional<absl::Cord> Cast(const Tensor& tensor, const proto::Variable& like) {
  const std::optional<std::vector<float>> values = AsFloats(tensor);
  if (values && like.dtype() == kFloat32) {
    return absl::Cord(std::string_view(reinterpret_cast<const char*>(values->data()),
                                       values->size() * sizeof(float)));
  }
  if (!values || like.kind() != proto::Variable::COUNTER) return std::nullopt;
  // A half cannot hold the steps of a long training.
  constexpr float kMostSteps = 1e18F;
  const auto steps =
      static_cast<int64_t>(std::abs(values->front()) < kMostSteps ? values->front() : 0);
  return absl::Cord(std::string_view(reinterpret_cast<const char*>(&steps), sizeof steps));
}

// Removes a tensor from `tensors`, and returns its bytes.
absl::StatusOr<absl::Cord> Take(Tensors& tensors, const std::string& name,
                                const proto::Variable& like) {
  const std::vector<int64_t> shape(like.dims().begin(), like.dims().end());
  const std::string& dtype = like.dtype();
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
  const auto bytes = static_cast<size_t>(WeightsIn(shape) * DtypeBytes(tensor.dtype));
  if (tensor.dtype != dtype) {
    std::optional<absl::Cord> cast =
        tensor.data.size() == bytes ? Cast(tensor, like) : std::nullopt;
    if (cast) return *std::move(cast);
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
absl::StatusOr<absl::Cord> TakeByAnyName(Tensors& tensors, const proto::Variable& variable) {
  std::vector<std::string> names = NamesOf(variable);
  std::erase_if(names, [&](const std::string& name) { return !tensors.contains(name); });
  if (names.empty() && variable.kind() == proto::Variable::COUNTER) return absl::Cord();
  if (names.empty()) names.push_back(variable.name());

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

std::vector<std::string> NamesOf(const proto::Variable& variable) {
  std::vector<std::string> names = {variable.name()};
  names.insert(names.end(), variable.aliases().begin(), variable.aliases().end());
  return names;
}

void StripWrapperPrefix(Tensors& tensors, const Model& model) {
  const auto known = [&](const std::string& name) { return model.Find(name) != nullptr; };
  // They wrap each other in either order.
  for (const std::string_view prefix : {"module.", "_orig_mod.", "module."}) {
    const auto names = std::views::keys(tensors);
    const auto has_prefix = [&](const std::string& name) { return name.starts_with(prefix); };
    if (std::ranges::any_of(names, known) || !std::ranges::all_of(names, has_prefix)) continue;
    Tensors stripped;
    for (auto& [name, tensor] : tensors) stripped[name.substr(prefix.size())] = std::move(tensor);
    tensors = std::move(stripped);
  }
}

absl::StatusOr<Weights> ParseSafetensors(const absl::Cord& bytes, const Model& model) {
  ABSL_ASSIGN_OR_RETURN(safetensors::File file, safetensors::Parse(bytes));
  ABSL_RETURN_IF_ERROR(CheckVersion(file));
  StripWrapperPrefix(file.tensors, model);

  std::map<std::string, absl::Cord> values;
  for (const Variable& variable : model.variables()) {
    const proto::Variable& declared = model.declaration(variable);
    absl::Cord& data = values[variable.name];
    if (declared.unsaved()) {
      data = declared.data();
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(data, TakeByAnyName(file.tensors, declared));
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
