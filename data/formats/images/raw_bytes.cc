#include "data/formats/images/raw_bytes.h"

#include <absl/strings/match.h>

#include <cstdint>

#include "data/formats/images/pnm.h"
#include "data/formats/images/tiff.h"
#include "data/formats/record_parts.h"

namespace podring {

std::string_view FindEncoding(std::string_view bytes) {
  if (bytes.size() < 12) return "";
  if (bytes.starts_with("\x89PNG\r\n\x1a\n")) return "PNG";
  // Three bytes could be a pixel, so look for the start of a scan as well.
  if (bytes.starts_with("\xff\xd8\xff") && absl::StrContains(bytes, "\xff\xda")) return "JPEG";
  if (bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a")) return "GIF";
  if (bytes.starts_with("RIFF") && bytes.substr(8).starts_with("WEBP")) return "WebP";
  if (bytes.starts_with("BM") && LoadNumber<uint32_t>(&bytes[2]) == bytes.size()) return "BMP";
  if (IsTiff(bytes)) return "TIFF";
  if (IsPnm(bytes) && ReadPnmHeader(bytes).ok()) return "PPM";
  if (bytes.starts_with("\x93NUMPY")) return "NumPy array";
  // As from tf.io.serialize_tensor: a type, a shape, and the first size within it.
  if (bytes[0] == 0x08 && bytes[2] == 0x12 && bytes[4] == 0x12 && bytes[5] >= 2 && bytes[5] <= 5 &&
      bytes[6] == 0x08) {
    return "TensorProto";
  }
  return "";
}

bool LooksLikeFloats(std::string_view bytes) {
  const auto is_top = [](char byte) { return (byte & 0x7f) >= 0x30 && (byte & 0x7f) <= 0x4f; };
  if (bytes.size() % sizeof(float) != 0) return false;
  int64_t tops = 0;
  int64_t bottoms = 0;
  for (; !bytes.empty(); bytes.remove_prefix(sizeof(float))) {
    if (bytes.substr(0, sizeof(float)).find_first_not_of('\0') == bytes.npos) continue;
    if (!is_top(bytes[3])) return false;
    ++tops;
    if (is_top(bytes[0])) ++bottoms;
  }
  return tops >= 16 && 2 * bottoms < tops;
}

}  // namespace podring
