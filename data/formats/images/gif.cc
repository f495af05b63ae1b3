#include "data/formats/images/gif.h"

#include <absl/status/status_macros.h>
#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

namespace podring {
namespace {

class GifDecoder {
 public:
  explicit GifDecoder(std::string_view bytes)
      : unread_(bytes), gif_(DGifOpen(this, OnRead, &error_)) {}
  GifDecoder(const GifDecoder&) = delete;
  GifDecoder& operator=(const GifDecoder&) = delete;
  ~GifDecoder() {
    if (gif_ != nullptr) DGifCloseFile(gif_, nullptr);
  }

  // It leaves the file at the first frame's pixels.
  absl::StatusOr<ImageHeader> Header() {
    if (gif_ == nullptr) return Corrupt();
    for (GifRecordType record = UNDEFINED_RECORD_TYPE; record != IMAGE_DESC_RECORD_TYPE;) {
      if (DGifGetRecordType(gif_, &record) == GIF_ERROR) return Corrupt();
      if (record == TERMINATE_RECORD_TYPE) return CorruptImage("GIF", "it has no frame");
      if (record == EXTENSION_RECORD_TYPE && !ReadExtension()) return Corrupt();
    }
    if (DGifGetImageHeader(gif_) == GIF_ERROR) return Corrupt();
    const GifImageDesc& frame = gif_->Image;
    if (frame.Height <= 0 || frame.Width <= 0) return CorruptImage("GIF", "it has no pixels");
    return ImageHeader{.stored = {.height = std::max(gif_->SHeight, frame.Top + frame.Height),
                                  .width = std::max(gif_->SWidth, frame.Left + frame.Width)},
                       .palette = true};
  }

  absl::StatusOr<Image> Decode(bool indices) {
    ABSL_ASSIGN_OR_RETURN(const ImageHeader header, Header());
    Image image = {.height = header.stored.height,
                   .width = header.stored.width,
                   .channels = 1,
                   .pixels = std::vector<uint8_t>(header.stored.area(), background_)};
    if (!ReadFrame(image)) return Corrupt();
    const ColorMapObject* palette =
        gif_->Image.ColorMap != nullptr ? gif_->Image.ColorMap : gif_->SColorMap;
    if (indices || palette == nullptr) return image;
    std::vector<uint8_t> colours(3 * image.pixels.size());
    for (size_t i = 0; i < image.pixels.size(); ++i) {
      if (image.pixels[i] >= palette->ColorCount) continue;
      const auto [red, green, blue] = palette->Colors[image.pixels[i]];
      std::ranges::copy(std::array{red, green, blue}, &colours[3 * i]);
    }
    image.pixels = std::move(colours);
    image.channels = 3;
    return image;
  }

 private:
  bool ReadExtension() {
    int code = 0;
    GifByteType* block = nullptr;
    if (DGifGetExtension(gif_, &code, &block) == GIF_ERROR) return false;
    if (GraphicsControlBlock control; code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
                                      DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK)
      background_ = std::max(control.TransparentColor, 0);
    while (block != nullptr) {
      if (DGifGetExtensionNext(gif_, &block) == GIF_ERROR) return false;
    }
    return true;
  }

  bool ReadFrame(Image& image) {
    // The first row of each pass, and its step.
    static constexpr std::array<std::pair<int, int>, 4> kInterlaced = {
        {{0, 8}, {4, 8}, {2, 4}, {1, 2}}};
    static constexpr std::array<std::pair<int, int>, 1> kInOrder = {{{0, 1}}};
    using Passes = std::span<const std::pair<int, int>>;
    const GifImageDesc& frame = gif_->Image;
    for (const auto& [first, step] : frame.Interlace ? Passes(kInterlaced) : Passes(kInOrder)) {
      for (int64_t y = frame.Top + first; y < frame.Top + frame.Height; y += step) {
        if (DGifGetLine(gif_, &image.pixels[y * image.width + frame.Left], frame.Width) ==
            GIF_ERROR)
          return false;
      }
    }
    return true;
  }

  absl::Status Corrupt() const {
    const char* cause = GifErrorString(gif_ != nullptr ? gif_->Error : error_);
    return CorruptImage("GIF", cause != nullptr ? cause : "it cannot be decoded");
  }

  static int OnRead(GifFileType* gif, GifByteType* into, int most) {
    std::string_view& unread = static_cast<GifDecoder*>(gif->UserData)->unread_;
    const size_t size = unread.copy(reinterpret_cast<char*>(into), most);
    unread.remove_prefix(size);
    return static_cast<int>(size);
  }

  std::string_view unread_;
  int error_ = 0;
  uint8_t background_ = 0;  // The index around the frame.
  GifFileType* gif_;
};

}  // namespace

absl::StatusOr<ImageHeader> ReadGifHeader(std::string_view bytes) {
  return GifDecoder(bytes).Header();
}

absl::StatusOr<Image> DecodeGif(std::string_view bytes, const DecodeOptions& options) {
  return GifDecoder(bytes).Decode(options.indices);
}

}  // namespace podring
