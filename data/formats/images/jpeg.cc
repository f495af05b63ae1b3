#include "data/formats/images/jpeg.h"

#include <array>
#include <csetjmp>
#include <cstdio>
#include <utility>

#include "data/formats/images/orientation.h"

// They need <cstdio>, and the first before the second.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace podring {
namespace {

// Each scan of a progressive JPEG is a pass over the whole image. Encoders make about ten.
constexpr int kMaxScans = 500;

// JPEG files hold inks inverted, so that 255 is none.
void InksToRgb(std::vector<uint8_t>& pixels) {
  const size_t values = pixels.size() / 4 * 3;
  for (size_t i = 0; i < values; ++i) {
    const uint8_t* inks = &pixels[i / 3 * 4];
    pixels[i] = (inks[i % 3] * inks[3] + 127) / 255;
  }
  pixels.resize(values);
}

class JpegDecoder {
 public:
  JpegDecoder(std::string_view bytes, int reduction) : bytes_(bytes), reduction_(reduction) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = OnError;
    errors_.emit_message = OnMessage;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  absl::StatusOr<ImageHeader> Header() {
    if (!Try(&JpegDecoder::ReadMarkers)) return CorruptImage("JPEG", error_.data());
    if (jpeg_.data_precision > 8) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "is a %d-bit JPEG image; convert it to a 16-bit PNG", jpeg_.data_precision));
    }
    ImageHeader header = {.stored = {.height = static_cast<int>(jpeg_.image_height),
                                     .width = static_cast<int>(jpeg_.image_width)},
                          .channels = jpeg_.num_components == 1 ? 1 : 3,
                          // A lossless one cannot be reduced.
                          .jpeg = jpeg_.quant_tbl_ptrs[0] != nullptr};
    for (const auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (!data.starts_with("Exif")) continue;
      header.orientation = ReadOrientation(data);
      break;
    }
    return header;
  }

  absl::StatusOr<Image> Decode() && {
    if (!Try(&JpegDecoder::ReadMarkers) || !Try(&JpegDecoder::ReadPixels))
      return CorruptImage("JPEG", error_.data());
    if (jpeg_.output_components == 4) InksToRgb(image_.pixels);
    return std::move(image_);
  }

 private:
  // libjpeg reports an error by a long jump, so a step has no variable that needs destroying.
  bool Try(void (JpegDecoder::*step)()) {
    if (setjmp(on_error_) != 0) return false;
    (this->*step)();
    return true;
  }

  void ReadMarkers() {
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(bytes_.data()), bytes_.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&jpeg_, TRUE);
    if (jpeg_.out_color_space == JCS_UNKNOWN) ERREXIT(&jpeg_, JERR_BAD_J_COLORSPACE);
  }

  void ReadPixels() {
    jpeg_.scale_num = 1;
    jpeg_.scale_denom = reduction_;
    jpeg_start_decompress(&jpeg_);
    image_.height = static_cast<int>(jpeg_.output_height);
    image_.width = static_cast<int>(jpeg_.output_width);
    image_.channels = jpeg_.output_components == 1 ? 1 : 3;
    const size_t row_bytes = size_t{jpeg_.output_width} * jpeg_.output_components;
    image_.pixels.resize(row_bytes * image_.height);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      uint8_t* row = &image_.pixels[jpeg_.output_scanline * row_bytes];
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
  }

  [[noreturn]] static void OnError(j_common_ptr jpeg) {
    auto& decoder = *static_cast<JpegDecoder*>(jpeg->client_data);
    jpeg->err->format_message(jpeg, decoder.error_.data());
    std::longjmp(decoder.on_error_, 1);
  }

  // To libjpeg, missing data is only worth a warning. Pillow passes over all the others, such as
  // that of stray bytes between markers.
  static void OnMessage(j_common_ptr jpeg, int /*level*/) {
    if (jpeg->err->msg_code == JWRN_JPEG_EOF) OnError(jpeg);
  }

  static void OnProgress(j_common_ptr jpeg) {
    auto& decoder = *static_cast<JpegDecoder*>(jpeg->client_data);
    if (decoder.jpeg_.input_scan_number <= kMaxScans) return;
    absl::SNPrintF(decoder.error_.data(), decoder.error_.size(), "it has over %d scans", kMaxScans);
    std::longjmp(decoder.on_error_, 1);
  }

  std::string_view bytes_;
  int reduction_;
  jpeg_decompress_struct jpeg_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {.progress_monitor = OnProgress};
  std::jmp_buf on_error_ = {};
  std::array<char, JMSG_LENGTH_MAX> error_ = {};
  Image image_;
};

}  // namespace

absl::StatusOr<ImageHeader> ReadJpegHeader(std::string_view bytes) {
  return JpegDecoder(bytes, 1).Header();
}

absl::StatusOr<Image> DecodeJpeg(std::string_view bytes, const DecodeOptions& options) {
  return JpegDecoder(bytes, options.reduction).Decode();
}

}  // namespace podring
