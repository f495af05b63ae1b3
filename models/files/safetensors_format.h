// The safetensors container, whatever it holds: a little-endian 64-bit header length, a JSON header
// that gives each tensor's dtype, shape and offsets, and data that the tensors cover exactly.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace podring::safetensors {

struct Tensor {
  std::string dtype;
  std::vector<int64_t> shape;
  absl::Cord data;  // Whether its size fits the dtype and shape is for the reader to check.
};

using Tensors = std::map<std::string, Tensor>;

struct File {
  std::map<std::string, std::string> metadata;
  Tensors tensors;
};

// Neither reads nor copies the tensors' data. A fault is a one-line INVALID_ARGUMENT.
absl::StatusOr<File> Parse(const absl::Cord& bytes);
absl::Cord Serialize(const File& file);

// Text from a file, made fit for a one-line message.
std::string Quote(std::string_view text);

}  // namespace podring::safetensors
