#include "data/formats/images/blobs.h"

#include <absl/strings/str_cat.h>

#include "data/formats/images/codec.h"
#include "data/formats/images/raw_bytes.h"

namespace podring {

bool DescribeBlob(std::string_view blob, Column& column) {
  const bool first = column.dims.empty();
  const std::string_view encoding = FindEncoding(blob);
  if (IsEncodedImage(blob) && !encoding.empty()) {
    Column later;
    if (const absl::Status status = DescribeImage(blob, first ? column : later); !status.ok()) {
      if (first) column.fault = status.message();
      return false;
    }
    if (!first) column.dims.back() = later.dims.back();
    return column.dims.back() == 1;
  }
  if (!first) return false;
  constexpr std::string_view kFix = "; write a list, an image file or a byte for each value";
  column.dims = {std::ssize(blob)};
  column.bytes = true;
  if (blob.empty() || std::ssize(blob) > kMaxFeatures) {
    column.fault = absl::StrCat("has ", blob.size(), " bytes; give it from 1 to ", kMaxFeatures);
  } else if (!encoding.empty()) {
    column.fault = absl::StrCat("has an encoded ", encoding, kFix);
  } else if (LooksLikeFloats(blob)) {
    column.fault = absl::StrCat("seems to have numbers of several bytes each", kFix);
  }
  return false;
}

std::optional<std::string> AppendBlob(std::string_view blob, const Column& column,
                                      proto::Field::Type type, Values& into) {
  if (column.image_bits != 0) {
    const absl::StatusOr<Image> image =
        DecodeImageLike(blob, column.dims, column.image_bits, "the first image");
    if (!image.ok()) return std::string(image.status().message());
    return AppendImage(*image, type, into);
  }
  if (std::ssize(blob) != column.size()) {
    return absl::StrCat("has ", blob.size(), " values where the first row has ", column.size(),
                        "; give every row the same number");
  }
  const Cells cells = {.raw = {reinterpret_cast<const uint8_t*>(blob.data()), blob.size()}};
  const std::optional<CellMisfit> misfit = AppendCells({&cells, 1}, 1, type, into);
  return misfit ? std::optional(misfit->complaint) : std::nullopt;
}

}  // namespace podring
