#include "data/formats/images/tiff.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdarg>
#include <cstdio>
#include <memory>
#include <vector>

#include "common/range.h"
#include "data/formats/images/orientation.h"
#include "data/formats/record_parts.h"

namespace podring {
namespace {

class TiffDecoder {
 public:
  explicit TiffDecoder(std::string_view bytes) : bytes_(bytes) {
    constexpr int64_t kMostAllocatedBytes = 512 << 20;
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    TIFFOpenOptionsSetMaxCumulatedMemAlloc(options.get(), kMostAllocatedBytes);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), OnError, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    tiff_ = TIFFClientOpenExt(
        "TIFF", "rm", this, OnRead, [](void*, void*, tmsize_t) { return tmsize_t{-1}; }, OnSeek,
        [](void*) { return 0; },
        [](void* self) { return toff_t{static_cast<TiffDecoder*>(self)->bytes_.size()}; }, nullptr,
        nullptr, options.get());
  }
  TiffDecoder(const TiffDecoder&) = delete;
  TiffDecoder& operator=(const TiffDecoder&) = delete;
  ~TiffDecoder() {
    if (tiff_ != nullptr) TIFFClose(tiff_);
  }

  absl::StatusOr<ImageHeader> Header() {
    if (tiff_ == nullptr) return Corrupt();
    const ImageSize size = SizeOf(TIFFTAG_IMAGELENGTH, TIFFTAG_IMAGEWIDTH);
    if (size.height < 1 || size.width < 1) return CorruptImage("TIFF", "it has no pixels");
    bits_ = Field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    bands_ = Field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    photometric_ = Field<uint16_t>(TIFFTAG_PHOTOMETRIC);
    if (photometric_ == PHOTOMETRIC_YCBCR &&
        Field<uint16_t>(TIFFTAG_COMPRESSION) == COMPRESSION_JPEG &&
        Field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG) {
      TIFFSetField(tiff_, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
      photometric_ = PHOTOMETRIC_RGB;
    }
    if (photometric_ > PHOTOMETRIC_PALETTE)
      return Unreadable("in CMYK or another colour space than RGB");
    if (Field<uint16_t>(TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT)
      return Unreadable("of signed or floating-point values");
    const bool palette = photometric_ == PHOTOMETRIC_PALETTE;
    if (!std::has_single_bit<unsigned>(bits_) || bits_ > (palette ? 8 : 16))
      return Unreadable(absl::StrCat("of ", bits_, " bits a value"));
    // A band that is not declared to be alpha, such as near infrared, is not dropped in silence.
    if (bands_ != colours() + (Alpha() != EXTRASAMPLE_UNSPECIFIED ? 1 : 0))
      return Unreadable(absl::StrCat("of ", bands_, " bands"));
    return ImageHeader{.stored = size,
                       .channels = palette ? 3 : colours(),
                       .bits = std::max(bits_, 8),
                       .palette = palette,
                       .orientation = ReadOrientation(bytes_)};
  }

  absl::StatusOr<Image> Decode(bool indices) {
    ABSL_ASSIGN_OR_RETURN(const ImageHeader header, Header());
    Image stored = Image::Black(header.stored, bands_, header.bits);
    ABSL_RETURN_IF_ERROR(ReadBands(stored));
    if (bands_ == colours() && bits_ >= 8 && !header.palette &&
        photometric_ != PHOTOMETRIC_MINISWHITE)
      return stored;
    return header.palette && !indices ? LookUpColours(stored) : Shades(stored, indices);
  }

 private:
  template <typename T>
  T Field(uint32_t tag) const {
    T value = 0;
    TIFFGetFieldDefaulted(tiff_, tag, &value);
    return value;
  }

  ImageSize SizeOf(uint32_t height_tag, uint32_t width_tag) const {
    return {.height = static_cast<int>(Field<uint32_t>(height_tag)),
            .width = static_cast<int>(Field<uint32_t>(width_tag))};
  }

  int colours() const { return photometric_ == PHOTOMETRIC_RGB ? 3 : 1; }

  int Alpha() const {
    uint16_t count = 0;
    const uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_, TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return count == 1 ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  }

  int ValueAt(const char* row, int64_t i) const {
    if (bits_ == 16) return LoadNumber<uint16_t>(row + 2 * i);
    return static_cast<uint8_t>(row[i * bits_ / 8]) >> (8 - bits_ - i * bits_ % 8) &
           ((1 << bits_) - 1);
  }

  // The file has them in blocks, which are tiles or strips, of all bands or of one.
  absl::Status ReadBands(Image& image) {
    constexpr int64_t kSparePixels = 1 << 22;
    const bool tiled = TIFFIsTiled(tiff_) != 0;
    const ImageSize block =
        tiled ? SizeOf(TIFFTAG_TILELENGTH, TIFFTAG_TILEWIDTH)
              : ImageSize{.height = static_cast<int>(std::min<int64_t>(
                              Field<uint32_t>(TIFFTAG_ROWSPERSTRIP), image.height)),
                          .width = image.width};
    if (block.height < 1 || block.width < 1) return CorruptImage("TIFF", "its tiles are empty");
    const int64_t across = CeilDiv(int64_t{image.width}, int64_t{block.width});
    const int64_t blocks = across * CeilDiv(int64_t{image.height}, int64_t{block.height});
    if (block.area() > (4 * image.size().area() + kSparePixels) / blocks)
      return CorruptImage("TIFF", "its tiles are far larger than it is");

    const int planes = Field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? bands_ : 1;
    const int64_t together = bands_ / planes;
    const int64_t row_bytes = CeilDiv(block.width * together * bits_, int64_t{8});
    std::vector<char> values(row_bytes * block.height);
    const auto read = tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
    for (int64_t index = 0; index < planes * blocks; ++index) {
      const int64_t top = index % blocks / across * block.height;
      const int64_t left = index % across * block.width;
      const int64_t rows = std::min<int64_t>(block.height, image.height - top);
      const int64_t count = std::min<int64_t>(block.width, image.width - left) * together;
      if (read(tiff_, index, values.data(), std::ssize(values)) < rows * row_bytes)
        return Corrupt();
      for (int64_t y = 0; y < rows; ++y) {
        const int64_t first = ((top + y) * image.width + left) * bands_ + index / blocks;
        for (int64_t i = 0; i < count; ++i)
          image.set_value(first + i * planes, ValueAt(&values[y * row_bytes], i));
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Image> LookUpColours(const Image& stored) const {
    const uint16_t* red = nullptr;
    const uint16_t* green = nullptr;
    const uint16_t* blue = nullptr;
    if (TIFFGetField(tiff_, TIFFTAG_COLORMAP, &red, &green, &blue) == 0)
      return CorruptImage("TIFF", "it has no palette");
    Image image = Image::Black(stored.size(), 3, 8);
    for (int64_t pixel = 0, i = 0; pixel < stored.size().area(); ++pixel) {
      for (const uint16_t* shades : {red, green, blue})
        image.pixels[i++] = shades[stored.value(pixel * bands_)] >> 8;
    }
    return image;
  }

  // Without alpha, and with 0 as black.
  Image Shades(const Image& stored, bool unscaled) const {
    Image image = Image::Black(stored.size(), colours(), stored.bits);
    const int64_t white = (1 << bits_) - 1;
    const int64_t scale = unscaled ? 1 : ((1 << stored.bits) - 1) / white;
    const bool premultiplied = Alpha() == EXTRASAMPLE_ASSOCALPHA;
    for (int64_t pixel = 0, i = 0; pixel < stored.size().area(); ++pixel) {
      const int64_t alpha = premultiplied ? stored.value(pixel * bands_ + image.channels) : white;
      for (int channel = 0; channel < image.channels; ++channel) {
        int64_t value = stored.value(pixel * bands_ + channel);
        if (alpha != white) value = alpha == 0 ? 0 : std::min(value * white / alpha, white);
        if (photometric_ == PHOTOMETRIC_MINISWHITE) value = white - value;
        image.set_value(i++, static_cast<int>(value * scale));
      }
    }
    return image;
  }

  absl::Status Corrupt() const {
    return CorruptImage("TIFF", error_[0] != 0 ? error_.data() : "it ends early");
  }

  static absl::Status Unreadable(std::string_view kind) {
    return absl::InvalidArgumentError(
        absl::StrCat("is a TIFF image ", kind,
                     ", which cannot be read; convert it to a grey or RGB PNG, or store the "
                     "samples as .npy files"));
  }

  static tmsize_t OnRead(void* self, void* into, tmsize_t most) {
    auto& decoder = *static_cast<TiffDecoder*>(self);
    if (decoder.position_ >= decoder.bytes_.size()) return 0;
    const size_t size = decoder.bytes_.copy(static_cast<char*>(into), most, decoder.position_);
    decoder.position_ += size;
    return static_cast<tmsize_t>(size);
  }

  static toff_t OnSeek(void* self, toff_t offset, int whence) {
    auto& decoder = *static_cast<TiffDecoder*>(self);
    if (whence == SEEK_CUR) offset += decoder.position_;
    if (whence == SEEK_END) offset += decoder.bytes_.size();
    return decoder.position_ = offset;
  }

  static int OnError(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format,
                     va_list arguments) {
    auto& error = static_cast<TiffDecoder*>(self)->error_;
    if (std::vsnprintf(error.data(), error.size(), format, arguments) < 0) error[0] = 0;
    return 1;
  }

  std::string_view bytes_;
  toff_t position_ = 0;
  std::array<char, 128> error_ = {};
  TIFF* tiff_ = nullptr;
  int bits_ = 0;   // Of a value.
  int bands_ = 0;  // The values in a pixel, with any alpha.
  int photometric_ = 0;
};

}  // namespace

bool IsTiff(std::string_view bytes) {
  return bytes.starts_with({"II*\0", 4}) || bytes.starts_with({"MM\0*", 4});
}

absl::StatusOr<ImageHeader> ReadTiffHeader(std::string_view bytes) {
  return TiffDecoder(bytes).Header();
}

absl::StatusOr<Image> DecodeTiff(std::string_view bytes, const DecodeOptions& options) {
  return TiffDecoder(bytes).Decode(options.indices);
}

}  // namespace podring
