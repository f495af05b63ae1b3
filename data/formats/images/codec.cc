#include "data/formats/images/codec.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <csetjmp>
#include <memory>
#include <new>
#include <string>
#include <utility>

#include "data/formats/batch.h"

namespace podring {
namespace {

constexpr std::string_view kPngMagic = "\x89PNG\r\n\x1a\n";
constexpr std::string_view kJpegMagic = "\xff\xd8\xff";
// Each scan of a progressive JPEG is a pass over the whole image. Encoders make about ten.
constexpr int kMaxJpegScans = 500;

absl::Status Corrupt(std::string_view format, std::string_view cause) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "is a truncated or corrupt %s image (%s); replace or remove it", format, cause));
}

absl::Status CheckSize(const Image& image) {
  if (int64_t{image.height} * image.width <= kMaxFeatures / image.channels) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("is %d pixels wide and %d high, past the limit of %d values; scale it down",
                      image.width, image.height, kMaxFeatures));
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

// Leaves an image in colour if grey would lose anything.
void TryChannels(Image& image, int channels) {
  if (image.channels == channels) return;
  const bool wide = image.bits == 16;
  if (channels == 1) return wide ? MakeGreyIfLossless<2>(image) : MakeGreyIfLossless<1>(image);
  return wide ? MakeColour<2>(image) : MakeColour<1>(image);
}

class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes)
      : unread_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, OnError, OnWarning)),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) throw std::bad_alloc();
  }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::StatusOr<Image> Decode() && {
    if (!Try(&PngDecoder::ReadHeader)) return Corrupt("PNG", error_);
    ABSL_RETURN_IF_ERROR(CheckSize(image_));
    const bool palette = png_get_color_type(png_, info_) == PNG_COLOR_TYPE_PALETTE;
    if (!Try(&PngDecoder::ReadPixels)) return Corrupt("PNG", error_);
    // Optimizers give a palette to grey images that have few shades.
    if (palette) TryChannels(image_, 1);
    return std::move(image_);
  }

 private:
  // libpng reports an error by a long jump, so a step has no variable that needs destroying.
  bool Try(void (PngDecoder::*step)()) {
    if (setjmp(png_jmpbuf(png_)) != 0) return false;
    (this->*step)();
    return true;
  }

  void ReadHeader() {
    png_set_read_fn(png_, this, OnRead);
    // Skips text and profiles, which may unpack to any size.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png_, info_);
    image_.height = png_get_image_height(png_, info_);
    image_.width = png_get_image_width(png_, info_);
    image_.channels = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) != 0 ? 3 : 1;
    image_.bits = std::max<int>(png_get_bit_depth(png_, info_), 8);
  }

  void ReadPixels() {
    png_set_expand(png_);
    png_set_strip_alpha(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const size_t row_bytes = png_get_rowbytes(png_, info_);
    image_.pixels.resize(row_bytes * image_.height);
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < image_.height; ++y) {
        png_read_row(png_, &image_.pixels[y * row_bytes], nullptr);
      }
    }
    png_read_end(png_, nullptr);
  }

  static void OnRead(png_structp png, png_bytep into, size_t size) {
    std::string_view& unread = static_cast<PngDecoder*>(png_get_io_ptr(png))->unread_;
    if (size > unread.size()) png_error(png, "it ends early");
    std::ranges::copy(unread.substr(0, size), into);
    unread.remove_prefix(size);
  }

  static void OnError(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  static void OnWarning(png_structp /*png*/, png_const_charp /*message*/) {}

  std::string_view unread_;
  std::string error_;
  Image image_;
  png_structp png_;
  png_infop info_;
};

// JPEG files hold inks inverted, so that 255 is none.
std::vector<uint8_t> InksToRgb(std::span<const uint8_t> cmyk) {
  std::vector<uint8_t> rgb(cmyk.size() / 4 * 3);
  for (size_t i = 0; i < rgb.size(); ++i) {
    const uint8_t* inks = &cmyk[i / 3 * 4];
    rgb[i] = (inks[i % 3] * inks[3] + 127) / 255;
  }
  return rgb;
}

