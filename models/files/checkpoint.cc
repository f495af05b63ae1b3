#include "models/files/checkpoint.h"

#include <absl/strings/str_cat.h>
#include <crc32c/crc32c.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <vector>

#include "common/range.h"

namespace podring {
namespace {

constexpr std::array kCheckpointMagic = {'P', 'O', 'D', 'R', 'C', 'K', 'P', 'T'};
constexpr uint32_t kCheckpointVersion = 1;
constexpr int64_t kArrayAlignment = 64;

// Every later format must begin alike, so that damage can be told from a version.
struct Preamble {
  std::array<char, 8> magic = kCheckpointMagic;
  uint32_t version = kCheckpointVersion;
  uint32_t header_bytes = 0;
  uint32_t header_crc32c = 0;  // With the padding after it.
  uint32_t crc32c = 0;         // Of the fields above.

  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof(*this)}; }
  uint32_t OwnChecksum() const { return Crc32cOf(bytes().substr(0, offsetof(Preamble, crc32c))); }
  size_t ArraysOffset() const { return RoundUp(sizeof(*this) + header_bytes, kArrayAlignment); }
  uint32_t HeaderChecksum(std::string_view file) const {
    return Crc32cOf(file.substr(sizeof(*this), ArraysOffset() - sizeof(*this)));
  }
};
static_assert(sizeof(Preamble) == 24 && std::endian::native == std::endian::little);

std::string_view BytesOf(std::span<const float> array) {
  return {reinterpret_cast<const char*>(array.data()), array.size_bytes()};
}

}  // namespace

int64_t BytesIn(FloatArrays arrays) {
  size_t bytes = 0;
  for (const std::span<float> array : arrays) bytes += array.size_bytes();
  return static_cast<int64_t>(bytes);
}

uint32_t Crc32cOf(std::string_view bytes) { return crc32c::Crc32c(bytes.data(), bytes.size()); }

uint32_t Crc32cOf(FloatArrays arrays) {
  uint32_t crc = 0;
  for (const std::span<float> array : arrays) {
    crc = crc32c::Extend(crc, reinterpret_cast<const uint8_t*>(array.data()), array.size_bytes());
  }
  return crc;
}

absl::Cord EncodeCheckpoint(proto::CheckpointHeader header, FloatArrays arrays) {
  header.clear_array_floats();
  for (const std::span<float> array : arrays) header.add_array_floats(std::ssize(array));
  Preamble preamble = {.header_bytes = static_cast<uint32_t>(header.ByteSizeLong())};
  std::string file;
  file.resize(sizeof(preamble));
  file += header.SerializeAsString();
  file.resize(preamble.ArraysOffset());
  preamble.header_crc32c = preamble.HeaderChecksum(file);
  preamble.crc32c = preamble.OwnChecksum();
  std::ranges::copy(preamble.bytes(), file.begin());
  absl::Cord whole(std::move(file));
  for (const std::span<float> array : arrays) whole.Append(CordOfView(BytesOf(array)));
  return whole;
}

absl::StatusOr<Checkpoint> DecodeCheckpoint(const absl::Cord& file) {
  const auto damaged = [] { return absl::DataLossError("is cut short or damaged"); };
  Preamble preamble;
  if (file.size() < sizeof(preamble)) return damaged();
  CopyBytes(file.Subcord(0, sizeof(preamble)), &preamble);
  if (preamble.magic != kCheckpointMagic || preamble.crc32c != preamble.OwnChecksum()) {
    return damaged();
  }
  if (preamble.version != kCheckpointVersion) {
    return absl::InvalidArgumentError(absl::StrCat("has format version ", preamble.version,
                                                   ", which podring " PODRING_VERSION
                                                   " cannot read; use the podring that wrote it"));
  }
  Checkpoint checkpoint;
  const std::string head(file.Subcord(0, preamble.ArraysOffset()));
  if (head.size() < preamble.ArraysOffset() ||
      preamble.header_crc32c != preamble.HeaderChecksum(head) ||
      !checkpoint.header.ParseFromString(head.substr(sizeof(preamble), preamble.header_bytes))) {
    return damaged();
  }
  checkpoint.arrays = file.Subcord(head.size(), file.size());
  size_t left = checkpoint.arrays.size();
  for (const uint64_t floats : checkpoint.header.array_floats()) {
    if (floats > left / sizeof(float)) return damaged();
    left -= floats * sizeof(float);
  }
  if (left > 0 || Crc32cOf(checkpoint.arrays) != checkpoint.header.arrays_crc32c()) {
    return damaged();
  }
  return checkpoint;
}

bool CopyTensors(const proto::JobIdentity& from, const absl::Cord& source,
                 const proto::JobIdentity& to, std::span<float> target) {
  using Tensor = proto::JobIdentity::Tensor;
  std::map<std::string_view, const Tensor*> sources;
  for (const Tensor& tensor : from.tensors()) sources[tensor.name()] = &tensor;
  const auto is_inside = [&](const Tensor& tensor) {
    return tensor.offset() >= 0 && tensor.offset() <= std::ssize(target) - tensor.size();
  };
  const auto has_source = [&](const Tensor& tensor) {
    const auto found = sources.find(tensor.name());
    return found != sources.end() && found->second->size() == tensor.size() && tensor.size() >= 0 &&
           is_inside(*found->second) == is_inside(tensor);
  };
  if (from.tensors_size() != to.tensors_size() || !std::ranges::all_of(to.tensors(), has_source)) {
    return false;
  }
  for (const Tensor& tensor : to.tensors()) {
    if (!is_inside(tensor)) continue;
    CopyBytes(source.Subcord(sources[tensor.name()]->offset() * sizeof(float),
                             tensor.size() * sizeof(float)),
              target.data() + tensor.offset());
  }
  return true;
}

absl::Status Checkpoint::CopyTo(FloatArrays targets, const proto::JobIdentity& job,
                                std::span<float> stamps) const {
  std::vector<int64_t> sizes;
  for (const std::span<float> target : targets) sizes.push_back(std::ssize(target));
  if (!stamps.empty()) sizes.push_back(std::ssize(stamps));
  const auto misfit = [] {
    return absl::DataLossError("the checkpoint's arrays are not of the model's size");
  };
  if (!std::ranges::equal(header.array_floats(), sizes)) return misfit();
  const auto text = &proto::JobIdentity::Tensor::SerializeAsString;
  const bool same_layout =
      std::ranges::equal(header.job().tensors(), job.tensors(), {}, text, text);
  absl::Cord rest = arrays;
  for (const std::span<float> target : targets) {
    if (same_layout) {
      CopyBytes(rest.Subcord(0, target.size_bytes()), target.data());
    } else if (!CopyTensors(header.job(), rest, job, target)) {
      return misfit();
    }
    rest.RemovePrefix(target.size_bytes());
  }
  CopyBytes(rest, stamps.data());
  return absl::OkStatus();
}

}  // namespace podring
