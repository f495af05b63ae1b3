#include "models/files/saved_model.h"

#include <absl/strings/str_cat.h>
#include <crc32c/crc32c.h>

#include <array>
#include <bit>

#include "models/files/version1.h"

namespace podring {
namespace {

constexpr std::string_view kSavedModelMagic = "PODRING\n";
constexpr size_t kChecksumBytes = 4;
// Raise it when an older podring would misread a new file.
constexpr int kSavedModelVersion = 3;

std::string Checksum(std::string_view message) {
  const auto bytes = std::bit_cast<std::array<char, kChecksumBytes>>(
      crc32c::Crc32c(message.data(), message.size()));
  return {bytes.begin(), bytes.end()};
}

}  // namespace

bool IsSavedModel(std::string_view bytes) { return bytes.starts_with(kSavedModelMagic); }

absl::StatusOr<proto::SavedModel> ParseSavedModel(std::string_view bytes) {
  constexpr size_t kFrame = kSavedModelMagic.size() + kChecksumBytes;
  const std::string_view message =
      bytes.size() < kFrame ? "" : bytes.substr(kSavedModelMagic.size(), bytes.size() - kFrame);
  proto::SavedModel saved;
  if (!IsSavedModel(bytes) || message.empty() || !bytes.ends_with(Checksum(message)) ||
      !saved.ParseFromString(message)) {
    return absl::InvalidArgumentError("is cut short or damaged; copy it again");
  }
  if (saved.format_version() < 1 || saved.format_version() > kSavedModelVersion) {
    return absl::InvalidArgumentError(absl::StrCat("has format version ", saved.format_version(),
                                                   ", and this podring reads up to ",
                                                   kSavedModelVersion, "; use a newer podring"));
  }
  if (saved.format_version() == 1) return MigrateSavedModel(message);
  return saved;
}

std::string SerializeSavedModel(proto::SavedModel saved) {
  saved.set_format_version(kSavedModelVersion);
  const std::string message = saved.SerializeAsString();
  return absl::StrCat(kSavedModelMagic, message, Checksum(message));
}

}  // namespace podring