absl::StatusOr<Image> DecodeJpeg(std::string_view bytes) {
  const std::unique_ptr<void, decltype(&tj3Destroy)> owner(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  tjhandle jpeg = owner.get();
  if (jpeg == nullptr) throw std::bad_alloc();
  // To libjpeg, missing data is only worth a warning.
  tj3Set(jpeg, TJPARAM_STOPONWARNING, 1);
  tj3Set(jpeg, TJPARAM_SCANLIMIT, kMaxJpegScans);
  tj3Set(jpeg, TJPARAM_SAVEMARKERS, 0);
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  if (tj3DecompressHeader(jpeg, data, bytes.size()) != 0) {
    return Corrupt("JPEG", tj3GetErrorStr(jpeg));
  }
  if (const int bits = tj3Get(jpeg, TJPARAM_PRECISION); bits > 8) {
    return absl::InvalidArgumentError(
        absl::StrFormat("is a %d-bit JPEG image; convert it to a 16-bit PNG", bits));
  }
  const int space = tj3Get(jpeg, TJPARAM_COLORSPACE);
  Image image{.height = tj3Get(jpeg, TJPARAM_JPEGHEIGHT),
              .width = tj3Get(jpeg, TJPARAM_JPEGWIDTH),
              .channels = space == TJCS_GRAY ? 1 : 3};
  if (image.height <= 0 || image.width <= 0) return Corrupt("JPEG", "it has no pixels");
  ABSL_RETURN_IF_ERROR(CheckSize(image));

  const bool inks = space == TJCS_CMYK || space == TJCS_YCCK;
  const TJPF format = inks ? TJPF_CMYK : (image.channels == 1 ? TJPF_GRAY : TJPF_RGB);
  image.pixels.resize(int64_t{image.height} * image.width * tjPixelSize[format]);
  if (tj3Decompress8(jpeg, data, bytes.size(), image.pixels.data(), 0, format) != 0) {
    return Corrupt("JPEG", tj3GetErrorStr(jpeg));
  }
  if (inks) image.pixels = InksToRgb(image.pixels);
  return image;
}

}  // namespace

std::optional<std::string> Image::AppendTo(proto::Field::Type type, Values& into) const {
  const Cells cells = {.type = {.bytes = bits / 8, .big_endian = true}, .raw = pixels};
  const std::optional<CellMisfit> misfit = AppendCells({&cells, 1}, 1, type, into);
  return misfit ? std::optional(misfit->complaint) : std::nullopt;
}

bool IsEncodedImage(std::string_view bytes) {
  return bytes.starts_with(kPngMagic) || bytes.starts_with(kJpegMagic);
}

absl::StatusOr<Image> DecodeImage(std::string_view bytes) {
  if (bytes.starts_with(kPngMagic)) return PngDecoder(bytes).Decode();
  if (bytes.starts_with(kJpegMagic)) return DecodeJpeg(bytes);
  return absl::InvalidArgumentError(bytes.empty()
                                        ? "is empty; replace or remove it"
                                        : "is not a PNG or JPEG image; convert or remove it");
}

absl::StatusOr<Image> DecodeImageLike(std::string_view bytes, std::span<const int64_t> dims,
                                      int bits, std::string_view other) {
  ABSL_ASSIGN_OR_RETURN(Image image, DecodeImage(bytes));
  if (image.height != dims[0] || image.width != dims[1]) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "is %d pixels wide and %d high, but %s is %d by %d; scale all the images to one size",
        image.width, image.height, other, dims[1], dims[0]));
  }
  if (image.bits != bits) {
    return absl::InvalidArgumentError(
        absl::StrFormat("has %d bits a value, but %s has %d; convert all the images to one depth",
                        image.bits, other, bits));
  }
  TryChannels(image, dims[2]);
  if (image.channels != dims[2]) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "is in colour, but %s is grey; convert all the images to one or the other", other));
  }
  return image;
}

}  // namespace podring
