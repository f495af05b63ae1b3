#include "data/formats/images/codec.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <utility>

#include "data/formats/images/bmp.h"
#include "data/formats/images/gif.h"
#include "data/formats/images/jpeg.h"
#include "data/formats/images/orientation.h"
#include "data/formats/images/png.h"
#include "data/formats/images/pnm.h"
#include "data/formats/images/tiff.h"
#include "data/formats/images/webp.h"

namespace podring {
namespace {

struct Codec {
  absl::StatusOr<ImageHeader> (*read_header)(std::string_view);
  absl::StatusOr<Image> (*decode)(std::string_view, const DecodeOptions&);
};

std::optional<Codec> CodecOf(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return Codec{ReadJpegHeader, DecodeJpeg};
  if (bytes.starts_with("\x89PNG\r\n\x1a\n")) return Codec{ReadPngHeader, DecodePng};
  if (bytes.size() >= 12 && bytes.starts_with("RIFF") && bytes.substr(8).starts_with("WEBP"))
    return Codec{ReadWebpHeader, DecodeWebp};
  if (bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a"))
    return Codec{ReadGifHeader, DecodeGif};
  if (bytes.starts_with("BM")) return Codec{ReadBmpHeader, DecodeBmp};
  if (IsTiff(bytes)) return Codec{ReadTiffHeader, DecodeTiff};
  if (IsPnm(bytes)) return Codec{ReadPnmHeader, DecodePnm};
  return std::nullopt;
}

template <size_t kBytes>
void MakeGreyIfLossless(Image& image) {
  std::vector<uint8_t> grey(image.pixels.size() / 3);
  for (size_t i = 0; i < grey.size(); ++i) {
    const uint8_t* red = &image.pixels[i / kBytes * 3 * kBytes + i % kBytes];
    grey[i] = *red;
    if (red[kBytes] != *red || red[2 * kBytes] != *red) return;
  }
  image.pixels = std::move(grey);
  image.channels = 1;
}

template <size_t kBytes>
void MakeColour(Image& image) {
  std::vector<uint8_t> colour(image.pixels.size() * 3);
  for (size_t i = 0; i < colour.size(); ++i) {
    colour[i] = image.pixels[i / (3 * kBytes) * kBytes + i % kBytes];
  }
  image.pixels = std::move(colour);
  image.channels = 3;
}

}  // namespace

bool IsEncodedImage(std::string_view bytes) { return CodecOf(bytes).has_value(); }

absl::StatusOr<ImageHeader> ReadImageHeader(std::string_view bytes) {
  const std::optional<Codec> codec = CodecOf(bytes);
  if (!codec) {
    return absl::InvalidArgumentError(
        bytes.empty()
            ? "is empty; replace or remove it"
            : "is not a PNG, JPEG, WebP, GIF, BMP, TIFF, PPM or PGM image; convert or remove it");
  }
  ABSL_ASSIGN_OR_RETURN(const ImageHeader header, codec->read_header(bytes));
  if (header.stored.area() <= kMaxPixels) return header;
  return absl::InvalidArgumentError(absl::StrFormat(
      "is %v, past the limit of %d pixels, and may be a decompression bomb; scale it down or "
      "remove it",
      header.upright(), kMaxPixels));
}

absl::StatusOr<Image> DecodeImage(std::string_view bytes, const DecodeOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const ImageHeader header, ReadImageHeader(bytes));
  ABSL_ASSIGN_OR_RETURN(Image image, CodecOf(bytes)->decode(bytes, options));
  // Optimizers give a palette to grey images that have few shades.
  if (header.palette) TryChannels(image, 1);
  return TurnUpright(std::move(image), header.orientation);
}

absl::Status DescribeImage(std::string_view bytes, Column& column) {
  ABSL_ASSIGN_OR_RETURN(const ImageHeader header, ReadImageHeader(bytes));
  int channels = header.channels;
  if (header.palette) {
    ABSL_ASSIGN_OR_RETURN(const Image image, DecodeImage(bytes));
    channels = image.channels;
  }
  column.dims = {header.upright().height, header.upright().width, channels};
  column.channels = Column::Channels::kLast;
  column.image_bits = header.bits;
  column.bytes = header.bits == 8;
  column.encoded = true;
  return absl::OkStatus();
}

void TryChannels(Image& image, int channels) {
  if (image.channels == channels) return;
  const bool wide = image.bits == 16;
  if (channels == 1) return wide ? MakeGreyIfLossless<2>(image) : MakeGreyIfLossless<1>(image);
  return wide ? MakeColour<2>(image) : MakeColour<1>(image);
}

absl::StatusOr<Image> DecodeImageLike(std::string_view bytes, std::span<const int64_t> dims,
                                      int bits, std::string_view other) {
  ABSL_ASSIGN_OR_RETURN(const ImageHeader header, ReadImageHeader(bytes));
  const ImageSize size = {.height = static_cast<int>(dims[0]), .width = static_cast<int>(dims[1])};
  if (header.upright() != size)
    return absl::InvalidArgumentError(MixedSizes(header.upright(), other, size));
  if (header.bits != bits) {
    return absl::InvalidArgumentError(
        absl::StrFormat("has %d bits a value, but %s has %d; convert all the images to one depth",
                        header.bits, other, bits));
  }
  ABSL_ASSIGN_OR_RETURN(Image image, DecodeImage(bytes));
  TryChannels(image, dims[2]);
  if (image.channels != dims[2]) {
    return absl::InvalidArgumentError(
        absl::StrFormat("is in colour, but %s is grey; pass --shape 3x%dx%d to read all in colour",
                        other, size.height, size.width));
  }
  return image;
}

std::string MixedSizes(ImageSize size, std::string_view other, ImageSize other_size) {
  return absl::StrFormat(
      "is %v, but %s is %d by %d; bring them to one size with --resize, such as --resize 256 "
      "--center-crop 224, or train with --random-resized-crop 224",
      size, other, other_size.width, other_size.height);
}

std::optional<std::string> AppendImage(const Image& image, proto::Field::Type type, Values& into) {
  const Cells cells = {.type = {.bytes = image.bits / 8, .big_endian = true}, .raw = image.pixels};
  const std::optional<CellMisfit> misfit = AppendCells({&cells, 1}, 1, type, into);
  return misfit ? std::optional(misfit->complaint) : std::nullopt;
}

}  // namespace podring
