#include "data/formats/images/png.h"

#include <absl/strings/str_cat.h>
#include <png.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <new>
#include <utility>

#include "data/formats/images/orientation.h"

namespace podring {
namespace {

class PngDecoder {
 public:
  PngDecoder(std::string_view bytes, bool indices)
      : unread_(bytes),
        indices_(indices),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, OnError, OnWarning)),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) throw std::bad_alloc();
  }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::StatusOr<ImageHeader> Header() {
    if (!Try(&PngDecoder::ReadChunks)) return CorruptImage("PNG", error_);
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &size, &exif);
    const int type = png_get_color_type(png_, info_);
    return ImageHeader{.stored = image_.size(),
                       .channels = (type & PNG_COLOR_MASK_COLOR) != 0 ? 3 : 1,
                       .bits = image_.bits,
                       .palette = type == PNG_COLOR_TYPE_PALETTE,
                       .orientation = ReadOrientation({reinterpret_cast<char*>(exif), size})};
  }

  absl::StatusOr<Image> Decode() && {
    if (!Try(&PngDecoder::ReadChunks) || !Try(&PngDecoder::ReadPixels))
      return CorruptImage("PNG", error_);
    return std::move(image_);
  }

 private:
  // libpng reports an error by a long jump, so a step has no variable that needs destroying.
  bool Try(void (PngDecoder::*step)()) {
    if (setjmp(png_jmpbuf(png_)) != 0) return false;
    (this->*step)();
    return true;
  }

  void ReadChunks() {
    png_set_read_fn(png_, this, OnRead);
    // Skips text and profiles, which may unpack to any size.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
    image_.height = png_get_image_height(png_, info_);
    image_.width = png_get_image_width(png_, info_);
    image_.bits = std::max<int>(png_get_bit_depth(png_, info_), 8);
  }

  void ReadPixels() {
    indices_ ? png_set_packing(png_) : png_set_expand(png_);
    png_set_strip_alpha(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    image_.channels = png_get_channels(png_, info_);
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
  bool indices_;
  std::string error_;
  Image image_;
  png_structp png_;
  png_infop info_;
};

// The bits of an index are dealt to red, green and blue in turn, from their highest bits down.
constexpr std::array<uint8_t, 3 * 256> VocPalette() {
  std::array<uint8_t, 3 * 256> palette = {};
  for (int index = 0; index < 256; ++index) {
    for (int bit = 0; bit < 8; ++bit)
      palette[3 * index + bit % 3] |= (index >> bit & 1) << (7 - bit / 3);
  }
  return palette;
}

absl::StatusOr<std::string> Encode(const uint8_t* pixels, ImageSize size, png_uint_32 format,
                                   std::span<const uint8_t> palette) {
  png_image image = {.version = PNG_IMAGE_VERSION,
                     .width = static_cast<png_uint_32>(size.width),
                     .height = static_cast<png_uint_32>(size.height),
                     .format = format,
                     .colormap_entries = static_cast<png_uint_32>(palette.size() / 3)};
  png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string png(bytes, '\0');
  if (png_image_write_to_memory(&image, png.data(), &bytes, 0, pixels, 0, palette.data()) == 0)
    return absl::InternalError(absl::StrCat("cannot encode a PNG image: ", image.message));
  return png.substr(0, bytes);
}

}  // namespace

absl::StatusOr<ImageHeader> ReadPngHeader(std::string_view bytes) {
  return PngDecoder(bytes, /*indices=*/false).Header();
}

absl::StatusOr<Image> DecodePng(std::string_view bytes, const DecodeOptions& options) {
  return PngDecoder(bytes, options.indices).Decode();
}

absl::StatusOr<std::string> EncodePng(const Image& image) {
  return Encode(image.pixels.data(), image.size(),
                image.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB, {});
}

absl::StatusOr<std::string> EncodePalettePng(std::span<const uint8_t> classes, ImageSize size) {
  static constexpr auto kPalette = VocPalette();
  return Encode(classes.data(), size, PNG_FORMAT_RGB_COLORMAP, kPalette);
}

}  // namespace podring
